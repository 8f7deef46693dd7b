//! Running the user's command on the instrumented copy.
//!
//! The copy and its live profile lie in a temporary directory:
//!
//! ```text
//! /tmp/.afterlink-XXXXXX/SECRET/usr/bin/program    the copy, in a mirror of its surroundings
//! /tmp/.afterlink-XXXXXX/SECRET/counters           the live profile, under another secret
//! ```
//!
//! The command may change to any user, so anyone who knows these paths can run the copy and count. But
//! the directories cannot be listed or written by others, who thus can neither guess nor replace them.

mod mirror;
mod namespace;

use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use afterlink_profile::live::Layout;
use memchr::memmem;
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::Error;
use crate::cleanup::{self, Temporary};
use crate::destination::{Draft, resolve_directory_of};

const PLACEHOLDER: &[u8] = b"{}";

/// The mode of a directory that others can pass through but not list.
const PASSAGE: u32 = 0o711;

/// A training command and the temporary files that it runs on.
pub(crate) struct Training {
    directory: Temporary,
    /// The program and its arguments, with `{}` replaced.
    words: Vec<OsString>,
    /// The path to bind the copy over, for a command with no `{}`.
    disguise: Option<PathBuf>,
    copy: PathBuf,
    live_profile: PathBuf,
}

impl Training {
    pub fn prepare(binary: &Path, command: &[OsString]) -> Result<Self, Error> {
        if command.is_empty() {
            return Err(Error::NoCommand);
        }
        let real = fs::canonicalize(binary).map_err(Error::reading(binary))?;
        let named = resolve_directory_of(binary).map_err(Error::reading(binary))?;
        let parent = temporary_parent();
        let failed = Error::writing(&parent);
        let directory = Temporary::directory(&parent).map_err(&failed)?;
        set_mode(directory.path(), PASSAGE).map_err(&failed)?;
        let secret_directory =
            || directory.fill(|| create_secret_directory(directory.path())).map_err(&failed);
        let (root, live_profile) = (secret_directory()?, secret_directory()?.join("counters"));

        if !command.iter().any(|word| memmem::find(word.as_bytes(), PLACEHOLDER).is_some()) {
            let copy = root.join("instrumented");
            return Ok(Self { directory, words: command.to_vec(), disguise: Some(real), copy, live_profile });
        }
        directory.fill(|| mirror::build(&root, &named, &real)).map_err(&failed)?;
        let alias = mirror::image(&root, &named);
        let words = command.iter().map(|word| substitute(word, &alias)).collect();
        Ok(Self { directory, words, disguise: None, copy: mirror::image(&root, &real), live_profile })
    }

    /// Where the instrumented copy must be written.
    pub fn copy(&self) -> &Path {
        &self.copy
    }

    pub fn live_profile(&self) -> &Path {
        &self.live_profile
    }

    /// Puts the copy and its live profile in place, for the use of whoever can run the `original`.
    pub fn install(&self, copy: Draft<'_>, layout: &Layout, original: &Metadata) -> Result<(), Error> {
        let live = self.live_profile();
        self.directory.fill(|| layout.create(live))?;
        set_mode(live, 0o666).map_err(Error::writing(live))?;
        // Only root can give a file away, and only root's commands change user unaided.
        copy.copy_owner(original);
        copy.set_mode(original.mode() & 0o555)?;
        copy.publish()
    }

    /// Runs the command, and returns how many processes it left behind.
    pub fn run(&self, output_to_stderr: bool) -> Result<usize, Error> {
        let _span = tracing::info_span!("train").entered();
        let (program, arguments) = self.words.split_first().ok_or(Error::NoCommand)?;
        let mut command = Command::new(program);
        command.args(arguments);
        if output_to_stderr {
            command.stdout(io::stderr());
        }
        if let Some(original) = &self.disguise {
            namespace::bind_privately(&mut command, &self.copy, original).map_err(Error::Namespace)?;
        }
        let (status, stopped) =
            cleanup::run(&mut command).map_err(|cause| match namespace::refusal(&cause) {
                Some(refusal) => Error::Namespace(refusal),
                None => Error::Launch { program: program.into(), cause },
            })?;
        if !status.success() {
            return Err(Error::TrainingFailed(status));
        }
        Ok(stopped)
    }
}

/// `word` with each `{}` replaced by `path`.
fn substitute(word: &OsStr, path: &Path) -> OsString {
    let mut result = Vec::new();
    let mut rest = word.as_bytes();
    while let Some(at) = memmem::find(rest, PLACEHOLDER) {
        result.extend_from_slice(&rest[..at]);
        result.extend_from_slice(path.as_os_str().as_bytes());
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    result.extend_from_slice(rest);
    OsString::from_vec(result)
}

/// `$TMPDIR`, unless the copy could not run there and can in one of the usual places.
fn temporary_parent() -> PathBuf {
    let preferred = std::env::temp_dir();
    let may_change_user = rustix::process::geteuid().is_root();
    let is_passable = |directory: &Path| fs::metadata(directory).is_ok_and(|found| found.mode() & 0o001 != 0);
    [preferred.as_path(), Path::new("/tmp"), Path::new("/var/tmp")]
        .into_iter()
        .filter_map(|directory| fs::canonicalize(directory).ok())
        .filter(|directory| statvfs(directory).is_ok_and(|fs| !fs.f_flag.contains(StatVfsMountFlags::NOEXEC)))
        .find(|directory| !may_change_user || directory.ancestors().all(is_passable))
        .unwrap_or_else(|| preferred.clone())
}

fn create_secret_directory(parent: &Path) -> io::Result<PathBuf> {
    let mut secret = [0; 12];
    getrandom(&mut secret, GetRandomFlags::empty())?;
    let path = parent.join(secret.map(|byte| format!("{byte:02x}")).concat());
    fs::create_dir(&path)?;
    set_mode(&path, PASSAGE)?;
    Ok(path)
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_placeholder_in_a_word_is_replaced() {
        let replaced = |word: &str| substitute(word.as_ref(), Path::new("/a{}"));
        assert_eq!(replaced("{}"), "/a{}");
        assert_eq!(replaced("CC={} && {} {x}"), "CC=/a{} && /a{} {x}");
        assert_eq!(replaced("{ }"), "{ }");
    }
}

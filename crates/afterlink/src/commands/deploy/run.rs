//! Running a command with the tuned files in place, for it alone.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::Error;
use crate::error::deploy;
use crate::fs::attributes::Access;
use crate::process::{diagnose, namespace};
use crate::tuned::manifest::{Entry, Manifest};
use crate::tuned::state::State;

/// The tuned files of a directory that may cover their originals.
#[derive(Debug)]
pub struct Overlay {
    /// Each tuned file, and the original that it covers.
    mounts: Vec<(PathBuf, PathBuf)>,
    /// The originals that stay visible, each with the reason.
    pub passed_over: Vec<(PathBuf, PassedOver)>,
}

/// Why a tuned file does not cover its original.
#[derive(Debug)]
#[non_exhaustive]
pub enum PassedOver {
    /// It is outdated.
    Outdated(State),
    /// Its permissions, set-id bits or capabilities are not those that the original has now.
    OtherPrivileges,
    /// It would not start, since this allocator is missing.
    NoAllocator(PathBuf),
}

impl Overlay {
    /// Checks each file of `directory` against its original.
    pub fn of(directory: &Path) -> Result<Self, Error> {
        let mut overlay = Self { mounts: Vec::new(), passed_over: Vec::new() };
        for entry in Manifest::read(directory)?.files {
            let original = entry.original.to_path_buf();
            let state = State::of(&entry)?;
            if state.is_outdated() {
                overlay.passed_over.push((original, PassedOver::Outdated(state)));
            } else if state != State::Installed {
                let tuned = entry.open_tuned(directory)?.path;
                if statvfs(&tuned).is_ok_and(|found| found.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
                    return Err(deploy::Error::NoExec(directory.into()).into());
                }
                match obstacle(&entry, &tuned) {
                    Some(reason) => overlay.passed_over.push((original, reason)),
                    None => overlay.mounts.push((tuned, original)),
                }
            }
        }
        Ok(overlay)
    }

    /// Makes this process the command `words`, in a private mount namespace, and returns only if that fails.
    ///
    /// The command keeps the process's id, streams and signals. Unless the user is root, the process must have no other
    /// thread.
    pub fn exec(&self, words: &[OsString]) -> Error {
        let Some((program, arguments)) = words.split_first() else { return Error::NoCommand };
        let mut command = Command::new(program);
        command.args(arguments);
        let mounts = self.mounts.iter().map(|(tuned, original)| (tuned.as_path(), original.as_path()));
        if let Err(cause) = namespace::bind_privately(&mut command, mounts) {
            return deploy::Error::Namespace(cause).into();
        }
        let cause = command.exec();
        match namespace::refusal(&cause) {
            Some(refusal) => deploy::Error::Namespace(refusal).into(),
            None => deploy::Error::Launch {
                program: program.into(),
                cause: diagnose::with_remedy(program, cause),
            }
            .into(),
        }
    }
}

/// Why the file `tuned` cannot cover its original, which is unchanged.
fn obstacle(entry: &Entry, tuned: &Path) -> Option<PassedOver> {
    // Taking a privilege away is a security update too, and a program that lacks one may fail.
    if !Access::at(tuned).is_ok_and(|own| Access::at(&entry.original).is_ok_and(|it| own.can_replace(&it))) {
        return Some(PassedOver::OtherPrivileges);
    }
    entry.settings.missing_allocator().map(PassedOver::NoAllocator)
}

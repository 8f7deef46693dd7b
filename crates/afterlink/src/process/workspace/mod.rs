//! Where the user's command finds copies of the binaries: instrumented ones, or those that are being compared.
//!
//! Each copy and its live profile lie in a temporary directory:
//!
//! ```text
//! /tmp/.afterlink-XXXXXX/SECRET/usr/bin/program    the copy, in a mirror of its surroundings
//! /tmp/.afterlink-XXXXXX/SECRET/counters           the live profile, under another secret
//! ```
//!
//! The command may change to any user, so anyone who knows these paths can run the copy and count. But
//! the directories cannot be listed or written by others, who thus can neither guess nor replace them.

mod in_place;
mod keeper;
mod mirror;
mod rescue;
mod transfer;
mod write_back;

use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use afterlink_profile::live::{Access, Layout};
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::rand::{GetRandomFlags, getrandom};

use self::mirror::Mirror;
use self::rescue::Rescue;
use super::child::{Ended, Leftovers};
use super::command::{self, Connect, substitute};
use super::{diagnose, namespace};
use crate::Error;
use crate::fs::atomic_file::{Destination, PendingFile, resolve_directory_of};
use crate::fs::temporary::Temporary;

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// The mode of a directory that others can pass through but not list.
const UNLISTABLE: u32 = 0o711;

/// The copy that takes the place of one file.
pub(crate) struct StandIn {
    /// The original's canonical path. The loader looks beside it.
    real: PathBuf,
    /// The same, or a symbolic link to it in a canonical directory. `argv[0]` comes from this.
    named: PathBuf,
    /// Where the copy must be written.
    pub path: PathBuf,
    pub live_profile: PathBuf,
}

impl StandIn {
    /// The original's canonical path.
    pub fn original(&self) -> &Path {
        &self.real
    }
}

/// How a command reaches the copies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// Through `{}`, and through a mount namespace that no other process sees.
    Private,
    /// They take the originals' places while it runs.
    InPlace,
}

/// A command and the temporary files that it runs on.
pub(crate) struct Workspace {
    directory: Temporary,
    /// The program and its arguments, as they were typed.
    words: Vec<OsString>,
    /// What `{}` stands for.
    alias: PathBuf,
    /// The mirror and what the command leaves in it, for a command with `{}`.
    mirror: Option<Arc<Rescue>>,
    copies: Vec<StandIn>,
    route: Route,
}

impl Workspace {
    /// `{}` in the command stands for the first of `binaries`.
    pub fn prepare(binaries: &[&Path], command: &[OsString], route: Route) -> Result<Self, Error> {
        Self::prepare_with_others(binaries, command, &[], route)
    }

    /// The same, where [other commands](Self::launch_other) will have these words.
    pub fn prepare_with_others(
        binaries: &[&Path],
        command: &[OsString],
        others: &[OsString],
        route: Route,
    ) -> Result<Self, Error> {
        let program = command.first().ok_or(Error::NoCommand)?;
        diagnose::require_entry(program, binaries[0])?;
        let parent = temporary_parent(binaries[0]);
        let failed = Error::writing(&parent);
        let directory = Temporary::directory(&parent).map_err(&failed)?;
        set_mode(directory.path(), UNLISTABLE).map_err(&failed)?;
        let secret_directory =
            || directory.fill(|| create_secret_directory(directory.path())).map_err(&failed);
        let root = secret_directory()?;
        let mirrored = route == Route::Private && [command, others].into_iter().any(command::has_placeholder);

        let mut copies = Vec::new();
        for (index, binary) in binaries.iter().enumerate() {
            let real = fs::canonicalize(binary).map_err(Error::reading(binary))?;
            let named = resolve_directory_of(binary).map_err(Error::reading(binary))?;
            let path = if mirrored { mirror::image(&root, &real) } else { root.join(index.to_string()) };
            copies.push(StandIn { real, named, path, live_profile: secret_directory()?.join("counters") });
        }
        let words = command.to_vec();
        if !mirrored {
            return Ok(Self {
                directory,
                words,
                alias: copies[0].named.clone(),
                mirror: None,
                copies,
                route,
            });
        }
        let witnesses = secret_directory()?;
        let mirror = directory.fill(|| Mirror::build(&root, &witnesses, &copies)).map_err(&failed)?;
        let rescue = Arc::new(Rescue::new(mirror, directory.path()).map_err(&failed)?);
        let at_removal = Arc::clone(&rescue);
        directory.rescue_with(move || at_removal.finish());
        let alias = mirror::image(&root, &copies[0].named);
        Ok(Self { directory, words, alias, mirror: Some(rescue), copies, route })
    }

    /// One for each of the binaries, in order.
    pub fn copies(&self) -> &[StandIn] {
        &self.copies
    }

    /// Readies an instrumented `file` and its live profile for the use of whoever can run the `original`.
    pub fn share(
        &self,
        copy: &StandIn,
        file: &PendingFile,
        layout: &Layout,
        original: &Metadata,
    ) -> Result<(), Error> {
        let live = &copy.live_profile;
        // In a user namespace of its own, which is where a command with no mirror runs, it cannot change user.
        let may_change_user =
            self.mirror.is_some() || self.route == Route::InPlace || rustix::process::geteuid().is_root();
        let access = if may_change_user { Access::Shared } else { Access::Private };
        self.directory.fill(|| layout.create_with(live, access))?;
        share_like(file, original)
    }

    /// Makes the copy a new file that holds `bytes`, and is as old as the `original`.
    pub fn renew(&self, copy: &StandIn, bytes: &[u8], original: &Metadata) -> Result<(), Error> {
        // Renaming over the last copy would make ext4 start writing the new one to disk.
        let _ = fs::remove_file(&copy.path);
        let destination = Destination::waiting(copy.path.clone(), copy.path.clone());
        let write = |out: &mut BufWriter<&File>| {
            out.write_all(bytes)?;
            out.flush()?;
            out.get_ref().set_modified(original.modified()?)
        };
        let file = destination.prepare_with(0o600, write)?;
        share_like(&file, original)?;
        file.publish()
    }

    /// Lets the original take the place of a copy that could not be made.
    pub fn keep_original(&self, copy: &StandIn) -> Result<(), Error> {
        self.directory.fill(|| symlink(&copy.real, &copy.path)).map_err(Error::writing(&copy.path))
    }

    /// Gives the user what the command has written beside the copies. No run may follow.
    pub fn write_back(&self) {
        if let Some(mirror) = &self.mirror {
            self.directory.fill(|| mirror.finish());
        }
    }

    /// Runs `work`, which launches commands. If the copies are to take the originals' places, they do so meanwhile.
    pub fn with_copies<T>(&self, work: impl FnOnce() -> T) -> Result<T, Error> {
        match self.route {
            Route::InPlace => in_place::during(&self.directory, &self.hidden(), work),
            Route::Private => Ok(work()),
        }
    }

    /// The path at which commands find the bytes of `copy`.
    pub fn place_of<'c>(&self, copy: &'c StandIn) -> &'c Path {
        if self.route == Route::InPlace { &copy.real } else { &copy.path }
    }

    /// The copies that `{}` does not lead to.
    fn hidden(&self) -> Vec<&StandIn> {
        let unnamed = &self.copies[usize::from(self.mirror.is_some())..];
        unnamed.iter().filter(|copy| !copy.path.is_symlink()).collect()
    }

    /// Runs the command, with the standard streams that `connect` gives it.
    ///
    /// This process keeps the originals, even of its own C library.
    pub fn launch(&self, connect: &Connect<'_>, leftovers: Leftovers) -> Result<Ended, Error> {
        self.launch_other(&self.words, connect, leftovers)
    }

    /// The same for other `words`, which are not empty.
    pub fn launch_other(
        &self,
        words: &[OsString],
        connect: &Connect<'_>,
        leftovers: Leftovers,
    ) -> Result<Ended, Error> {
        let hidden = self.hidden();
        let expanded: Vec<_> = words.iter().map(|word| substitute(word, &self.alias)).collect();
        let prepare = || command::build(&expanded, connect);
        let mut command = prepare()?;
        if self.route == Route::Private && !hidden.is_empty() {
            let mounts = hidden.iter().map(|copy| (copy.path.as_path(), copy.real.as_path()));
            namespace::bind_privately(&mut command, mounts).map_err(Error::Namespace)?;
        }
        if let Some(mirror) = &self.mirror {
            mirror.note_copies();
        }
        let ended = match (run_to_end(&mut command, leftovers), &self.mirror) {
            // The command has not started, and the loader can still be led to most libraries.
            (Err(Error::Namespace(refusal)), Some(mirror)) => {
                let search_path = library_path(mirror.root(), &hidden).ok_or(Error::Namespace(refusal))?;
                run_to_end(prepare()?.env(LIBRARY_PATH, search_path), leftovers)
            }
            (result, _) => result,
        };
        if let Some(mirror) = &self.mirror {
            self.directory.fill(|| mirror.keep_replaced_copies())?;
        }
        ended.map_err(|error| diagnose::explain(&words[0], error))
    }
}

/// Lets whoever can run the `original` run its `copy`, and nobody change it.
fn share_like(copy: &PendingFile, original: &Metadata) -> Result<(), Error> {
    // Only root can give a file away, and only root's commands change user unaided.
    copy.copy_owner(original);
    copy.set_mode(original.mode() & 0o555)
}

fn run_to_end(command: &mut Command, leftovers: Leftovers) -> Result<Ended, Error> {
    let result = command::run(command, leftovers);
    if let Err(Error::Launch { cause, .. }) = &result
        && let Some(refusal) = namespace::refusal(cause)
    {
        return Err(Error::Namespace(refusal));
    }
    result
}

/// The loader's search path with the mirrored directories of `copies` first, unless one has a colon.
fn library_path(root: &Path, copies: &[&StandIn]) -> Option<OsString> {
    let homes = copies.iter().flat_map(|copy| [&copy.named, &copy.real]).filter_map(|path| path.parent());
    let inherited = std::env::var_os(LIBRARY_PATH).filter(|value| !value.is_empty());
    let inherited = inherited.iter().flat_map(std::env::split_paths);
    std::env::join_paths(homes.map(|home| mirror::image(root, home)).chain(inherited)).ok()
}

/// `$TMPDIR`, unless the copy could not run there and can in one of the usual places.
fn temporary_parent(binary: &Path) -> PathBuf {
    let preferred = std::env::temp_dir();
    let mut candidates = [preferred.as_path(), Path::new("/tmp"), Path::new("/var/tmp")];
    if std::env::var_os("TMPDIR").is_none() {
        // Only within one file system can a program rename files into and out of its mirrored directory.
        let device = |path: &Path| fs::metadata(path).ok().map(|found| found.dev());
        let is_writable = |path: &Path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
        candidates.sort_by_key(|path| device(path) != device(binary) || !is_writable(path));
    }
    let may_change_user = rustix::process::geteuid().is_root();
    let is_passable = |directory: &Path| fs::metadata(directory).is_ok_and(|found| found.mode() & 0o001 != 0);
    candidates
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
    set_mode(&path, UNLISTABLE)?;
    Ok(path)
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

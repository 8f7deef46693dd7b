//! What can go wrong with a tuned directory, and with putting its files in place.

use std::io;
use std::path::PathBuf;

/// Why a tuned directory cannot be used. No file was left swapped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The path names no directory with a manifest.
    #[error(
        "{0} is not a tuned directory; make one with `afterlink tune -o DIR -- COMMAND`, with no file named or with --directory"
    )]
    NoManifest(PathBuf),
    /// The manifest cannot be understood.
    #[error("cannot use the manifest {path}: {why}; restore it, or tune into a new directory")]
    BadManifest {
        /// The manifest.
        path: PathBuf,
        /// What is wrong with it.
        why: String,
    },
    /// A tuned file is not the one that the manifest lists.
    #[error(
        "{0} is missing, or has changed since it was tuned; tune again, with --strip-debug in place of a later strip"
    )]
    Altered(PathBuf),
    /// A tuned program could not start.
    #[error("the tuned {path} loads the allocator {library}, which is missing; install that first")]
    NoAllocator {
        /// The program.
        path: PathBuf,
        /// The library.
        library: PathBuf,
    },
    /// A file was named that the directory has no tuned copy of.
    #[error("{directory} holds no tuned copy of {file}; `afterlink info` lists what it holds")]
    NotListed {
        /// The file.
        file: PathBuf,
        /// The tuned directory.
        directory: PathBuf,
    },
    /// The original is needed, and a tuned file lies in its place.
    #[error(
        "a tuned file is installed as {0}; take it back first with `afterlink uninstall`, which also takes that path"
    )]
    Installed(PathBuf),
    /// A file was given to `uninstall` that has no original beside it.
    #[error(
        "no original is kept beside {0}, so `afterlink install` did not put it there; give the tuned directory, or an installed file"
    )]
    NotInstalled(PathBuf),
    /// No file of the directory fits its original any more.
    #[error(
        "every file in {0} is outdated, since its original has changed or is gone; `afterlink retune` tunes the new builds"
    )]
    AllOutdated(PathBuf),
    /// A file was replaced between its check and its swap.
    #[error("{0} was updated meanwhile, so nothing was installed; try again when the update is over")]
    UpdatedMeanwhile(PathBuf),
    /// The system refused a step of the swap.
    #[error("cannot replace {path}: {cause}{}", if cause.kind() == io::ErrorKind::PermissionDenied { "; run as its owner or as root" } else { "" })]
    Swap {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The replacement cannot get the original's owner and group.
    #[error("cannot give the replacement of {0} the same owner and group; run as root")]
    ForeignOwner(PathBuf),
    /// Something else lies where an original is to be kept.
    #[error("{0} is in the way, and is not afterlink's; remove it")]
    ForeignShelter(PathBuf),
    /// The record beside a kept original is lost.
    #[error(
        "the receipt beside {kept} is missing or damaged; if that file is the original of {path}, move it there, and then remove its directory"
    )]
    NoReceipt {
        /// The file that was replaced.
        path: PathBuf,
        /// The file that is kept.
        kept: PathBuf,
    },
    /// An earlier original is still kept, and the file in its place is no clear successor.
    #[error(
        "an earlier original is kept as {0}, and what took its place may be no update; move it back, or remove its directory"
    )]
    Orphaned(PathBuf),
    /// Another process holds the lock on a directory.
    #[error(
        "another process has locked {0}; try again when the other `afterlink install` or `uninstall` has ended"
    )]
    Locked(PathBuf),
    /// The directory's file system forbids running its files.
    #[error("{0} lies on a file system that is mounted noexec; move it to another")]
    NoExec(PathBuf),
    /// The system refused the namespace that `run` needs.
    #[error(
        "cannot make a private mount namespace for the command: {0}; in a container, use `afterlink install`, or copy the directory's rootfs into the image"
    )]
    Namespace(io::Error),
    /// The command of `run` could not be started.
    #[error("cannot run {program}: {cause}")]
    Launch {
        /// The command's first word.
        program: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A flag that a file was tuned with names code by its address.
    #[error("it was tuned with {0}, which means nothing in another build; run `afterlink tune` again")]
    FlagOfOldBuild(String),
    /// A signal came before any file was swapped.
    #[error("interrupted, so nothing was changed")]
    Interrupted,
}

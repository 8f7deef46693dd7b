//! Writing a file so that its path holds either the old contents or all of the new ones.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use afterlink_profile::live;

use super::attributes::{ACCESS_LIST, Access, CAPABILITIES, LostAttribute, SET_ID};
use super::input::Input;
use super::temporary::Temporary;
use crate::Error;

const SET_ID_BITS: [(u32, &str); 2] = [(0o4000, "set-user-id"), (0o2000, "set-group-id")];

/// What becomes of an input's set-id bits and capabilities.
#[derive(Clone, Copy)]
pub(crate) enum Privileges {
    /// They are kept if the owner and group can be kept too.
    Keep,
    /// The output writes to a profile, which it should not do with borrowed rights.
    Drop,
}

/// A path that has been found fit for writing.
#[derive(Clone)]
pub(crate) struct Destination {
    /// The path as the user gave it, for messages.
    given: PathBuf,
    /// The absolute path, with symbolic links resolved so that we write through them.
    resolved: PathBuf,
    /// The step's other files, which companions must spare too.
    protected: Vec<(&'static str, PathBuf)>,
}

impl Destination {
    /// Checks, before any slow work, that `path` can be written and is none of the `protected` files,
    /// each of which comes with its role in the step.
    pub fn check(path: &Path, protected: &[(&'static str, &Path)]) -> Result<Self, Error> {
        let names_directory = path.as_os_str().as_bytes().ends_with(b"/");
        if names_directory || fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return Err(Error::NotRegularFile(path.into()));
        }
        // The kernel refuses to follow such a link, but it cannot stop us from reading it.
        if path.is_symlink() && live::is_planted(path).map_err(Error::writing(path))? {
            return Err(Error::PlantedLink(path.into()));
        }
        let resolved = resolve(path).map_err(Error::writing(path))?;
        let kept = protected.iter().map(|&(role, other)| (role, other.into())).collect();
        let destination = Self { given: path.into(), resolved, protected: kept };
        destination.spare(protected.iter().copied())?;
        destination.create_temporary(0o600)?;
        Ok(destination)
    }

    /// Fails if writing here would replace one of the `protected` files.
    pub fn spare<'p>(
        &self,
        mut protected: impl Iterator<Item = (&'static str, &'p Path)>,
    ) -> Result<(), Error> {
        let clash = protected
            .find(|(_, other)| is_same_file(&self.resolved, other) || is_same_file(&self.given, other));
        clash.map_or(Ok(()), |(role, other)| {
            Err(Error::SameFile { path: self.given.clone(), role, other: other.into() })
        })
    }

    /// Where the file will lie in the end, in the user's words unless those name a symbolic link.
    pub fn final_path(&self) -> &Path {
        if self.given.is_symlink() { &self.resolved } else { &self.given }
    }

    /// The path, for messages, of the file that has this one's name and one more extension.
    pub fn path_beside(&self, extension: &str) -> PathBuf {
        self.final_path().with_added_extension(extension)
    }

    /// The destination for that file.
    pub fn beside(&self, extension: &str, protected: &[(&'static str, &Path)]) -> Result<Self, Error> {
        let given = self.path_beside(extension);
        if given.exists() {
            Self::check(&given, protected)?;
        }
        let companion = Self::waiting(given, self.resolved.with_added_extension(extension));
        companion.spare(self.protected.iter().map(|(role, other)| (*role, other.as_path())))?;
        Ok(companion)
    }

    /// A file that is known to the user as `given`, but waits at `resolved` for others to be finished.
    pub fn waiting(given: PathBuf, resolved: PathBuf) -> Self {
        Self { given, resolved, protected: Vec::new() }
    }

    pub fn absolute_path(&self) -> &Path {
        &self.resolved
    }

    /// Writes a file that is no program, such as a profile, and gives it its name.
    pub fn write(&self, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<(), Error> {
        self.prepare_with(0o666, write)?.publish()
    }

    /// Writes `bytes` to a temporary file beside the destination. The umask applies to `mode`.
    pub fn prepare(&self, bytes: &[u8], mode: u32) -> Result<PendingFile, Error> {
        self.prepare_with(mode, |file| file.write_all(bytes))
    }

    /// Like [`prepare`](Self::prepare), for contents that `write` makes as it goes.
    pub fn prepare_with(
        &self,
        mode: u32,
        write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> Result<PendingFile, Error> {
        let _span = tracing::info_span!("write").entered();
        let (file, temporary) = self.create_temporary(mode)?;
        let mut out = BufWriter::with_capacity(1 << 18, &file);
        write(&mut out).and_then(|()| out.flush()).map_err(Error::writing(&self.given))?;
        drop(out);
        Ok(PendingFile { destination: self.clone(), file, temporary, companions: Vec::new() })
    }

    fn create_temporary(&self, mode: u32) -> Result<(File, Temporary), Error> {
        let directory = self.resolved.parent().unwrap_or(&self.resolved);
        Temporary::file(directory, mode).map_err(Error::writing(&self.given))
    }
}

/// A complete file that does not have its name yet. Dropping it removes it.
pub(crate) struct PendingFile {
    destination: Destination,
    file: File,
    temporary: Temporary,
    /// Files that get their names just before this one.
    companions: Vec<PendingFile>,
}

impl PendingFile {
    pub fn accompany(&mut self, companion: Self) {
        self.companions.push(companion);
    }

    pub fn size(&self) -> Result<u64, Error> {
        Ok(self.file.metadata().map_err(Error::writing(&self.destination.given))?.len())
    }

    /// Gives the file the mode and extended attributes of `input`, and returns what it could not get.
    pub fn inherit(&self, input: &Input, privileges: Privileges) -> Result<Vec<LostAttribute>, Error> {
        let Input { metadata, attributes, .. } = input;
        let mut privileged = Vec::new();
        for (bit, name) in SET_ID_BITS {
            if metadata.mode() & bit != 0 {
                privileged.push(name);
            }
        }
        if attributes.has(CAPABILITIES) {
            privileged.push(CAPABILITIES);
        }

        let mut lost = attributes.copy_to(&self.file, |name| name != CAPABILITIES);
        // Owner, group and access control list decide who gets the privileges. A change of owner clears them.
        let obstacle = match privileges {
            _ if privileged.is_empty() => None,
            Privileges::Drop => Some("an instrumented copy gets no privileges"),
            _ if lost.iter().any(|it| it.name == ACCESS_LIST) => {
                Some("the access control list cannot be kept")
            }
            _ if !self.copy_owner(metadata) => Some("the owner and group cannot be kept; run as root"),
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            self.set_mode(metadata.mode() & !SET_ID)?;
            lost.extend(privileged.into_iter().map(|name| LostAttribute::new(name, obstacle)));
        } else {
            self.set_mode(metadata.mode())?;
            lost.extend(attributes.copy_to(&self.file, |name| name == CAPABILITIES));
        }
        Ok(lost)
    }

    pub fn access(&self) -> Result<Access, Error> {
        Access::of(&self.file).map_err(Error::writing(&self.destination.given))
    }

    /// Tries to give the file the owner and group of `original`, and tells whether that was allowed.
    pub fn copy_owner(&self, original: &Metadata) -> bool {
        fchown(&self.file, Some(original.uid()), Some(original.gid())).is_ok()
    }

    pub fn set_mode(&self, mode: u32) -> Result<(), Error> {
        let permissions = Permissions::from_mode(mode & 0o7777);
        self.file.set_permissions(permissions).map_err(Error::writing(&self.destination.given))
    }

    /// Waits until the contents are on the disk.
    pub fn sync(&self) -> Result<(), Error> {
        self.file.sync_all().map_err(Error::writing(&self.destination.given))
    }

    /// Gives the file its name, in one atomic step.
    pub fn publish(self) -> Result<(), Error> {
        self.companions.into_iter().try_for_each(Self::publish)?;
        // A file that is open for writing cannot be executed.
        drop(self.file);
        self.temporary.rename(&self.destination.resolved).map_err(Error::writing(&self.destination.given))
    }
}

/// The canonical path of a file that need not exist, in a directory that does.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match fs::canonicalize(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => resolve_directory_of(path),
        resolved => resolved,
    }
}

/// The absolute form of `path` with every symbolic link resolved, except in its last component.
pub(crate) fn resolve_directory_of(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let (directory, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
    Ok(fs::canonicalize(directory)?.join(name))
}

/// Compares by inode to see through hard links, and by name for files that are yet to be written.
fn is_same_file(resolved: &Path, other: &Path) -> bool {
    match (fs::metadata(resolved), fs::metadata(other)) {
        (Ok(one), Ok(other)) => (one.dev(), one.ino()) == (other.dev(), other.ino()),
        _ => resolve(other).is_ok_and(|other| other == resolved),
    }
}

//! Swapping a file for a replacement and back, so that no kill and no update at any moment loses anything.
//!
//! ```text
//! bin/app                         the replacement
//! bin/.app.afterlink/receipt      the digests of both files
//! bin/.app.afterlink/original     whichever file is not in place
//! ```
//!
//! The shelter lies beside the file, so the original stays the same inode, with its owner, attributes and other hard
//! links, and outlives the tuned directory. Only its owner can enter it: nobody may run a set-id original that an update
//! has since replaced.
//!
//! The two files trade places in one `renameat2`, which overwrites nothing. No progress is recorded. Instead
//! [`Shelter::settle`] tells from the files' contents what has happened, even if an update came between a check and a swap.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::stamp::Maker;
use super::stored_path::StoredPath;
use crate::Error;
use crate::error::deploy;
use crate::fs::atomic_file::{Destination, PendingFile, Privileges};
use crate::fs::attributes::{Access, LostAttribute};
use crate::fs::digest::Digest;
use crate::fs::input::Input;

/// A file's name may have 255 bytes, and the shelter's is a little longer.
const LONGEST_NAME: usize = 240;

/// The place beside one file where its original is kept.
#[derive(Clone)]
pub(crate) struct Shelter {
    /// The file's path.
    pub path: PathBuf,
    directory: PathBuf,
}

/// What a shelter was made for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub original: Digest,
    pub replacement: Digest,
    /// The directory that the replacement came from.
    pub source: StoredPath,
    /// Who could run the replacement when it was put in place, and with what privileges.
    access: Access,
    /// Names the file that is on its way in or out. Nobody else can guess it.
    token: u64,
}

/// What [`Shelter::settle`] leaves.
pub(crate) enum Settled {
    /// There is no shelter.
    Empty,
    /// The replacement is in place, and the original in the shelter.
    Replaced(Receipt),
    /// The file was removed, or overwritten with what may be no update. The original stays in the shelter.
    Orphaned,
}

impl Shelter {
    pub fn beside(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default();
        let mut own = OsString::from(".");
        if name.len() <= LONGEST_NAME {
            own.push(name);
        } else {
            own.push(Digest::of(name.as_encoded_bytes()).to_string());
        }
        own.push(".afterlink");
        Self { path: path.into(), directory: path.with_file_name(own) }
    }

    pub fn exists(&self) -> bool {
        self.directory.symlink_metadata().is_ok()
    }

    /// The path of the file that is not in place.
    pub fn kept(&self) -> PathBuf {
        self.directory.join("original")
    }

    /// Whether the kept file can be read, and has another digest.
    pub fn holds_other_than(&self, original: Digest) -> bool {
        Input::open_any(&self.kept()).is_ok_and(|kept| Digest::of(kept.bytes()) != original)
    }

    /// Makes the shelter, with a file of these `bytes` that is like the `original` in all else.
    pub fn stage(
        &self,
        original: &Input,
        bytes: &[u8],
        source: &Path,
        privileges: Privileges,
    ) -> Result<(Receipt, Vec<LostAttribute>), Error> {
        DirBuilder::new().mode(0o700).create(&self.directory).map_err(|cause| self.refused(cause))?;
        self.fill(original, bytes, source, privileges).inspect_err(|_| {
            // The first error is the one to tell.
            let _ = self.remove();
        })
    }

    fn fill(
        &self,
        original: &Input,
        bytes: &[u8],
        source: &Path,
        privileges: Privileges,
    ) -> Result<(Receipt, Vec<LostAttribute>), Error> {
        let prepare = |path: PathBuf, bytes: &[u8]| {
            Destination::waiting(self.path.clone(), path).prepare_with(0o600, |out| {
                out.write_all(bytes)?;
                out.flush()?;
                // Build tools and compiler caches should see the file as no newer than it was.
                out.get_ref().set_modified(original.metadata.modified()?)
            })
        };
        let store = |file: PendingFile| file.sync().and_then(|()| file.publish());
        let replacement = prepare(self.kept(), bytes)?;
        if !replacement.copy_owner(&original.metadata) {
            return Err(deploy::Error::ForeignOwner(self.path.clone()).into());
        }
        let lost = replacement.inherit(original, privileges)?;
        let receipt = Receipt {
            original: Digest::of(original.bytes()),
            replacement: Digest::of(bytes),
            source: StoredPath(source.into()),
            access: replacement.access()?,
            token: fastrand::u64(..),
        };
        store(prepare(self.receipt_path(), &serde_json::to_vec(&receipt).expect("all fields fit JSON"))?)?;
        store(replacement)?;
        self.sync().map_err(|cause| self.refused(cause))?;
        Ok((receipt, lost))
    }

    /// Has the file in place and the kept one trade places.
    ///
    /// They meet in the file's own directory. A running program's `/proc/self/exe` follows a rename, and the program may
    /// yet look for its libraries and data beside that path.
    pub fn swap(&self, receipt: &Receipt) -> Result<(), Error> {
        let (kept, passing) = (self.kept(), self.passing(receipt));
        let swap = || {
            fs::rename(&kept, &passing)?;
            match renameat_with(CWD, &passing, CWD, &self.path, RenameFlags::EXCHANGE) {
                // NFS and some others cannot exchange. There, an update between these two steps would be lost.
                Err(Errno::INVAL | Errno::NOSYS) => {
                    fs::rename(&passing, &kept)?;
                    fs::hard_link(&self.path, &passing)?;
                    fs::rename(&kept, &self.path)?;
                }
                result => result?,
            }
            self.take_in(receipt)?;
            self.sync()
        };
        swap().map_err(|cause| self.refused(cause))
    }

    /// Gives the kept original the owner, mode and capabilities of the replacement, if someone has changed those. Taking a
    /// privilege away is a security update too.
    pub fn pass_on_access(&self, receipt: &Receipt) -> Result<(), Error> {
        let pass_on = || match Access::of(&File::open(&self.path)?)? {
            access if access == receipt.access => Ok(()),
            access => access.give_to(&File::open(self.kept())?),
        };
        pass_on().map_err(|cause| self.refused(cause))
    }

    /// Finishes or undoes whatever was under way, and removes the shelter if it holds nothing of worth.
    pub fn settle(&self) -> Result<Settled, Error> {
        if !self.exists() {
            return Ok(Settled::Empty);
        }
        let Some(receipt) = self.receipt()? else { return self.remove() };
        self.take_in(&receipt).map_err(Error::writing(&self.directory))?;
        let kept = Role::of(&self.kept(), &receipt)?;
        if matches!(kept, Role::Absent | Role::Replacement) {
            return self.remove();
        }
        match (Role::of(&self.path, &receipt)?, kept) {
            (Role::Replacement, Role::Original) => return Ok(Settled::Replaced(receipt)),
            // An update came just before a swap, which then took it out of its place.
            (Role::Replacement, _) | (Role::Original, Role::Update | Role::Doubtful) => {
                self.swap(&receipt)?;
            }
            (Role::Absent | Role::Doubtful, _) => return Ok(Settled::Orphaned),
            (Role::Original | Role::Update, _) => {}
        }
        self.remove()
    }

    /// Puts the original back if the replacement is in place.
    pub fn restore(&self) -> Result<Settled, Error> {
        match self.settle()? {
            Settled::Replaced(receipt) => self.swap(&receipt).and_then(|()| self.settle()),
            settled => Ok(settled),
        }
    }

    /// Undoes a swap that has put the original back, if there was one.
    pub fn reinstate(&self, receipt: &Receipt) -> Result<Settled, Error> {
        self.take_in(receipt).map_err(Error::writing(&self.directory))?;
        if let (Role::Original, Role::Replacement) =
            (Role::of(&self.path, receipt)?, Role::of(&self.kept(), receipt)?)
        {
            self.swap(receipt)?;
        }
        self.settle()
    }

    /// Removes the shelter with all that it holds.
    pub fn remove(&self) -> Result<Settled, Error> {
        // The receipt must outlast the file that it explains.
        if self.kept().symlink_metadata().is_ok() {
            fs::remove_file(self.kept()).map_err(Error::writing(&self.directory))?;
        }
        fs::remove_dir_all(&self.directory).map_err(Error::writing(&self.directory))?;
        Ok(Settled::Empty)
    }

    /// `None` if the shelter holds no file yet, or none any more.
    fn receipt(&self) -> Result<Option<Receipt>, Error> {
        let found = self.directory.symlink_metadata().map_err(Error::reading(&self.directory))?;
        let parent = fs::metadata(self.directory.with_file_name("")).map_err(Error::reading(&self.path))?;
        let trusted = [0, rustix::process::geteuid().as_raw(), parent.uid()];
        let is_files_owner = self.path.symlink_metadata().is_ok_and(|file| file.uid() == found.uid());
        if !found.is_dir() || !(trusted.contains(&found.uid()) || is_files_owner) {
            return Err(deploy::Error::ForeignShelter(self.directory.clone()).into());
        }
        let receipt = match fs::read(self.receipt_path()) {
            Ok(text) => serde_json::from_slice(&text).ok(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(cause) => return Err(self.refused(cause)),
        };
        if receipt.is_none() && self.kept().exists() {
            return Err(deploy::Error::NoReceipt { path: self.path.clone(), kept: self.kept() }.into());
        }
        Ok(receipt)
    }

    fn refused(&self, cause: io::Error) -> Error {
        deploy::Error::Swap { path: self.path.clone(), cause }.into()
    }

    fn receipt_path(&self) -> PathBuf {
        self.directory.join("receipt")
    }

    fn passing(&self, receipt: &Receipt) -> PathBuf {
        self.path.with_file_name(format!(".afterlink-{:016x}", receipt.token))
    }

    /// Brings a file that is on its way into the shelter. With a link, `/proc/self/exe` does not follow.
    fn take_in(&self, receipt: &Receipt) -> io::Result<()> {
        let (kept, passing) = (self.kept(), self.passing(receipt));
        if passing.symlink_metadata().is_err() {
            Ok(())
        } else if kept.symlink_metadata().is_ok() || fs::hard_link(&passing, &kept).is_ok() {
            fs::remove_file(passing)
        } else {
            fs::rename(passing, kept)
        }
    }

    /// Makes the names outlast a power cut.
    fn sync(&self) -> io::Result<()> {
        for directory in [&self.directory, &self.directory.with_file_name("")] {
            // A directory may be writable and not readable.
            if let Ok(directory) = File::open(directory) {
                directory.sync_all()?;
            }
        }
        Ok(())
    }
}

/// What a file is, by a receipt.
#[derive(Clone, Copy)]
enum Role {
    Original,
    /// The replacement, or another rewrite of the original, such as the replacement after `strip`.
    Replacement,
    /// Another build, or a link to one.
    Update,
    /// It may be an update, or the replacement after damage.
    Doubtful,
    Absent,
}

impl Role {
    fn of(path: &Path, receipt: &Receipt) -> Result<Self, Error> {
        if path.is_symlink() {
            // A link to the replacement, to the kept original or to nothing leaves the original as the only one.
            let target =
                fs::canonicalize(path).map_or(Ok(Self::Absent), |target| Self::of(&target, receipt))?;
            return Ok(if matches!(target, Self::Update) { Self::Update } else { Self::Doubtful });
        }
        let Some(file) = Input::open_if_file(path)? else {
            return Ok(if path.exists() { Self::Doubtful } else { Self::Absent });
        };
        let digest = Digest::of(file.bytes());
        Ok(match Maker::of(file.bytes()) {
            _ if digest == receipt.original => Self::Original,
            maker if digest == receipt.replacement || maker.rewrote(receipt.original) => Self::Replacement,
            Maker::Other | Maker::Afterlink(Some(_)) => Self::Update,
            Maker::Afterlink(None) | Maker::Unknown => Self::Doubtful,
        })
    }
}

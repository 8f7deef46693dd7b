//! Extended attributes: capabilities, access control lists, security labels and the user's own.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::{fmt, io};

use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// The kernel's limit for a value, and for the list of names.
const MAX_SIZE: usize = 1 << 16;
/// The set-user-id and set-group-id bits of a file mode.
pub(crate) const SET_ID: u32 = 0o6000;
pub(crate) const CAPABILITIES: &str = "security.capability";
pub(crate) const ACCESS_LIST: &str = "system.posix_acl_access";
/// These hold a hash or a signature of the file.
const OF_CONTENTS: [&str; 2] = ["security.ima", "security.evm"];

/// An extended attribute or set-id bit that the input has, and the output lacks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LostAttribute {
    /// The attribute's name, or `set-user-id` or `set-group-id`.
    pub name: String,
    /// Why it was not kept.
    pub reason: String,
}

impl LostAttribute {
    pub(crate) fn new(name: &str, reason: impl fmt::Display) -> Self {
        Self { name: name.into(), reason: reason.to_string() }
    }
}

/// Who may use a file, and what a program gains by being run from it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Access {
    owner: (u32, u32),
    mode: u32,
    capabilities: Vec<u8>,
}

impl Access {
    pub fn of(file: &File) -> io::Result<Self> {
        let (metadata, mut value) = (file.metadata()?, vec![0; MAX_SIZE]);
        let length = fgetxattr(file, CAPABILITIES, &mut value[..]).unwrap_or(0);
        let (owner, mode) = ((metadata.uid(), metadata.gid()), metadata.mode() & 0o7777);
        Ok(Self { owner, mode, capabilities: value[..length].to_vec() })
    }

    pub fn at(path: &Path) -> io::Result<Self> {
        Self::of(&File::open(path)?)
    }

    pub fn is_privileged(&self) -> bool {
        self.mode & SET_ID != 0 || !self.capabilities.is_empty()
    }

    /// Whether a file with this can stand in for one with `other`: it gives the same privileges, and to no more users.
    pub fn can_replace(&self, other: &Self) -> bool {
        const USE: u32 = 0o555;
        let is_public = other.mode & 0o004 != 0;
        (self.mode & SET_ID, &self.capabilities) == (other.mode & SET_ID, &other.capabilities)
            && self.mode & USE & !other.mode == 0
            && (is_public || self.owner == other.owner)
    }

    pub fn give_to(&self, file: &File) -> io::Result<()> {
        // This also clears the set-id bits and the capabilities.
        fchown(file, Some(self.owner.0), Some(self.owner.1))?;
        file.set_permissions(Permissions::from_mode(self.mode))?;
        if !self.capabilities.is_empty() {
            fsetxattr(file, CAPABILITIES, &self.capabilities, XattrFlags::empty())?;
        }
        Ok(())
    }
}

/// A file's attributes, by name.
pub(crate) struct Attributes(Vec<(Vec<u8>, Value)>);

/// An attribute's value, or the reason why it cannot be read.
type Value = Result<Vec<u8>, Errno>;

impl Attributes {
    pub fn of(file: &File) -> Self {
        let mut buffer = vec![0; MAX_SIZE];
        // Some file systems have no attributes.
        let length = flistxattr(file, &mut buffer[..]).unwrap_or(0);
        let names = buffer[..length].to_vec();
        let mut attributes = Vec::new();
        for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
            let length = fgetxattr(file, OsStr::from_bytes(name), &mut buffer[..]);
            attributes.push((name.to_vec(), length.map(|length| buffer[..length].to_vec())));
        }
        // An access control list sets the mode, which may take away the right to write the others.
        attributes.sort_by_key(|(name, _)| (name == ACCESS_LIST.as_bytes(), name.clone()));
        Self(attributes)
    }

    pub fn has(&self, wanted: &str) -> bool {
        self.0.iter().any(|(name, _)| name == wanted.as_bytes())
    }

    /// Gives `file` the attributes whose names are `wanted`, and returns those that it could not get.
    pub fn copy_to(&self, file: &File, wanted: impl Fn(&str) -> bool) -> Vec<LostAttribute> {
        let mut lost = Vec::new();
        for (name, value) in &self.0 {
            let text = String::from_utf8_lossy(name);
            if !wanted(&text) {
                continue;
            }
            let set = |value| fsetxattr(file, OsStr::from_bytes(name), value, XattrFlags::empty());
            if OF_CONTENTS.contains(&&*text) {
                lost.push(LostAttribute::new(
                    &text,
                    "it vouches for the input's bytes; sign the output afresh",
                ));
            } else if let Err(errno) = value.as_deref().map_err(|&errno| errno).and_then(set) {
                lost.push(LostAttribute::new(&text, io::Error::from(errno)));
            }
        }
        lost
    }
}

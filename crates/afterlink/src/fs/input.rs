//! An input file, read into memory.

use std::fs::{self, File, Metadata};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use afterlink_elf::Binary;
use afterlink_elf::snapshot::{self, Snapshot};

use super::attributes::Attributes;
use crate::Error;

pub(crate) struct Input {
    pub path: PathBuf,
    pub metadata: Metadata,
    pub attributes: Attributes,
    file: File,
    bytes: Snapshot,
}

impl Input {
    /// Reads an ELF file. Any other is refused by its first bytes, however large it is.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let head = head(path)?;
        if !head.starts_with(b"\x7fELF") {
            Binary::parse(&head).map_err(|cause| Error::Binary { path: path.into(), cause })?;
        }
        Self::open_any(path)
    }

    /// Reads a file of any format.
    pub fn open_any(path: &Path) -> Result<Self, Error> {
        require_regular_file(path)?;
        let file = File::open(path).map_err(Error::reading(path))?;
        let metadata = file.metadata().map_err(Error::reading(path))?;
        let bytes = Snapshot::of(&file).map_err(Error::reading(path))?;
        Ok(Self { path: path.into(), metadata, attributes: Attributes::of(&file), file, bytes })
    }

    /// Like [`open_any`](Self::open_any), but gives `None` if no regular file has this path.
    pub fn open_if_file(path: &Path) -> Result<Option<Self>, Error> {
        match fs::metadata(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Ok(found) if !found.is_file() => Ok(None),
            _ => Self::open_any(path).map(Some),
        }
    }

    pub fn bytes(&self) -> &Snapshot {
        &self.bytes
    }

    pub fn parse(&self) -> Result<Binary<'_>, Error> {
        let binary =
            Binary::parse(&self.bytes).map_err(|cause| Error::Binary { path: self.path.clone(), cause })?;
        if binary.section(".text").is_some_and(|text| text.header.sh_type == object::elf::SHT_NOBITS) {
            return Err(Error::OnlyDebugInfo(self.path.clone()));
        }
        Ok(binary)
    }

    /// Fails if a command that ran the file may have seen other bytes than ours.
    pub fn require_unchanged(&self) -> Result<(), Error> {
        if snapshot::was_written(&self.file, &self.metadata).map_err(Error::reading(&self.path))? {
            return Err(Error::InputChanged(self.path.clone()));
        }
        Ok(())
    }
}

/// A file's first bytes: enough for an ELF header, and to tell the formats of profiles apart.
pub(crate) fn head(path: &Path) -> Result<Vec<u8>, Error> {
    require_regular_file(path)?;
    let mut head = Vec::new();
    File::open(path).and_then(|file| file.take(64).read_to_end(&mut head)).map_err(Error::reading(path))?;
    Ok(head)
}

/// Comes before opening a file, since opening a pipe blocks and a device may never end.
pub(crate) fn require_regular_file(path: &Path) -> Result<(), Error> {
    if !fs::metadata(path).map_err(Error::reading(path))?.is_file() {
        return Err(Error::NotRegularFile(path.into()));
    }
    Ok(())
}

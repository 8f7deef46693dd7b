//! An input file, mapped into memory.

use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};

use afterlink_binary::Binary;
use memmap2::Mmap;

use crate::Error;

pub(crate) struct Input {
    pub path: PathBuf,
    pub metadata: Metadata,
    pub file: File,
    bytes: Mmap,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self, Error> {
        require_regular_file(path)?;
        let file = File::open(path).map_err(Error::reading(path))?;
        let metadata = file.metadata().map_err(Error::reading(path))?;
        // SAFETY: like a linker, we rely on nobody writing to an input while we read it. Training is the
        // one long gap, and `require_unchanged` covers it.
        let bytes = unsafe { Mmap::map(&file) }.map_err(Error::reading(path))?;
        Ok(Self { path: path.into(), metadata, file, bytes })
    }

    pub fn bytes(&self) -> &[u8] {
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

    /// Fails if the mapped bytes may differ from those that were parsed.
    pub fn require_unchanged(&self) -> Result<(), Error> {
        let version = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        let now = self.file.metadata().map_err(Error::reading(&self.path))?;
        if version(&now) != version(&self.metadata) {
            return Err(Error::InputChanged(self.path.clone()));
        }
        Ok(())
    }
}

/// Comes before opening a file, since opening a pipe blocks and a device may never end.
pub(crate) fn require_regular_file(path: &Path) -> Result<(), Error> {
    if !fs::metadata(path).map_err(Error::reading(path))?.is_file() {
        return Err(Error::NotRegularFile(path.into()));
    }
    Ok(())
}

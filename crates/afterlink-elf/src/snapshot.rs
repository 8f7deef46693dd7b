//! The bytes of an input file, safe from whoever writes to the file afterwards.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use memmap2::{Advice, MmapMut};

/// A file's contents in private memory. Clones share them.
///
/// A mapping of the file would not do: `cp new old` changes mapped bytes under their reader, and raises SIGBUS
/// for those that it cuts off.
#[derive(Clone)]
pub struct Snapshot(Arc<MmapMut>);

impl Snapshot {
    /// Reads all of `file`. Fails if it is written to meanwhile.
    pub fn of(file: &File) -> io::Result<Self> {
        let before = file.metadata()?;
        // Unlike a vector, this reports a lack of memory as an error.
        let mut bytes = MmapMut::map_anon(before.len() as usize)?;
        // Only speed depends on this.
        let _ = bytes.advise(Advice::HugePage);
        let read = file.read_exact_at(&mut bytes, 0);
        if was_written(file, &before)? {
            return Err(io::Error::other("it changed while it was read; finish building it first"));
        }
        read.map(|()| Self(Arc::new(bytes)))
    }
}

impl Deref for Snapshot {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// Whether `file` has been written to since it had the metadata `before`.
pub fn was_written(file: &File, before: &Metadata) -> io::Result<bool> {
    let now = file.metadata()?;
    Ok(now.len() != before.len() || now.modified()? != before.modified()?)
}

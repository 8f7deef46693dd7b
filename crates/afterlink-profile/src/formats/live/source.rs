//! Access to the bytes of a live file.
//!
//! The file is large and mostly untouched, and it changes while we read. So it is copied in small
//! chunks rather than mapped, and its holes are passed over.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{Advice, SeekFrom, fadvise, seek};
use rustix::io::Errno;

use super::format::Header;
use super::{HEADER_SIZE, STRIPE_SIZE};
use crate::Error;

const CHUNK_SIZE: u64 = 32 * STRIPE_SIZE;

/// A live file on disk or in memory.
pub(crate) enum Source<'a> {
    File { file: &'a File, size: u64 },
    Bytes(&'a [u8]),
}

impl<'a> Source<'a> {
    pub(crate) fn file(file: &'a File) -> Result<Source<'a>, Error> {
        // Reserved blocks count as a hole only until read-ahead caches them. It is mere advice.
        let _ = fadvise(file, 0, None, Advice::Random);
        Ok(Source::File { file, size: file.metadata()?.len() })
    }

    pub(super) fn size(&self) -> u64 {
        match self {
            Source::File { size, .. } => *size,
            Source::Bytes(bytes) => bytes.len() as u64,
        }
    }

    /// Replaces the contents of `buffer` with as much of `range` as exists.
    pub(super) fn read(&self, range: Range<u64>, buffer: &mut Vec<u8>) -> Result<(), Error> {
        let (start, end) = (range.start.min(self.size()), range.end.min(self.size()));
        buffer.resize((end - start) as usize, 0);
        match self {
            Source::File { file, .. } => file.read_exact_at(buffer, start)?,
            Source::Bytes(bytes) => buffer.copy_from_slice(&bytes[start as usize..end as usize]),
        }
        Ok(())
    }

    /// The header, which agrees with its checksum and with the size of the file.
    pub(super) fn header(&self) -> Result<Header, Error> {
        Ok(self.header_and_index()?.0)
    }

    pub(super) fn header_and_index(&self) -> Result<(Header, Vec<u8>), Error> {
        let mut bytes = Vec::new();
        self.read(0..HEADER_SIZE as u64, &mut bytes)?;
        let header = Header::parse(&bytes)?;
        let geometry = header.geometry();
        let baseline_size = self.size().checked_sub(geometry.counts().end).ok_or(Error::TRUNCATED)?;
        if baseline_size > geometry.counts_size() {
            return Err(Error::Damaged("it is longer than its header says"));
        }
        self.read(header.index(), &mut bytes)?;
        if header.checksum != header.checksum_with(&bytes) {
            return Err(Error::Damaged("the checksum of its header is wrong"));
        }
        Ok((header, bytes))
    }

    /// Visits, with their position, runs of whole stripes that hold all of `range` that is not zero.
    pub(super) fn for_each_chunk(
        &self,
        mut range: Range<u64>,
        mut visit: impl FnMut(u64, &mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut chunk = Vec::new();
        while let Some(data) = self.first_data(range.clone()) {
            for position in data.clone().step_by(CHUNK_SIZE as usize) {
                self.read(position..data.end.min(position + CHUNK_SIZE), &mut chunk)?;
                visit(position, &mut chunk)?;
            }
            range.start = data.end;
        }
        Ok(())
    }

    /// The first run of stripes in `range` that is not known to be a hole.
    fn first_data(&self, mut range: Range<u64>) -> Option<Range<u64>> {
        if let Source::File { file, .. } = self {
            match seek(file, SeekFrom::Data(range.start)) {
                Ok(data) => {
                    let hole = seek(file, SeekFrom::Hole(data)).unwrap_or(range.end);
                    range = data - data % STRIPE_SIZE..range.end.min(hole.next_multiple_of(STRIPE_SIZE));
                }
                Err(Errno::NXIO) => return None,
                // This file system cannot tell.
                Err(_) => {}
            }
        }
        (!range.is_empty()).then_some(range)
    }
}

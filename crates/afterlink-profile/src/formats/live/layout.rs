//! Describing an instrumented binary, and making its live file.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use afterlink_elf::Processor;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use super::access::{WRITABLE_BY_ALL, is_planted};
use super::format::{COUNTER_SIZE, COUNTERS_PER_STRIPE, Header, IndexEntry, MAX_TABLE_ENTRIES};
use super::{Access, Geometry, HEADER_SIZE, SHARDS, STRIPE_SIZE};
use crate::formats::codec::Encoder;
use crate::{Error, FunctionProfile};

const TABLE_ENTRIES_PER_SITE: usize = 4;
/// Leaves room for an interpreter, which has few sites with many targets each.
const MIN_TABLE_ENTRIES: usize = 1 << 13;

/// The encoded shape of one instrumented function.
#[derive(Clone, Debug)]
pub struct Record {
    entry: IndexEntry,
    bytes: Box<[u8]>,
}

impl Record {
    /// Encodes `shape`. Each edge whose count is not zero has a counter, numbered in edge order.
    pub fn new(shape: &FunctionProfile) -> Record {
        let mut output = Encoder::default();
        output.function(shape, 0);
        let entry = IndexEntry {
            counters: shape.edges.iter().filter(|edge| edge.count != 0).count() as u32,
            size: output.0.len() as u32,
            checksum: IndexEntry::checksum_of(&output.0),
        };
        Record { entry, bytes: output.0.into() }
    }

    /// How many counters the function has.
    pub fn counters(&self) -> u32 {
        self.entry.counters
    }
}

/// The records of many functions, in one block of memory.
#[derive(Default)]
pub struct Records {
    index: Vec<IndexEntry>,
    bytes: Vec<u8>,
}

impl Records {
    /// Adds one at the end.
    pub fn push(&mut self, record: &Record) {
        self.index.push(record.entry);
        self.bytes.extend_from_slice(&record.bytes);
    }

    /// Drops those that `keep` does not mark.
    pub fn retain(&mut self, keep: &[bool]) {
        let (mut keep, mut read, mut written) = (keep.iter(), 0, 0);
        self.index.retain(|entry| {
            let (size, is_kept) = (entry.size as usize, keep.next() == Some(&true));
            if is_kept {
                self.bytes.copy_within(read..read + size, written);
                written += size;
            }
            read += size;
            is_kept
        });
        self.bytes.truncate(written);
    }
}

impl FromIterator<Record> for Records {
    fn from_iter<I: IntoIterator<Item = Record>>(records: I) -> Self {
        let mut all = Self::default();
        records.into_iter().for_each(|record| all.push(&record));
        all
    }
}

/// Everything about a live file but its counts.
#[derive(Clone)]
pub struct Layout {
    header: Header,
    description: Vec<u8>,
}

impl Layout {
    /// Lays out the file of a binary. Counters are numbered through `records` in order.
    pub fn new(
        processor: Processor,
        binary: u128,
        image_base: u64,
        records: Records,
        indirect_sites: usize,
    ) -> Layout {
        let wanted_entries = indirect_sites.saturating_mul(TABLE_ENTRIES_PER_SITE);
        let mut header = Header {
            processor,
            binary,
            image_base,
            records_size: records.bytes.len() as u64,
            functions: records.index.len() as u32,
            counters: records.index.iter().map(|entry| entry.counters).fold(0, u32::saturating_add),
            table_entries: wanted_entries.clamp(MIN_TABLE_ENTRIES, MAX_TABLE_ENTRIES as usize) as u32,
            checksum: 0,
        };
        let index: Vec<u8> = records.index.iter().flat_map(|entry| entry.to_bytes()).collect();
        header.checksum = header.checksum_with(&index);

        let mut description = records.bytes;
        description.splice(..0, [header.to_bytes(), index].concat());
        Layout { header, description }
    }

    /// The offset of shard 0's copy of a counter from the start of the counts. Each further shard's
    /// copy lies one stripe higher.
    pub fn counter_offset(index: u32) -> u64 {
        let index = u64::from(index);
        index / COUNTERS_PER_STRIPE * SHARDS * STRIPE_SIZE + index % COUNTERS_PER_STRIPE * COUNTER_SIZE
    }

    /// The bytes with which the file starts.
    pub fn description(&self) -> &[u8] {
        &self.description
    }

    /// Where the counts lie.
    pub fn geometry(&self) -> Geometry {
        self.header.geometry()
    }

    /// The link-time address to which sites and targets in the tables are relative.
    pub fn image_base(&self) -> u64 {
        self.header.image_base
    }

    /// Makes a private file, as [`create_with`](Self::create_with) does.
    pub fn create(&self, path: &Path) -> Result<(), Error> {
        self.create_with(path, Access::Private)
    }

    /// Makes the file, with its disk blocks reserved. An empty file is filled, a file of this layout
    /// keeps its counts, and anything else is refused and left as it is.
    pub fn create_with(&self, path: &Path, access: Access) -> Result<(), Error> {
        let create = || {
            self.header.check_limits()?;
            let mut options = File::options();
            options.read(true).write(true).mode(access.file_mode());
            let (file, is_new) = match options.clone().create_new(true).open(path) {
                Ok(file) => (file, true),
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
                Err(_) if !fs::metadata(path)?.is_file() => return Err(Error::Occupied),
                Err(_) if (access == Access::Private || path.is_symlink()) && is_planted(path)? => {
                    return Err(Error::Planted);
                }
                Err(_) => (options.open(path)?, false),
            };
            self.complete(&file).inspect_err(|error| {
                if is_new && matches!(error, Error::Io(_)) {
                    // The first failure is the one to report.
                    let _ = fs::remove_file(path);
                }
            })?;
            // A mode in between, as for one group, is the user's own choice.
            let is_shared = file.metadata()?.permissions().mode() & WRITABLE_BY_ALL != 0;
            if is_new || is_shared != (access == Access::Shared) {
                // Some file systems have no modes, and the owner can count all the same.
                let _ = file.set_permissions(Permissions::from_mode(access.file_mode()));
            }
            Ok(())
        };
        create().map_err(|error: Error| error.in_file(path))
    }

    /// Follows the same steps as the injected runtime, with which it may be racing.
    fn complete(&self, file: &File) -> Result<(), Error> {
        file.lock()?;
        let mut header = Vec::new();
        file.take(HEADER_SIZE as u64).read_to_end(&mut header)?;
        if !header.is_empty() && header != self.description[..HEADER_SIZE] {
            return Err(Error::Occupied);
        }
        let full_size =
            self.geometry().counts().end.next_multiple_of(self.header.processor.machine().page_size);
        if file.metadata()?.len() >= full_size {
            return Ok(reserve(file, full_size)?);
        }
        let written = file.write_all_at(&self.description, 0).and_then(|()| reserve(file, full_size));
        if written.is_err() {
            // Nothing maps an unfinished file, so its blocks can go back to a disk that is full.
            file.set_len(0)?;
        }
        Ok(written?)
    }
}

/// Gives the file at least `size` bytes on disk: a store to a mapped hole on a full disk is a SIGBUS.
fn reserve(mut file: &File, size: u64) -> io::Result<()> {
    match fallocate(file, FallocateFlags::empty(), 0, size) {
        Err(Errno::OPNOTSUPP) => {
            let missing = size.saturating_sub(file.seek(SeekFrom::End(0))?);
            io::copy(&mut io::repeat(0).take(missing), &mut file).map(drop)
        }
        result => Ok(result?),
    }
}

//! The live file's fixed-size structures, and where its parts lie.

use std::ops::Range;

use afterlink_elf::Processor;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Error;
use crate::error::check_limit;
use crate::formats::codec::{Decoder, Encoder, FUNCTIONS, version_for};

pub(crate) const MAGIC: [u8; 8] = *b"AFTLLIVE";

/// Two files have the same layout if they agree in this many leading bytes.
pub const HEADER_SIZE: usize = 64;
/// The unit in which shards are interleaved and the counts are aligned. It is a constant of the format, and the
/// runtime maps what lies before the counts in a larger page along with them.
pub const STRIPE_SIZE: u64 = 4096;
/// How many copies of each counter exist. A prime, so that evenly spaced process ids use them all.
pub const SHARDS: u64 = 13;
/// A table entry is a target and a site, each 32 bits and relative to the image base, then a 64-bit count.
pub const TABLE_ENTRY_SIZE: u64 = 16;
/// The target of a table entry that stands for all addresses outside the image.
pub const FOREIGN_TARGET: u32 = u32::MAX;

pub(super) const COUNTER_SIZE: u64 = 8;
pub(super) const COUNTERS_PER_STRIPE: u64 = STRIPE_SIZE / COUNTER_SIZE;
pub(super) const MAX_TABLE_ENTRIES: u32 = 1 << 18;
const MAX_COUNTERS: u64 = 1 << 25;
const MAX_RECORDS_SIZE: u64 = 1 << 31;

/// The start of the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub processor: Processor,
    pub binary: u128,
    pub image_base: u64,
    pub records_size: u64,
    pub functions: u32,
    pub counters: u32,
    pub table_entries: u32,
    /// Covers the other fields and the index, and through the index every record.
    pub checksum: u64,
}

impl Header {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut output = Encoder::default();
        output.bytes(&MAGIC);
        output.bytes(&version_for(self.processor).to_le_bytes());
        output.bytes(&self.functions.to_le_bytes());
        output.bytes(&self.counters.to_le_bytes());
        output.bytes(&self.table_entries.to_le_bytes());
        output.bytes(&self.binary.to_le_bytes());
        output.bytes(&self.image_base.to_le_bytes());
        output.bytes(&self.records_size.to_le_bytes());
        output.bytes(&self.checksum.to_le_bytes());
        output.0
    }

    pub fn parse(bytes: &[u8]) -> Result<Header, Error> {
        let mut input = Decoder(bytes.strip_prefix(&MAGIC).ok_or(Error::NotLive)?);
        let header = Header {
            processor: input.processor()?,
            functions: u32::from_le_bytes(input.array()?),
            counters: u32::from_le_bytes(input.array()?),
            table_entries: u32::from_le_bytes(input.array()?),
            binary: u128::from_le_bytes(input.array()?),
            image_base: u64::from_le_bytes(input.array()?),
            records_size: u64::from_le_bytes(input.array()?),
            checksum: u64::from_le_bytes(input.array()?),
        };
        header.check_limits()?;
        Ok(header)
    }

    pub fn check_limits(&self) -> Result<(), Error> {
        check_limit(self.functions.into(), FUNCTIONS.max_length, FUNCTIONS.what)?;
        check_limit(self.counters.into(), MAX_COUNTERS, "counters")?;
        check_limit(self.table_entries.into(), MAX_TABLE_ENTRIES.into(), "entries in a table")?;
        check_limit(self.records_size, MAX_RECORDS_SIZE, "bytes of description")
    }

    /// What `checksum` should be.
    pub fn checksum_with(&self, index: &[u8]) -> u64 {
        xxh3_64_with_seed(index, xxh3_64(&Header { checksum: 0, ..*self }.to_bytes()))
    }

    /// Where the index lies in the file. The records follow it.
    pub fn index(&self) -> Range<u64> {
        let start = HEADER_SIZE as u64;
        start..start + u64::from(self.functions) * IndexEntry::SIZE as u64
    }

    pub fn geometry(&self) -> Geometry {
        Geometry {
            counts_position: (self.index().end + self.records_size).next_multiple_of(STRIPE_SIZE),
            counters_size: u64::from(self.counters).div_ceil(COUNTERS_PER_STRIPE) * SHARDS * STRIPE_SIZE,
            table_size: (u64::from(self.table_entries) * TABLE_ENTRY_SIZE).next_multiple_of(STRIPE_SIZE),
        }
    }
}

/// Lets a reader pass over a function that did not run without touching its record.
#[derive(Clone, Copy, Debug)]
pub(super) struct IndexEntry {
    pub counters: u32,
    pub size: u32,
    pub checksum: u32,
}

impl IndexEntry {
    pub const SIZE: usize = 12;

    pub fn checksum_of(record: &[u8]) -> u32 {
        xxh3_64(record) as u32
    }

    pub fn to_bytes(self) -> impl Iterator<Item = u8> {
        [self.counters, self.size, self.checksum].into_iter().flat_map(u32::to_le_bytes)
    }

    pub fn parse(bytes: &[u8; Self::SIZE]) -> IndexEntry {
        let field = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        IndexEntry { counters: field(0), size: field(1), checksum: field(2) }
    }
}

/// Where the counts lie. All fields are in bytes and multiples of [`STRIPE_SIZE`].
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    /// The position in the file of the first counter.
    pub counts_position: u64,
    /// The size of all shards' counters. The tables follow them.
    pub counters_size: u64,
    /// The size of one shard's table.
    pub table_size: u64,
}

impl Geometry {
    /// The size of the counters and tables.
    pub fn counts_size(&self) -> u64 {
        self.counters_size + SHARDS * self.table_size
    }

    pub(super) fn counts(&self) -> Range<u64> {
        self.counts_position..self.counts_position + self.counts_size()
    }

    pub(super) fn counters(&self) -> Range<u64> {
        self.counts_position..self.counts_position + self.counters_size
    }

    pub(super) fn tables(&self) -> Range<u64> {
        self.counters().end..self.counts().end
    }
}

//! The live file, which instrumented programs map and count into.
//!
//! It describes itself, so it is read without the binary:
//!
//! | Part | Holds |
//! |---|---|
//! | Description | A header, an index with an entry for each function, and the functions' [`Record`]s |
//! | Counters | In stripes: 512 counters for shard 0, the same 512 for shard 1, and so on |
//! | Tables | For each shard, a hash table of indirect targets: see [`TABLE_ENTRY_SIZE`] |
//! | Baseline | Only after a [`reset`]: a sparse copy of the counters and tables, to be subtracted |
//!
//! Counters and tables together are the *counts*, the part that programs map. A file reaches the
//! end of its counts only once all before is written and reserved, and it never shrinks from there.

mod access;
mod format;
mod layout;
mod read;
mod source;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub use access::{Access, FILE_MODE, is_planted};
pub(crate) use format::MAGIC;
pub use format::{FOREIGN_TARGET, Geometry, HEADER_SIZE, SHARDS, STRIPE_SIZE, TABLE_ENTRY_SIZE};
pub use layout::{Layout, Record, Records};
pub(crate) use read::read;
pub(crate) use source::Source;

use crate::Error;

/// Makes all counts of a live file zero, also while programs count into it.
pub fn reset(path: &Path) -> Result<(), Error> {
    // Storing zeros would not do: counters are incremented without a lock, so a hot loop would
    // write its old value straight back. Readers subtract the values noted here instead.
    let reset = || {
        let file = File::options().read(true).write(true).open(path)?;
        let source = Source::file(&file)?;
        let geometry = source.header()?.geometry();
        source.for_each_chunk(geometry.counts(), |position, counts| {
            Ok(file.write_all_at(counts, position + geometry.counts_size())?)
        })
    };
    reset().map_err(|error: Error| error.in_file(path))
}

//! What the rewriter and the runtime agree on. Both compile this file.

/// How many consecutive entries of a table may hold a given site and target.
pub const PROBES: u64 = 8;

/// The pages of private state, not counting one for each shard.
pub const FIXED_STATE_PAGES: u64 = 4;

/// The first bytes of the runtime's code, which the rewriter fills in.
///
/// A *place* is a wrapping distance from this structure, so it holds at any load address. The
/// shape of the live file reaches the runtime only through these fields.
#[repr(C)]
pub struct Parameters {
    /// The place of the private state.
    pub state: u64,
    /// The place of the image's base.
    pub image: u64,
    /// The size of the image.
    pub image_size: u64,
    /// What is recorded for a target outside the image.
    pub foreign_target: u64,
    /// The place of shard 0's table of indirect targets.
    pub tables: u64,
    /// At how many entries of a table a search may start.
    pub table_buckets: u64,
    /// The distance from one shard's table to the next.
    pub table_size: u64,
    /// The number of shards in use. With only one, no register of a thread is ever touched.
    pub shards: u64,
    /// The place of the counters and tables.
    pub counts: u64,
    /// Their size.
    pub counts_size: u64,
    /// Their position in the file, which ends with them.
    pub counts_position: u64,
    /// The place of the bytes with which the file starts.
    pub description: u64,
    /// Their number.
    pub description_size: u64,
    /// How many of them identify the layout.
    pub header_size: u64,
    /// The place of the file's path, which ends in a zero byte.
    pub path: u64,
    /// The mode of a new file. If all can write to that, the file is shared.
    pub file_mode: u64,
}

//! Places the injected runtime, whose source is in `runtime/`, in an instrumented file.
//!
//! Instrumented code counts into a zero-filled segment. The runtime maps the live file over that
//! segment, and gives each thread an offset of whole stripes, which selects its shard. It has two
//! hooks. Both preserve all registers and flags.
//!
//! - `enter` must run when instrumented code is entered from outside, and after a fork.
//! - `record` counts an indirect transfer, given its run-time target and its site relative to the
//!   image base.

#[path = "../runtime/abi.rs"]
mod abi;
mod x86_64;

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use abi::{FIXED_STATE_PAGES, PROBES, Parameters};
use afterlink_profile::live;

use self::x86_64::{CODE, ENTER, RECORD_SHARDED, RECORD_UNSHARDED};

/// The runtime for one live file, not yet placed.
pub(crate) struct Runtime {
    /// The live file's description, then its path.
    constants: Vec<u8>,
    description_size: u64,
    geometry: live::Geometry,
    image_base: u64,
    shards: u64,
    access: live::Access,
}

/// The link-time addresses of the runtime's parts.
pub(crate) struct Addresses {
    /// Executable, and aligned to 64 bytes.
    pub code: u64,
    /// Readable.
    pub constants: u64,
    /// Writable, aligned to a page, and backed by no part of the file.
    pub zeroed: u64,
    /// The whole loaded file. Indirect targets outside it are counted as one.
    pub image: Range<u64>,
}

/// The runtime's code, and the link-time addresses of its hooks.
pub(crate) struct Linked {
    pub code: Vec<u8>,
    pub enter: u64,
    pub record: u64,
}

impl Runtime {
    /// A runtime that counts into the file at `profile`. Unless it is `sharded`, threads have
    /// no offset, and counters must be addressed without one.
    pub(crate) fn new(layout: &live::Layout, profile: &Path, access: live::Access, sharded: bool) -> Runtime {
        // The program may start in any directory, or change it.
        let path = std::path::absolute(profile).unwrap_or_else(|_| profile.to_owned());
        Runtime {
            constants: [layout.description(), path.as_os_str().as_bytes(), &[0]].concat(),
            description_size: layout.description().len() as u64,
            geometry: layout.geometry(),
            image_base: layout.image_base(),
            shards: if sharded { live::SHARDS } else { 1 },
            access,
        }
    }

    pub(crate) fn code_size(&self) -> usize {
        CODE.len()
    }

    /// The bytes that belong at [`Addresses::constants`].
    pub(crate) fn constants(&self) -> &[u8] {
        &self.constants
    }

    /// The size of the counts, and of the private state that follows them.
    pub(crate) fn zeroed_size(&self) -> u64 {
        self.geometry.counts_size() + (FIXED_STATE_PAGES + self.shards) * live::STRIPE_SIZE
    }

    pub(crate) fn link(&self, at: &Addresses) -> Linked {
        let place = |address: u64| address.wrapping_sub(at.code);
        let geometry = &self.geometry;
        let parameters = Parameters {
            state: place(at.zeroed + geometry.counts_size()),
            image: place(self.image_base),
            image_size: at.image.end.saturating_sub(self.image_base).min(live::FOREIGN_TARGET.into()),
            foreign_target: live::FOREIGN_TARGET.into(),
            tables: place(at.zeroed + geometry.counters_size),
            table_buckets: geometry.table_size / live::TABLE_ENTRY_SIZE - (PROBES - 1),
            table_size: geometry.table_size,
            shards: self.shards,
            counts: place(at.zeroed),
            counts_size: geometry.counts_size(),
            counts_position: geometry.counts_position,
            description: place(at.constants),
            description_size: self.description_size,
            header_size: live::HEADER_SIZE as u64,
            path: place(at.constants + self.description_size),
            file_mode: self.access.file_mode().into(),
        };
        // SAFETY: `Parameters` is `repr(C)` and holds nothing but `u64`s.
        let words: [u64; size_of::<Parameters>() / 8] = unsafe { std::mem::transmute(parameters) };
        let mut code: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        code.extend_from_slice(&CODE[code.len()..]);
        let record = if self.shards > 1 { RECORD_SHARDED } else { RECORD_UNSHARDED };
        Linked { code, enter: at.code + ENTER, record: at.code + record }
    }
}

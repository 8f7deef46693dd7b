//! Places the injected runtime, whose source is in `runtime/`, in an instrumented file.
//!
//! Instrumented code counts into a zero-filled segment. The runtime maps the live file over that
//! segment, and gives each thread an offset of whole stripes, which selects its shard. Its hooks
//! preserve all flags, and all registers but those that the code which calls them saves.
//!
//! - `enter` must run when instrumented code is entered from outside, and after a fork.
//! - `count` adds to a counter in the thread's shard, where no register holds the offset.
//! - `record` counts an indirect transfer, given its run-time target and its site relative to the
//!   image base.

#[path = "../runtime/abi.rs"]
mod abi;
#[cfg(all(test, target_arch = "x86_64"))]
mod x86_64;

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use abi::{FIXED_STATE_PAGES, PROBES, Parameters};
use afterlink_elf::{Machine, Processor};
use afterlink_profile::live;

use crate::Error;

/// The runtime as `build.rs` has compiled it for one processor, and the offsets of its hooks.
pub(crate) struct Blob {
    code: &'static [u8],
    machine: &'static Machine,
    enter: u64,
    count: u64,
    record_sharded: u64,
    record_unsharded: u64,
}

impl Blob {
    /// Fails unless the Rust target for `processor` was installed when afterlink was built.
    pub(crate) fn of(processor: Processor) -> Result<Blob, Error> {
        let machine = processor.machine();
        let built: Result<Blob, &str> = match processor {
            Processor::X86_64 => include!(concat!(env!("OUT_DIR"), "/x86_64/blob.rs")),
            Processor::AArch64 => include!(concat!(env!("OUT_DIR"), "/aarch64/blob.rs")),
        };
        built.map_err(|target| Error::NoRuntime { processor, target })
    }
}

/// The runtime for one live file, not yet placed.
pub(crate) struct Runtime<'a> {
    blob: Blob,
    description: &'a [u8],
    /// The live file's path, which ends in a zero byte.
    path: Vec<u8>,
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
    /// Where the counts start.
    pub counters: u64,
    pub enter: u64,
    pub count: u64,
    pub record: u64,
}

impl<'a> Runtime<'a> {
    /// A runtime that counts into the file at `profile`. Unless it is `sharded`, threads have
    /// no offset, and counters must be addressed without one.
    pub(crate) fn new(
        blob: Blob,
        layout: &'a live::Layout,
        profile: &Path,
        access: live::Access,
        sharded: bool,
    ) -> Self {
        // The program may start in any directory, or change it.
        let path = std::path::absolute(profile).unwrap_or_else(|_| profile.to_owned());
        Runtime {
            blob,
            description: layout.description(),
            path: [path.as_os_str().as_bytes(), &[0]].concat(),
            geometry: layout.geometry(),
            image_base: layout.image_base(),
            shards: if sharded { live::SHARDS } else { 1 },
            access,
        }
    }

    pub(crate) fn code_size(&self) -> usize {
        self.blob.code.len()
    }

    /// The size of what belongs at [`Addresses::constants`].
    pub(crate) fn constants_size(&self) -> usize {
        self.description.len() + self.path.len()
    }

    pub(crate) fn write_constants(&self, bytes: &mut [u8]) {
        let (description, path) = bytes.split_at_mut(self.description.len());
        description.copy_from_slice(self.description);
        path.copy_from_slice(&self.path);
    }

    /// The size of the counts, and of the private state that follows them.
    pub(crate) fn zeroed_size(&self) -> u64 {
        self.state_offset() + (FIXED_STATE_PAGES + self.shards) * self.blob.machine.page_size
    }

    /// A file is mapped by whole pages, so this much of what precedes the counts comes with them.
    fn lead(&self) -> u64 {
        self.geometry.counts_position % self.blob.machine.page_size
    }

    fn state_offset(&self) -> u64 {
        (self.lead() + self.geometry.counts_size()).next_multiple_of(self.blob.machine.page_size)
    }

    pub(crate) fn link(&self, at: &Addresses) -> Linked {
        let place = |address: u64| address.wrapping_sub(at.code);
        let (blob, geometry, counters) = (&self.blob, &self.geometry, at.zeroed + self.lead());
        let parameters = Parameters {
            state: place(at.zeroed + self.state_offset()),
            image: place(self.image_base),
            image_size: at.image.end.saturating_sub(self.image_base).min(live::FOREIGN_TARGET.into()),
            foreign_target: live::FOREIGN_TARGET.into(),
            tables: place(counters + geometry.counters_size),
            table_buckets: geometry.table_size / live::TABLE_ENTRY_SIZE - (PROBES - 1),
            table_size: geometry.table_size,
            shards: self.shards,
            counts: place(at.zeroed),
            counts_size: self.state_offset(),
            counts_position: geometry.counts_position - self.lead(),
            description: place(at.constants),
            description_size: self.description.len() as u64,
            header_size: live::HEADER_SIZE as u64,
            path: place(at.constants + self.description.len() as u64),
            file_mode: self.access.file_mode().into(),
        };
        // SAFETY: `Parameters` is `repr(C)` and holds nothing but `u64`s.
        let words: [u64; size_of::<Parameters>() / 8] = unsafe { std::mem::transmute(parameters) };
        let mut code: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        code.extend_from_slice(&blob.code[code.len()..]);
        let record = if self.shards > 1 { blob.record_sharded } else { blob.record_unsharded };
        Linked {
            code,
            counters,
            enter: at.code + blob.enter,
            count: at.code + blob.count,
            record: at.code + record,
        }
    }
}

//! The language-specific data area (LSDA) of copied code: the table by which exceptions find their handlers.

use std::ops::Range;

use afterlink_elf::InputAddress;
use afterlink_elf::unwind::{ExceptionTable, PointerField, TableFormat};

use crate::ir::{Body, FrameState, Target};

/// The table of one frame, before its addresses are known.
pub(crate) struct Lsda {
    /// The original's, which its personality routine is known to read.
    pub format: TableFormat,
    pub sites: Vec<Site>,
    /// The original's actions and types, with the pointers in them; empty if no site needs them.
    pub tail: Vec<u8>,
    /// Where in the tail the types end.
    pub type_base: usize,
    pub pointers: Vec<PointerField>,
}

/// A call site, at offsets from the start of its frame.
pub(crate) struct Site {
    pub code: Range<u32>,
    pub landing_pad: Option<Target>,
    pub action: u64,
}

impl Lsda {
    /// Gives each of `spans` the handlers that its frame state has in `original`.
    pub(super) fn new(
        body: &Body,
        original: &ExceptionTable,
        spans: impl Iterator<Item = (Range<u32>, FrameState)>,
    ) -> Self {
        let mut sites: Vec<Site> = Vec::new();
        for (code, frame) in spans {
            let Some(site) = frame.call_site.map(|index| &original.sites[index as usize]) else { continue };
            let landing_pad = site.landing_pad.map(|pad| body.landing_pad(InputAddress(pad)));
            match sites.last_mut() {
                Some(last)
                    if (last.code.end, last.landing_pad, last.action)
                        == (code.start, landing_pad, site.action) =>
                {
                    last.code.end = code.end;
                }
                _ => sites.push(Site { code, landing_pad, action: site.action }),
            }
        }
        let mut lsda =
            Self { format: original.format, sites, tail: Vec::new(), type_base: 0, pointers: Vec::new() };
        if lsda.sites.iter().any(|site| site.action != 0) {
            lsda.tail = original.tail.to_vec();
            lsda.type_base = original.types.map_or(0, |types| types.base);
            lsda.pointers = original.pointers().collect();
        }
        lsda
    }
}

//! Turns a body and an order of its blocks into fragments: runs of finished code that the linker places.

mod cfi;
mod entry;
mod exit_stubs;
mod fixups;
mod landing_markers;
mod landing_pads;
mod lsda;
mod origins;
mod relax;
mod stale;
mod writer;

use afterlink_analysis::PinReason;
use afterlink_elf::{InputAddress, claims, map};
use smallvec::SmallVec;

use self::cfi::Frame;
pub(crate) use self::entry::set_entry_apart;
use self::fixups::Fixups;
pub(crate) use self::lsda::Lsda;
use self::origins::OriginRange;
use crate::ids::{IdVec, id};
use crate::ir::{Alignment, BlockId, Body, Op, PrivateTable, Sequence, TableId, Target};

id! {
    /// One of the copies in an output.
    CopyId "copy"
}

/// One fragment of one copy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FragmentId {
    pub copy: CopyId,
    pub fragment: u32,
}

/// Code that moves as a whole. Offsets count from its start.
pub(crate) struct Fragment {
    pub alignment: Alignment,
    pub bytes: Vec<u8>,
    pub fixups: Fixups,
    /// Its part of the address map: each block that has any bytes.
    pub pieces: map::PieceList,
    /// How the states differ at the starts of those pieces.
    pub claims: Vec<claims::Record>,
    /// The origin of every instruction, if that was asked for.
    pub origins: Vec<OriginRange>,
    /// The offset and the original of each static probe.
    pub static_probes: Vec<(u32, InputAddress)>,
    pub frames: Vec<Frame>,
}

/// Where a block ended up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub fragment: u32,
    pub offset: u32,
}

/// A function entry that has a copy.
#[derive(Clone, Copy)]
pub(crate) struct CopiedEntry {
    pub address: InputAddress,
    pub from_original: BlockId,
    pub from_copy: BlockId,
}

/// The finished copy of one function. It borrows nothing, so the function's analysis can be freed.
pub(crate) struct Emitted {
    /// The original's main entry.
    pub address: InputAddress,
    /// The main entries of other functions that share this copy.
    pub twins: Vec<InputAddress>,
    /// One for each sequence. Some may be empty.
    pub fragments: Vec<Fragment>,
    pub places: IdVec<BlockId, Place>,
    pub entries: SmallVec<[CopiedEntry; 1]>,
    /// Where to overwrite original code with a jump, and to which block.
    pub patches: SmallVec<[(InputAddress, BlockId); 1]>,
    pub tables: IdVec<TableId, PrivateTable>,
    pub counters: u32,
    /// How often the profile would take its direct jumps.
    pub taken_branches: u64,
}

impl Emitted {
    /// The main entries of all the functions that this is a copy of.
    pub fn originals(&self) -> impl Iterator<Item = InputAddress> {
        std::iter::once(self.address).chain(self.twins.iter().copied())
    }

    /// The functions into whose copies it makes late calls. It cannot do without those.
    pub fn resumed_functions(&self) -> impl Iterator<Item = InputAddress> {
        let fixups = self.fragments.iter().flat_map(|fragment| fragment.fixups.iter());
        fixups.filter_map(
            |fixup| if let Target::Resume(function, _) = fixup.target { Some(function) } else { None },
        )
    }
}

/// Adds what only the final order of `sequences` shows to be needed: jumps within reach, and landing markers.
pub(crate) fn complete_layout(body: &mut Body, sequences: &mut [Sequence]) {
    exit_stubs::add(body, sequences);
    landing_pads::bring_pads_within_reach(body, sequences);
    landing_markers::add(body);
    entry::keep_entries_plain(body, sequences);
}

/// Places that say only which of `sequences` a block is in.
fn unplaced(body: &Body, sequences: &[Sequence]) -> IdVec<BlockId, Place> {
    let mut places = body.blocks.side_table(Place { fragment: u32::MAX, offset: 0 });
    for (sequence, fragment) in sequences.iter().zip(0..) {
        for &block in &sequence.blocks {
            places[block].fragment = fragment;
        }
    }
    places
}

/// Where the blocks of `sequence` would lie in their fragment, and its size.
pub(crate) fn measure(body: &Body, sequence: &Sequence) -> (IdVec<BlockId, Place>, usize) {
    let mut places = unplaced(body, std::slice::from_ref(sequence));
    let jumps = relax::choose_jumps(body, sequence, &mut places);
    let size = sequence.blocks.last().zip(jumps.last()).map_or(0, |(&id, jumps)| {
        places[id].offset + body.blocks[id].size() + jumps.iter().map(relax::Jump::size).sum::<u32>()
    });
    (places, size as usize)
}

/// Encodes the blocks that `sequences` list. These must include every block that anything refers to.
pub(crate) fn emit(body: Body, sequences: &[Sequence], lists_origins: bool) -> Result<Emitted, PinReason> {
    let mut places = unplaced(&body, sequences);
    let (mut fragments, mut taken_branches) = (Vec::with_capacity(sequences.len()), 0u64);
    for sequence in sequences {
        let jumps = relax::choose_jumps(&body, sequence, &mut places);
        taken_branches =
            jumps.iter().flatten().fold(taken_branches, |sum, jump| sum.saturating_add(jump.edge.count));
        fragments.push(writer::write(&body, sequence, &jumps, &places, lists_origins)?);
    }
    let function = body.function;
    let entries = body.entry_points.iter().filter_map(|entry| {
        let address = InputAddress(function.block(entry.source).address);
        Some(CopiedEntry { address, from_original: entry.from_original, from_copy: entry.from_copy? })
    });
    Ok(Emitted {
        address: InputAddress(function.address()),
        twins: Vec::new(),
        fragments,
        places,
        entries: entries.collect(),
        patches: patches(&body),
        tables: body.tables,
        counters: 0,
        taken_branches,
    })
}

/// The legal patches, which are those that cover no place where the copy leaves for the original.
fn patches(body: &Body) -> SmallVec<[(InputAddress, BlockId); 1]> {
    let mut exits = Vec::new();
    for block in body.blocks.iter() {
        let guards = block.nodes.iter().filter(|node| matches!(node.op, Op::Guard(..)));
        exits.extend(guards.map(|guard| guard.origin.address));
        exits.extend(block.edges().filter_map(|edge| match edge.target {
            Target::Original(address) => Some(address),
            _ => None,
        }));
    }
    exits.sort_unstable();
    let size = body.function.program.abi.patch_size as u32;
    let patches = body.entry_points.iter().filter(|entry| entry.is_patched).filter_map(|entry| {
        let site = InputAddress(body.function.patch_site(entry.source)?);
        let next = exits.get(exits.partition_point(|&exit| exit < site));
        next.is_none_or(|&exit| exit >= site + size).then_some((site, entry.from_original))
    });
    patches.collect()
}

//! Turns a draft and an order of its pieces into fragments: runs of finished code that the linker places.

use afterlink_analysis::x86::JUMP_SIZE;
use afterlink_elf::map;
use smallvec::SmallVec;

use crate::draft::{Draft, Edge, Exit, Fixup, Form, PieceId, PrivateTable, Span, Target};
use crate::frames::{self, Frame};

/// Each round of lengthening can push more jumps out of reach. After this many, all are made long.
const MAX_ROUNDS: usize = 12;
const SHORT_JUMP_SIZE: u32 = 2;
pub(crate) const CACHE_LINE: u64 = 64;

/// A wish for an address to be a multiple of `boundary`, if that takes at most `max_skip` bytes. Failing
/// that, it must be a multiple of `minimum`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Alignment {
    pub boundary: u8,
    pub max_skip: u8,
    pub minimum: u8,
}

impl Alignment {
    pub const NONE: Self = Self { boundary: 1, max_skip: 0, minimum: 1 };

    pub fn padding(self, address: u64) -> u64 {
        let to = |boundary: u8| address.wrapping_neg() & (u64::from(boundary) - 1);
        let wished = to(self.boundary.max(self.minimum));
        if wished <= self.max_skip.into() { wished } else { to(self.minimum) }
    }
}

/// The pieces of one fragment, in order.
#[derive(Clone, Debug)]
pub(crate) struct Sequence {
    pub pieces: Vec<PieceId>,
    pub alignment: Alignment,
}

impl Sequence {
    pub fn unaligned(pieces: impl IntoIterator<Item = PieceId>) -> Self {
        Self { pieces: pieces.into_iter().collect(), alignment: Alignment::NONE }
    }
}

/// Code that moves as a whole.
pub(crate) struct Fragment {
    pub alignment: Alignment,
    pub bytes: Vec<u8>,
    pub fixups: Vec<Fixup>,
    /// Each piece that has any bytes, with its start counted from the fragment's.
    pub origins: Vec<map::Piece>,
    pub frames: Vec<Frame>,
}

/// Where a piece ended up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub fragment: u32,
    pub offset: u32,
}

/// A function entry that has a copy.
#[derive(Clone, Copy)]
pub(crate) struct CopiedEntry {
    pub address: u64,
    pub from_original: PieceId,
    pub from_copy: PieceId,
}

/// The finished copy of one function. It borrows nothing, so the function's analysis can be freed.
pub(crate) struct Assembled {
    /// The original's main entry.
    pub address: u64,
    /// The main entries of other functions that share this copy.
    pub twins: Vec<u64>,
    /// One for each sequence. Some may be empty.
    pub fragments: Vec<Fragment>,
    /// By piece id.
    pub places: Vec<Place>,
    pub entries: SmallVec<[CopiedEntry; 1]>,
    /// Where to overwrite original code with a jump, and to which piece.
    pub patches: SmallVec<[(u64, PieceId); 1]>,
    pub tables: Vec<PrivateTable>,
    pub counters: u32,
    /// How often the profile would take its direct jumps.
    pub taken_branches: u64,
}

impl Assembled {
    /// The main entries of all the functions that this is a copy of.
    pub fn originals(&self) -> impl Iterator<Item = u64> {
        std::iter::once(self.address).chain(self.twins.iter().copied())
    }
}

/// A jump that ends a piece in the chosen order.
#[derive(Clone, Copy)]
struct Jump {
    condition: Option<u8>,
    edge: Edge,
    is_long: bool,
}

impl Jump {
    fn size(&self) -> u32 {
        if self.is_long { JUMP_SIZE as u32 + u32::from(self.condition.is_some()) } else { SHORT_JUMP_SIZE }
    }
}

type Jumps = SmallVec<[Jump; 2]>;

/// The fewest jumps that give `exit` when `next` follows.
fn jumps_for(exit: Exit, next: Option<Target>) -> Jumps {
    let jump = |condition, edge| Jump { condition, edge, is_long: false };
    let (first, last) = match exit {
        Exit::Stop => return Jumps::new(),
        Exit::Jump(edge) => (None, edge),
        Exit::Branch { condition, taken, fall } => {
            let negate =
                next != Some(fall.target) && (next == Some(taken.target) || fall.count > taken.count);
            if negate {
                (Some(jump(Some(condition ^ 1), fall)), taken)
            } else {
                (Some(jump(Some(condition), taken)), fall)
            }
        }
    };
    first.into_iter().chain((next != Some(last.target)).then(|| jump(None, last))).collect()
}

/// Assembles the pieces that `sequences` list. These must include every piece that anything refers to.
pub(crate) fn assemble(draft: Draft, sequences: &[Sequence]) -> Assembled {
    let mut places = vec![Place { fragment: u32::MAX, offset: 0 }; draft.pieces.len()];
    for (sequence, fragment) in sequences.iter().zip(0..) {
        sequence.pieces.iter().for_each(|&piece| places[piece as usize].fragment = fragment);
    }
    let mut taken_branches = 0u64;
    let fragments = sequences.iter().map(|sequence| {
        let jumps = relax(&draft, sequence, &mut places);
        taken_branches =
            jumps.iter().flatten().fold(taken_branches, |sum, jump| sum.saturating_add(jump.edge.count));
        write(&draft, sequence, &jumps, &places)
    });
    let fragments = fragments.collect();

    let function = draft.function;
    let mut bail_outs = draft.bail_outs;
    bail_outs.sort_unstable();
    let patches = draft.doors.iter().filter_map(|door| {
        let site = function.patch_site(door.block).filter(|_| door.is_patched)?;
        let next = bail_outs.get(bail_outs.partition_point(|&address| address < site));
        next.is_none_or(|&address| address >= site + JUMP_SIZE).then_some((site, door.from_original))
    });
    let entries = draft.doors.iter().filter_map(|door| {
        let address = function.block(door.block).address;
        Some(CopiedEntry { address, from_original: door.from_original, from_copy: door.from_copy? })
    });
    Assembled {
        address: function.address(),
        twins: Vec::new(),
        fragments,
        places,
        entries: entries.collect(),
        patches: patches.collect(),
        tables: draft.tables,
        counters: 0,
        taken_branches,
    }
}

/// Gives each piece of `sequence` its offset, and returns its jumps, each as short as its reach allows.
fn relax(draft: &Draft, sequence: &Sequence, places: &mut [Place]) -> Vec<Jumps> {
    let piece = |id: PieceId| &draft.pieces[id as usize];
    let following = sequence.pieces.iter().skip(1).map(|&next| Some(Target::Piece(next))).chain([None]);
    let mut jumps: Vec<Jumps> =
        sequence.pieces.iter().zip(following).map(|(&id, next)| jumps_for(piece(id).exit, next)).collect();
    for round in 0.. {
        let mut offset = 0;
        for (&id, jumps) in sequence.pieces.iter().zip(&jumps) {
            places[id as usize].offset = offset;
            offset += piece(id).code.len() as u32 + jumps.iter().map(Jump::size).sum::<u32>();
        }
        let mut grew = false;
        for (&id, jumps) in sequence.pieces.iter().zip(&mut jumps) {
            let here = places[id as usize];
            let mut end = here.offset + piece(id).code.len() as u32;
            for jump in jumps {
                end += jump.size();
                let reaches = matches!(jump.edge.target, Target::Piece(to) if {
                    let there = places[to as usize];
                    there.fragment == here.fragment && i8::try_from(i64::from(there.offset) - i64::from(end)).is_ok()
                });
                if !jump.is_long && (!reaches || round == MAX_ROUNDS) {
                    (jump.is_long, grew) = (true, true);
                }
            }
        }
        if !grew {
            break;
        }
    }
    jumps
}

fn write(draft: &Draft, sequence: &Sequence, jumps: &[Jumps], places: &[Place]) -> Fragment {
    let pieces = sequence.pieces.iter().map(|&id| (&draft.pieces[id as usize], places[id as usize]));
    let size =
        pieces.clone().next_back().map_or(0, |(piece, place)| place.offset as usize + piece.code.len() + 11);
    let (mut bytes, mut fixups) = (Vec::with_capacity(size), Vec::new());
    let (mut origins, mut spans) = (Vec::with_capacity(jumps.len()), Vec::<Span>::new());
    let mut add_span = |offset: usize, context| {
        if spans.last().is_none_or(|last| last.context != context) {
            spans.push(Span { offset: offset as u32, context });
        }
    };
    for ((piece, place), jumps) in pieces.zip(jumps) {
        let shift = |offset: u32| offset - piece.code.start + place.offset;
        draft.spans_of(piece).iter().for_each(|span| add_span(shift(span.offset) as usize, span.context));
        fixups.extend(
            draft.fixups_of(piece).iter().map(|fixup| Fixup { offset: shift(fixup.offset), ..*fixup }),
        );
        bytes.extend_from_slice(draft.code_of(piece));
        for jump in jumps {
            add_span(bytes.len(), piece.exit_context);
            write_jump(jump, place, places, &mut bytes, &mut fixups);
        }
        if bytes.len() > place.offset as usize {
            origins.push(map::Piece {
                start: place.offset.into(),
                origin: piece.origin,
                inlined_at: piece.inlined_at,
            });
        }
    }
    fixups.shrink_to_fit();
    let frames = frames::describe(draft, &spans, bytes.len() as u32);
    Fragment { alignment: sequence.alignment, bytes, fixups, origins, frames }
}

fn write_jump(jump: &Jump, from: Place, places: &[Place], bytes: &mut Vec<u8>, fixups: &mut Vec<Fixup>) {
    let end = bytes.len() as u32 + jump.size();
    match (jump.condition, jump.is_long) {
        (None, false) => bytes.push(0xeb),
        (None, true) => bytes.push(0xe9),
        (Some(condition), false) => bytes.push(0x70 | condition),
        (Some(condition), true) => bytes.extend([0x0f, 0x80 | condition]),
    }
    let distance = match jump.edge.target {
        Target::Piece(to) if places[to as usize].fragment == from.fragment => {
            places[to as usize].offset.wrapping_sub(end)
        }
        target => {
            fixups.push(Fixup { offset: bytes.len() as u32, form: Form::Relative(0), target });
            0
        }
    };
    bytes.extend_from_slice(&distance.to_le_bytes()[..end as usize - bytes.len()]);
}

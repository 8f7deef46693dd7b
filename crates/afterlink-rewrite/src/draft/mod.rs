//! The copy of one function while it is being made: pieces of encoded code that name one another by id.
//!
//! A piece starts in the same machine state as its origin in the input, so control may pass from a copy to
//! the original at any piece that is not inlined. Direct jumps are not encoded yet: they depend on the order of
//! the pieces.

mod copy;
mod dispatch;

use std::num::NonZeroU64;
use std::ops::Range;

use afterlink_analysis::Function;
use afterlink_analysis::function::{BlockId, PrivateForm};
use iced_x86::{Encoder, Instruction};

pub(crate) use self::copy::CALL;
pub(crate) use self::dispatch::PrivateTable;

/// An index into [`Draft::pieces`]. A block's first piece has the block's own id.
pub(crate) type PieceId = u32;

/// Something whose address is known only after linking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// A piece of the same function.
    Piece(PieceId),
    /// The copy of the function entry at this address if there is one, or else the original.
    Entry(u64),
    /// The value that pointers to the function at this address have in the output.
    Pointer(u64),
    /// This address of the input.
    Original(u64),
    /// One of the function's private tables.
    Table(u32),
    /// One of the function's counters.
    Counter(u32),
    /// The runtime's hook for arrivals from outside.
    EnterHook,
    /// The runtime's hook for indirect branches.
    RecordHook,
}

/// What the linker does at a fix-up.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Form {
    /// Stores the 32-bit distance from the end of the instruction, which has this many bytes after the field.
    Relative(u8),
    /// Adds to the 32-bit field the distance from the original table to the private one.
    TableShift,
    /// Announces that the static probe at the target has a copy here.
    Probe,
}

/// A place in code that depends on an address.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fixup {
    pub offset: u32,
    pub form: Form,
    pub target: Target,
}

/// What unwinders must know about an instruction, as indices into the function's own tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Context {
    pub part: u32,
    pub row: u32,
    pub call_site: Option<u32>,
    /// How far added code has lowered the stack pointer.
    pub pushed: u32,
}

/// The code from `offset` to the next span has this context.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub offset: u32,
    pub context: Context,
}

/// A way out of a piece, and how often it was taken.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Edge {
    pub target: Target,
    pub count: u64,
}

impl From<Target> for Edge {
    fn from(target: Target) -> Self {
        Self { target, count: 0 }
    }
}

/// What follows a piece's code.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Exit {
    /// Nothing: the code ends in a return or an indirect jump.
    #[default]
    Stop,
    Jump(Edge),
    /// `condition` is the low half of the opcode. Flipping its lowest bit negates it.
    Branch {
        condition: u8,
        taken: Edge,
        fall: Edge,
    },
}

impl Exit {
    pub fn edges(&self) -> impl Iterator<Item = Edge> + use<> {
        let edges = match *self {
            Self::Stop => [None, None],
            Self::Jump(edge) => [Some(edge), None],
            Self::Branch { taken, fall, .. } => [Some(taken), Some(fall)],
        };
        edges.into_iter().flatten()
    }

    pub fn edges_mut(&mut self) -> impl Iterator<Item = &mut Edge> {
        let edges = match self {
            Self::Stop => [None, None],
            Self::Jump(edge) => [Some(edge), None],
            Self::Branch { taken, fall, .. } => [Some(taken), Some(fall)],
        };
        edges.into_iter().flatten()
    }
}

/// Straight-line code. The ranges index the draft's shared lists, so a duplicate costs no bytes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Piece {
    pub origin: u64,
    /// The call in whose place this code of another function runs.
    pub inlined_at: Option<NonZeroU64>,
    pub count: u64,
    pub code: Range<u32>,
    pub fixups: Range<u32>,
    pub spans: Range<u32>,
    pub exit: Exit,
    pub exit_context: Context,
    /// Whether it has instructions that stand for none of the original's.
    pub has_added_code: bool,
}

/// Where control enters a copy for one block of the original.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Door {
    pub block: BlockId,
    /// The piece for arrivals from original code.
    pub from_original: PieceId,
    /// The piece for calls from other copies; none if the block is only a label.
    pub from_copy: Option<PieceId>,
    /// Whether a jump over the original code leads here, where one is legal.
    pub is_patched: bool,
}

/// The copy of one function.
pub(crate) struct Draft<'f, 'a> {
    pub function: &'f Function<'a>,
    pub pieces: Vec<Piece>,
    pub bytes: Vec<u8>,
    /// Offsets count from the start of `bytes`.
    pub fixups: Vec<Fixup>,
    pub spans: Vec<Span>,
    pub tables: Vec<PrivateTable>,
    pub doors: Vec<Door>,
    /// Where exceptions resume for each block that is a landing pad.
    pub landing_pads: Vec<(BlockId, Target)>,
    /// Original instructions at which a copy gives up. No patch may cover them.
    pub bail_outs: Vec<u64>,
    /// Whether to shorten calls through slots and stubs, and how many have been.
    pub direct_calls: Option<u64>,
    /// The context of the code that is added next.
    pub context: Context,
    /// Whether pointers will lead straight to the entry, which then keeps its `endbr64`.
    pub is_pointed_to: bool,
    /// The dispatch of the block that is being copied.
    dispatch: Option<PrivateForm>,
    copied: Vec<bool>,
    open: PieceId,
}

impl<'f, 'a> Draft<'f, 'a> {
    /// An empty draft in which the blocks that `copied` marks will get code.
    pub fn new(function: &'f Function<'a>, copied: Vec<bool>) -> Self {
        Self {
            function,
            pieces: vec![Piece::default(); function.blocks.len()],
            bytes: Vec::with_capacity(function.parts[0].bytes.len()),
            fixups: Vec::new(),
            spans: Vec::new(),
            tables: Vec::new(),
            doors: Vec::new(),
            landing_pads: Vec::new(),
            bail_outs: Vec::new(),
            direct_calls: None,
            context: Context::default(),
            is_pointed_to: false,
            dispatch: None,
            copied,
            open: 0,
        }
    }

    /// The blocks that get code.
    pub fn copied_blocks(&self) -> Vec<BlockId> {
        (0..).zip(&self.copied).filter(|&(_, &copied)| copied).map(|(block, _)| block).collect()
    }

    /// Where a branch to `block` goes.
    pub fn target(&self, block: BlockId) -> Target {
        match self.function.block(block) {
            _ if self.copied[block as usize] => Target::Piece(block),
            block if block.is_code() => Target::Original(block.address),
            block => Target::Entry(block.address),
        }
    }

    /// The id for a piece that is not a block's first.
    pub fn add_piece(&mut self) -> PieceId {
        self.pieces.push(Piece::default());
        self.pieces.len() as PieceId - 1
    }

    /// Starts the code of piece `id`. Only one is open at a time.
    pub fn open(&mut self, id: PieceId, origin: u64, count: u64) {
        let empty = |length: usize| length as u32..length as u32;
        let (code, fixups, spans) =
            (empty(self.bytes.len()), empty(self.fixups.len()), empty(self.spans.len()));
        self.pieces[id as usize] = Piece { origin, count, code, fixups, spans, ..Piece::default() };
        self.open = id;
    }

    /// The piece that is being filled.
    pub fn current(&mut self) -> &mut Piece {
        &mut self.pieces[self.open as usize]
    }

    /// The fix-ups of `piece`.
    pub fn fixups_of(&self, piece: &Piece) -> &[Fixup] {
        &self.fixups[piece.fixups.start as usize..piece.fixups.end as usize]
    }

    /// The spans of `piece`.
    pub fn spans_of(&self, piece: &Piece) -> &[Span] {
        &self.spans[piece.spans.start as usize..piece.spans.end as usize]
    }

    /// The code of `piece`.
    pub fn code_of(&self, piece: &Piece) -> &[u8] {
        &self.bytes[piece.code.start as usize..piece.code.end as usize]
    }

    /// The pieces that control can reach, by the address of the code that they stand in for. The entry's
    /// comes first.
    pub fn live_pieces(&self) -> Vec<PieceId> {
        let doors = self.doors.iter().map(|door| Target::Piece(door.from_original));
        let in_tables = self.tables.iter().flat_map(|table| &table.entries).copied();
        let mut pending: Vec<Target> =
            doors.chain(in_tables).chain(self.landing_pads.iter().map(|pad| pad.1)).collect();
        let mut is_live = vec![false; self.pieces.len()];
        while let Some(target) = pending.pop() {
            if let Target::Piece(id) = target
                && !std::mem::replace(&mut is_live[id as usize], true)
            {
                let piece = &self.pieces[id as usize];
                pending.extend(piece.exit.edges().map(|edge| edge.target));
                pending.extend(self.fixups_of(piece).iter().map(|fixup| fixup.target));
            }
        }
        let mut live: Vec<PieceId> =
            (0..).zip(is_live).filter(|&(_, is_live)| is_live).map(|(id, _)| id).collect();
        live.sort_by_cached_key(|&id| {
            let piece = &self.pieces[id as usize];
            piece.inlined_at.map_or(piece.origin, NonZeroU64::get).wrapping_sub(self.function.address())
        });
        live
    }

    /// Ends the open piece. Its jumps get the current context.
    pub fn close(&mut self, exit: Exit) {
        let piece = &mut self.pieces[self.open as usize];
        piece.code.end = self.bytes.len() as u32;
        piece.fixups.end = self.fixups.len() as u32;
        piece.spans.end = self.spans.len() as u32;
        (piece.exit, piece.exit_context) = (exit, self.context);
    }

    /// Gives what follows the context of the function's instruction at `address`, in part `part`.
    pub fn stand_at(&mut self, part: u32, address: u64) {
        let source = &self.function.parts[part as usize];
        let sites = source.call_sites();
        let site = sites.partition_point(|site| site.range.end <= address);
        let call_site =
            sites.get(site).is_some_and(|site| site.range.contains(&address)).then_some(site as u32);
        // Instructions mostly come in order, and so share the row of the one before.
        let starts_by = |row: usize| source.rows.get(row).is_some_and(|row| row.start <= address);
        let row = self.context.row as usize;
        let row = if starts_by(row) && !starts_by(row + 1) { row } else { source.row_at(address) };
        self.context = Context { part, row: row as u32, call_site, pushed: 0 };
    }

    /// Appends one instruction that depends on no address.
    pub fn emit(&mut self, bytes: &[u8]) {
        let own_spans = &self.spans[self.pieces[self.open as usize].spans.start as usize..];
        if own_spans.last().is_none_or(|span| span.context != self.context) {
            self.spans.push(Span { offset: self.bytes.len() as u32, context: self.context });
        }
        self.bytes.extend_from_slice(bytes);
    }

    /// Appends one instruction that has a fix-up `at` bytes from its start.
    pub fn emit_with(&mut self, bytes: &[u8], at: usize, form: Form, target: Target) {
        self.fixups.push(Fixup { offset: (self.bytes.len() + at) as u32, form, target });
        self.emit(bytes);
    }

    /// Appends one instruction that is `opcode` and then the 32-bit distance to `target`.
    pub fn emit_relative(&mut self, opcode: &[u8], target: Target) {
        self.emit_with(opcode, opcode.len(), Form::Relative(0), target);
        self.bytes.extend([0; 4]);
    }

    /// Encodes and appends `instruction`. A RIP-relative operand names an address of the input.
    pub fn emit_new(&mut self, instruction: Result<Instruction, iced_x86::IcedError>) {
        let instruction = instruction.expect("the operands suit the opcode");
        self.current().has_added_code = true;
        let target = afterlink_analysis::x86::rip_target(&instruction);
        let (bytes, displacement) = encode(&instruction, target.unwrap_or(0));
        match target {
            Some(target) => self.emit_rip_relative(&bytes, displacement, target),
            None => self.emit(&bytes),
        }
    }

    fn emit_rip_relative(&mut self, bytes: &[u8], field: usize, target: u64) {
        self.emit_with(
            bytes,
            field,
            Form::Relative((bytes.len() - field - 4) as u8),
            Target::Original(target),
        );
    }
}

/// The bytes of `instruction` at `address`, and the offset of its displacement.
pub(crate) fn encode(instruction: &Instruction, address: u64) -> (Vec<u8>, usize) {
    let mut encoder = Encoder::new(64);
    encoder.encode(instruction, address).expect("operands that were decoded can be encoded");
    let displacement = encoder.get_constant_offsets().displacement_offset();
    (encoder.take_buffer(), displacement)
}

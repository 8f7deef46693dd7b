//! Renames the registers of instructions, and makes the moves that keep values in place.

use smallvec::{SmallVec, smallvec};

use super::access::{Access, Kind};
use super::instruction::{Instruction as Own, Note};
use super::word::{CONDITIONS, Group, Word};
use super::{AArch64, ABI, LR, SP, X16, X17, own};
use crate::{
    Bits, Condition, Decoded, FrameAccess, Instruction, Mask, Operand, Operands, Operation, Register, Rename,
    StackChange, Transfer,
};

/// `x9` to `x15`.
const TEMPORARIES: Mask = 0x7f << 9;

/// What an instruction does with the register in one of its fields.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// It reads the low half.
    Narrow,
    Wide,
    Write,
    /// It reads and writes it.
    Update,
}

/// Fields by their lowest bits.
type Fields = SmallVec<[(u32, Role); 4]>;

impl Rename for AArch64 {
    fn operands(&self, instruction: &Instruction) -> Operands {
        let (it, effect) = (own(instruction), instruction.effect());
        let (reads, writes) = (effect.reads | effect.writes & !effect.always_writes, effect.writes);
        let mut operands =
            Operands { reads, wide_reads: reads, writes, fixed: reads | writes, ..Operands::default() };
        operands.stack = stack_change(it, writes);
        // `paciasp`, `autiasp`, and their forms with the other key.
        operands.signs_return_address = matches!(it.word.hint(), Some(25 | 27 | 29 | 31));
        let Some(fields) = fields(it) else { return operands };
        let with = |roles: &[Role]| {
            fields
                .iter()
                .filter(|field| roles.contains(&field.1))
                .fold(0, |set, field| set | it.word.set(field.0))
        };
        // Only one result can go elsewhere. The highest is the likeliest to be one that a callee must keep.
        let free = Register::all_in(writes & !SP.mask()).last().map_or(0, Register::mask);
        operands.fixed = writes & !free | (reads | writes) & SP.mask();
        operands.wide_reads &= with(&[Role::Wide, Role::Update]) | SP.mask();
        operands.updates = with(&[Role::Update]) & free;
        match Access::of(it.word) {
            None => operands.is_pure = true,
            Some(access) => {
                let is_plain = !access.updates_base && access.index.is_none();
                let moved = access.sources | access.results;
                operands.has_plain_access = is_plain;
                operands.plain_base = Some(access.base).filter(|base| is_plain && base.mask() & moved == 0);
                // The canary is a global variable.
                operands.may_load_canary = access.size == 8 && (access.offset == 0 || it.note != Note::None);
            }
        }
        operands
    }

    fn named_registers(&self, instruction: &Instruction) -> Mask {
        instruction.effect().reads | instruction.effect().writes
    }

    fn renamed(
        &self,
        instruction: &Instruction,
        sources: &dyn Fn(Register) -> Register,
        result: Option<Register>,
        stack_offset: Option<i32>,
    ) -> Option<Instruction> {
        let (it, fixed) = (own(instruction), self.operands(instruction).fixed);
        let mut word = it.word;
        for (low, role) in fields(it)? {
            let Some(old) = it.word.or_zero(low).filter(|old| old.mask() & fixed == 0) else { continue };
            let new = if matches!(role, Role::Write | Role::Update) { result? } else { sources(old) };
            word.0 = word.0 & !(31 << low) | u32::from(new.0) << low;
        }
        if let Some(offset) = stack_offset {
            word = at_stack_offset(word, offset)?;
        }
        // The manual leaves open what happens if a base that steps is also loaded or stored.
        let is_unpredictable = Access::of(word)
            .is_some_and(|it| it.updates_base && (it.sources | it.results) & it.base.mask() != 0);
        (!is_unpredictable).then(|| Own { word, ..*it }.into())
    }

    fn evaluate(
        &self,
        instruction: &Instruction,
        known: &dyn Fn(Register) -> Option<u64>,
    ) -> Option<(Register, u64)> {
        let (to, bytes, addend) = match instruction.operation() {
            Operation::Add(Operand::Register(to, bytes), Operand::Constant(it)) => (to, bytes, it),
            Operation::Subtract(Operand::Register(to, bytes), Operand::Constant(it)) => {
                (to, bytes, it.wrapping_neg())
            }
            _ => return None,
        };
        let value = known(to)?.wrapping_add(addend) & Bits::Low(bytes).mask();
        constant(value).map(|_| (to, value))
    }

    fn transfer(&self, transfer: Transfer) -> Option<Instruction> {
        let number = |register: Register| u32::from(register.0);
        let word = match transfer {
            Transfer::Move { to, from, bytes } => {
                0x2a00_03e0 | u32::from(bytes == 8) << 31 | number(from) << 16 | number(to)
            }
            Transfer::Constant { to, value, .. } => constant(value)? | number(to),
            Transfer::StackAddress { to, offset } => {
                let (opcode, size) =
                    (if offset < 0 { 0xd100_03e0 } else { 0x9100_03e0 }, offset.unsigned_abs());
                (size < 1 << 12).then_some(opcode | size << 10 | number(to))?
            }
            Transfer::Load { to, offset } => at_stack_offset(Word(0xf940_0000 | number(to)), offset)?.0,
            Transfer::Store { from, offset } => at_stack_offset(Word(0xf900_0000 | number(from)), offset)?.0,
            Transfer::StorePair { from: [low, high], offset, moves_stack } => {
                let pair = 0xa900_0000 | u32::from(moves_stack) << 23 | number(high) << 10 | number(low);
                at_stack_offset(Word(pair), offset)?.0
            }
            Transfer::Exchange(..) | Transfer::Push(_) => return None,
        };
        Some(Own::plain(0, Word(word)).into())
    }

    fn frame_access(&self, instruction: &Instruction) -> Option<FrameAccess> {
        let word = own(instruction).word;
        let access = Access::of(word)
            .filter(|it| it.base == SP && it.index.is_none() && it.kind == Kind::Integer(8))?;
        let is_pair = access.size == 16;
        let step = match (access.updates_base, is_pair) {
            (false, _) => 0,
            (true, true) => 8 * word.signed(21, 15),
            (true, false) => word.signed(20, 12),
        };
        Some(FrameAccess {
            is_load: word.bit(22),
            first: word.or_zero(0)?,
            second: if is_pair { Some(word.or_zero(10)?) } else { None },
            offset: access.offset as i32,
            step: step as i32,
        })
    }

    fn stores_pairs(&self) -> bool {
        true
    }

    fn drops_frame(&self, _: &Instruction) -> bool {
        false
    }

    /// It looks like any other call through a register.
    fn may_call_descriptor(&self, call: &Instruction) -> bool {
        call.control().is_call()
    }

    fn tested_flags(&self, condition: Condition) -> Mask {
        CONDITIONS.iter().find(|it| it.0 == condition).map_or(0, |it| it.1)
    }

    fn red_zone(&self) -> i32 {
        0
    }

    /// The static chains of LLVM and of GCC.
    fn hidden_arguments(&self) -> Mask {
        Register(15).mask() | Register(18).mask()
    }

    fn rare_arguments(&self) -> Mask {
        TEMPORARIES
    }

    fn disposable(&self) -> Mask {
        TEMPORARIES | self.lost_at_calls()
    }

    /// The ABI lets the loader change the temporaries at any call of another file, so no evidence is needed.
    fn witnesses(&self) -> Mask {
        Mask::MAX
    }

    /// A linker may put a veneer in the way of any call.
    fn lost_at_calls(&self) -> Mask {
        X16.mask() | X17.mask()
    }
}

/// The register fields of an instruction that means the same with any registers in them.
fn fields(&Own { word, note, .. }: &Own) -> Option<Fields> {
    use Role::{Narrow, Update, Wide, Write};
    let read = if word.bit(31) { Wide } else { Narrow };
    let computes = |sources: &[u32]| sources.iter().map(|&low| (low, read)).chain([(0, Write)]).collect();
    Some(match word.group() {
        _ if matches!(note, Note::Dispatch(_) | Note::Anchor) => return None,
        Group::Immediate => match (word.bits(25, 23), word.bits(30, 29)) {
            (0b101, 0b11) => smallvec![(0, Update)],
            (0b000 | 0b001 | 0b101, _) => computes(&[]),
            (0b110, 0b01) => smallvec![(0, Update), (5, read)],
            (0b010 | 0b100 | 0b110, _) => computes(&[5]),
            (0b111, 0b00) => computes(&[5, 16]),
            _ => return None,
        },
        Group::Register => match (word.bit(28), word.bits(24, 21)) {
            (false, _) | (true, 0b0100) => computes(&[5, 16]),
            // `ccmp`.
            (true, 0b0010) if word.bit(11) => smallvec![(5, read)],
            (true, 0b0010) => smallvec![(5, read), (16, read)],
            (true, 0b0110) if word.bit(30) && !word.bit(16) => computes(&[5]),
            // Division, and shifts by a register.
            (true, 0b0110) if !word.bit(30) && matches!(word.bits(15, 10), 2 | 3 | 8..=11) => {
                computes(&[5, 16])
            }
            (true, 0b1000..) => computes(&[5, 10, 16]),
            _ => return None,
        },
        Group::Memory => {
            let access = Access::of(word).filter(|it| !matches!(it.kind, Kind::Prefetch | Kind::Unusual))?;
            let is_atomic = !word.bit(24) && word.bit(21) && word.bits(11, 10) != 0b10;
            let moved: &[u32] = match word.bits(29, 28) {
                0b11 if !is_atomic => &[0],
                0b10 if word.bit(26) || !word.bit(30) => &[0, 10],
                _ => return None,
            };
            let role = match access.kind {
                _ if access.results != 0 => Write,
                Kind::Integer(..8) => Narrow,
                _ => Wide,
            };
            let moved = moved.iter().filter(|_| !word.bit(26)).map(|&low| (low, role));
            let base = (5, if access.updates_base { Update } else { Wide });
            moved.chain([base]).chain(access.index.map(|_| (16, Wide))).collect()
        }
        _ => return None,
    })
}

fn stack_change(it: &Own, writes: Mask) -> StackChange {
    let pointers = SP.mask() | ABI.frame_pointer.mask();
    match it.operation() {
        // A return leads where the link register says, and only a restore puts a return address there.
        _ if writes & LR.mask() != 0 && it.word.hint().is_none() && !it.control().is_call() => {
            let is_restore = Access::of(it.word).is_some_and(|access| access.base == SP);
            if is_restore { StackChange::Adjust } else { StackChange::SetReturn }
        }
        Operation::Move(_, from) if writes == SP.mask() && from.mask() & pointers == 0 => StackChange::Switch,
        _ => StackChange::None,
    }
}

/// The load or store `word`, with its memory at `offset` from the stack pointer.
fn at_stack_offset(word: Word, offset: i32) -> Option<Word> {
    let (size, is_pair) = (i32::from(Access::of(word)?.size), word.bits(29, 28) == 0b10);
    let unit = if is_pair { size / 2 } else { size };
    let count = (offset % unit == 0).then_some(offset / unit)?;
    let rest = match count {
        -64..64 if is_pair => word.0 & !(0x7f << 15) | (count as u32 & 0x7f) << 15,
        0..4096 if !is_pair => word.0 & 0xfcc0_001f | 1 << 24 | (count as u32) << 10,
        _ => return None,
    };
    Some(Word(rest | 31 << 5))
}

/// The one instruction that puts `value` in `x0`, if there is one: `movz`, `movn` or `orr`.
fn constant(value: u64) -> Option<u32> {
    let (is_wide, width) = if value >> 32 == 0 { (0, 32) } else { (1 << 31, 64) };
    let inverse = !value & u64::MAX >> (64 - width);
    let moves = [(0x5280_0000, value), (0x1280_0000, inverse)].into_iter().flat_map(|(opcode, bits)| {
        (0..width / 16).map(move |half| opcode | half << 21 | u32::from((bits >> (16 * half)) as u16) << 5)
    });
    // A pattern of each size that has as many ones as the value, at each rotation.
    let patterns = [2, 4, 8, 16, 32, 64].into_iter().filter(|&size| size <= width).flat_map(|size: u32| {
        let ones = (value.count_ones() * size / width).wrapping_sub(1) & (size - 1);
        let form = if size == 64 { 1 << 22 } else { (!(2 * size - 1) & 0x3f) << 10 };
        (0..size).map(move |rotation| 0x3200_03e0 | form | rotation << 16 | ones << 10)
    });
    let gives_value = |&word: &u32| matches!(Own::plain(0, Word(word)).operation(), Operation::Move(_, Operand::Constant(it)) if it == value);
    moves.chain(patterns).map(|word| word | is_wide).find(gives_value)
}

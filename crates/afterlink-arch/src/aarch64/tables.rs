//! The instructions with which compilers jump through a table. Its entries count from a label, the *anchor*.
//!
//! ```text
//! ldrb w2, [x1, w0, uxtw]             adr  x9, anchor
//! adr  x5, anchor                     ldrh w10, [x11, x8, lsl #1]
//! add  x2, x5, w2, sxtb #2            add  x9, x9, x10, lsl #2
//! br   x2                             br   x9
//! ```
//!
//! GCC and LLVM each write the first three as one unit. A table of addresses gets no private version: that would take
//! more instructions than the patch at its label does, and a register that is not known to be free.

use super::instruction::Note;
use super::own;
use super::word::Word;
use crate::{Instruction, LabelOffsets, Operation, Register, TableKind, TableLoad};

/// The three instructions.
#[derive(Clone, Copy)]
pub(super) struct Dispatch {
    pub load: Word,
    anchor: Word,
    /// Where the anchor is among them.
    anchor_position: u64,
    pub sum: Word,
    is_signed: bool,
    shift: u8,
}

fn is_indexed_load(word: Word) -> bool {
    word.is(0x3fe0_0c00, 0x3860_0800) || word.is(0xffe0_0c00, 0xb8a0_0800)
}

#[inline]
pub(super) fn may_start(word: Word) -> bool {
    word.is_adr() || is_indexed_load(word)
}

impl Dispatch {
    pub fn of([first, second, sum]: [Word; 3]) -> Option<Self> {
        let (anchor, load) = if first.is_adr() { (first, second) } else { (second, first) };
        let (scale, is_extended) = (load.bits(31, 30), sum.is(0xffe0_0000, 0x8b20_0000));
        let (label, entry, index) = (anchor.or_zero(0)?, load.or_zero(0)?, load.or_zero(16)?);
        let is_usual = anchor.is_adr()
            && is_indexed_load(load)
            && scale < 3
            && (load.bit(12) || scale == 0)
            && load.bit(14)
            && [sum.or_sp(5), sum.or_sp(16)] == [label, entry]
            && label != entry
            && sum.or_zero(0).is_some()
            && (first == load || label != index && label != load.or_sp(5));
        let (is_signed, shift) = if is_extended && sum.bits(14, 13) == scale {
            (sum.bit(15), sum.bits(12, 10))
        } else if sum.is(0xffe0_0000, 0x8b00_0000) {
            (load.bit(23), sum.bits(15, 10))
        } else {
            return None;
        };
        let anchor_position = u64::from(first == load);
        (is_usual && shift <= 2).then_some(Self {
            load,
            anchor,
            anchor_position,
            sum,
            is_signed,
            shift: shift as u8,
        })
    }

    /// The one that starts with `first`.
    pub fn starting_with(first: &Instruction) -> Option<Self> {
        let first = own(first);
        let Note::Dispatch([second, third]) = first.note else { return None };
        Self::of([first.word, second, third])
    }

    /// The registers of the anchor and of the entry, first one that is not the index.
    pub fn temporaries(self) -> [Register; 2] {
        let [label, entry] = [self.anchor, self.load].map(|it| it.or_sp(0));
        if label == self.load.or_sp(16) { [entry, label] } else { [label, entry] }
    }
}

pub(super) fn find_load(block: &[Instruction]) -> Option<TableLoad> {
    let (jump, before) = block.split_last()?;
    let Operation::JumpTo(operand) = jump.operation() else { return None };
    let position = before.iter().rposition(|it| Dispatch::starting_with(it).is_some())?;
    let dispatch = Dispatch::starting_with(&before[position])?;
    let (target, index) = (dispatch.sum.or_sp(0), dispatch.load.or_sp(16));
    let temporaries = dispatch.anchor.set(0) | dispatch.load.set(0);
    let is_apart = |it: &Instruction| it.is_plain() && !it.effect().touches(temporaries | target.mask());
    if operand.whole_register() != Some(target) || !before.get(position + 3..)?.iter().all(is_apart) {
        return None;
    }
    let label = dispatch.anchor.target(before[position].address() + 4 * dispatch.anchor_position)?;
    let (size, is_signed, shift) = (1 << dispatch.load.bits(31, 30), dispatch.is_signed, dispatch.shift);
    Some(TableLoad {
        position: position as u32,
        length: 3,
        kind: TableKind::FromLabel(LabelOffsets { label, size, is_signed, shift }),
        base: Some(dispatch.load.or_zero(5)?),
        displacement: 0,
        index,
        limit: index_limit(&before[..position], index),
        target: Some(target),
        entry: dispatch.load.or_zero(0),
        temporaries,
        flag_setter: None,
        is_compact: before.len() == position + 3,
    })
}

/// The highest value that `index` can have after `instructions`, if they mask it.
fn index_limit(instructions: &[Instruction], index: Register) -> Option<u64> {
    let changes = |it: &&Instruction| it.effect().writes & index.mask() != 0 || it.control().is_call();
    let setter = own(instructions.iter().rfind(changes)?).word;
    setter.logical_constant().filter(|_| setter.is(0x7f80_0000, 0x1200_0000))
}

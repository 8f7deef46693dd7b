//! Linear decoding, which also notes what only several instructions together show.
//!
//! An address takes two: `adrp` gives its page, and an `add`, load or store the rest. They may lie far apart, so the
//! decoder follows pages through the registers, and along forward branches. That is a good guess and no proof. GCC adds
//! a further offset to reach the variables that share a *section anchor*, so whole addresses are followed too.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;

use super::access::Access;
use super::instruction::{Instruction, Note};
use super::word::Word;
use super::{ABI, Field, X16, X17, effects, tables};
use crate::{Control, Mask, Register};

pub(crate) struct Decoder<'a> {
    bytes: &'a [u8],
    start: u64,
    position: usize,
    /// The registers for which `values` holds.
    holders: Mask,
    values: [Value; Register::LIMIT],
    /// The values that branches take further on, each with its target and its register.
    arriving: BinaryHeap<Reverse<(u64, u8, Value)>>,
}

/// An address in a register.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Value {
    /// From the decoder's start.
    distance: i32,
    is_page: bool,
}

impl<'a> Decoder<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], start: u64) -> Self {
        Self {
            bytes,
            start,
            position: 0,
            holders: 0,
            values: [Value::default(); _],
            arriving: BinaryHeap::new(),
        }
    }

    #[inline]
    pub fn visit<B>(
        mut self,
        mut visit: impl FnMut(&crate::Instruction) -> ControlFlow<B, usize>,
    ) -> ControlFlow<B> {
        while let Some(instruction) = self.next() {
            self.position = self.bytes.len().min(self.position + visit(&instruction.into())?);
        }
        ControlFlow::Continue(())
    }

    /// The word that lies `distance` instructions from the current one.
    fn word(&self, distance: isize) -> Option<Word> {
        let rest = self.bytes.get(self.position.checked_add_signed(4 * distance)?..)?;
        rest.first_chunk().copied().map(Word::new)
    }

    fn note(&self, word: Word, address: u64) -> Note {
        let dispatch = |first: isize| {
            let words = [self.word(first)?, self.word(first + 1)?, self.word(first + 2)?];
            tables::Dispatch::of(words).map(|_| words)
        };
        if tables::may_start(word)
            && let Some([_, second, third]) = dispatch(0)
        {
            Note::Dispatch([second, third])
        } else if word.is_adr() && dispatch(-1).is_some() {
            Note::Anchor
        } else if self.holders & word.or_sp(5).mask() != 0 {
            self.completed(word).map_or(Note::None, |target| Note::names(address, target))
        } else if word == Word(0xd61f_0220) {
            self.stub_slot(address).map_or(Note::None, |slot| Note::names(address, slot))
        } else {
            Note::None
        }
    }

    /// The address that `word` makes of the one in its base register.
    fn completed(&self, word: Word) -> Option<u64> {
        let base = self.values[word.or_sp(5).index()];
        let offset = match Access::of(word) {
            Some(access) if word.is_offset_access() && base.is_page => access.offset,
            _ if word.is_offset() => Field::InPage(0).read(word),
            _ => return None,
        };
        Some(self.start.wrapping_add_signed(i64::from(base.distance) + offset))
    }

    /// The slot of the linker's stub that ends with the `br x17` at `address`. `autia1716` may come before that.
    fn stub_slot(&self, address: u64) -> Option<u64> {
        let start = if self.word(-1)?.hint().is_some() { -4 } else { -3 };
        let [page, load, sum] = [self.word(start)?, self.word(start + 1)?, self.word(start + 2)?];
        let is_stub = page.is_adrp()
            && load.is(0xffc0_0000, 0xf940_0000)
            && sum.is_offset()
            && [page.or_sp(0), load.or_sp(5), load.or_sp(0), sum.or_sp(0)] == [X16, X16, X17, X16];
        let page = page.target(address.wrapping_add_signed(4 * start as i64)).filter(|_| is_stub)?;
        Some(page.wrapping_add_signed(Field::InPage(3).read(load)))
    }

    fn follow_values(&mut self, word: Word, address: u64, note: Note) {
        let set = match note {
            Note::Names(distance) if word.is_offset() && self.values[word.or_sp(5).index()].is_page => {
                Some(address.wrapping_add_signed(distance.into()))
            }
            _ if word.is_adrp() => word.target(address),
            _ => None,
        };
        if let Some(distance) = set.and_then(|it| i32::try_from(it.wrapping_sub(self.start) as i64).ok()) {
            self.values[word.or_sp(0).index()] = Value { distance, is_page: word.is_adrp() };
            self.holders |= word.set(0);
        } else if self.holders != 0 {
            self.holders &= !effects::on_registers(word).writes;
            let control = word.control(address);
            if let Control::Branch(target) | Control::Jump(target) = control
                && target > address
            {
                let values = Register::all_in(self.holders).map(|it| (target, it.0, self.values[it.index()]));
                self.arriving.extend(values.map(Reverse));
            }
            // After an indirect jump, the cases of a switch are likely to come.
            self.holders &= match control {
                Control::Call(_) | Control::IndirectCall => ABI.callee_saved,
                Control::Jump(_) | Control::Return | Control::Trap => 0,
                _ => Mask::MAX,
            };
        }
    }

    fn admit_values(&mut self, address: u64) {
        while let Some(&Reverse((target, number, value))) = self.arriving.peek()
            && target <= address
        {
            self.arriving.pop();
            if self.holders & Register(number).mask() == 0 {
                self.holders |= Register(number).mask();
                self.values[usize::from(number)] = value;
            }
        }
    }
}

impl Iterator for Decoder<'_> {
    type Item = Instruction;

    #[inline]
    fn next(&mut self) -> Option<Instruction> {
        let address = self.start.wrapping_add(self.position as u64);
        let Some(word) = self.word(0).filter(|_| address.is_multiple_of(4)) else {
            // Stray bytes, up to where an instruction could start.
            let size = (self.bytes.len() - self.position).min(4 - (address % 4) as usize);
            self.position += size;
            return (size > 0).then(|| Instruction::stray(address, size as u8));
        };
        self.admit_values(address);
        let note = self.note(word, address);
        self.follow_values(word, address, note);
        self.position += 4;
        Some(Instruction { address, word, note })
    }
}

/// Whether the page that the first of `words` takes is gone again before anything but the second half of an address has
/// used it. The decoder then finds all the addresses that it serves for.
pub(super) fn is_used_up(mut words: impl Iterator<Item = Word>) -> bool {
    const WINDOW: usize = 16;
    let Some(page) = words.next().map(|first| first.set(0)) else { return false };
    for word in words.take(WINDOW).take_while(|word| word.control(0) == Control::Next) {
        let effect = effects::on_registers(word);
        let completes = word.is_offset()
            || word.is_offset_access() && Access::of(word).is_some_and(|it| it.sources & page == 0);
        if effect.reads & page != 0 && !completes {
            return false;
        } else if effect.writes & page != 0 {
            return effect.always_writes & page != 0;
        }
    }
    false
}

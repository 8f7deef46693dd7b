//! The stack of both sides, as words at constant distances from one base.

use super::term::{Field, Term, Terms};

/// The bytes in a slot.
pub const WORD: i64 = 8;

/// A word that either side has touched.
#[derive(Clone, Copy)]
pub struct Slot {
    /// Its distance from the base, which is a multiple of [`WORD`].
    pub offset: i64,
    /// What the original and the copy hold there.
    pub values: [Term; 2],
    /// Whether the original is done with it, and will write it before it reads it again.
    pub is_abandoned: bool,
    /// Whether the original holds only what a callee has left there, which no right CFI of the caller names.
    pub is_leftover: bool,
}

/// Every word that is not listed is equal on both sides, unless a signal may have overwritten the copy's.
#[derive(Clone, Default)]
pub struct Stack {
    pub base: Term,
    pub slots: Vec<Slot>,
    /// For the original and the copy, the highest offset below which a signal handler may have written.
    pub floors: [i64; 2],
}

impl Stack {
    /// The offset of `address`, if it is a stack address.
    pub fn offset_of(&self, terms: &Terms, address: Term) -> Option<i64> {
        let (base, offset) = terms.split(address);
        // Far from the base, offsets could overflow.
        (base == self.base && i32::try_from(offset as i64).is_ok()).then_some(offset as i64)
    }

    /// The word that holds the byte at `offset`.
    pub fn slot(&mut self, terms: &mut Terms, offset: i64) -> &mut Slot {
        let offset = offset & -WORD;
        let index = self.slots.iter().position(|slot| slot.offset == offset).unwrap_or_else(|| {
            let original = terms.fresh();
            // Where the original holds nothing of use, it may as well hold what the copy does.
            let is_abandoned = offset + WORD <= self.floors[0];
            let copy = if offset < self.floors[1] && !is_abandoned { terms.fresh() } else { original };
            self.slots.push(Slot { offset, values: [original, copy], is_abandoned, is_leftover: false });
            self.slots.len() - 1
        });
        &mut self.slots[index]
    }

    /// Notes that on one side, anything may have been written below `floor`.
    pub fn raise_floor(&mut self, terms: &mut Terms, side: usize, floor: i64) {
        self.floors[side] = self.floors[side].max(floor);
        if side == 0 {
            return self.abandon_below(floor);
        }
        for slot in &mut self.slots {
            if slot.offset < floor {
                slot.values[1] = terms.fresh();
                if slot.is_abandoned {
                    slot.values[0] = slot.values[1];
                }
            }
        }
    }

    /// Notes that the original is done with all words below `top`.
    pub fn abandon_below(&mut self, top: i64) {
        for slot in &mut self.slots {
            slot.is_abandoned |= slot.offset + WORD <= top;
        }
    }

    /// Notes that the original has returned, and that its stack pointer is at `top`.
    pub fn return_above(&mut self, top: i64) {
        self.abandon_below(top);
        for slot in &mut self.slots {
            slot.is_leftover |= slot.offset + WORD <= top;
        }
    }

    /// Reads up to a word, at any alignment.
    pub fn read(&mut self, terms: &mut Terms, side: usize, offset: i64, size: u8) -> Term {
        let (first, rest) = fields(offset, size);
        let word = self.slot(terms, offset).values[side];
        let value = terms.extract(word, first);
        if rest == 0 {
            return value;
        }
        let next = self.slot(terms, offset + WORD).values[side];
        terms.insert(value, next, Field { shift: first.bits, bits: rest })
    }

    pub fn write(&mut self, terms: &mut Terms, side: usize, offset: i64, size: u8, value: Term) {
        let (first, rest) = fields(offset, size);
        self.write_field(terms, side, offset, first, value);
        if rest != 0 {
            let high = terms.extract(value, Field { shift: first.bits, bits: rest });
            self.write_field(terms, side, offset + WORD, Field::low(rest), high);
        }
    }

    fn write_field(&mut self, terms: &mut Terms, side: usize, offset: i64, field: Field, value: Term) {
        let slot = self.slot(terms, offset);
        // The rest of a word that the original has abandoned may as well be the copy's, which is ahead.
        let known = slot.values[if slot.is_abandoned { 1 } else { side }];
        let is_there = terms.extract(known, field) == terms.low(value, field.bits);
        slot.values[side] = if is_there { known } else { terms.insert(slot.values[side], value, field) };
        slot.is_abandoned &= side != 0;
        slot.is_leftover &= side != 0;
    }
}

/// The part of an access that lies in its first word, and how many bits lie in the next.
fn fields(offset: i64, size: u8) -> (Field, u8) {
    let shift = 8 * offset.rem_euclid(WORD) as u8;
    let bits = (8 * size).min(64 - shift);
    (Field { shift, bits }, 8 * size - bits)
}

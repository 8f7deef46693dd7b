//! New machine code, and the places in it that wait for an address.

pub(crate) mod aarch64;

use std::ops::RangeInclusive;

use self::aarch64::Field;
use crate::{Condition, Instruction, Mask, Register};

/// The sequences that a rewrite writes. Each is appended to `code`, and a *target* is whatever the caller binds
/// to [`Referent::Target`].
pub trait Encode {
    /// Copies `instruction`, whose bytes are `bytes`. It must not be a direct branch.
    fn copy(&self, instruction: &Instruction, bytes: &[u8], code: &mut Code);

    /// Encodes an instruction that a pass has changed.
    fn encode(&self, instruction: &Instruction, code: &mut Code) -> Result<(), Unencodable>;

    /// Fills `size` bytes with instructions that do nothing.
    fn pad(&self, size: usize, code: &mut Code);

    /// The encodings of a jump, from the shortest to the one with the longest reach.
    fn jump_forms(&self, is_conditional: bool) -> &'static [JumpForm];

    /// The same for a jump on `condition`.
    fn branch_forms(&self, _condition: Condition) -> &'static [JumpForm] {
        self.jump_forms(true)
    }

    /// Jumps to the target, in the form with this index.
    fn jump(&self, condition: Option<Condition>, form: usize, code: &mut Code);

    /// Calls the target.
    fn call(&self, code: &mut Code);

    /// Calls the function whose address is stored at the target.
    fn call_through(&self, code: &mut Code);

    /// Jumps to the address that is stored at the target.
    fn jump_through(&self, code: &mut Code);

    /// Whether that can stand in for a jump to a linker's stub.
    fn can_jump_through(&self) -> bool {
        true
    }

    /// Puts the target's address in `register`.
    fn load_address(&self, register: Register, code: &mut Code);

    /// Compares `register` with `value`.
    fn compare(&self, register: Register, value: u32, code: &mut Code) -> Result<(), Unencodable>;

    /// Compares the address that the indirect `call` would go to with the target's, which is `known` in a file with
    /// a fixed address. Only the flags change.
    fn compare_callee(
        &self,
        call: &Instruction,
        known: Option<u64>,
        code: &mut Code,
    ) -> Result<(), Unencodable>;

    /// Does what `load` does with a jump table, but reads the private table that is the target.
    ///
    /// The base register keeps the original table's address, since original code may use it after an exit. With
    /// `first_entry`, the private table holds offsets from the address that is stored there.
    fn load_entry(
        &self,
        load: &Instruction,
        first_entry: Option<u64>,
        code: &mut Code,
    ) -> Result<(), Unencodable>;

    /// Adds one to the counter that is the target, and keeps all registers, `live_flags` and the stack.
    fn count(&self, is_sharded: bool, live_flags: Mask, code: &mut Code);

    /// Calls the runtime's hook that is the target, and keeps all state.
    fn call_hook(&self, code: &mut Code);

    /// The same, telling the hook `site` and where the indirect `branch` is about to go. If the branch `has_pad`, its
    /// operand faults while the stack pointer is the one that the landing pad needs.
    fn record(
        &self,
        branch: &Instruction,
        site: u32,
        has_pad: bool,
        code: &mut Code,
    ) -> Result<(), Unencodable>;

    /// The field of the direct `branch`, if that can be given a distant target, and its offset.
    fn far_field(&self, branch: &[u8]) -> Option<(u8, Encoding)>;
}

/// The processor has no instruction with these operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unencodable;

/// A target is too far from a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfReach;

/// Machine code that is being written.
#[derive(Default)]
pub struct Code {
    /// The bytes so far.
    pub bytes: Vec<u8>,
    /// The fields in them that the caller has not yet taken.
    pub references: Vec<Reference>,
    /// Where added code moves the stack pointer, and how far below its usual place it is from there on.
    /// While it is lower, a link register is kept in the word just below that place.
    pub stack_depths: Vec<(u32, u32)>,
}

impl Code {
    /// The offset of the next byte.
    pub fn offset(&self) -> u32 {
        self.bytes.len() as u32
    }

    /// Empties it, and keeps its memory.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.references.clear();
        self.stack_depths.clear();
    }
}

/// A field that waits for an address.
#[derive(Clone, Copy, Debug)]
pub struct Reference {
    /// Where the field starts.
    pub offset: u32,
    /// How it is stored.
    pub encoding: Encoding,
    /// What it names.
    pub referent: Referent,
}

/// What a field names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Referent {
    /// The target of the sequence.
    Target,
    /// This address of the input.
    Input(u64),
    /// The runtime's hook that adds to a counter.
    CountHook,
}

/// One way to encode a jump.
#[derive(Clone, Copy, Debug)]
pub struct JumpForm {
    /// Its size in bytes.
    pub size: u32,
    /// The offset of its field.
    pub field: u32,
    /// How that is stored.
    pub encoding: Encoding,
}

/// How a field stores an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// As a signed distance of `size` bytes, from the place that lies `bias` bytes after the field's start.
    Distance {
        /// The size of the field.
        size: u8,
        /// See above.
        bias: u8,
    },
    /// The field is a 32-bit displacement that leads to one table, and is to lead to another.
    Shift,
    /// In some bits of the instruction that starts there.
    AArch64(Field),
}

impl Encoding {
    /// The distance from a field at `from` to a target at `to`, as the field counts it.
    pub fn distance(self, from: u64, to: u64) -> i64 {
        if let Self::AArch64(field) = self { field.distance(from, to) } else { to.wrapping_sub(from) as i64 }
    }

    /// The distances from the field's start at which a target may lie. For a shift they count from the old table.
    pub fn reach(self) -> RangeInclusive<i64> {
        if let Self::AArch64(field) = self {
            return field.reach();
        }
        let (size, bias) = self.size_and_bias();
        let half = 1 << (8 * size - 1);
        bias - half..=bias + half - 1
    }

    /// Completes the field at the start of `bytes`, for a target at this `distance`.
    pub fn write(self, distance: i64, bytes: &mut [u8]) -> Result<(), OutOfReach> {
        let (size, bias) = self.size_and_bias();
        let distance = match (self, bytes.first_chunk()) {
            (Self::Shift, Some(&old)) => distance.saturating_add(i32::from_le_bytes(old).into()),
            _ => distance,
        };
        if !self.reach().contains(&distance) {
            return Err(OutOfReach);
        }
        if let Self::AArch64(field) = self {
            return field.write(distance, bytes).ok_or(OutOfReach);
        }
        bytes[..size].copy_from_slice(&(distance - bias).to_le_bytes()[..size]);
        Ok(())
    }

    fn size_and_bias(self) -> (usize, i64) {
        match self {
            Self::Distance { size, bias } => (size.into(), bias.into()),
            Self::Shift | Self::AArch64(_) => (4, 0),
        }
    }
}

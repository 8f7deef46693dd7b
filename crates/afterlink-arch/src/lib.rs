//! The boundary between afterlink and the processor.
//!
//! Analyses, passes and the linker see a processor only through [`Arch`], which is chosen once for a file. It
//! decodes [`Instruction`]s, which describe themselves in terms that every processor shares, and it encodes the few
//! sequences that a rewrite adds. A new processor is one more folder beside `x86_64/` and `aarch64/`, and one more
//! arm in each `match` of this file and of `dispatch.rs`.
//!
//! The checker does not use this crate. It has a decoder and semantics of its own, so that one mistake cannot both
//! make a wrong output and pass it.

mod aarch64;
mod abi;
mod code;
mod condition;
mod dispatch;
mod instruction;
mod rename;
mod table;
mod x86_64;

use std::ops::{ControlFlow, Deref, Range};

use afterlink_elf::{Binary, Processor};

pub use self::abi::{Abi, Mask, Register};
pub use self::code::{Code, Encode, Encoding, JumpForm, OutOfReach, Reference, Referent, Unencodable};
pub use self::condition::{Bits, Condition};
pub use self::instruction::{
    AddressPart, Control, Decoded, Effect, Exclusive, Fingerprint, Idiom, Memory, Operand, Operation,
};
pub use self::rename::{FrameAccess, Operands, Rename, StackChange, Transfer};
pub use self::table::{LabelOffsets, TableKind, TableLoad};

/// One processor, with its Linux ABI.
pub trait Arch: Encode + Sync {
    /// Its registers, conventions and sizes.
    fn abi(&self) -> &'static Abi;

    /// Decodes `bytes`, which lie at `address`, from their start and with no regard to control flow.
    fn decode<'a>(&self, bytes: &'a [u8], address: u64) -> Decoder<'a>;

    /// The load that feeds the indirect jump at the end of `block`, if it reads a table as compilers do.
    fn table_load(&self, block: &[Instruction]) -> Option<TableLoad>;

    /// Whether a function that starts with `bytes` fetches its return address, to compute with or to read through.
    fn fetches_return_address(&self, bytes: &[u8]) -> bool;

    /// Its means to rename registers.
    fn renaming(&self) -> &'static dyn Rename;

    /// Whether `code` ends with a system call.
    fn ends_with_system_call(&self, code: &[u8]) -> bool;

    /// The second reading of `next`, whose bytes are `bytes`, if `branch` jumps over a prefix of it.
    fn without_prefix(&self, branch: &Instruction, next: &Instruction, bytes: &[u8]) -> Option<Instruction>;

    /// Zeroes the field in `bytes`, which are those of `instruction`, that holds a distance from it.
    fn clear_distance(&self, instruction: &Instruction, bytes: &mut [u8]);

    /// The pages that instructions in `code`, which lies at `address`, name without the rest of an address close
    /// behind. That may come anywhere, so any address in them may be meant. They rise, and none is listed twice.
    fn named_pages(&self, _code: &[u8], _address: u64) -> Vec<Range<u64>> {
        Vec::new()
    }

    /// Whether some processor would run `code` wrongly if it lay at `address`. Its distances need not be complete.
    fn is_misplaced(&self, _code: &[u8], _address: u64) -> bool {
        false
    }

    /// The instruction that makes a legal target for an indirect jump, if a file can ask for those to be enforced.
    fn landing_marker(&self) -> Option<Instruction> {
        None
    }
}

/// One instruction of any processor. [`Decoded`] has its methods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction(Form);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    X86_64(x86_64::Instruction),
    AArch64(aarch64::Instruction),
}

impl Deref for Instruction {
    type Target = dyn Decoded;

    // Once this is inlined the compiler sees the type, and calls its methods directly.
    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// The instructions in some bytes. Bytes that are none give one whose control is [`Control::Invalid`].
pub struct Decoder<'a>(DecoderForm<'a>);

enum DecoderForm<'a> {
    X86_64(x86_64::Decoder<'a>),
    AArch64(aarch64::Decoder<'a>),
}

impl Decoder<'_> {
    /// Shows each remaining instruction to `visit`, until that breaks. It says how many bytes to pass over next.
    ///
    /// This is faster than the iterator, whose copy of an instruction must wait for the decoder's many small stores.
    #[inline]
    pub fn visit<B>(self, visit: impl FnMut(&Instruction) -> ControlFlow<B, usize>) -> ControlFlow<B> {
        match self.0 {
            DecoderForm::X86_64(decoder) => decoder.visit(visit),
            DecoderForm::AArch64(decoder) => decoder.visit(visit),
        }
    }

    /// Appends the remaining instructions to `list`. Like [`Self::visit`], this copies none.
    pub fn append_to(self, list: &mut Vec<Instruction>) {
        match self.0 {
            DecoderForm::X86_64(decoder) => decoder.append_to(list),
            DecoderForm::AArch64(decoder) => list.extend(decoder.map(Instruction::from)),
        }
    }
}

impl Iterator for Decoder<'_> {
    type Item = Instruction;

    #[inline]
    fn next(&mut self) -> Option<Instruction> {
        match &mut self.0 {
            DecoderForm::X86_64(decoder) => decoder.next().map(|it| Instruction(Form::X86_64(it))),
            DecoderForm::AArch64(decoder) => decoder.next().map(Into::into),
        }
    }
}

/// The processor that `binary` is for.
#[inline]
pub fn of(binary: &Binary) -> &'static dyn Arch {
    match binary.machine.processor {
        Processor::X86_64 => &x86_64::X86_64,
        Processor::AArch64 => &aarch64::AArch64,
    }
}

/// The registers, conventions and sizes of the processor that `binary` is for.
#[inline]
pub fn abi_of(binary: &Binary) -> &'static Abi {
    of(binary).abi()
}

/// The instructions of `binary` from `address` on, with no regard to control flow.
pub fn instructions_at<'a>(binary: &Binary<'a>, address: u64) -> Decoder<'a> {
    of(binary).decode(binary.bytes_from(address), address)
}

/// The instructions of `binary` in `range`; none unless one segment holds it all.
pub fn instructions_in<'a>(binary: &Binary<'a>, range: Range<u64>) -> Decoder<'a> {
    of(binary).decode(binary.bytes_in(range.clone()).unwrap_or_default(), range.start)
}

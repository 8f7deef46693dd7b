//! An instruction set as a whole: its decoder, and what the checks of the original code ask beyond [`Processor`].

use std::ops::Range;

use afterlink_elf::Binary;
use object::elf;

use crate::processor::{Instruction, Processor, Register};

/// A number in an instruction that is, or may be, an address.
pub enum Reference {
    /// An address that is computed relative to the code, and put in a register.
    Taken { address: u64, into: Option<Register> },
    /// The start of a page that is put in a register. Any address in it may be meant.
    Page(u64),
    /// Memory that is named relative to the code. A hint has the size zero.
    Accessed { address: u64, size: u64 },
    /// A constant that is stored or put in a register. In a file with a fixed address it may be a pointer.
    Constant { value: u64, into: Option<Register> },
    /// A constant that is added to a register.
    Summand(u64),
    /// An offset that is wide enough to be the whole address of the memory that is accessed.
    Offset(u64),
}

/// The checker's own knowledge of one instruction set. It shares none with the rewriter.
pub trait Isa {
    type Instruction: Instruction + Default;
    type Decoder<'a>;
    /// One thread's view of the code of a file.
    type Processor<'a>: Processor<'a, Instruction = Self::Instruction>;
    /// What a linear decode remembers, where it takes several instructions to make an address.
    type PartialAddresses: Default;

    /// The distance between the places where an instruction can start.
    const ALIGNMENT: u64;
    /// The size of the jump that is written over old code.
    const PATCH_SIZE: u64;
    /// The registers of a function's first arguments.
    const ARGUMENTS: [Register; 3];
    /// The size of what [`Reference::Page`] names.
    const PAGE: u64 = Self::ALIGNMENT;

    /// A decoder of `bytes`, which lie at `start`.
    fn decoder(bytes: &[u8], start: u64) -> Self::Decoder<'_>;
    /// Makes `instruction` the one at `address`. It is invalid unless the decoder has all its bytes.
    ///
    /// A returned instruction would be a copy, which must wait for the decoder's many small stores.
    fn decode(decoder: &mut Self::Decoder<'_>, address: u64, instruction: &mut Self::Instruction);

    /// Whether it marks a place where an indirect branch may land.
    fn is_branch_mark(instruction: &Self::Instruction) -> bool;
    /// The word through which the branch that ends `line` goes, if the line shows its address.
    fn branch_slot(line: &[Self::Instruction]) -> Option<u64>;
    /// The same, if `line` does nothing else, as a linker's stub.
    fn stub_slot(line: &[Self::Instruction]) -> Option<u64>;

    /// Reports the references of the next instruction of a linear decode, other than a branch's target.
    fn references(
        partial: &mut Self::PartialAddresses,
        instruction: &Self::Instruction,
        found: impl FnMut(Reference),
    );
    /// The base register, if it reaches memory at or above that.
    fn forward_access_base(instruction: &Self::Instruction) -> Option<Register>;
    /// The destination and the source, if it copies one whole register to another.
    fn register_copy(instruction: &Self::Instruction) -> Option<(Register, Register)>;
    /// The register that it loads the return address into, if it is a function's first.
    fn loads_return_address(instruction: &Self::Instruction) -> Option<Register>;

    /// Where `new` leads, if it is `branch` with another target. Its bytes from the offset `changed` on may differ.
    fn retargeted(branch: &Self::Instruction, new: &[u8], changed: usize) -> Option<u64>;
    /// Where `bytes` lead, if they start with a patch when they lie at `site`.
    fn patch_target(bytes: &[u8], site: u64) -> Option<u64>;
}

/// Decodes the executable segments of one file, at any address.
pub struct Reader<'a, I: Isa> {
    segments: Vec<(u64, &'a [u8])>,
    /// The addresses that `decoder` holds.
    window: Range<u64>,
    decoder: I::Decoder<'a>,
}

impl<'a, I: Isa> Reader<'a, I> {
    pub fn new(binary: &Binary<'a>) -> Self {
        let executable = binary.loads().iter().filter(|load| load.p_flags.0 & elf::PF_X.0 != 0);
        let segments = executable.map(|load| (load.p_vaddr, binary.bytes_from(load.p_vaddr))).collect();
        Self { segments, window: 0..0, decoder: I::decoder(&[], 0) }
    }

    /// The instruction at `address`; an invalid one where there is no code.
    #[inline]
    pub fn at(&mut self, address: u64) -> I::Instruction {
        if !self.window.contains(&address) {
            self.enter_segment(address);
        }
        let mut instruction = I::Instruction::default();
        I::decode(&mut self.decoder, address, &mut instruction);
        instruction
    }

    fn enter_segment(&mut self, address: u64) {
        if let Some((start, bytes)) = self.segment(address) {
            self.window = start..start + bytes.len() as u64;
            self.decoder = I::decoder(bytes, start);
        }
    }

    fn segment(&self, address: u64) -> Option<(u64, &'a [u8])> {
        self.segments.iter().copied().find(|(start, bytes)| address.wrapping_sub(*start) < bytes.len() as u64)
    }

    /// The `length` bytes of code at `address`.
    pub fn bytes(&self, address: u64, length: usize) -> Option<&'a [u8]> {
        let (start, bytes) = self.segment(address)?;
        bytes[(address - start) as usize..].get(..length)
    }
}

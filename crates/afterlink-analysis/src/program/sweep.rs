//! Linear decoding of a region that may hold data.
//!
//! Data reads as instructions that refer anywhere, and which ones depends on where decoding gets back in
//! step. The checker starts afresh after one invalid byte, and at each symbol outside the unwind entries. It
//! refuses a patch over what it then finds, so the scan must find the same.

use iced_x86::{Decoder, Instruction};

use super::Region;
use crate::x86;
use afterlink_elf::Binary;
use afterlink_elf::file::Symbol;

pub(super) struct Sweep<'a> {
    bytes: &'a [u8],
    start: u64,
    /// The symbols that lie ahead, if they count.
    symbols: &'a [Symbol<'a>],
    /// Reaches up to the first of `symbols`.
    decoder: Decoder<'a>,
}

impl<'a> Sweep<'a> {
    /// `bytes` are those of `region`.
    pub fn new(binary: &'a Binary<'a>, region: &Region, bytes: &'a [u8]) -> Self {
        let index = |address: u64| binary.symbols.partition_point(|symbol| symbol.address < address);
        let symbols = match region.fde {
            Some(_) => &[][..],
            None => &binary.symbols[index(region.range.start)..index(region.range.end)],
        };
        let start = region.range.start;
        let decoder = Self::up_to_symbol(bytes, start, symbols, start);
        Self { bytes, start, symbols, decoder }
    }

    fn up_to_symbol(bytes: &'a [u8], start: u64, symbols: &[Symbol], from: u64) -> Decoder<'a> {
        let end = symbols.first().map_or(bytes.len(), |symbol| (symbol.address - start) as usize);
        x86::decoder(bytes.get((from - start) as usize..end).unwrap_or_default(), from)
    }

    fn resume_at(&mut self, address: u64) {
        self.decoder = Self::up_to_symbol(self.bytes, self.start, self.symbols, address);
    }

    /// Decodes the next instruction, or returns false at the end.
    #[inline]
    pub fn next_into(&mut self, instruction: &mut Instruction) -> bool {
        while !self.decoder.can_decode() {
            let Some(symbol) = self.symbols.split_off_first() else { return false };
            self.resume_at(symbol.address);
        }
        self.decoder.decode_out(instruction);
        if instruction.is_invalid() {
            self.resume_at(instruction.ip() + 1);
        }
        true
    }
}

//! Linear decoding of a region that may hold data.
//!
//! Data reads as instructions that refer anywhere, and which ones depends on where decoding gets back in
//! step. The checker starts afresh after one invalid byte, and at each symbol outside the unwind entries. It
//! refuses a patch over what it then finds, so the scan must find the same.

use afterlink_arch::{Control, Decoder, Instruction, abi_of, instructions_in};

use super::Region;
use afterlink_elf::Binary;
use afterlink_elf::file::Symbol;

pub(super) struct Sweep<'a> {
    binary: &'a Binary<'a>,
    end: u64,
    /// The symbols that lie ahead, if they count.
    symbols: &'a [Symbol<'a>],
    /// Reaches up to the first of `symbols`.
    decoder: Decoder<'a>,
}

impl<'a> Sweep<'a> {
    pub fn new(binary: &'a Binary<'a>, region: &Region) -> Self {
        let index = |address: u64| binary.symbols.partition_point(|symbol| symbol.address < address);
        let symbols = match region.fde {
            Some(_) => &[][..],
            None => &binary.symbols[index(region.range.start)..index(region.range.end)],
        };
        let end = region.range.end;
        let decoder =
            instructions_in(binary, region.range.start..symbols.first().map_or(end, |it| it.address));
        Self { binary, end, symbols, decoder }
    }

    fn resume_at(&mut self, address: u64) {
        let end = self.symbols.first().map_or(self.end, |symbol| symbol.address);
        self.decoder = instructions_in(self.binary, address..end);
    }
}

impl Iterator for Sweep<'_> {
    type Item = (Instruction, Control);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(instruction) = self.decoder.next() {
                let control = instruction.control();
                if control == Control::Invalid {
                    self.resume_at(instruction.address() + abi_of(self.binary).instruction_alignment);
                }
                return Some((instruction, control));
            }
            let symbol = self.symbols.split_off_first()?;
            self.resume_at(symbol.address);
        }
    }
}

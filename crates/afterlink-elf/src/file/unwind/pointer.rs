//! The `DW_EH_PE_*` pointer encodings of unwind and exception tables.

use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader};

/// A fixed-width pointer encoding, absolute or relative to the field. Compilers for x86-64 use no others.
///
/// An indirect pointer is treated as a pointer to its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(DwEhPe);

impl Encoding {
    /// Four bytes, signed, relative to the field.
    pub const RELATIVE: Self = Self(DwEhPe(0x1b));

    /// Returns `None` for an encoding of variable width or with another base.
    pub fn new(encoding: DwEhPe) -> Option<Self> {
        use gimli::constants::*;
        let formats = [DW_EH_PE_absptr, DW_EH_PE_udata4, DW_EH_PE_sdata4, DW_EH_PE_udata8, DW_EH_PE_sdata8];
        (formats.contains(&encoding.format())
            && [DW_EH_PE_absptr, DW_EH_PE_pcrel].contains(&encoding.application()))
        .then_some(Self(encoding))
    }

    /// The byte that names this encoding.
    pub fn byte(self) -> u8 {
        self.0.0
    }

    /// The width of a field in bytes.
    pub fn size(self) -> usize {
        if [gimli::DW_EH_PE_udata4, gimli::DW_EH_PE_sdata4].contains(&self.0.format()) { 4 } else { 8 }
    }

    /// Whether a field's value depends on where the field is.
    pub fn is_relative(self) -> bool {
        self.0.application() == gimli::DW_EH_PE_pcrel
    }

    /// Reads the field at the start of `bytes`, which lie at `address`. Zero is null in every encoding.
    pub fn read(self, bytes: &[u8], address: u64) -> Option<u64> {
        let mut reader = EndianSlice::new(bytes, LittleEndian);
        let raw = match self.0.format() {
            gimli::DW_EH_PE_udata4 => reader.read_u32().map(u64::from),
            gimli::DW_EH_PE_sdata4 => reader.read_i32().map(|value| value as u64),
            _ => reader.read_u64(),
        };
        raw.ok().map(|raw| if raw != 0 && self.is_relative() { raw.wrapping_add(address) } else { raw })
    }

    /// Stores `pointer` at the start of `bytes`, which lie at `address`. Returns `None` if it does not fit.
    pub fn write(self, bytes: &mut [u8], address: u64, pointer: u64) -> Option<()> {
        let raw = if pointer != 0 && self.is_relative() { pointer.wrapping_sub(address) } else { pointer };
        bytes.get_mut(..self.size())?.copy_from_slice(&raw.to_le_bytes()[..self.size()]);
        (self.read(bytes, address) == Some(pointer)).then_some(())
    }
}

/// A pointer stored in a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PointerField {
    /// Where the field is, from the start of the table.
    pub offset: u32,
    /// How it is stored.
    pub encoding: Encoding,
    /// Where it points; zero for null.
    pub target: u64,
}

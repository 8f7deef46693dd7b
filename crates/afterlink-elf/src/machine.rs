//! What the file formats say differently for each processor.

use std::fmt;
use std::ops::Range;

use object::elf::{RelocationType, SectionType};

/// A processor whose files can be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Processor {
    #[default]
    X86_64,
    AArch64,
}

/// The facts of one processor's ELF and DWARF supplements. Instructions are not among them.
///
/// There is one static value for each processor.
pub struct Machine {
    /// Which processor it is.
    pub processor: Processor,
    /// The processor's usual name.
    pub name: &'static str,
    /// The largest page that a loader maps.
    pub page_size: u64,
    /// The byte with which linkers fill the gaps in code.
    pub code_filler: u8,
    /// The type that the section of unwind records may have in place of `SHT_PROGBITS`.
    pub unwind_section: SectionType,
    /// Whose extensions its unwind records use.
    pub vendor: gimli::Vendor,
    /// The DWARF number of the stack pointer.
    pub stack_pointer: u16,
    /// The DWARF number of the frame pointer.
    pub frame_pointer: u16,
    /// The DWARF number of the return address.
    pub return_address: u16,
    /// The DWARF number by which an expression reads the program counter.
    pub program_counter: u16,
    /// How far a call lowers the stack pointer.
    pub call_depth: i64,
    /// The relocation that does nothing.
    pub no_relocation: RelocationType,
    /// The relocation that stores an address of the same file.
    pub relative_relocation: RelocationType,
    /// The relocation that stores what a resolver returns.
    pub resolver_relocation: RelocationType,
    /// The relocations that store a symbol's address.
    pub symbol_relocations: &'static [RelocationType],
    /// The type and the bit of the GNU property by which a file has indirect branches fault unless they land on a marker.
    pub(crate) landing_property: Option<(u32, u32)>,
    /// Whether the symbols `$x` and `$d` say where instructions and data start.
    pub(crate) has_mapping_symbols: bool,
    /// Given a linker stub's bytes and address, the slot that it jumps through, if it does nothing else.
    pub(crate) stub_slot: fn(&[u8], u64) -> Option<u64>,
    /// How an output moves its code to huge pages, if it can.
    pub huge_pages: Option<HugePages>,
    /// See [`Binary::skim`](crate::Binary::skim). The second argument says whether the file has a fixed address.
    pub(crate) skim: fn(&[u8], bool) -> Option<Plain>,
}

/// A processor's huge pages.
#[derive(Clone, Copy)]
pub struct HugePages {
    /// The size of one.
    pub size: u64,
    /// The code that, at the first address, moves a range to huge pages and goes on at the last address. `None` if
    /// those are out of its reach.
    pub stub: fn(u64, Range<u64>, u64) -> Option<Vec<u8>>,
}

/// An instruction that a scan for references need not decode. Unless it is a direct jump, it goes on to the next, names
/// no address, segment or constant argument, and reads no flag.
#[derive(Clone, Copy, Debug)]
pub struct Plain {
    /// Its size in bytes.
    pub size: u8,
    /// Whether it overwrites all status flags. Otherwise it changes none.
    pub sets_flags: bool,
    /// For a jump, conditional or not: the distance from its start to its target.
    pub jump: Option<i32>,
}

impl PartialEq for Machine {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Machine {}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

//! The x86-64 supplement to ELF and DWARF.

mod huge_pages;
mod skim;

use gimli::X86_64;
use object::elf;

use crate::{HugePages, Machine, Processor};

pub(crate) static MACHINE: Machine = Machine {
    processor: Processor::X86_64,
    name: "x86-64",
    page_size: 4096,
    code_filler: 0xcc,
    unwind_section: elf::SHT_X86_64_UNWIND,
    vendor: gimli::Vendor::Default,
    stack_pointer: X86_64::RSP.0,
    frame_pointer: X86_64::RBP.0,
    return_address: X86_64::RA.0,
    program_counter: X86_64::RA.0,
    call_depth: 8,
    no_relocation: elf::R_X86_64_NONE,
    relative_relocation: elf::R_X86_64_RELATIVE,
    resolver_relocation: elf::R_X86_64_IRELATIVE,
    symbol_relocations: &[elf::R_X86_64_64, elf::R_X86_64_GLOB_DAT, elf::R_X86_64_JUMP_SLOT],
    // Linux enforces `endbr64` only in the kernel.
    landing_property: None,
    has_mapping_symbols: false,
    stub_slot,
    skim: skim::skim,
    huge_pages: Some(HugePages { size: 2 << 20, stub: huge_pages::stub }),
};

/// The machine, if `header` names this one.
pub(crate) fn recognize(header: &elf::FileHeader64<object::LittleEndian>) -> Option<&'static Machine> {
    (header.e_machine.get(object::LittleEndian) == elf::EM_X86_64).then_some(&MACHINE)
}

/// A stub is `jmp [rip+slot]`, perhaps after `endbr64` and with a `bnd` prefix.
fn stub_slot(stub: &[u8], address: u64) -> Option<u64> {
    let rest = stub.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(stub);
    let rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest);
    let (&distance, rest) = rest.strip_prefix(&[0xff, 0x25])?.split_first_chunk()?;
    Some(
        (address + (stub.len() - rest.len()) as u64).wrapping_add_signed(i32::from_le_bytes(distance).into()),
    )
}

//! The AArch64 supplement to ELF and DWARF.

use gimli::AArch64;
use object::elf;

use crate::{Machine, Processor};

pub(crate) static MACHINE: Machine = Machine {
    processor: Processor::AArch64,
    name: "AArch64",
    // Kernels are built for 4, 16 or 64 KiB, and a file must suit them all.
    page_size: 64 << 10,
    // That of lld. The others fill with zeros or `nop`.
    code_filler: 0xd4,
    unwind_section: elf::SHT_PROGBITS,
    vendor: gimli::Vendor::AArch64,
    stack_pointer: AArch64::SP.0,
    frame_pointer: AArch64::X29.0,
    return_address: AArch64::X30.0,
    program_counter: AArch64::PC.0,
    call_depth: 0,
    no_relocation: elf::R_AARCH64_NONE,
    relative_relocation: elf::R_AARCH64_RELATIVE,
    resolver_relocation: elf::R_AARCH64_IRELATIVE,
    symbol_relocations: &[elf::R_AARCH64_ABS64, elf::R_AARCH64_GLOB_DAT, elf::R_AARCH64_JUMP_SLOT],
    // `GNU_PROPERTY_AARCH64_FEATURE_1_AND`, and its bit for branch target identification.
    landing_property: Some((0xc000_0000, 1)),
    has_mapping_symbols: true,
    stub_slot,
    // The scans follow pages through every instruction.
    skim: |_, _| None,
    huge_pages: None,
};

/// The machine, if `header` names this one.
pub(crate) fn recognize(header: &elf::FileHeader64<object::LittleEndian>) -> Option<&'static Machine> {
    (header.e_machine.get(object::LittleEndian) == elf::EM_AARCH64).then_some(&MACHINE)
}

/// A stub is `adrp x16, slot; ldr x17, [x16, :lo12:slot]; add x16, x16, :lo12:slot; br x17`, perhaps after `bti c`.
fn stub_slot(stub: &[u8], address: u64) -> Option<u64> {
    let rest = stub.strip_prefix(&0xd503_245fu32.to_le_bytes()).unwrap_or(stub);
    let [page, load, sum, jump] = rest.as_chunks().0.first_chunk::<4>()?.map(u32::from_le_bytes);
    let offset = sum >> 10 & 0xfff;
    let is_stub = page & 0x9f00_001f == 0x9000_0010
        && offset % 8 == 0
        && [load, sum, jump] == [0xf940_0211 | offset << 7, 0x9100_0210 | offset << 10, 0xd61f_0220];
    let pages = i64::from((page << 8) as i32 >> 13) << 2 | i64::from(page >> 29 & 3);
    let own_page = address.wrapping_add((stub.len() - rest.len()) as u64) & !0xfff;
    is_stub.then(|| own_page.wrapping_add_signed(pages << 12) | u64::from(offset))
}

//! Addresses of the input that the output does not map. Only tables that the output replaces may lie there, and
//! nothing may name them.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::file::{ProgramHeader, Stored};
use object::{LittleEndian as LE, elf, pod};

use super::moves::is_unwind_table;
use super::packed_relocations::Packing;
use crate::fault::{Fault, Problem, require};

/// Makes each of the output's `loads` that ends early as long as the input's again, with the segments that hold the
/// rest of it. Returns the addresses that were missing.
pub fn fill(input: &Binary, loads: &mut Vec<ProgramHeader>) -> Vec<Range<u64>> {
    let (mut holes, page) = (Vec::new(), input.machine.page_size);
    let end_of = |load: &ProgramHeader| load.p_vaddr + load.p_filesz;
    let is_constant =
        |load: &ProgramHeader| load.p_filesz == load.p_memsz && load.p_flags.0 & elf::PF_W.0 == 0;
    for (index, old) in input.loads().iter().enumerate() {
        let Some(first) = loads.get(index).filter(|it| end_of(it) < end_of(old) && is_constant(it)).cloned()
        else {
            continue;
        };
        let mut end = end_of(&first);
        while let Some(rest) = loads.get(index + 1).filter(|rest| {
            end_of(rest) <= end_of(old)
                && is_constant(rest)
                && (rest.p_flags, rest.p_align) == (old.p_flags, old.p_align)
                && rest.p_offset % page == rest.p_vaddr % page
        }) {
            holes.push(end..rest.p_vaddr);
            end = end_of(&loads.remove(index + 1));
        }
        holes.extend((end < end_of(old)).then(|| end..end_of(old)));
        let size = end_of(old) - first.p_vaddr;
        (loads[index].p_filesz, loads[index].p_memsz) = (size, size);
    }
    holes
}

/// Checks what lay in `hole`, and that no data names it. Instructions are checked with the old code.
pub fn check(input: &Binary, hole: &Range<u64>, packing: &Packing) -> Result<(), Fault> {
    let fault = Problem::MovedSection.at(hole.start);
    let is_lost = |address: u64| hole.contains(&address);
    let offset = input.file_offset(hole.start).ok_or(fault.clone())? as u64;
    let mut is_free = input.is_described(offset..offset + (hole.end - hole.start))
        && input.relocations_in(hole.clone()).is_empty()
        && !input.unwind.pointers().any(|field| is_lost(field.target))
        && !input.relocations.iter().any(|it| matches!(it.value, Stored::Address(to) if is_lost(to)));
    for (index, section) in input.sections.iter().enumerate() {
        if !section.is_loaded()
            || section.data.is_empty()
            || is_unwind_table(section)
            || packing.replaced.contains(&index)
        {
            continue;
        }
        let range = section.range();
        is_free &= range.end <= hole.start || hole.end <= range.start;
        if section.header.sh_type == elf::SHT_DYNSYM {
            let symbols = pod::slice_from_all_bytes::<elf::Sym64<LE>>(section.data).unwrap_or_default();
            is_free &= !symbols.iter().any(|it| it.st_type() != elf::STT_TLS && is_lost(it.st_value.get(LE)));
        } else if section.header.sh_type == elf::SHT_PROGBITS && input.fixed_address && !section.is_code() {
            let aligned = section.data.get((range.start.wrapping_neg() % 8) as usize..).unwrap_or_default();
            let mut words = aligned.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
            is_free &= !words.any(|word| is_lost(word) && input.unwind.is_landmark(word));
        }
    }
    require(is_free, fault)
}

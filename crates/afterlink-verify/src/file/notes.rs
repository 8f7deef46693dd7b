//! Which notes may leave their address.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::file::{Section, Stored};
use object::{LittleEndian as LE, elf, pod};

use crate::fault::{Fault, Problem};

/// Whether every note of `section` is of a kind that holds no offset. Any other may count from its own address.
pub fn mean_the_same_anywhere(section: &Section) -> bool {
    let is_whole = section.header.sh_type != elf::SHT_NOTE || section.has_only_notes();
    is_whole
        && section.notes().all(|note| match note.owner {
            b"GNU" => (elf::NT_GNU_ABI_TAG.0..=elf::NT_GNU_PROPERTY_TYPE_0.0).contains(&note.kind),
            owner => [&b"FDO"[..], b"Go", b"Android"].contains(&owner),
        })
}

/// Requires that no data and no dynamic symbol gives an address in a note that is `gone`.
/// Instructions are checked with the old code.
pub fn check_unnamed(input: &Binary, gone: &[Range<u64>]) -> Result<(), Fault> {
    let notes = input.first_notes();
    let check = |address: u64| {
        let is_lost = notes.contains(&address) && gone.iter().any(|range| range.contains(&address));
        if is_lost { Err(Problem::MovedSection.at(address)) } else { Ok(()) }
    };
    for relocation in &input.relocations {
        if let Stored::Address(address) = relocation.value {
            check(address)?;
        }
    }
    for section in input.sections.iter().filter(|it| it.is_loaded() && !it.is_code()) {
        if section.header.sh_type == elf::SHT_DYNSYM {
            for symbol in pod::slice_from_all_bytes::<elf::Sym64<LE>>(section.data).unwrap_or_default() {
                let is_address = symbol.st_type() != elf::STT_SECTION && symbol.st_type() != elf::STT_TLS;
                if is_address && symbol.st_shndx.get(LE) != elf::SHN_UNDEF {
                    check(symbol.st_value.get(LE))?;
                }
            }
        } else if section.header.sh_type == elf::SHT_PROGBITS && input.fixed_address {
            let skipped = (section.range().start.wrapping_neg() % 8) as usize;
            for word in section.data.get(skipped..).unwrap_or_default().as_chunks().0 {
                check(u64::from_le_bytes(*word))?;
            }
        }
    }
    Ok(())
}

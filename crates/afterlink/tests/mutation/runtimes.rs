//! Corruptions that leave the instructions right, but mislead a personality routine, `dladdr` or a backtrace.

use std::collections::BTreeSet;

use afterlink_elf::Binary;
use afterlink_elf::file::{CHAIN_END, Exports};
use afterlink_elf::map::{CODE_SECTION, LOADER_GNU_HASH_SECTION};
use iced_x86::{Instruction, Mnemonic};
use object::LittleEndian as LE;

use crate::good::Good;
use crate::mutant::{Draw, Mutant, Random};
use crate::{draw_distinct, for_each_output};

pub const KINDS: &[(&str, Draw)] = &[("dynamic alias", dynamic_alias)];

/// These harm only programs with another runtime than the subject's, so running it shows nothing.
#[test]
fn what_misleads_other_runtimes_is_refused() {
    let kinds: [(&str, Draw); 3] =
        [("table format", table_format), ("compared table", compared_table), ("own address", own_address)];
    let mut random = Random::new(1);
    let mut drawn = BTreeSet::new();
    for_each_output(|name, good| {
        let copies = good.output.section(CODE_SECTION).unwrap().range();
        for (kind, draw) in kinds {
            for mutant in draw_distinct(draw, 10, good, &mut random) {
                let faults = mutant.faults(good).unwrap();
                // A changed input is also at odds with the old code, and finding that does not count.
                let is_found = faults.iter().filter_map(|it| it.address).any(|it| copies.contains(&it));
                assert!(is_found, "{kind} in {name}: {mutant:x?} gave {faults:?}");
                drawn.insert(kind);
            }
        }
    });
    assert_eq!(drawn.len(), kinds.len(), "the subject offers only {drawn:?}");
}

/// Restates the types' encoding as one that gives the same addresses, but that the runtime may not read.
fn table_format(good: &Good, random: &mut Random) -> Option<Mutant> {
    const UNSIGNED_WORD: u8 = 0x03;
    const SIGNED_WORD: u8 = 0x0b;
    let fdes = good
        .code
        .iter()
        .filter(|it| it.is_call_near())
        .filter_map(|call| good.output.unwind.fde_at(call.ip()));
    let encodings = fdes.filter_map(|fde| Some(fde.exceptions?.target + 1));
    let field = random.pick(encodings.filter(|&field| good.output.bytes_from(field)[0] == UNSIGNED_WORD))?;
    Mutant::at(good, field, &[SIGNED_WORD])
}

/// Gives an alias another name or a later start, or lets a look-up by name find it.
fn dynamic_alias(good: &Good, random: &mut Random) -> Option<Mutant> {
    let (old, new) = (Exports::read(good.input)?, Exports::read(good.output)?);
    let index = random
        .pick((old.symbols.len()..new.symbols.len()).filter(|&it| new.symbols[it].st_name.get(LE) != 0))?;
    let (alias, address) = (&new.symbols[index], new.address + (index * size_of_val(&new.symbols[0])) as u64);
    let hashes = good.output.section(LOADER_GNU_HASH_SECTION)?.range().end;
    match random.within(0..3) {
        0 => Mutant::at(good, address, &(alias.st_name.get(LE) + 1).to_le_bytes()),
        1 => Mutant::at(good, address + 8, &(alias.st_value.get(LE) + 1).to_le_bytes()),
        _ => {
            let hash = new.hash(alias) & !CHAIN_END;
            Mutant::at(good, hashes - 4 * (new.symbols.len() - index) as u64, &hash.to_le_bytes())
        }
    }
}

/// Makes the personality routine GDC's in both files, whose copies of functions that catch are then wrong.
fn compared_table(good: &Good, _: &mut Random) -> Option<Mutant> {
    let (cpp, d) = (b"__gxx_personality_v0", b"__gdc_personality_v0");
    let find = |binary: &Binary| {
        let names = binary.section(".dynstr")?;
        Some(names.header.sh_addr + names.data.windows(cpp.len()).position(|name| name == cpp)? as u64)
    };
    Mutant::at(good, find(good.output)?, d)?.with_input(good, find(good.input)?, d)
}

/// Makes a `lea` take the start of its own function, in both the original and the copy.
fn own_address(good: &Good, random: &mut Random) -> Option<Mutant> {
    let takes_address = |it: &Instruction| it.mnemonic() == Mnemonic::Lea && it.is_ip_rel_memory_operand();
    let new = random.pick(good.code.iter().filter(|it| takes_address(it) && !good.is_inlined(it.ip())))?;
    let function = good.source_of(new.ip());
    let [old] = function.iter().filter(|old| *old == new).collect::<Vec<_>>()[..] else { return None };
    let distance = |lea: &Instruction| (function[0].ip().wrapping_sub(lea.next_ip()) as u32).to_le_bytes();
    Mutant::at(good, new.next_ip() - 4, &distance(new))?.with_input(good, old.next_ip() - 4, &distance(old))
}

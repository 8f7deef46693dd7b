//! Corruptions that leave the instructions right, but mislead a personality routine, `dladdr` or a backtrace.

use afterlink_elf::Binary;
use afterlink_elf::file::{CHAIN_END, Exports};
use afterlink_elf::map::{CODE_SECTION, LOADER_GNU_HASH_SECTION};
use iced_x86::{Instruction, Mnemonic};
use object::LittleEndian as LE;

use crate::good::Good;
use crate::mutant::{Draw, Mutant, Random};

pub const KINDS: [(&str, Draw); 4] = [
    ("table format", table_format),
    ("compared table", compared_table),
    ("dynamic alias", dynamic_alias),
    ("own address", own_address),
];

/// Restates the types' encoding as one that gives the same addresses, but that the runtime may not read.
fn table_format(good: &Good, random: &mut Random) -> Option<Mutant> {
    const UNSIGNED_WORD: u8 = 0x03;
    const SIGNED_WORD: u8 = 0x0b;
    let fdes = good.calls().filter_map(|call| good.output.unwind.fde_at(call.ip()));
    let encodings = fdes.filter_map(|fde| Some(fde.exceptions?.target + 1));
    let field = random.pick(encodings.filter(|&field| good.output.bytes_from(field)[0] == UNSIGNED_WORD))?;
    Mutant::at(good, field, &[SIGNED_WORD], true)
}

/// Gives an alias another name or a later start, or lets a look-up by name find it.
fn dynamic_alias(good: &Good, random: &mut Random) -> Option<Mutant> {
    let (old, new) = (Exports::read(good.input)?, Exports::read(good.output)?);
    let index = random
        .pick((old.symbols.len()..new.symbols.len()).filter(|&it| new.symbols[it].st_name.get(LE) != 0))?;
    let (alias, address) = (&new.symbols[index], new.address + (index * size_of_val(&new.symbols[0])) as u64);
    let hashes = good.output.section(LOADER_GNU_HASH_SECTION)?.range().end;
    match random.within(0..3) {
        0 => Mutant::at(good, address, &(alias.st_name.get(LE) + 1).to_le_bytes(), true),
        1 => Mutant::at(good, address + 8, &(alias.st_value.get(LE) + 1).to_le_bytes(), true),
        _ => {
            let hash = new.hash(alias) & !CHAIN_END;
            Mutant::at(good, hashes - 4 * (new.symbols.len() - index) as u64, &hash.to_le_bytes(), true)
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
    let copies = good.output.section(CODE_SECTION)?.range();
    Mutant::at(good, find(good.output)?, d, true)?.with_input(good, find(good.input)?, d, copies)
}

/// Makes a `lea` take the start of its own function, in both the original and the copy.
fn own_address(good: &Good, random: &mut Random) -> Option<Mutant> {
    let takes_address = |it: &Instruction| it.mnemonic() == Mnemonic::Lea && it.is_ip_rel_memory_operand();
    let pair = random
        .pick(good.pairs.iter().filter(|it| !it.is_inlined && takes_address(&it.old) && it.new == it.old))?;
    let start = good.input.unwind.fde_at(pair.old.ip())?.range.start;
    let distance = |lea: &Instruction| (start.wrapping_sub(lea.next_ip()) as u32).to_le_bytes();
    let (new, old) = (&pair.new, &pair.old);
    let mutant = Mutant::at(good, new.next_ip() - 4, &distance(new), true)?;
    mutant.with_input(good, old.next_ip() - 4, &distance(old), new.ip()..new.next_ip())
}

//! The loader's symbol tables: a look-up by name finds what it did, and one by address names a copy as its original.

use afterlink_elf::Binary;
use afterlink_elf::file::{CHAIN_END, Exports};
use afterlink_elf::map::{LOADER_GNU_HASH_SECTION, LOADER_HASH_SECTION, LOADER_SYMBOL_SECTION};
use object::{LittleEndian as LE, U32, elf, pod};

use crate::fault::{Fault, Problem, require};
use crate::pieces::Pieces;

/// The address that the dynamic entry `tag` must hold, if the output has new tables.
pub fn new_table(output: &Binary, tag: elf::DynamicTag) -> Option<u64> {
    let name = match tag {
        elf::DT_SYMTAB => LOADER_SYMBOL_SECTION,
        elf::DT_GNU_HASH => LOADER_GNU_HASH_SECTION,
        elf::DT_HASH => LOADER_HASH_SECTION,
        _ => return None,
    };
    output.section(name).map(|section| section.header.sh_addr)
}

/// The input's addresses of the symbol types that the output drops, in rising order.
///
/// A function of a program may lose its type in the old table. Nothing links against that, and if a tool leads the
/// loader back to it, the symbol binds as before.
pub fn dropped_types(input: &Binary, output: &Binary) -> Vec<u64> {
    let Some(old) = Exports::read(input).filter(|exports| exports.is_program) else { return Vec::new() };
    let section = output.sections.iter().find(|section| section.header.sh_type == elf::SHT_DYNSYM);
    let new: &[elf::Sym64<LE>] =
        section.and_then(|it| pod::slice_from_all_bytes(it.data).ok()).unwrap_or_default();
    let first = old.address + std::mem::offset_of!(elf::Sym64<LE>, st_info) as u64;
    let mut fields = Vec::new();
    for (field, (old, new)) in (first..).step_by(size_of::<elf::Sym64<LE>>()).zip(old.symbols.iter().zip(new))
    {
        if (old.st_type(), new.st_type()) == (elf::STT_FUNC, elf::STT_NOTYPE)
            && old.st_bind() == new.st_bind()
        {
            fields.push(field);
        }
    }
    fields
}

pub fn check(input: &Binary, output: &Binary, pieces: &Pieces) -> Result<(), Fault> {
    let old = Exports::read(input);
    let mut aliases: &[elf::Sym64<LE>] = &[];
    let tags = [elf::DT_SYMTAB, elf::DT_GNU_HASH, elf::DT_HASH];
    if tags.into_iter().any(|tag| new_table(output, tag).is_some()) {
        let tables = old.as_ref().zip(Exports::read(output));
        aliases = tables
            .and_then(|(old, new)| unfindable_additions(old, &new))
            .ok_or(Problem::Exports.in_file())?;
    }
    let Some(old) = old else { return Ok(()) };

    let extent =
        |it: &elf::Sym64<LE>| it.st_value.get(LE)..it.st_value.get(LE).saturating_add(it.st_size.get(LE));
    let mut aliases: Vec<_> = aliases.iter().map(|alias| (extent(alias), alias.st_name.get(LE))).collect();
    aliases.sort_by_key(|(range, _)| range.start);
    let mut floor = input.image().end;
    for (range, _) in &aliases {
        require(range.start >= floor && !range.is_empty(), Problem::Exports.at(range.start))?;
        floor = range.end;
    }
    for index in 0..pieces.len() {
        let (piece, end) = (pieces.get(index), pieces.end(index));
        let next = aliases.get(aliases.partition_point(|(range, _)| range.end <= piece.start));
        let is_right = match (old.covering(piece.frame()), next.filter(|(range, _)| range.start < end)) {
            (Some(original), Some((range, name))) => {
                *name == original.st_name.get(LE) && range.start <= piece.start && end <= range.end
            }
            (original, alias) => original.is_none() && alias.is_none(),
        };
        require(is_right, Problem::CopyName.between(piece.start, piece.frame()))?;
    }
    Ok(())
}

/// The symbols that `new` adds to `old`, if `dladdr` sees them all and no look-up by name does.
fn unfindable_additions<'a>(old: &Exports, new: &Exports<'a>) -> Option<&'a [elf::Sym64<LE>]> {
    let (kept, added) = new.symbols.split_at_checked(old.symbols.len())?;
    let numbers =
        |table: Option<&[U32<LE>]>| table.into_iter().flatten().map(|it| it.get(LE)).collect::<Vec<_>>();
    let is_seen = |it: &elf::Sym64<LE>| {
        (it.st_bind(), it.st_type(), it.st_visibility()) == (elf::STB_WEAK, elf::STT_NOTYPE, elf::STV_DEFAULT)
            && ![elf::SHN_UNDEF, elf::SHN_ABS].contains(&it.st_shndx.get(LE))
    };

    // The reader has found that the last chain takes in all the added symbols. A name is compared only if its hash matches.
    let (mut gnu, new_gnu) = (numbers(old.gnu_hash), numbers(new.gnu_hash));
    gnu.last_mut().into_iter().for_each(|last| *last &= !CHAIN_END);
    let hashes = new_gnu.strip_prefix(&gnu[..])?;
    let never_match = hashes.iter().zip(added).all(|(hash, it)| hash | CHAIN_END != old.hash(it) | CHAIN_END);

    // The old buckets and links lead only to old symbols.
    let (mut sysv, new_sysv) = (numbers(old.sysv_hash), numbers(new.sysv_hash));
    sysv.get_mut(1).into_iter().for_each(|count| *count = new.symbols.len() as u32);

    let is_sound = pod::bytes_of_slice(kept) == pod::bytes_of_slice(old.symbols)
        && added.iter().all(is_seen)
        && never_match
        && new_sysv.starts_with(&sysv);
    is_sound.then_some(added)
}

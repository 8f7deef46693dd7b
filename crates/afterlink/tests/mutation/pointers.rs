//! Corruptions of code pointers in data.

use afterlink_elf::file::Stored;

use crate::good::Good;
use crate::mutant::{Draw, Mutant, Random};

pub const KINDS: &[(&str, Draw)] =
    &[("data pointer", data_pointer), ("redirected pointer", redirected_pointer)];

/// A word of the output that holds a code pointer, and its value in each file.
pub struct Pointer {
    site: u64,
    old: u64,
    pub new: u64,
}

pub fn pointers(good: &Good) -> Vec<Pointer> {
    let text = good.input.section(".text").unwrap().range();
    let is_pointer = |word: u64| {
        let mut relocations = good.input.relocations.iter();
        text.contains(&word)
            && (good.input.fixed_address || relocations.any(|it| it.value == Stored::Address(word)))
    };
    // In a position-independent file the pointers are the addends of relocations.
    let names: &[&str] =
        if good.input.fixed_address { &[".rodata", ".data", ".init_array"] } else { &[".rela.dyn"] };
    let sections = names.iter().filter_map(|name| good.input.section(name).zip(good.output.section(name)));
    let sites = sections.flat_map(|(old, new)| old.range().zip(new.range()).step_by(8));
    let words = sites.filter_map(|(old, site)| {
        Some(Pointer { site, old: good.input.word(old)?, new: good.output.word(site)? })
    });
    words.filter(|it| is_pointer(it.old)).collect()
}

/// Redirects a pointer that was left alone, to an equivalent piece if there is one.
fn data_pointer(good: &Good, random: &mut Random) -> Option<Mutant> {
    let pointers = pointers(good);
    let &Pointer { site, old, .. } = random.pick(pointers.iter().filter(|it| it.old == it.new))?;
    let new = random.pick(good.copies(old)).or_else(|| random.pick(good.origins.keys().copied()))?;
    Mutant::at(good, site, &new.to_le_bytes())
}

/// Gives a redirected pointer its old value, that of another pointer, or a nearby piece.
fn redirected_pointer(good: &Good, random: &mut Random) -> Option<Mutant> {
    let pointers = pointers(good);
    let &Pointer { site, old, new } = random.pick(pointers.iter().filter(|it| it.old != it.new))?;
    let wrong = match random.within(0..3) {
        0 => old,
        1 => random.pick(&pointers)?.new,
        _ => *random.pick(good.origins.range(new - 64..new + 64))?.0,
    };
    Mutant::at(good, site, &wrong.to_le_bytes())
}

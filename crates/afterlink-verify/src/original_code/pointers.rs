//! Function pointers in data that name a copy.
//!
//! A program may compare pointers, so a function must have one address only. It can change if the relative
//! relocations are the only source of it, and all of them change.

use afterlink_elf::Binary;
use afterlink_elf::file::{Section, Stored};
use object::elf;
use rayon::prelude::*;

use super::references::References;
use crate::fault::{Fault, Problem, require};
use crate::file::Pointers;
use crate::isa::Isa;
use crate::processor::Processor;

/// A function's alignment is kept up to this.
const MAX_ALIGNMENT: u64 = 16;
/// How many words one task searches for self-relative values.
const TASK_WORDS: usize = 1 << 16;

/// Checks each function whose address changed. `entrance` is that of [`super::check`].
pub fn check<I: Isa, E: FnMut(u64, u64) -> bool>(
    output: &Binary,
    references: &References,
    pointers: &Pointers,
    entrance: &(impl Fn() -> E + Sync),
) -> Vec<Fault> {
    if pointers.values.is_empty() {
        return Vec::new();
    }
    let _phase = tracing::info_span!("verify pointers").entered();
    let input = references.input;
    let scratch = || (entrance(), I::Processor::new(input), I::Processor::new(output));
    let pieces =
        pointers.values.par_iter().map_init(scratch, |(enters, old_code, new_code), (&old, &new)| {
            let loses_mark =
                I::is_branch_mark(&old_code.decode(old)) && !I::is_branch_mark(&new_code.decode(new));
            require(enters(new, old), "names no copy of its function")
                .and(require(!loses_mark, "leads to no mark for indirect branches"))
                .and_then(|()| check_function::<I>(references, old, new))
                .map_err(|why| fault(pointers, old, why))
        });
    let mut faults: Vec<_> = pieces.filter_map(Result::err).collect();

    let mut by_piece: Vec<_> = pointers.values.iter().map(|(&old, &new)| (new, old)).collect();
    by_piece.sort_unstable();
    let shared = by_piece.array_windows().filter(|[first, second]| first.0 == second.0);
    faults.extend(shared.map(|[(_, old), _]| fault(pointers, *old, "equals that of another function")));

    for (old, new) in input.relocations.iter().zip(&output.relocations) {
        if let Stored::Address(value) | Stored::Resolved(value) | Stored::Symbol { own: value, .. } =
            old.value
            && pointers.functions.contains(value)
            && new.value == old.value
        {
            faults.push(fault(pointers, value, "keeps its old value in another relocation"));
        }
    }
    let exported =
        input.symbols.iter().filter(|it| it.is_exported && pointers.functions.contains(it.address));
    faults.extend(exported.map(|symbol| fault(pointers, symbol.address, "names an exported function")));
    for section in input.sections.iter().filter(|it| may_hold_offsets(it)) {
        find_self_relative(pointers, section, &mut faults);
    }
    faults
}

fn find_self_relative(pointers: &Pointers, section: &Section, faults: &mut Vec<Fault>) {
    let start = section.header.sh_addr.next_multiple_of(4);
    let words =
        section.data.get((start - section.header.sh_addr) as usize..).unwrap_or_default().as_chunks().0;
    faults.par_extend(words.par_chunks(TASK_WORDS).enumerate().flat_map_iter(|(task, words)| {
        let first = start + (4 * task * TASK_WORDS) as u64;
        (words.iter().enumerate())
            .map(move |(index, &word)| {
                (first + 4 * index as u64).wrapping_add_signed(i32::from_le_bytes(word).into())
            })
            .filter(|&target| pointers.functions.contains(target))
            .map(|function| fault(pointers, function, "may also be stored as a self-relative offset"))
    }));
}

fn fault(pointers: &Pointers, function: u64, why: &'static str) -> Fault {
    Problem::Pointer(why).between(pointers.values[&function], function)
}

fn check_function<I: Isa>(references: &References, old: u64, new: u64) -> Result<(), &'static str> {
    let input = references.input;
    require(!input.fixed_address, "lies in a file with a fixed address")?;
    let is_function = input.unwind.has_start_at(old) || input.symbols_at(old).iter().any(|it| it.is_function);
    require(is_function, "names no function")?;
    let alignment = 1 << (old | MAX_ALIGNMENT).trailing_zeros().max(1);
    require(new.is_multiple_of(alignment), "loses its alignment")?;
    require(!references.taken.contains(old), "names a function whose address is also taken in code")?;
    require(!references.pages.contains(old - old % I::PAGE), "names a function whose page is taken in code")?;
    require(!references.guessed.contains(old), "may also be stored in a table of offsets")
}

fn may_hold_offsets(section: &Section) -> bool {
    section.is_loaded()
        && !section.is_code()
        && section.header.sh_type == elf::SHT_PROGBITS
        && !section.name.starts_with(b".eh_frame")
}

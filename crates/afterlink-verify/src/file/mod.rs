//! The file as the loader sees it: headers, segments, and every byte that is not code.

pub mod added_library;
mod bytes;
pub mod exports;
mod headers;
mod holes;
mod huge_pages;
mod interpreter;
mod loads;
mod moves;
mod notes;
mod packed_relocations;
mod pointers;
mod unexplained;
pub mod unwind;

use std::ops::Range;

use afterlink_elf::Binary;

pub use self::bytes::first_difference;
use self::headers::{header_range, reserved_range};
use self::moves::{Moves, build_id_range, check_dynamic, check_other_segments, is_unwind_table};
use self::packed_relocations::Packing;
pub use self::pointers::Pointers;
use crate::fault::{Fault, Problem, require};

/// What differs between the files in a way that is right only if the original code does not mind.
pub struct Changes {
    pub pointers: Pointers,
    /// The addresses of the sections that the program headers grew over, of the notes that moved and of the
    /// unwind tables that left the file.
    pub gone: Vec<Range<u64>>,
}

/// Checks all but the contents of code sections and the names of copies.
pub fn check(input: &Binary, output: &Binary) -> Result<Changes, Fault> {
    let packing = Packing::find(input, output)?;
    let pointers = Pointers::find(input, output, &packing)?;
    headers::check(input, output)?;
    let holes = loads::check(input, output)?;
    loads::check_new_sections(input, output)?;
    let types = exports::dropped_types(input, output);
    let excused = |at| pointers.end_of_word_at(at).or(types.binary_search(&at).is_ok().then(|| at + 1));
    let moves = Moves::find(input, output, &excused, &packing)?;
    holes.iter().try_for_each(|hole| holes::check(input, hole, &packing))?;
    check_other_segments(input, output, &moves)?;
    let dynamic = check_dynamic(input, output, &moves, &packing)?;
    interpreter::check(input, output)?;

    let headers = reserved_range(input, output);
    unexplained::check(input, output, &headers)?;
    let is_covered = |range: &Range<u64>| range.start < headers.end && headers.start < range.end;
    let mut gone = holes;
    for section in input.sections.iter().filter(|it| it.is_loaded() && !it.data.is_empty()) {
        let range = section.range();
        if is_covered(&range) {
            let is_replaced = moves.apply(range.start) != range.start || is_unwind_table(section);
            require(is_replaced, Problem::MovedSection.at(range.start))?;
            gone.push(range);
        } else if section.is_note_or_interpreter() && moves.apply(range.start) != range.start {
            gone.push(range);
        }
    }
    notes::check_unnamed(input, &gone)?;
    let mut exempt: Vec<_> = input.code_sections().iter().map(|section| section.range()).collect();
    exempt.extend(moves.0.iter().map(|(range, _)| range.clone()));
    exempt.extend(gone.iter().cloned());
    exempt.extend([headers, header_range(input), header_range(output), dynamic, build_id_range(input)]);
    bytes::check(input, output, &excused, exempt)?;
    unwind::check(input, output)?;
    Ok(Changes { pointers, gone })
}

//! Tables of labels that more than their own function can reach.

use afterlink_elf::AddressSet;

use super::Program;
use super::pointers::{self, Pointer};
use super::scan::Reference;

/// The sites of those `pointers` that data names, or that `references` name from outside the function that they
/// point into.
pub(super) fn find(program: &Program, pointers: &[Pointer], references: &[Reference]) -> AddressSet {
    let shared = AddressSet::new(program.binary.contents());
    let sites = pointers.first().zip(pointers.last()).map_or(0..0, |(first, last)| first.site..last.site + 1);
    for Pointer { target, .. } in pointers::to_anything(program.binary) {
        if sites.contains(&target) {
            shared.insert(target);
        }
    }
    for &Reference { region, target } in references {
        if let Ok(index) = pointers.binary_search_by_key(&target, |pointer| pointer.site)
            && program.function_at(pointers[index].target) != Some(program.owners[region as usize])
        {
            shared.insert(target);
        }
    }
    shared
}

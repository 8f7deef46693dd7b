//! Decides which new units describe functions that were folded into others.
//!
//! As after a linker's identical code folding, each twin has entries and lines for the code that it shares. They go
//! into units apart from the keeper's, so that no unit describes an address twice. Whichever unit a debugger takes
//! for an address, the name, the line and the variables then belong to one function.

use std::collections::BTreeMap;

use afterlink_elf::instruction_map::{InstructionMap, MappedRange};

use crate::survey::Survey;

/// For each new unit: the index of the surveyed unit whose twins it describes, and their code by rising address.
pub(crate) fn group(survey: &Survey, origins: &InstructionMap) -> Vec<(usize, Vec<MappedRange>)> {
    let mut groups = BTreeMap::<_, Vec<MappedRange>>::new();
    // How many twins of a unit have had each copy so far.
    let mut sharers = BTreeMap::<_, usize>::new();
    for (entry, ranges) in &origins.twins {
        let Some(((unit, _), first)) = survey.function_at(entry.0).zip(ranges.first()) else { continue };
        let earlier = sharers.entry((unit, first.start)).or_default();
        groups.entry((unit, *earlier)).or_default().extend_from_slice(ranges);
        *earlier += 1;
    }
    for ranges in groups.values_mut() {
        // Where one copy ends with an empty range and the next starts, the empty one comes first.
        ranges.sort_by_key(|range| (range.start, range.size));
    }
    groups.into_iter().map(|((unit, _), ranges)| (unit, ranges)).collect()
}

//! The old code: what changed in it, and whether each change is safe.

mod detours;
mod edits;
mod fixed;
mod references;
mod scan;

use std::ops::Range;

use afterlink_elf::unwind::ExceptionTable;
use rayon::prelude::*;

pub use self::edits::Patch;
pub use self::references::References;
pub use self::scan::Scan;
use crate::calls::Callers;
use crate::context::Context;
use crate::decode::{Reader, Shape};
use crate::fault::{Fault, Problem, require};
use crate::original::Original;
use crate::pointers::Pointers;

/// Checks the patches, retargeted branches and pointers, and marks the pieces that they lead to as entries.
/// `overwritten` holds the sections that are no longer at their old addresses.
pub fn check(context: &Context, scan: Scan, pointers: &Pointers, overwritten: &[Range<u64>]) -> Vec<Fault> {
    let _phase = tracing::info_span!("verify old code").entered();
    let Scan { edits, references, calls } = scan;
    let mut faults = edits.faults;
    references.add_data(context);
    let is_taken =
        |it| references.taken.contains(it) || context.input.fixed_address && references.guessed.contains(it);
    context.callers.get_or_init(|| Callers::find(context, calls, is_taken));
    faults.extend(pointers.check(context, &references));
    let (fixed, bypassed) = rayon::join(
        || fixed::check(context, &references),
        || detours::check(context, &references, &edits.redirects),
    );
    faults.extend(fixed.into_iter().chain(bypassed));
    let patches = edits.patches.par_iter().map_init(
        || Reader::new(context.input),
        |code, patch| {
            check_patch(context, &references, code, patch).map_err(|it| it.between(patch.0, patch.0))
        },
    );
    faults.par_extend(patches.filter_map(Result::err));

    let redirects = edits.redirects.par_iter().flatten().map_init(
        || Original::new(context),
        |original, redirect| {
            context.entries.insert(redirect.new);
            let fault = Problem::Target.between(redirect.site, redirect.old);
            require(context.pieces.code.contains(&redirect.new), fault.clone())?;
            require(original.is_equivalent(redirect.new, redirect.old), fault)
        },
    );
    faults.par_extend(redirects.filter_map(Result::err));

    for section in context.input.code_sections() {
        let relocated = context.input.relocations_in(section.range()).iter();
        let words = relocated.flat_map(|it| it.site..it.site.saturating_add(8));
        let changed = references.read.within(section.range()).chain(words).filter(|&address| {
            context.input.bytes_from(address).first() != context.output.bytes_from(address).first()
        });
        faults.extend(changed.map(|address| Problem::ChangedData.between(address, address)));
    }
    let lost = overwritten.iter().filter_map(|range| references.named.first_in(range.clone()));
    faults.extend(lost.map(|address| Problem::MovedSection.at(address)));
    faults
}

fn check_patch(
    context: &Context,
    references: &References,
    code: &mut Reader,
    patch: &Patch,
) -> Result<(), Problem> {
    let bytes = patch.bytes();
    let fde = context.input.unwind.fde_at(bytes.start);
    let is_absent = |found: Option<u64>, what| require(found.is_none(), Problem::PatchCovers(what));
    is_absent(references.reached.first_in(patch.interior()), "an address that code or data refers to")?;
    is_absent(references.probes.first_in(bytes.clone()), "a static probe")?;
    require(context.fde_starts.first_in(patch.interior()).is_none(), Problem::PatchExtent)?;
    let pads_are_known =
        fde.is_none_or(|it| it.exceptions.is_none() || ExceptionTable::read(context.input, it).is_some());
    require(pads_are_known, Problem::PatchCovers("code whose landing pads are unknown"))?;

    let mut address = bytes.start;
    while address < bytes.end {
        let covered = code.at(address);
        require(!covered.is_invalid(), Problem::PatchCovers("bytes that are not code"))?;
        require(fde.is_none_or(|it| address < it.range.end) || covered.is_filler(), Problem::PatchExtent)?;
        let is_guessed = address > bytes.start && references.guessed.contains(address);
        require(!is_guessed, Problem::PatchCovers("what may be the target of a table or a pointer"))?;
        address = covered.next_ip();
    }
    Ok(())
}

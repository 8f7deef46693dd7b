//! The original code: what changed in it, and whether each change is safe.

mod callers;
mod changeable_tables;
mod detours;
mod edits;
mod fixed;
mod pointers;
mod protection;
mod references;
mod scan;

use afterlink_elf::Binary;
use afterlink_elf::unwind::ExceptionTable;
use rayon::prelude::*;

pub use self::edits::Patch;
use self::references::References;
pub use self::scan::Scan;
use crate::fault::{Fault, Problem, require};
use crate::file::Changes;
use crate::isa::Isa;
use crate::pieces::Pieces;
use crate::processor::{Instruction, Processor};

/// Checks the patches, retargeted branches and pointers, and that no code that needs its address has a copy.
///
/// `entrance` makes one thread's judge of the ways into new code. That is given an address of the output and one of
/// the input, and says whether the first starts a piece which means the same as the second in any machine state.
pub fn check<I: Isa, E: FnMut(u64, u64) -> bool>(
    output: &Binary,
    pieces: &Pieces,
    scan: Scan,
    changes: &Changes,
    entrance: impl Fn() -> E + Sync,
) -> Vec<Fault> {
    let _phase = tracing::info_span!("verify old code").entered();
    let Scan { edits, references } = scan;
    let (input, mut faults) = (references.input, edits.faults);
    faults.extend(pointers::check::<I, E>(output, &references, &changes.pointers, &entrance));
    let (fixed, bypassed) = rayon::join(
        || fixed::check::<I>(&references, pieces),
        || detours::check::<I>(output, pieces, &references, &edits.redirects),
    );
    faults.extend(fixed.into_iter().chain(bypassed));
    let patches = edits.patches.par_iter().map_init(
        || I::Processor::new(input),
        |code, patch| {
            check_patch::<I>(&references, code, patch)
                .map_err(|it| it.between(patch.bytes.start, patch.bytes.start))
        },
    );
    faults.par_extend(patches.filter_map(Result::err));

    let redirects = edits.redirects.par_iter().flatten().map_init(&entrance, |enters, redirect| {
        require(enters(redirect.new, redirect.old), Problem::Target.between(redirect.site, redirect.old))
    });
    faults.par_extend(redirects.filter_map(Result::err));

    for section in input.code_sections() {
        let relocated = input.relocations_in(section.range()).iter();
        let words = relocated.flat_map(|it| it.site..it.site.saturating_add(8));
        let changed = references
            .read
            .within(section.range())
            .chain(words)
            .filter(|&address| input.bytes_from(address).first() != output.bytes_from(address).first());
        faults.extend(changed.map(|address| Problem::ChangedData.between(address, address)));
    }
    let lost = changes.gone.iter().filter_map(|range| references.named.first_in(range.clone()));
    faults.extend(lost.map(|address| Problem::MovedSection.at(address)));
    faults
}

fn check_patch<I: Isa>(
    references: &References,
    code: &mut I::Processor<'_>,
    patch: &Patch,
) -> Result<(), Problem> {
    let (input, bytes) = (references.input, &patch.bytes);
    let fde = input.unwind.fde_at(bytes.start);
    let is_absent = |found: Option<u64>, what| require(found.is_none(), Problem::PatchCovers(what));
    is_absent(references.reached.first_in(patch.interior()), "an address that code or data refers to")?;
    is_absent(references.bases.first_in(bytes.clone()), "a label that offsets are added to")?;
    is_absent(references.probes.first_in(bytes.clone()), "a static probe")?;
    require(!input.unwind.has_start_in(patch.interior()), Problem::PatchExtent)?;
    let pads_are_known =
        fde.is_none_or(|it| it.exceptions.is_none() || ExceptionTable::read(input, it).is_some());
    require(pads_are_known, Problem::PatchCovers("code whose landing pads are unknown"))?;

    let mut address = bytes.start;
    while address < bytes.end {
        let covered = code.decode(address);
        require(covered.is_valid(), Problem::PatchCovers("bytes that are not code"))?;
        require(fde.is_none_or(|it| address < it.range.end) || covered.is_padding(), Problem::PatchExtent)?;
        require(
            !(input.enforces_landing_markers() && I::is_branch_mark(&covered)),
            Problem::PatchCovers("a landing marker that the file demands"),
        )?;
        let is_guessed = address > bytes.start && references.guessed.contains(address);
        require(!is_guessed, Problem::PatchCovers("what may be the target of a table or a pointer"))?;
        address = covered.end();
    }
    Ok(())
}

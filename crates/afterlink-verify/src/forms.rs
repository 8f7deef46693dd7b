//! The checker of hand-written forms, to compare the symbolic one with.

use afterlink_elf::Binary;

use crate::calls::{CallSites, Callers};
use crate::fault::Fault;
use crate::original::Original;
use crate::original_code::{self, Scan};
use crate::pieces::Pieces;
use crate::walk_context::Context;
use crate::x86_64::X86_64;
use crate::{MAX_FAULTS, Report, file, tables, walk};

/// Like [`crate::verify`].
pub fn verify_by_forms(input: &Binary, output: &Binary) -> Result<Report, Vec<Fault>> {
    let _phase = tracing::info_span!("verify").entered();
    let calls = CallSites::new(input);
    let observer = || {
        let (calls, mut last_call) = (&calls, None);
        move |instruction: &_| calls.add(instruction, &mut last_call)
    };
    let (changes, (pieces, scan)) = rayon::join(
        || file::check(input, output),
        || rayon::join(|| Pieces::read(output), || Scan::run::<X86_64, _>(input, output, observer)),
    );
    let (changes, pieces) = changes.and_then(|it| Ok((it, pieces?))).map_err(|fault| vec![fault])?;

    let context = &Context::new(input, output, pieces, &scan.edits.patches);
    context.callers.get_or_init(|| Callers::find(context, calls, |address| scan.may_take(address)));
    let patches: Vec<u64> = scan.edits.patches.iter().map(|patch| patch.bytes.start).collect();
    let entrance = || {
        let mut original = Original::new(context);
        move |new, old| {
            context.entries.insert(new);
            context.pieces.code.contains(&new) && original.is_equivalent(new, old)
        }
    };
    let mut faults = original_code::check::<X86_64, _>(output, &context.pieces, scan, &changes, entrance);
    faults.extend(file::exports::check(input, output, &context.pieces).err());
    let mut walked = walk::run(context);
    faults.append(&mut walked.faults);
    let (instructions, tables) = (walked.instructions, walked.dispatches.len());
    faults.extend(tables::check(context, walked));

    if faults.is_empty() {
        let report = Report { pieces: context.pieces.len(), instructions, patches: patches.len(), tables };
        return Ok(report);
    }
    faults.sort_unstable();
    faults.dedup();
    faults.truncate(MAX_FAULTS);
    Err(faults)
}

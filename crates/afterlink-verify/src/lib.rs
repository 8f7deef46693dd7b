//! Checks that a rewritten ELF file means the same as its input.
//!
//! The checker reads the two files, and trusts none of the rewriter's analyses. The output's address map says which
//! original code each piece of new code stands for, and its claims say how the two machine states differ there. Each
//! piece is run symbolically beside the original, on the premise that all this holds for the pieces that it leads to,
//! which proves it for all of them by induction. `docs/checker.md` gives the argument, and what it assumes.

mod aarch64;
mod analysis;
mod context;
mod fault;
mod file;
mod isa;
mod memo;
mod original_code;
mod pieces;
mod processor;
mod proof;
mod symbolic;
mod x86_64;

use afterlink_elf::{Binary, Processor};

use crate::aarch64::AArch64;
use crate::analysis::{CallSites, Callers, Original};
use crate::context::Context;
pub use crate::fault::Fault;
use crate::isa::Isa;
use crate::original_code::{Patch, Scan};
use crate::pieces::Pieces;
use crate::proof::Constants;
use crate::x86_64::X86_64;

/// The most faults that one run returns.
const MAX_FAULTS: usize = 10_000;

/// How much was checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Pieces of new code.
    pub pieces: usize,
    /// Instructions in them, without the padding between them.
    pub instructions: usize,
    /// Jumps written over old code.
    pub patches: usize,
    /// Dispatches through private jump tables.
    pub tables: usize,
    /// Whether the output also loads a library before its input's, as `--allocator` makes it. That library is not checked.
    pub adds_library: bool,
}

/// Checks that `output` behaves as `input` does.
///
/// # Errors
///
/// Returns what could not be proved, by rising origin. There is at least one fault, and at most 10,000.
pub fn verify(input: &Binary, output: &Binary) -> Result<Report, Vec<Fault>> {
    match input.machine.processor {
        Processor::X86_64 => check::<X86_64>(input, output),
        Processor::AArch64 => check::<AArch64>(input, output),
    }
}

fn check<I: Isa>(input: &Binary, output: &Binary) -> Result<Report, Vec<Fault>> {
    let _phase = tracing::info_span!("verify").entered();
    let calls = CallSites::new(input);
    let observer = || {
        let (calls, mut last_call) = (&calls, None);
        move |instruction: &_| calls.add::<I::Processor<'_>>(instruction, &mut last_call)
    };
    let (changes, (pieces, scan)) = rayon::join(
        || file::check(input, output),
        || rayon::join(|| Pieces::read(output), || Scan::run::<I, _>(input, output, observer)),
    );
    let (changes, pieces) = changes.and_then(|it| Ok((it, pieces?))).map_err(|fault| vec![fault])?;

    let mut context =
        Context::new(input, output, pieces, scan.edits.patches.iter().flat_map(Patch::interior));
    context.changeable_tables = scan.changeable_tables::<I>();
    let context = &context;
    let callers = Callers::find::<I::Processor<'_>>(context, calls, |address| scan.may_take(address));
    let patches = scan.edits.patches.len();
    let entrance = || {
        let mut original = Original::<I::Processor<'_>>::new(context);
        move |new, old| {
            context.entries.insert(new);
            context.pieces.code.contains(&new) && original.is_equivalent(new, old)
        }
    };
    let mut faults = original_code::check::<I, _>(output, &context.pieces, scan, &changes, entrance);
    faults.extend(file::unwind::check_landing_pads::<I>(output, &context.pieces));
    faults.extend(file::exports::check(input, output, &context.pieces).err());
    let proof = proof::run::<I::Processor<'_>>(context, &callers, &Constants::new(context));
    faults.extend(proof.faults);

    if faults.is_empty() {
        let (instructions, tables) = (proof.instructions, proof.tables);
        let adds_library = file::added_library::name(input, output).is_some();
        return Ok(Report { pieces: context.pieces.len(), instructions, patches, tables, adds_library });
    }
    faults.sort_unstable();
    faults.dedup();
    faults.truncate(MAX_FAULTS);
    Err(faults)
}

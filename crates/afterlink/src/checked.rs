//! Rewriting under the checker's eye: the only way for a binary to reach the disk.

use std::io::Write;
use std::os::unix::fs::MetadataExt;

use afterlink_analysis::x86::JUMP_SIZE;
use afterlink_debug::Files;
use afterlink_elf::Binary;
use afterlink_elf::file::write::{NewSection, Rope};
use afterlink_rewrite::Output;

use crate::debug::Wanted;
use crate::destination::{Destination, Draft};
use crate::input::Input;
use crate::{DebugOutcome, Error, Fault, LostAttribute, Match, RewriteOptions, Stage, Summary};

/// How often to rewrite, at most, before a complaint of the checker is final.
const ROUNDS: usize = 3;

/// What a step wrote.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// What was moved, what was left alone, and what that gained.
    pub summary: Summary,
    /// The size of the input in bytes.
    pub input_size: u64,
    /// The size of the output in bytes.
    pub output_size: u64,
    /// Input addresses at which the checker refused a first attempt. Their functions were left alone, so
    /// the output is sound, but each points to a bug in afterlink.
    pub checker_rejections: Vec<u64>,
    /// What the checker said at each of those addresses.
    pub checker_refusals: Vec<Refusal>,
    /// The set-id bits and extended attributes of the input that the output lacks.
    pub lost_attributes: Vec<LostAttribute>,
    /// How many processes the training command left running, which were then stopped. See
    /// [`supervise_process`](crate::supervise_process).
    pub processes_stopped: usize,
    /// How much of each profile applied. Counters of the same step are not listed, since they always do.
    pub matches: Vec<Match>,
    /// What became of the debug information, if the input has any and it was to be kept.
    pub debug_info: Option<DebugOutcome>,
}

/// Why the checker refused the copy of a function.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Refusal {
    /// The input address concerned.
    pub address: u64,
    /// The symbol of the function there, still mangled.
    pub name: Option<String>,
    /// The first fault found there. Its output address is of the attempt that was refused.
    pub fault: Fault,
}

impl Outcome {
    /// Adds `refusals`, one for each address, and gives each the name of its function.
    pub(crate) fn add_refusals(&mut self, refusals: Vec<Refusal>) {
        let all = &mut self.checker_refusals;
        all.extend(refusals);
        all.sort_by_key(|refusal| refusal.address);
        all.dedup_by_key(|refusal| refusal.address);
        for refusal in all.iter_mut() {
            let mut functions = self.summary.left_alone.iter();
            let holder = functions.find(|it| (it.address..it.address + it.size).contains(&refusal.address));
            refusal.name = holder.and_then(|function| function.name.clone());
        }
        self.checker_rejections = all.iter().map(|refusal| refusal.address).collect();
    }
}

/// A rewritten file that has passed the checker, and whatever else the rewriter returned with it.
pub(crate) struct Checked<T> {
    pub draft: Draft,
    pub outcome: Outcome,
    pub extra: T,
}

/// A file that the checker has accepted, with what became of its debug information, or the checker's complaints.
type Verdict = Result<(Draft, Option<DebugOutcome>), Vec<Fault>>;

/// Rewrites one input.
pub(crate) struct Rewriter<'a> {
    pub input: &'a Input,
    pub binary: &'a Binary<'a>,
    pub progress: &'a dyn Fn(Stage),
}

impl Rewriter<'_> {
    /// Calls `rewrite` until the checker accepts its output, leaving out the functions that it refused.
    pub fn run<T>(
        &self,
        stage: Stage,
        options: &RewriteOptions,
        destination: &Destination,
        rewrite: impl Fn(&RewriteOptions) -> Result<(Output, T), afterlink_rewrite::Error>,
    ) -> Result<Checked<T>, Error> {
        let path = || self.input.path.clone();
        let debug = Wanted::find(self.input, self.binary, options)?;
        destination.spare(debug.protected())?;
        let mut options = debug.adjust(options);
        let mut refusals = Vec::new();
        let mut faults = Vec::new();
        for _ in 0..ROUNDS {
            (self.progress)(stage);
            let (Output { bytes, summary }, extra) = match rewrite(&options) {
                Ok(rewritten) => rewritten,
                Err(cause) if faults.is_empty() => return Err(Error::Rewrite { path: path(), cause }),
                // Nothing is left once the refused functions are out, and the refusal is the real news.
                Err(_) => break,
            };
            (self.progress)(Stage::Checking);
            match self.check_and_write(bytes, &debug, &options, destination)? {
                Ok((draft, debug_info)) => {
                    let mut outcome = Outcome {
                        summary,
                        input_size: self.input.metadata.len(),
                        output_size: draft.size()?,
                        checker_rejections: Vec::new(),
                        checker_refusals: Vec::new(),
                        lost_attributes: Vec::new(),
                        processes_stopped: 0,
                        matches: Vec::new(),
                        debug_info,
                    };
                    outcome.add_refusals(refusals);
                    return Ok(Checked { draft, outcome, extra });
                }
                Err(found) => faults = found,
            }
            let Some(origins) = new_origins(&faults, &options.rejected) else { break };
            options.rejected.extend(origins);
            for fault in &faults {
                refusals.extend(fault.origin.map(|address| Refusal {
                    address,
                    name: None,
                    fault: fault.clone(),
                }));
            }
        }
        Err(Error::Unsound { path: path(), faults })
    }

    /// Writes `bytes`, with their debug information, if the checker accepts them.
    fn check_and_write(
        &self,
        mut bytes: Vec<u8>,
        debug: &Wanted,
        options: &RewriteOptions,
        destination: &Destination,
    ) -> Result<Verdict, Error> {
        let (input, mut output) = (self.binary, self.parse_output(&bytes)?);
        let mut outcome = debug.outcome.clone();
        let (Some(source), Some(told)) = (&debug.source, &mut outcome) else {
            let file = self.input;
            let write = || write(file, &output, Files::none(&output), debug, options, destination);
            let (verdict, draft) = rayon::join(|| afterlink_verify::verify(input, &output), write);
            let draft = draft?;
            return Ok(verdict.map(|_| (draft, outcome)));
        };
        let trail = match afterlink_verify::trace(input, &output) {
            Ok(trail) => trail,
            Err(faults) => return Ok(Err(faults)),
        };
        let extended = source.extend(&output, &trail);
        if let Some(sites) = extended.as_ref().ok().map(|it| &it.unsafe_patches).filter(|it| !it.is_empty()) {
            let places: Vec<_> =
                sites.iter().filter_map(|&site| Some((output.file_offset(site)?, site))).collect();
            for (offset, site) in places {
                bytes[offset..][..JUMP_SIZE as usize]
                    .copy_from_slice(&input.bytes_from(site)[..JUMP_SIZE as usize]);
            }
            output = self.parse_output(&bytes)?;
            if let Err(faults) = afterlink_verify::verify(input, &output) {
                return Ok(Err(faults));
            }
        }
        let attached = extended.and_then(|extended| {
            (told.functions, told.patches_left_out) = (extended.functions, extended.unsafe_patches.len());
            told.losses.clone_from(&extended.losses);
            extended.attach(input, &output, &trail, destination.final_path())
        });
        let files = attached.unwrap_or_else(|loss| {
            (told.functions, told.losses) = (0, vec![loss]);
            Files::none(&output)
        });
        told.written = files.companions.iter().map(|it| destination.path_beside(it.0)).collect();
        Ok(Ok((write(self.input, &output, files, debug, options, destination)?, outcome)))
    }

    fn parse_output<'b>(&self, bytes: &'b [u8]) -> Result<Binary<'b>, Error> {
        let _span = tracing::info_span!("parse output").entered();
        // The parser's own span would pass for the reading of an input.
        let parsed = tracing::dispatcher::with_default(&tracing::Dispatch::none(), || Binary::parse(bytes));
        parsed.map_err(|cause| Error::Malformed { path: self.input.path.clone(), cause })
    }
}

/// Writes the loaded part of `output` as it was checked, and the sections and companions of `files`.
fn write<'f>(
    input: &Input,
    output: &Binary<'f>,
    Files { mut sections, companions }: Files<'f>,
    debug: &Wanted,
    options: &RewriteOptions,
    destination: &Destination,
) -> Result<Draft, Error> {
    let draft = |destination: &Destination, contents: Rope| {
        destination.draft_with(0o600, |out| contents.iter().try_for_each(|part| out.write_all(part)))
    };
    sections.extend(options.marker_section.map(|name| NewSection::unloaded(name, Rope::new())));
    let contents = output.with_sections(sections).expect("the rewriter has named its sections");
    let mut main = draft(destination, contents)?;
    let protected: Vec<_> = debug.protected().chain([("input", input.path.as_path())]).collect();
    for (extension, contents) in companions {
        let companion = draft(&destination.beside(extension, &protected)?, contents)?;
        companion.set_mode(input.metadata.mode() & 0o666)?;
        main.accompany(companion);
    }
    Ok(main)
}

/// The addresses to leave alone next time, or `None` if another round would not help.
fn new_origins(faults: &[Fault], rejected: &[u64]) -> Option<Vec<u64>> {
    let mut origins = faults.iter().map(|fault| fault.origin).collect::<Option<Vec<_>>>()?;
    origins.sort_unstable();
    origins.dedup();
    origins.retain(|origin| !rejected.contains(origin));
    (!origins.is_empty()).then_some(origins)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use afterlink_analysis::Program;

    use super::*;

    /// An operand that only the function `hot` has.
    const MULTIPLIER: [u8; 8] = 6_364_136_223_846_793_005_u64.to_le_bytes();

    /// Shuffles a program with a rewriter that spoils the byte at `spoiled`, if there is one.
    fn rewrite_badly(spoiled: impl Fn(&Output) -> Option<usize>) -> Result<Outcome, Error> {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("subject");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/subject.c");
        assert!(
            Command::new("cc").args(["-O2", "-pthread", source, "-o"]).arg(&path).status().unwrap().success()
        );
        let input = Input::open(&path)?;
        let binary = input.parse()?;
        let program = Program::scan(&binary);
        let destination = Destination::check(&directory.path().join("out"), &[])?;
        let rewriter = Rewriter { input: &input, binary: &binary, progress: &|_| {} };
        let checked = rewriter.run(Stage::Shuffling, &RewriteOptions::default(), &destination, |options| {
            let mut output = afterlink_rewrite::shuffle(&program, 1, options)?;
            if let Some(offset) = spoiled(&output) {
                output.bytes[offset] ^= 1;
            }
            Ok((output, ()))
        });
        let outcome = checked.map(|checked| checked.outcome);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1, "a draft was left behind");
        outcome
    }

    #[test]
    fn a_refused_function_is_left_alone() {
        let in_the_copy = |output: &Output| memchr::memmem::find_iter(&output.bytes, &MULTIPLIER).nth(1);
        let outcome = rewrite_badly(in_the_copy).unwrap();
        let refusal = &outcome.checker_refusals[0];
        assert_eq!(
            (refusal.name.as_deref(), refusal.fault.origin),
            (Some("hot"), Some(outcome.checker_rejections[0]))
        );
        assert!(outcome.summary.left_alone.iter().any(|function| function.name.as_deref() == Some("hot")));
    }

    #[test]
    fn a_fault_that_persists_is_an_error() {
        let in_the_original = |output: &Output| memchr::memmem::find(&output.bytes, b"threads");
        assert!(matches!(rewrite_badly(in_the_original), Err(Error::Unsound { .. })));
    }
}

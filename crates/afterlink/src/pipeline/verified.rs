//! Rewriting under the checker's eye: the only way for a binary to reach the disk.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use afterlink_analysis::Program;
use afterlink_debug::Files;
use afterlink_elf::Binary;
use afterlink_elf::file::write::{NewSection, Rope};
use afterlink_elf::instruction_map::InstructionMap;
use afterlink_profile::Profile;
use afterlink_profile::live::Layout;
use afterlink_rewrite::Output;

use super::allocator;
use super::debug_info::{self, DebugInput};
use crate::fs::atomic_file::{Destination, PendingFile, Privileges};
use crate::fs::input::Input;
use crate::tuned::stamp::{self, Stamp};
use crate::{DebugOutcome, Error, Fault, LostAttribute, Outcome, Refusal, RewriteOptions, Stage};

/// How often to rewrite, at most, before a complaint of the checker is final.
const ROUNDS: usize = 3;

/// A file that the checker has accepted, with what became of its debug information, or the checker's complaints.
type Verdict = Result<(PendingFile, Option<DebugOutcome>), Vec<Fault>>;

/// Rewrites one input.
pub(crate) struct Rewriter<'a> {
    pub input: &'a Input,
    pub program: &'a Program<'a>,
    pub options: RewriteOptions,
    pub debug: DebugInput,
    /// The path that outputs give for their original, if they are to know exactly where they belong.
    pub home: Option<&'a Path>,
    pub progress: &'a dyn Fn(Stage),
}

impl<'a> Rewriter<'a> {
    /// Looks for the debug information that `options` ask to keep.
    pub fn new(
        input: &'a Input,
        program: &'a Program<'a>,
        options: &RewriteOptions,
        progress: &'a dyn Fn(Stage),
    ) -> Result<Self, Error> {
        let debug = DebugInput::find(input, program.binary, options)?;
        let mut options = debug.adjust(program.binary, options);
        if let Some(library) = &mut options.allocator {
            afterlink_rewrite::check_takes_allocator(program.binary)
                .map_err(|cause| Error::Rewrite { path: input.path.clone(), cause })?;
            *library = allocator::resolve(library, program.binary)?;
        }
        Ok(Self { input, program, options, debug, home: None, progress })
    }

    /// Writes a copy that counts into `live_profile`.
    ///
    /// Just before the copy gets its name, `finish` gives it its mode and sees to the live profile. It returns the
    /// attributes that the copy lacks.
    pub fn instrument(
        &self,
        live_profile: &Path,
        destination: &Destination,
        finish: impl FnOnce(&PendingFile, Layout) -> Result<Vec<LostAttribute>, Error>,
    ) -> Result<Outcome, Error> {
        let rewrite = |options: &_| afterlink_rewrite::instrument(self.program, live_profile, options);
        self.run(Stage::Instrumenting, destination, rewrite, finish)
    }

    pub fn optimize(&self, profile: &Profile, destination: &Destination) -> Result<Outcome, Error> {
        let rewrite = |options: &_| Ok((afterlink_rewrite::optimize(self.program, profile, options)?, ()));
        self.run(Stage::Optimizing, destination, rewrite, |file, ()| {
            file.inherit(self.input, Privileges::Keep)
        })
    }

    pub fn stress(&self, seed: u64, destination: &Destination) -> Result<Outcome, Error> {
        let rewrite = |options: &_| Ok((afterlink_rewrite::stress(self.program, seed, options)?, ()));
        self.run(Stage::Shuffling, destination, rewrite, |file, ()| {
            file.inherit(self.input, Privileges::Keep)
        })
    }

    /// Calls `rewrite` until the checker accepts its output, leaving out the functions that it refused. Then
    /// `finish` gets the file and whatever came with it, and the file is published.
    fn run<T>(
        &self,
        stage: Stage,
        destination: &Destination,
        rewrite: impl Fn(&RewriteOptions) -> Result<(Output, T), afterlink_rewrite::Error>,
        finish: impl FnOnce(&PendingFile, T) -> Result<Vec<LostAttribute>, Error>,
    ) -> Result<Outcome, Error> {
        let path = || self.input.path.clone();
        destination.spare(self.debug.protected())?;
        let mut options = self.options.clone();
        let mut refusals = Vec::new();
        let mut faults = Vec::new();
        // A function that the checker refuses has its IR only in the first round.
        let mut first_ir = None;
        for _ in 0..ROUNDS {
            (self.progress)(stage);
            let (Output { bytes, mut summary, origins }, extra) = match rewrite(&options) {
                Ok(rewritten) => rewritten,
                Err(cause) if faults.is_empty() => return Err(Error::Rewrite { path: path(), cause }),
                // Nothing is left once the refused functions are out, and the refusal is the real news.
                Err(_) => break,
            };
            summary.ir = first_ir.get_or_insert(summary.ir).clone();
            (self.progress)(Stage::Checking);
            match self.verify_and_write(bytes, &origins, destination)? {
                Ok((file, debug_info)) => {
                    let mut outcome = Outcome {
                        summary,
                        input_size: self.input.metadata.len(),
                        output_size: file.size()?,
                        checker_rejections: Vec::new(),
                        checker_refusals: Vec::new(),
                        lost_attributes: finish(&file, extra)?,
                        processes_stopped: 0,
                        matches: Vec::new(),
                        debug_info,
                        allocator: self.options.allocator.clone(),
                        overshadowed: None,
                        malloc_share: None,
                    };
                    outcome.add_refusals(refusals);
                    file.publish()?;
                    return Ok(outcome);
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
    fn verify_and_write(
        &self,
        mut bytes: Vec<u8>,
        origins: &InstructionMap,
        destination: &Destination,
    ) -> Result<Verdict, Error> {
        let Self { input: file, options, debug, home, .. } = self;
        let marks = || {
            let original =
                home.map_or_else(|| stamp::path_for(&file.path, destination.absolute_path()), Path::to_owned);
            let stamp = Stamp::new(file, original, options.allocator.as_deref());
            let marker = options.marker_section.map(|name| NewSection::unloaded(name, Rope::new()));
            [NewSection::unloaded(stamp::SECTION, vec![stamp.to_bytes().into()])]
                .into_iter()
                .chain(marker)
                .chain(
                    options
                        .note_section
                        .iter()
                        .map(|(name, note)| NewSection::note(name, vec![note.clone().into()])),
                )
                .collect()
        };
        let (input, mut output) = (self.program.binary, self.parse_output(&bytes)?);
        let mut outcome = debug.outcome.clone();
        let (Some(source), Some(told)) = (&debug.source, &mut outcome) else {
            let write = || write(file, &output, Files::none(&output), debug, marks(), destination);
            let (verdict, pending) = rayon::join(|| afterlink_verify::verify(input, &output), write);
            let pending = pending?;
            return Ok(verdict.map(|_| (pending, outcome)));
        };
        let extended = source.extend(&output, origins);
        if let Ok(extended) = &extended
            && !extended.unsafe_patches.is_empty()
        {
            for (offset, original) in
                debug_info::bytes_under_patches(input, &output, &extended.unsafe_patches, origins.patch_size)
            {
                bytes[offset..][..original.len()].copy_from_slice(original);
            }
            output = self.parse_output(&bytes)?;
        }
        if let Err(faults) = afterlink_verify::verify(input, &output) {
            return Ok(Err(faults));
        }
        let attached = extended.and_then(|extended| {
            (told.functions, told.patches_left_out) = (extended.functions, extended.unsafe_patches.len());
            told.losses.clone_from(&extended.losses);
            extended.attach(input, &output, origins, destination.final_path())
        });
        let files = attached.unwrap_or_else(|loss| {
            (told.functions, told.losses) = (0, vec![loss]);
            Files::none(&output)
        });
        told.written = files.companions.iter().map(|it| destination.path_beside(it.0)).collect();
        Ok(Ok((write(file, &output, files, debug, marks(), destination)?, outcome)))
    }

    fn parse_output<'b>(&self, bytes: &'b [u8]) -> Result<Binary<'b>, Error> {
        let _span = tracing::info_span!("parse output").entered();
        // The parser's own span would pass for the reading of an input.
        let parsed = tracing::dispatcher::with_default(&tracing::Dispatch::none(), || Binary::parse(bytes));
        parsed.map_err(|cause| Error::Malformed { path: self.input.path.clone(), cause })
    }
}

/// Writes the loaded part of `output` as it was checked, the sections and companions of `files`, and `marks`.
fn write<'f>(
    input: &Input,
    output: &Binary<'f>,
    Files { mut sections, companions }: Files<'f>,
    debug: &DebugInput,
    marks: Vec<NewSection<'static>>,
    destination: &Destination,
) -> Result<PendingFile, Error> {
    let prepare = |destination: &Destination, contents: Rope| {
        destination.prepare_with(0o600, |out| contents.iter().try_for_each(|part| out.write_all(part)))
    };
    sections.extend(marks);
    let contents = output.with_sections(sections).expect("the rewriter has named its sections");
    let mut main = prepare(destination, contents)?;
    let protected: Vec<_> = debug.protected().chain([("input", input.path.as_path())]).collect();
    for (extension, contents) in companions {
        let companion = prepare(&destination.beside(extension, &protected)?, contents)?;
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
        let rewriter = Rewriter::new(&input, &program, &RewriteOptions::default(), &|_| {})?;
        let rewrite = |options: &_| {
            let mut output = afterlink_rewrite::stress(&program, 1, options)?;
            if let Some(offset) = spoiled(&output) {
                output.bytes[offset] ^= 1;
            }
            Ok((output, ()))
        };
        let outcome = rewriter.run(Stage::Shuffling, &destination, rewrite, |_, ()| Ok(Vec::new()));
        let expected_files = if outcome.is_ok() { 2 } else { 1 };
        assert_eq!(fs::read_dir(&directory).unwrap().count(), expected_files, "a file was left behind");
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

//! The steps that a user can ask for. Each checks its paths first, so that slow work is never wasted.

use std::path::{Path, PathBuf};

use afterlink_analysis::Program;
use afterlink_elf::Binary;
use afterlink_profile::Profile;
use afterlink_profile::samples::is_output;

use crate::checked::{Checked, Rewriter};
use crate::destination::{Destination, Privileges};
use crate::input::Input;
use crate::tuning::{self, Job};
use crate::{
    Error, InstrumentOptions, OptimizeOptions, Outcome, Report, RewriteOptions, Stage, StressOptions,
    TuneOptions, matching,
};

/// Instruments a binary, trains it with a command, and writes the optimized and checked result.
///
/// The [crate's documentation](crate) has an example.
pub fn tune(options: &TuneOptions, progress: impl Fn(Stage)) -> Result<Outcome, Error> {
    let input = Input::open(&options.binary)?;
    let protected = [("input", options.binary.as_path()), ("output", &options.output)];
    let saved = options.save_profile.as_ref().map(|path| Destination::check(path, &protected)).transpose()?;
    let others = profiled_inputs(&options.binary, &None, options.save_profile.as_slice());
    let destination = Destination::check(&options.output, &others)?;
    let binary = input.parse()?;
    let job = Job { input: &input, binary: &binary, output: destination, saved_profile: saved };
    let result = tuning::run(&[job], options, &progress)?.remove(0);
    result.map_err(|skip| skip.into_error(&options.binary))
}

/// Writes a copy of a binary that counts what it executes, and the live profile that it counts into.
///
/// The copy has the input's mode and extended attributes, but never a set-id bit or a capability. Only this user
/// can count into the profile, unless [`RewriteOptions::profile_access`] shares it.
///
/// ```no_run
/// let options = afterlink::InstrumentOptions {
///     binary: "server".into(),
///     output: "server.instrumented".into(),
///     profile: "server.live".into(),
///     ..Default::default()
/// };
/// afterlink::instrument(&options, |_| {})?;
/// # Ok::<(), afterlink::Error>(())
/// ```
pub fn instrument(options: &InstrumentOptions, progress: impl Fn(Stage)) -> Result<Outcome, Error> {
    let input = Input::open(&options.binary)?;
    let protected = [("input", options.binary.as_path()), ("profile", &options.profile)];
    let destination = Destination::check(&options.output, &protected)?;
    let live = Destination::check(&options.profile, &protected[..1])?;
    let binary = input.parse()?;
    let program = scan(&binary, &progress);
    let rewriter = Rewriter { input: &input, binary: &binary, progress: &progress };
    let Checked { draft, mut outcome, extra: layout } =
        rewriter.run(Stage::Instrumenting, &options.rewrite, &destination, |options| {
            afterlink_rewrite::instrument(&program, live.absolute_path(), options)
        })?;
    outcome.lost_attributes = draft.inherit(&input, Privileges::Drop)?;
    layout.create_with(live.absolute_path(), options.rewrite.profile_access)?;
    draft.publish()?;
    Ok(outcome)
}

/// Writes a binary with its hot code laid out by one or more profiles.
///
/// ```no_run
/// let options = afterlink::OptimizeOptions {
///     binary: "server".into(),
///     output: "server.fast".into(),
///     profiles: vec!["monday.profile".into(), "server.live".into()],
///     ..Default::default()
/// };
/// let outcome = afterlink::optimize(&options, |_| {})?;
/// println!("coverage: {:?}", outcome.summary.coverage);
/// # Ok::<(), afterlink::Error>(())
/// ```
pub fn optimize(options: &OptimizeOptions, progress: impl Fn(Stage)) -> Result<Outcome, Error> {
    let input = Input::open(&options.binary)?;
    let protected = profiled_inputs(&options.binary, &options.recorded_on, &options.profiles);
    let destination = Destination::check(&options.output, &protected)?;
    let binary = input.parse()?;
    let program = scan(&binary, &progress);
    progress(Stage::ReadingProfile);
    let files: Vec<_> = options.profiles.iter().map(|path| (path.as_path(), 1)).collect();
    let (profile, matches) =
        matching::sum(&files, &program, &options.binary, options.recorded_on.as_deref())?;
    let rewriter = Rewriter { input: &input, binary: &binary, progress: &progress };
    Ok(Outcome { matches, ..write_optimized(&rewriter, &program, &profile, &options.rewrite, &destination)? })
}

/// Writes a binary with every function that can move in a random block order.
///
/// The result is slower than the input but must behave the same, which makes this a hard test of
/// afterlink on a new program. It needs no profile.
pub fn stress(options: &StressOptions, progress: impl Fn(Stage)) -> Result<Outcome, Error> {
    let input = Input::open(&options.binary)?;
    let destination = Destination::check(&options.output, &[("input", &options.binary)])?;
    let binary = input.parse()?;
    let program = scan(&binary, &progress);
    let rewriter = Rewriter { input: &input, binary: &binary, progress: &progress };
    let shuffled = rewriter.run(Stage::Shuffling, &options.rewrite, &destination, |rewrite| {
        Ok((afterlink_rewrite::shuffle(&program, options.seed, rewrite)?, ()))
    })?;
    publish(shuffled, &input)
}

/// Checks that `output`, which afterlink made from `input`, means the same.
///
/// ```no_run
/// let report = afterlink::verify("server".as_ref(), "server.fast".as_ref())?;
/// println!("{} instructions match", report.instructions);
/// # Ok::<(), afterlink::Error>(())
/// ```
pub fn verify(input: &Path, output: &Path) -> Result<Report, Error> {
    let (original, rewritten) = (Input::open(input)?, Input::open(output)?);
    let (original, rewritten) = (original.parse()?, rewritten.parse()?);
    if !is_output(&rewritten) {
        return Err(Error::NotAnOutput(output.into()));
    }
    afterlink_verify::verify(&original, &rewritten).map_err(|faults| Error::Mismatch {
        input: input.into(),
        output: output.into(),
        faults,
    })
}

/// What a step that reads profiles must not replace, each with its role.
pub(crate) fn profiled_inputs<'a>(
    binary: &'a Path,
    recorded_on: &'a Option<PathBuf>,
    profiles: &'a [PathBuf],
) -> Vec<(&'static str, &'a Path)> {
    let inputs = std::iter::once(binary).chain(recorded_on.as_deref()).map(|input| ("input", input));
    inputs.chain(profiles.iter().map(|profile| ("profile", profile.as_path()))).collect()
}

pub(crate) fn scan<'a>(binary: &'a Binary<'a>, progress: &dyn Fn(Stage)) -> Program<'a> {
    progress(Stage::Scanning);
    Program::scan(binary)
}

pub(crate) fn write_optimized(
    rewriter: &Rewriter<'_>,
    program: &Program<'_>,
    profile: &Profile,
    options: &RewriteOptions,
    destination: &Destination,
) -> Result<Outcome, Error> {
    let optimized = rewriter.run(Stage::Optimizing, options, destination, |options| {
        Ok((afterlink_rewrite::optimize(program, profile, options)?, ()))
    })?;
    publish(optimized, rewriter.input)
}

fn publish(checked: Checked<()>, input: &Input) -> Result<Outcome, Error> {
    let lost_attributes = checked.draft.inherit(input, Privileges::Keep)?;
    checked.draft.publish()?;
    Ok(Outcome { lost_attributes, ..checked.outcome })
}

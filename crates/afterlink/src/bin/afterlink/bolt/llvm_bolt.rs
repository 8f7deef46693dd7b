//! `llvm-bolt`, and `perf2bolt`, which is the same with `-aggregate-only`.

use std::path::Path;

use afterlink::bolt;
use afterlink::{Error, InstrumentOptions, Outcome, ProfileFormat, RewriteOptions};

use super::lexer::Lexer;
use super::options::BoltOptions;
use super::{Failure, Tool, function_order};
use crate::output::{self, Rewritten, progress, text};

/// Where BOLT's instrumented programs write unless they are told otherwise.
const DEFAULT_PROFILE: &str = "/tmp/prof.fdata";
/// Clang's build takes a file with this section to be optimized already.
const MARKER_SECTION: &str = ".bolt.org.text";
/// The output of a run that is made for its other files.
const NOWHERE: &str = "/dev/null";
/// A profile that matches less than this gets a warning.
const GOOD_MATCH: f64 = 0.5;

pub fn run(tool: Tool, lexer: Lexer) -> Result<(), Failure> {
    let request = BoltOptions::parse(lexer)?;
    if !request.unused.is_empty() {
        tool.say(&format!("these flags have no effect: -{}", request.unused.join(", -")));
    }
    if let Some(threads) = request.threads {
        // This fails only if the pool is in use already, or the threads cannot start, which later work reports.
        let _ = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
    }
    let output = Some(request.output.as_path()).filter(|&path| path != Path::new(NOWHERE));
    if tool == Tool::Perf2bolt || request.aggregate_only {
        return convert(tool, &request, output);
    }
    if request.saved_profile.is_some() {
        convert(tool, &request, None)?;
    }
    let options = narrowed(tool, &request)?;
    function_order::write(&request, &options)?;
    let Some(output) = output else { return Ok(()) };
    if request.instrument {
        return show(&request, instrument(&request, options)?);
    }
    if request.sources.profiles.is_empty() {
        return copy(tool, &request, "there is no profile", "give one with -data");
    }
    let options = RewriteOptions { marker_section: Some(MARKER_SECTION), ..options };
    match bolt::optimize(&request.sources, output, &options, progress::display()) {
        Ok(outcome) => {
            for it in outcome.matches.iter().filter(|it| it.share < GOOD_MATCH && it.format != "perf.data") {
                let (share, profile) =
                    (text::percent(it.share), it.path.as_deref().map(text::path).unwrap_or_default());
                tool.say(&format!(
                    "warning: only {share} of {profile} matches this build; make the profile again"
                ));
            }
            show(&request, outcome)
        }
        Err(Error::PoorMatch { profile, .. }) if request.sources.least_match == 0.0 => copy(
            tool,
            &request,
            &format!("warning: {} does not match this build", text::path(&profile)),
            "make it again",
        ),
        Err(Error::TooFewSamples) => {
            copy(tool, &request, "warning: the profile has too few samples", "record more")
        }
        Err(error) => Err(error.into()),
    }
}

fn show(request: &BoltOptions, outcome: Outcome) -> Result<(), Failure> {
    output::show(&Rewritten::one(&request.output, outcome, request.list), request.json)?;
    Ok(())
}

fn copy(tool: Tool, request: &BoltOptions, reason: &str, remedy: &str) -> Result<(), Failure> {
    for lost in bolt::copy_unchanged(&request.sources.binary, &request.output)? {
        tool.say(&format!("not kept: {}", text::lost_attribute(&lost)));
    }
    tool.say(&format!("{reason}, so the output is an unchanged copy; {remedy}"));
    Ok(())
}

fn instrument(request: &BoltOptions, rewrite: RewriteOptions) -> Result<Outcome, Error> {
    let (binary, output) = (request.sources.binary.clone(), request.output.clone());
    let profile = request.instrumentation_file.clone().unwrap_or_else(|| DEFAULT_PROFILE.into());
    bolt::instrument(
        &InstrumentOptions { binary, output, profile, rewrite },
        request.append_pid,
        progress::display(),
    )
}

/// The options of `request`, with its patterns and names turned into addresses.
fn narrowed(tool: Tool, request: &BoltOptions) -> Result<RewriteOptions, Failure> {
    let mut options = request.rewrite.clone();
    if !request.omits_note {
        let words: Vec<_> =
            std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
        options.note_section = Some(bolt::info_note(&words.join(" ")));
    }
    if request.only.is_empty() && request.skip.is_empty() && request.function_order.is_none() {
        return Ok(options);
    }
    let functions = bolt::function_names(&request.sources.binary)?;
    options.selection.only = request.only.select(&functions);
    options.selection.skip = request.skip.select(&functions);
    if options.selection.only.is_empty() && !request.only.is_empty() {
        return Err(Failure::Usage("no function matches -funcs; a local symbol is written NAME/1".into()));
    }
    if let Some(path) = &request.function_order {
        options.function_order = function_order::read(tool, path, &functions)?;
    }
    Ok(options)
}

/// Writes the profile to `output`, and to the file that `-w` names.
fn convert(tool: Tool, request: &BoltOptions, output: Option<&Path>) -> Result<(), Failure> {
    if request.sources.profiles.is_empty() {
        return Err(Failure::Usage("name one profile or more with -p or -data".into()));
    }
    let own = output.map(|path| (path, request.format.unwrap_or(ProfileFormat::Stored)));
    let saved = request.saved_profile.as_deref().map(|path| (path, ProfileFormat::Yaml));
    let converted = bolt::convert(&request.sources, &Vec::from_iter(own.into_iter().chain(saved)))?;
    if converted.is_empty {
        tool.say("too little matches this build, or there are too few samples, so the profile is empty");
    }
    for path in &converted.in_own_format {
        tool.say(&format!(
            "{} is in a format that only afterlink reads, since BOLT's take the original file with its symbols",
            text::path(path)
        ));
    }
    Ok(())
}

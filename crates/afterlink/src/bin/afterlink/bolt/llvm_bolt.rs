//! `llvm-bolt`, and `perf2bolt`, which is the same with `-aggregate-only`.

use std::path::Path;

use afterlink::{InstrumentOptions, OptimizeOptions, Outcome, RewriteOptions, bolt};

use super::lexer::Lexer;
use super::options::BoltOptions;
use super::{Failure, Tool};
use crate::output::{self, Rewritten, progress, text};

/// Where BOLT's instrumented programs write unless they are told otherwise.
const DEFAULT_PROFILE: &str = "/tmp/prof.fdata";
/// Clang's build takes a file with this section to be optimized already.
const MARKER_SECTION: &str = ".bolt.org.text";

pub fn run(tool: Tool, lexer: Lexer) -> Result<(), Failure> {
    let request = BoltOptions::parse(lexer)?;
    if !request.unused.is_empty() {
        tool.say(&format!("these flags have no effect: -{}", request.unused.join(", -")));
    }
    if let Some(threads) = request.threads {
        // This fails only if the pool is in use already, or the threads cannot start, which later work reports.
        let _ = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
    }
    if tool == Tool::Perf2bolt || request.aggregate_only {
        return convert(tool, &request, &[&request.output]);
    }
    if !request.instrument && request.profiles.is_empty() {
        for lost in bolt::copy_unchanged(&request.binary, &request.output)? {
            tool.say(&format!("not kept: {}", text::lost_attribute(&lost)));
        }
        tool.say("there is no profile, so the output is an unchanged copy; give one with -data");
        return Ok(());
    }
    if request.saved_profile.is_some() {
        convert(tool, &request, &[])?;
    }
    let outcome = rewrite(&request)?;
    output::show(&Rewritten::one(&request.output, outcome, false), false)?;
    Ok(())
}

fn rewrite(request: &BoltOptions) -> Result<Outcome, Failure> {
    let progress = progress::display();
    let (binary, output, rewrite) = (request.binary.clone(), request.output.clone(), narrowed(request)?);
    Ok(if request.instrument {
        let profile = request.instrumentation_file.clone().unwrap_or_else(|| DEFAULT_PROFILE.into());
        bolt::instrument(
            &InstrumentOptions { binary, output, profile, rewrite },
            request.append_pid,
            progress,
        )?
    } else {
        let profiles = request.profiles.clone();
        let rewrite = RewriteOptions { marker_section: Some(MARKER_SECTION), ..rewrite };
        let options = OptimizeOptions { binary, output, profiles, rewrite, ..OptimizeOptions::default() };
        afterlink::optimize(&options, progress)?
    })
}

/// The options of `request`, with its patterns turned into addresses.
fn narrowed(request: &BoltOptions) -> Result<RewriteOptions, Failure> {
    let mut options = request.rewrite.clone();
    if request.only.is_empty() && request.skip.is_empty() {
        return Ok(options);
    }
    let functions = bolt::function_names(&request.binary)?;
    options.selection.only = request.only.select(&functions);
    options.selection.skip = request.skip.select(&functions);
    if options.selection.only.is_empty() && !request.only.is_empty() {
        return Err(Failure::Usage("no function matches -funcs; a local symbol is written NAME/1".into()));
    }
    Ok(options)
}

/// Writes the profile to `outputs`, and to the file that `-w` names.
fn convert(tool: Tool, request: &BoltOptions, outputs: &[&Path]) -> Result<(), Failure> {
    let [profile] = &request.profiles[..] else {
        return Err(Failure::Usage("name one profile with -p or -data".into()));
    };
    let outputs = [outputs, request.saved_profile.as_deref().as_slice()].concat();
    if !bolt::convert(&request.binary, profile, &outputs)? {
        tool.say("there are too few samples to improve on the compiler's layout, so the profile is empty");
    }
    Ok(())
}

//! The report for people.

use std::io::{self, Write};
use std::path::Path;

use afterlink::{LeftOut, Loss, Outcome, Summary, TunedFile};
use indicatif::{DecimalBytes, HumanCount};

use super::{Found, by_reason};
use crate::output::ranking;
use crate::output::text::{change, count, coverage, lost_attribute, matches, name, path, printable, row};

const REFUSALS_SHOWN: usize = 10;

pub fn several(out: &mut impl Write, files: &[TunedFile], list: bool, were_found: bool) -> io::Result<()> {
    for file in files {
        match &file.result {
            Ok(outcome) => rewritten(out, &file.output, outcome, list, were_found)?,
            Err(reason) => writeln!(out, "Skipped {}: {reason}", path(&file.input))?,
        }
    }
    Ok(())
}

pub fn found(out: &mut impl Write, Found { directory, ranking, was_in_place }: &Found<'_>) -> io::Result<()> {
    ranking::text(out, ranking)?;
    let directory = path(directory);
    if *was_in_place {
        writeln!(
            out,
            "Training had the instrumented copies in the originals' places. The originals are back."
        )?;
        return writeln!(out, "`afterlink install {directory}` puts the tuned files in place.");
    }
    writeln!(
        out,
        "`afterlink run {directory} -- COMMAND` tries the tuned files, and `afterlink install {directory}` puts them in place."
    )
}

pub fn rewritten(
    out: &mut impl Write,
    output: &Path,
    outcome: &Outcome,
    list: bool,
    was_found: bool,
) -> io::Result<()> {
    if list {
        functions(out, &outcome.summary)?;
    }
    writeln!(out, "Wrote and checked {}", path(output))?;
    summary(out, outcome, was_found)
}

/// For a file that `was_found`, the ranking gives the share of what was left alone, and nobody has asked for debug files.
fn summary(out: &mut impl Write, outcome: &Outcome, was_found: bool) -> io::Result<()> {
    let summary = &outcome.summary;
    matches(out, &outcome.matches)?;
    let mut row = |label: &str, value: String| row(out, label, value);
    row("Functions moved", format!("{} of {}", count(summary.moved.len()), count(summary.functions)))?;
    if let Some(share) = summary.coverage {
        row("Coverage", coverage(share, summary.uncounted))?;
    }
    if let Some((before, after)) = summary.taken_branches {
        row(
            "Taken branches",
            format!("{} -> {}{}", HumanCount(before), HumanCount(after), change(before, after)),
        )?;
    }
    let (before, after) = (outcome.input_size, outcome.output_size);
    row(
        "File size",
        format!("{} -> {}{}", DecimalBytes(before), DecimalBytes(after), change(before, after)),
    )?;
    let reasons = if was_found { Vec::new() } else { by_reason(&summary.left_alone) };
    for (index, (reason, tally)) in reasons.into_iter().enumerate() {
        let label = if index == 0 { "Left alone" } else { "" };
        row(label, format!("{} ({}): {reason}", HumanCount(tally.functions), DecimalBytes(tally.bytes)))?;
    }
    if let Some(library) = &outcome.allocator {
        row("Allocator", format!("{}, which must be there wherever the program runs", path(library)))?;
    }
    if let Some(LeftOut { functions, bytes, share_of_gain }) = summary.left_out {
        let (bytes, share) = (DecimalBytes(bytes), share_of_gain * 100.0);
        let functions = format!("{} {}", count(functions), if functions == 1 { "copy" } else { "copies" });
        row("Size limit", format!("left out {functions} ({bytes}), with {share:.1}% of the predicted gain"))?;
    }
    if let Some(layout) = &summary.earlier_layout {
        let seen = format!("training ran {:.0}% of that hot code", layout.share_seen * 100.0);
        let fate = if layout.is_kept() { "kept" } else { "replaced" };
        row("Earlier layout", format!("{fate}: {} made it from a profile, and {seen}", layout.maker))?;
        if layout.is_kept() {
            row("", "moving it may slow other input; train more broadly, or give --disable select".into())?;
        }
    }
    if summary.moved.is_empty() {
        row("No gain", "nothing moved, so the code is no faster than it was".into())?;
    }
    if let Some(debug) = &outcome.debug_info {
        let beside: String = debug.written.iter().map(|file| format!("; wrote {}", path(file))).collect();
        if debug.functions > 0 || !beside.is_empty() {
            let copies = if debug.functions == 1 { "copy" } else { "copies" };
            row("Debug info", format!("extended to {} {copies}{beside}", count(debug.functions)))?;
        }
        let losses = debug.losses.iter().filter(|loss| !was_found || !matches!(loss, Loss::Link(_)));
        for (index, loss) in losses.enumerate() {
            row(if index == 0 { "Dropped" } else { "" }, printable(&loss.to_string()))?;
        }
    }
    for (index, lost) in outcome.lost_attributes.iter().enumerate() {
        row(if index == 0 { "Not kept" } else { "" }, lost_attribute(lost))?;
    }
    let refusals = &outcome.checker_refusals;
    if !refusals.is_empty() {
        row("Checker refused", format!("{}; left alone, but please report this bug", count(refusals.len())))?;
    }
    for refusal in refusals.iter().take(REFUSALS_SHOWN) {
        let place = format!("{:#x} {}", refusal.address, name(refusal.name.as_deref()));
        row("", format!("{}: {}", place.trim_end(), printable(&refusal.fault.to_string())))?;
    }
    if refusals.len() > REFUSALS_SHOWN {
        row("", format!("and {} more, which --json lists", count(refusals.len() - REFUSALS_SHOWN)))?;
    }
    if outcome.processes_stopped > 0 {
        row(
            "Processes ended",
            format!("{}, left running by the training command", outcome.processes_stopped),
        )?;
    }
    Ok(())
}

fn functions(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    writeln!(out, "Moved:")?;
    for function in &summary.moved {
        let line = format!("  {:#010x}  {}", function.address, name(function.name.as_deref()));
        writeln!(out, "{}", line.trim_end())?;
    }
    if !summary.left_alone.is_empty() {
        writeln!(
            out,
            "Left alone:\n  {:<10}  {:>8}  {:>14}  {:<22}  name",
            "address", "bytes", "executed", "reason"
        )?;
    }
    for function in &summary.left_alone {
        let line = format!(
            "  {:#010x}  {:>8}  {:>14}  {:<22}  {}",
            function.address,
            function.size,
            function.executed,
            function.reason.code(),
            name(function.name.as_deref()),
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

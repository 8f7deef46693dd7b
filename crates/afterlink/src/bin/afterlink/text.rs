//! Reports for people.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use afterlink::{LostAttribute, Match, Outcome, Summary, Uncounted, demangle};
use indicatif::{DecimalBytes, HumanCount};

use crate::reply::{Reply, by_reason};

const REFUSALS_SHOWN: usize = 10;

pub fn reply(out: &mut impl Write, reply: &Reply<'_>) -> io::Result<()> {
    match reply {
        Reply::Rewritten { output, outcome, list } => rewritten(out, output, outcome, *list),
        Reply::Several { files, list } => files.iter().try_for_each(|file| match &file.result {
            Ok(outcome) => rewritten(out, &file.output, outcome, *list),
            Err(reason) => writeln!(out, "Skipped {}: {reason}", path(&file.input)),
        }),
        Reply::Verified { output, report } => writeln!(
            out,
            "{} matches its input: checked {} instructions in {} pieces, {} patches and {} tables",
            path(output),
            count(report.instructions),
            count(report.pieces),
            count(report.patches),
            count(report.tables),
        ),
        Reply::Recorded { output, recorded } => {
            let whose =
                if recorded.is_mapped_back { ", a profile of the optimized file's original" } else { "" };
            writeln!(out, "Wrote {}{whose}", path(output))?;
            row(out, "Method", recorded.method)?;
            let share = percent(recorded.samples_matched as f64 / recorded.samples as f64);
            row(out, "Samples", format!("{}, of which {share} in the binary", HumanCount(recorded.samples)))
        }
        Reply::Profile(report) => report.text(out),
    }
}

pub fn row(out: &mut impl Write, label: &str, value: impl Display) -> io::Result<()> {
    writeln!(out, "  {label:<17}{value}")
}

/// Names only the worst of several profiles, since a fleet has thousands.
pub fn matches(out: &mut impl Write, matches: &[Match]) -> io::Result<()> {
    let Some(worst) = matches.iter().min_by(|a, b| a.share.total_cmp(&b.share)) else { return Ok(()) };
    let source = worst.path.as_deref().map_or("the samples".into(), path);
    let others = if matches.len() > 1 {
        format!(", the least of {} profiles", count(matches.len()))
    } else {
        String::new()
    };
    row(out, "Profile matched", format!("{} of {source}{others}", percent(worst.share)))
}

/// Rounding down keeps "100%" for when it is true.
pub fn percent(share: f64) -> String {
    format!("{:.2}%", (share * 1e4).floor() / 1e2)
}

/// The share of the profile that moves, and what the profile cannot speak for.
pub fn coverage(share: f64, uncounted: Uncounted) -> String {
    let mut text = format!("{} of counted instructions", percent(share));
    if uncounted.functions > 0 {
        let functions = if uncounted.functions == 1 { "function" } else { "functions" };
        let size = DecimalBytes(uncounted.bytes);
        text += &format!("; leaves out {} uncounted {functions} ({size})", count(uncounted.functions));
    }
    if uncounted.called > 0 {
        text += &format!(", {} of them seen to be called", count(uncounted.called));
    }
    text
}

pub fn lost_attribute(lost: &LostAttribute) -> String {
    printable(&format!("{}: {}", lost.name, lost.reason))
}

fn rewritten(out: &mut impl Write, output: &Path, outcome: &Outcome, list: bool) -> io::Result<()> {
    if list {
        functions(out, &outcome.summary)?;
    }
    writeln!(out, "Wrote and checked {}", path(output))?;
    summary(out, outcome)
}

fn summary(out: &mut impl Write, outcome: &Outcome) -> io::Result<()> {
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
    for (index, (reason, tally)) in by_reason(&summary.left_alone).into_iter().enumerate() {
        let label = if index == 0 { "Left alone" } else { "" };
        row(label, format!("{} ({}): {reason}", HumanCount(tally.functions), DecimalBytes(tally.bytes)))?;
    }
    if let Some(debug) = &outcome.debug_info {
        let beside: String = debug.written.iter().map(|file| format!("; wrote {}", path(file))).collect();
        if debug.functions > 0 || !beside.is_empty() {
            let copies = if debug.functions == 1 { "copy" } else { "copies" };
            row("Debug info", format!("extended to {} {copies}{beside}", count(debug.functions)))?;
        }
        for (index, loss) in debug.losses.iter().enumerate() {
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

fn count(number: usize) -> HumanCount {
    HumanCount(number as u64)
}

pub fn change(before: u64, after: u64) -> String {
    if before == 0 {
        return String::new();
    }
    format!(" ({:+.1}%)", (after as f64 / before as f64 - 1.0) * 100.0)
}

pub fn path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

pub fn name(symbol: Option<&str>) -> String {
    let symbol = symbol.unwrap_or_default();
    printable(demangle(symbol).as_deref().unwrap_or(symbol))
}

/// Escapes control characters, so that a name in an untrusted file cannot command the terminal.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::name;

    #[test]
    fn names_are_demangled() {
        assert_eq!(name(Some("_ZN5shape4areaEi")), "shape::area(int)");
        assert_eq!(name(Some("_ZN4core3fmt5write17h0123456789abcdefE")), "core::fmt::write");
        assert_eq!(name(Some("f")), "f");
    }

    #[test]
    fn names_cannot_command_the_terminal() {
        assert_eq!(name(Some("a\x1b[2J\n\u{9b}é")), "a\\u{1b}[2J\\n\\u{9b}é");
    }
}

//! The parts that reports for people are made of.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use afterlink::{LostAttribute, Match, Uncounted, demangle};
use indicatif::{DecimalBytes, HumanCount};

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
    row(out, "Profile matched", format!("{} of {source}{others}", percent(worst.share)))?;
    records_lost(out, matches.iter().fold(0, |sum, it| it.records_lost.saturating_add(sum)))
}

pub fn records_lost(out: &mut impl Write, lost: u64) -> io::Result<()> {
    if lost == 0 {
        return Ok(());
    }
    let advice = "which the kernel dropped before they were read; sample at a lower frequency";
    row(out, "Records lost", format!("{}, {advice}", HumanCount(lost)))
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

pub fn count(number: usize) -> HumanCount {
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

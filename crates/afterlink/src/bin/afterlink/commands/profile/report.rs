//! What `afterlink profile` prints, for people and for programs.

use std::io::{self, Write};
use std::path::Path;

use afterlink::{Difference, Label, Match, Overview};
use indicatif::HumanCount;
use serde_json::{Value, json};

use crate::output::text::{self, path, percent};
use crate::output::{self, CommandOutput};

pub struct Report<'a> {
    pub(super) answer: Answer<'a>,
    pub(super) matches: Vec<Match>,
}

/// The numbers say how many functions to list.
pub(super) enum Answer<'a> {
    Reset(&'a Path),
    Wrote(&'a Path),
    Shown(Overview, usize),
    Compared(Difference, usize),
}

impl CommandOutput for Report<'_> {
    fn text(&self, out: &mut impl Write) -> io::Result<()> {
        match &self.answer {
            Answer::Reset(profile) => writeln!(out, "Reset {}", path(profile))?,
            Answer::Wrote(profile) => writeln!(out, "Wrote {}", path(profile))?,
            Answer::Shown(Overview { format, binary, unit, records, total, functions }, _) => {
                writeln!(out, "A profile of {} {unit}", HumanCount(*total))?;
                text::row(out, "Format", format)?;
                binary.iter().try_for_each(|binary| text::row(out, "Binary", format!("{binary:032x}")))?;
                text::row(out, "Records", HumanCount(*records))?;
                if !functions.is_empty() {
                    text::row(out, "Functions", HumanCount(functions.len() as u64))?;
                }
            }
            Answer::Compared(difference, _) => writeln!(out, "Overlap {}", percent(difference.overlap))?,
        }
        text::matches(out, &self.matches)?;
        match &self.answer {
            Answer::Shown(overview, top) if overview.functions.len().min(*top) > 0 => {
                writeln!(out, "\n  {:>7}  {:>18}  function", "share", overview.unit)?;
                overview.functions.iter().take(*top).try_for_each(|(label, weight)| {
                    let share = percent(*weight as f64 / overview.total.max(1) as f64);
                    writeln!(
                        out,
                        "  {share:>7}  {:>18}  {}",
                        HumanCount(*weight).to_string(),
                        describe(label)
                    )
                })
            }
            Answer::Compared(difference, top) if difference.functions.len().min(*top) > 0 => {
                writeln!(out, "\n  {:>7}  {:>7}  {:>7}  function", "apart", "first", "second")?;
                difference.functions.iter().take(*top).try_for_each(|it| {
                    let [apart, first, second] = [it.distance, it.shares[0], it.shares[1]].map(percent);
                    writeln!(out, "  {apart:>7}  {first:>7}  {second:>7}  {}", describe(&it.label))
                })
            }
            _ => Ok(()),
        }
    }

    fn json(&self) -> Value {
        let mut report = match &self.answer {
            Answer::Reset(profile) | Answer::Wrote(profile) => {
                json!({ "profile": profile.to_string_lossy() })
            }
            Answer::Shown(overview, top) => {
                let hottest = overview.functions.iter().take(*top);
                let hottest = hottest
                    .map(|(it, weight)| json!({ "address": it.address, "name": it.name, "weight": weight }));
                json!({
                    "format": overview.format,
                    "binary": overview.binary.map(|binary| format!("{binary:032x}")),
                    "unit": overview.unit,
                    "total": overview.total,
                    "records": overview.records,
                    "functions": overview.functions.len(),
                    "hottest": hottest.collect::<Value>(),
                })
            }
            Answer::Compared(difference, top) => {
                let differing = difference.functions.iter().take(*top).map(|it| {
                    let Label { address, name } = &it.label;
                    json!({ "address": address, "name": name, "apart": it.distance, "shares": it.shares })
                });
                json!({ "overlap": difference.overlap, "differing": differing.collect::<Value>() })
            }
        };
        if !self.matches.is_empty() {
            output::json::add_matches(&mut report, &self.matches);
        }
        report
    }
}

fn describe(label: &Label) -> String {
    let address = label.address.map(|address| format!("{address:#010x}  ")).unwrap_or_default();
    (address + &text::name(label.name.as_deref())).trim_end().into()
}

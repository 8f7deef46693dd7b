//! The commands that explain a profile and a rewrite.

use std::io::{self, Write};
use std::path::PathBuf;

use afterlink::Selector;
use afterlink::report::{self, Change, Options, Outlook};
use clap::{Args, Subcommand};
use indicatif::{BinaryBytes, DecimalBytes, HumanCount};
use serde_json::{Value, json};

use crate::flags::{Narrowing, Profiles, selector};
use crate::output::text::{self, row};
use crate::output::{self, Status, progress};

#[derive(Subcommand)]
pub enum Command {
    /// Tell from profiles what optimizing would change
    #[command(override_usage = "afterlink forecast [OPTIONS] <BINARY> --profile <FILE>...")]
    #[command(after_help = "Examples:\n  \
        afterlink record ./app -o app.profile -- {} --input typical.dat\n  \
        afterlink forecast ./app --profile app.profile")]
    Forecast(Subject),
    /// Write one HTML page that shows what `optimize` does with the same arguments
    #[command(override_usage = "afterlink report [OPTIONS] <BINARY> --profile <FILE>... --output <FILE>")]
    #[command(after_help = "Examples:\n  \
        afterlink report ./app --profile app.profile -o report.html\n  \
        afterlink report ./app --profile perf.data --disable inline -o no-inlining.html")]
    Report {
        #[command(flatten)]
        subject: Subject,
        /// Where the page goes
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        /// Draw this function even if the page has no room for all that are hotter (repeatable)
        #[arg(long, value_name = "NAME|0xADDRESS", value_parser = selector)]
        draw: Vec<Selector>,
    },
}

/// What `optimize` would be given.
#[derive(Args)]
pub struct Subject {
    /// An x86-64 or AArch64 ELF executable or shared library
    #[arg(value_parser = crate::flags::binary())]
    binary: PathBuf,
    #[command(flatten)]
    profiles: Profiles,
    #[command(flatten)]
    narrowing: Narrowing,
}

impl Subject {
    fn options(&self) -> Options {
        Options {
            binary: self.binary.clone(),
            profiles: self.profiles.profiles.clone(),
            recorded_on: self.profiles.recorded_on.clone(),
            rewrite: self.narrowing.options(),
        }
    }
}

pub fn run(command: &Command, as_json: bool) -> Status {
    let progress = progress::display();
    match command {
        Command::Forecast(subject) => {
            let outlook = report::forecast(&subject.options(), progress)?;
            output::print(|out| {
                if as_json {
                    return writeln!(out, "{}", figures(&outlook));
                }
                writeln!(out, "If {} is optimized", text::path(&subject.binary))?;
                describe(out, &outlook)
            })
        }
        Command::Report { subject, output: page, draw } => {
            let written = report::write(&subject.options(), page, draw, progress)?;
            output::print(|out| {
                if as_json {
                    let mut figures = figures(&written.outlook);
                    figures["report"] = page.to_string_lossy().into();
                    figures["report_size"] = written.size.into();
                    figures["functions_listed"] = written.functions_listed.into();
                    figures["functions_drawn"] = written.functions_drawn.into();
                    return writeln!(out, "{figures}");
                }
                writeln!(out, "Wrote {} ({})", text::path(page), DecimalBytes(written.size))?;
                let [listed, drawn] =
                    [written.functions_listed, written.functions_drawn].map(|it| HumanCount(it as u64));
                row(out, "Functions", format!("{listed} listed, {drawn} drawn"))?;
                describe(out, &written.outlook)
            })
        }
    }
}

fn describe(
    out: &mut impl Write,
    Outlook { forecast, matches, overshadowed, .. }: &Outlook,
) -> io::Result<()> {
    text::matches(out, matches)?;
    row(out, "Coverage", text::coverage(forecast.coverage, forecast.uncounted))?;
    for (label, Change { before, after }, size) in [
        ("Hot cache lines", forecast.hot_lines, report::LINE),
        ("Hot pages", forecast.hot_pages, report::PAGE),
    ] {
        let counts =
            format!("{} -> {}{}", HumanCount(before), HumanCount(after), text::change(before, after));
        row(
            out,
            label,
            format!("{counts}, or {} -> {}", BinaryBytes(before * size), BinaryBytes(after * size)),
        )?;
    }
    let (Change { before, after }, taken) = (forecast.branch_rate(), forecast.taken_branches);
    let change = text::change(taken.before, taken.after);
    row(out, "Taken branches", format!("{before:.1} -> {after:.1}{change} in 1,000 instructions"))?;
    let (all, left) =
        (forecast.instructions, forecast.instructions.saturating_add_signed(-forecast.instructions_saved));
    row(
        out,
        "Instructions",
        format!("{} -> {}{}", HumanCount(all), HumanCount(left), text::change(all, left)),
    )?;
    if let Some(overshadowed) = overshadowed {
        writeln!(out, "{}", output::ranking::overshadowed("The file holds", overshadowed))?;
    }
    forecast.caveats().iter().try_for_each(|caveat| writeln!(out, "{caveat}"))?;
    writeln!(out, "These figures do not tell the speed-up. `afterlink compare` measures it.")
}

fn figures(Outlook { forecast, matches, overshadowed, .. }: &Outlook) -> Value {
    let mut figures = json!({
        "overshadowed": overshadowed.as_ref().map(output::ranking::overshadowed_json),
        "hot_lines_before": forecast.hot_lines.before,
        "hot_lines_after": forecast.hot_lines.after,
        "hot_pages_before": forecast.hot_pages.before,
        "hot_pages_after": forecast.hot_pages.after,
        "taken_branches_before": forecast.taken_branches.before,
        "taken_branches_after": forecast.taken_branches.after,
        "instructions": forecast.instructions,
        "instructions_saved": forecast.instructions_saved,
        "coverage": forecast.coverage,
        "uncounted": output::json::uncounted(forecast.uncounted),
        "is_estimate": forecast.is_estimate,
    });
    output::json::add_matches(&mut figures, matches);
    figures
}

//! The `verify` command.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use afterlink::{Report, Stage};
use serde_json::{Value, json};

use crate::output::text::{count, path};
use crate::output::{self, CommandOutput, Status, progress};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    afterlink verify ./app app.fast")]
pub struct Arguments {
    /// The original file
    binary: PathBuf,
    /// What afterlink made of it
    #[arg(value_name = "OUT")]
    output: PathBuf,
}

pub fn run(arguments: &Arguments, json: bool) -> Status {
    let Arguments { binary, output } = arguments;
    let progress = progress::display();
    progress(Stage::Checking);
    let report = afterlink::verify(binary, output)?;
    drop(progress);
    output::show(&Verified { output, report }, json)
}

struct Verified<'a> {
    output: &'a Path,
    report: Report,
}

impl CommandOutput for Verified<'_> {
    fn text(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { output, report } = self;
        writeln!(
            out,
            "{} matches its input: checked {} instructions in {} pieces, {} patches and {} tables",
            path(output),
            count(report.instructions),
            count(report.pieces),
            count(report.patches),
            count(report.tables),
        )?;
        if report.adds_library {
            writeln!(
                out,
                "It also loads a library first, as --allocator makes it. `afterlink info` names that library."
            )?;
        }
        Ok(())
    }

    fn json(&self) -> Value {
        let report = &self.report;
        json!({
            "pieces": report.pieces,
            "instructions": report.instructions,
            "patches": report.patches,
            "tables": report.tables,
            "adds_library": report.adds_library,
        })
    }
}

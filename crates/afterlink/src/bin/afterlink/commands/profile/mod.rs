//! The `profile` commands.

mod report;

use std::path::PathBuf;

use afterlink::{Error, Match, MatchOptions, MergeOptions, ProfileFormat};
use clap::{Args, Subcommand, ValueEnum};

use self::report::Answer;
pub use self::report::Report;

#[derive(Subcommand)]
pub enum Command {
    /// Sum a profile up, with its hottest functions
    #[command(after_help = "Examples:\n  \
        afterlink profile show app.profile --top 20\n  \
        afterlink profile show perf.data --binary ./app")]
    Show {
        /// A profile in any format
        file: PathBuf,
        #[command(flatten)]
        top: Top,
        #[command(flatten)]
        matching: Matching,
    },
    /// Add profiles up, with the same result in any order
    #[command(after_help = "Examples:\n  \
        afterlink profile merge host-*.profile -o fleet.profile\n  \
        afterlink profile merge old.fdata --weighted 4,new.fdata -o both.fdata")]
    Merge {
        /// Profiles of one format and build, unless --binary is given
        #[arg(value_name = "FILE", required_unless_present = "weighted")]
        files: Vec<PathBuf>,
        /// Add FILE with its counts multiplied by the whole number WEIGHT (repeatable)
        #[arg(long, value_name = "WEIGHT,FILE", value_parser = weighted)]
        weighted: Vec<(PathBuf, u64)>,
        #[command(flatten)]
        target: Target,
    },
    /// Write a profile in another format, or for another build
    #[command(after_help = "Examples:\n  \
        afterlink profile convert perf.data --binary ./app -o app.profile\n  \
        afterlink profile convert app.profile --binary ./app -o app.fdata")]
    Convert {
        /// A profile in any format
        file: PathBuf,
        #[command(flatten)]
        target: Target,
    },
    /// Tell how far two profiles overlap, and where they differ
    #[command(after_help = "Examples:\n  \
        afterlink profile diff monday.profile friday.profile")]
    Diff {
        /// A profile in any format
        first: PathBuf,
        /// Another of the same format and build, unless --binary is given
        second: PathBuf,
        #[command(flatten)]
        top: Top,
        #[command(flatten)]
        matching: Matching,
    },
    /// Set the counts of a live profile to zero, for instance after a warm-up
    #[command(after_help = "Examples:\n  \
        afterlink profile reset /var/lib/server/live")]
    Reset {
        /// The live profile
        file: PathBuf,
    },
    /// Store the present counts of a live profile in a compact file
    #[command(after_help = "Examples:\n  \
        afterlink profile save /var/lib/server/live -o server.profile")]
    Save {
        /// The live profile
        file: PathBuf,
        /// Where the stored profile goes
        #[arg(short, long, value_name = "OUT")]
        output: PathBuf,
    },
}

#[derive(Args)]
pub struct Top {
    /// How many functions to list
    #[arg(long = "top", value_name = "N", default_value_t = 10)]
    length: usize,
}

#[derive(Args)]
pub struct Matching {
    /// Match the profiles to this file first. perf.data needs it, as does a change of format or build
    #[arg(long)]
    binary: Option<PathBuf>,
    /// The file that was profiled, if it is an optimized copy of BINARY or another build
    #[arg(long, value_name = "FILE", requires = "binary")]
    recorded_on: Option<PathBuf>,
}

#[derive(Args)]
pub struct Target {
    /// Where the result goes
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The format of OUT [default: with --binary, fdata or yaml if OUT ends so, and else afterlink;
    /// without, that of the input]
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    matching: Matching,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Afterlink,
    Fdata,
    FdataSamples,
    Yaml,
}

fn weighted(text: &str) -> Result<(PathBuf, u64), &'static str> {
    let parsed = text.split_once(',').and_then(|(weight, file)| Some((file.into(), weight.parse().ok()?)));
    parsed.filter(|&(_, weight)| weight > 0).ok_or("write a whole number above 0, a comma and a file")
}

impl Matching {
    fn options(&self) -> MatchOptions {
        MatchOptions { binary: self.binary.clone(), recorded_on: self.recorded_on.clone() }
    }
}

impl Target {
    /// The format that the name of the output suggests.
    fn named_format(&self) -> Option<Format> {
        match self.output.extension()?.to_str()? {
            "fdata" => Some(Format::Fdata),
            "yaml" | "yml" => Some(Format::Yaml),
            _ => None,
        }
    }

    fn write(&self, profiles: Vec<(PathBuf, u64)>) -> Result<(Answer<'_>, Vec<Match>), Error> {
        let suggested = self.named_format().filter(|_| self.matching.binary.is_some());
        let format = self.format.or(suggested).map(|format| match format {
            Format::Afterlink => ProfileFormat::Stored,
            Format::Fdata => ProfileFormat::Fdata,
            Format::FdataSamples => ProfileFormat::FdataSamples,
            Format::Yaml => ProfileFormat::Yaml,
        });
        let options =
            MergeOptions { profiles, output: self.output.clone(), format, matching: self.matching.options() };
        Ok((Answer::Wrote(&self.output), afterlink::merge_profiles(&options)?))
    }
}

pub fn run(command: &Command) -> Result<Report<'_>, Error> {
    let (answer, matches) = match command {
        Command::Show { file, top, matching } => {
            let (overview, matches) = afterlink::show_profile(file, &matching.options())?;
            (Answer::Shown(overview, top.length), matches)
        }
        Command::Merge { files, weighted, target } => target
            .write(files.iter().map(|file| (file.clone(), 1)).chain(weighted.iter().cloned()).collect())?,
        // A mere copy under that name would pass for a conversion.
        Command::Convert { target: target @ Target { format: None, .. }, .. }
            if target.named_format().is_some() && target.matching.binary.is_none() =>
        {
            return Err(Error::NeedsBinary("converting to .fdata or YAML"));
        }
        Command::Convert { file, target } => target.write(vec![(file.clone(), 1)])?,
        Command::Diff { first, second, top, matching } => {
            let (difference, matches) = afterlink::diff_profiles([first, second], &matching.options())?;
            (Answer::Compared(difference, top.length), matches)
        }
        Command::Reset { file } => {
            afterlink::reset_profile(file).map(|()| (Answer::Reset(file), Vec::new()))?
        }
        Command::Save { file, output } => {
            afterlink::save_profile(file, output).map(|()| (Answer::Wrote(output), Vec::new()))?
        }
    };
    Ok(Report { answer, matches })
}

//! BOLT's command lines, which afterlink takes when it is called by the name of one of BOLT's tools.

mod function_order;
mod ignored_flags;
mod lexer;
pub mod links;
mod llvm_bolt;
mod merge_fdata;
mod options;
mod patterns;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use self::lexer::Lexer;
use crate::output;

/// Scripts look for these words and a number. It is the release whose flags are known.
const VERSION: &str =
    concat!("LLVM version 22.1.0 command lines, served by afterlink ", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tool {
    LlvmBolt,
    MergeFdata,
    Perf2bolt,
}

#[derive(thiserror::Error, Debug)]
enum Failure {
    #[error("{0} (see --help)")]
    Usage(String),
    #[error(transparent)]
    Step(#[from] afterlink::Error),
    #[error(transparent)]
    Printing(#[from] Box<dyn std::error::Error>),
}

/// Does the whole job and returns its status, if the name of the process or its first word is that of one of
/// BOLT's tools.
pub fn run_if_called_as_tool() -> Option<ExitCode> {
    let mut words = env::args_os();
    let own_name = words.next().and_then(|word| Tool::called(Path::new(&word).file_name()?.to_str()?));
    let tool = own_name.or_else(|| Tool::called(words.next()?.to_str()?))?;
    let Err(failure) = tool.run(words.collect()) else { return Some(ExitCode::SUCCESS) };
    tool.say(&failure.to_string());
    Some(if matches!(failure, Failure::Usage(_)) { ExitCode::from(2) } else { ExitCode::FAILURE })
}

impl Tool {
    const ALL: [Self; 3] = [Self::LlvmBolt, Self::MergeFdata, Self::Perf2bolt];

    fn name(self) -> &'static str {
        match self {
            Self::LlvmBolt => "llvm-bolt",
            Self::MergeFdata => "merge-fdata",
            Self::Perf2bolt => "perf2bolt",
        }
    }

    /// Distributions add a version, as in `llvm-bolt-22` or `llvm-bolt22.1`.
    fn called(name: &str) -> Option<Self> {
        let stem = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.' || it == '-');
        Self::ALL.into_iter().find(|tool| tool.name() == stem)
    }

    fn run(self, words: Vec<OsString>) -> Result<(), Failure> {
        if let Some(answer) =
            words.iter().take_while(|&word| word != "--").find_map(|it| Self::answer(it.to_str()?))
        {
            // A reader such as `head` may leave early.
            let _ = writeln!(io::stdout(), "{answer}");
            return Ok(());
        }
        afterlink::supervise_process()?;
        let words = Lexer::new(words.into_iter())?;
        if self == Self::MergeFdata { merge_fdata::run(words) } else { llvm_bolt::run(self, words) }
    }

    /// What to print for a word that asks for the version or for help.
    fn answer(word: &str) -> Option<&'static str> {
        match word.strip_prefix('-')?.trim_start_matches('-') {
            "version" => Some(VERSION),
            "h" | "help" | "help-hidden" | "help-list" | "help-list-hidden" => {
                Some(include_str!("help.txt").trim_end())
            }
            _ => None,
        }
    }

    fn say(self, message: &str) {
        output::complain(&format!("{}: {message}", self.name()));
    }
}

//! `cargo afterlink`, which is `tune` on the files that Cargo has just built.

mod build;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::Arg;
use clap::builder::{OsStringValueParser, TypedValueParser};

use self::build::Build;
use super::tune;
use crate::output::Status;

const THROUGH_CARGO: &str = "Cargo cannot run the copy under training; write `{} ARGUMENTS` for `cargo run`";

#[derive(clap::Args)]
#[command(
    mut_args(for_cargo),
    override_usage = "cargo afterlink [OPTIONS] [NAME] [LIBRARY]... -- <COMMAND>..."
)]
#[command(version)]
#[command(after_help = "Examples:\n  \
    cargo afterlink -- {} --input typical.dat\n  \
    cargo afterlink -p server --features tls --measure -- ./load-test {}\n  \
    cargo afterlink --workspace -- ./scripts/typical-day")]
pub struct Cargo {
    #[command(flatten)]
    tune: tune::Arguments,
    #[command(flatten)]
    build: Build,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run cargo: {0}; put it on PATH")]
    Launch(io::Error),
    #[error("cargo build failed, so nothing was tuned")]
    Failed,
    #[error("cargo built no binary or cdylib; choose one with --package, --bin or --example")]
    NothingBuilt,
    #[error("{{}} could stand for any of {0}; name one before --, or build only one with --bin")]
    Ambiguous(String),
    #[error("cargo built {built}, but no {name}; name one of those")]
    NotBuilt { name: PathBuf, built: String },
    #[error(transparent)]
    Directory(afterlink::Error),
}

/// Makes optional what the build can tell. Such an argument is empty until [`Cargo::build`] fills it in.
fn for_cargo(argument: Arg) -> Arg {
    let optional = |argument: Arg| {
        let path = OsStringValueParser::new().map(PathBuf::from);
        argument.required(false).value_parser(path).default_value("").hide_default_value(true)
    };
    match argument.get_id().as_str() {
        "binary" => {
            optional(argument).value_name("NAME").help("Which of several built files `{}` stands for")
        }
        "exclude" => {
            argument.hide(true).value_parser(|_: &str| Err::<PathBuf, _>("choose packages with --package"))
        }
        "others" => argument.help("More files to tune in the same run, such as a C library"),
        "output" => optional(argument).help(
            "Where the result goes. With several files, a directory [default: target/release.tuned/NAME]",
        ),
        _ => argument,
    }
}

impl Cargo {
    /// Builds the project, and completes the arguments of `tune`.
    pub fn build(&mut self) -> Result<(), Error> {
        let mut files = self.build.run()?;
        let binary = files.remove(self.position_of_first(&files)?);
        let tune::Arguments { rewrite, others, directory, .. } = &mut self.tune;
        others.splice(0..0, files);
        if rewrite.output.as_os_str().is_empty() {
            // Cargo owns every name in its directory, and shares the files with `deps` through hard links. No
            // profile of its has a dot, and at the same depth `$ORIGIN/..` keeps its meaning.
            rewrite.output = binary.parent().unwrap_or(&binary).with_added_extension("tuned");
            fs::create_dir_all(&rewrite.output).map_err(|cause| {
                Error::Directory(afterlink::Error::Write { path: rewrite.output.clone(), cause })
            })?;
            if others.is_empty() && !*directory {
                rewrite.output.push(name(&binary));
            }
        }
        rewrite.binary = binary;
        Ok(())
    }

    /// Tunes what [`build`](Self::build) has made.
    pub fn tune(&self, json: bool) -> Status {
        use afterlink::Error::{NeverRan, SampledCommandFailed, TrainingFailed};
        // Such a command may also be a load generator's, so it is not refused in advance.
        let is_cargo = name(self.tune.command[0].as_ref()) == "cargo";
        tune::run(&self.tune, json).map_err(|error| match error.downcast_ref() {
            Some(tune::Failure {
                cause: TrainingFailed(_) | SampledCommandFailed(_) | NeverRan(_), ..
            }) if is_cargo => format!("{error}\n{THROUGH_CARGO}").into(),
            _ => error,
        })
    }

    /// Which of `files` is the one that `{}` stands for.
    fn position_of_first(&self, files: &[PathBuf]) -> Result<usize, Error> {
        let wanted = &self.tune.rewrite.binary;
        let built = files.iter().map(|file| name(file).to_string_lossy()).collect::<Vec<_>>().join(", ");
        let names_one = self.tune.command.iter().any(|word| word.to_string_lossy().contains("{}"));
        match files.len() {
            0 => Err(Error::NothingBuilt),
            _ if !wanted.as_os_str().is_empty() => {
                let position = files.iter().position(|file| name(file) == wanted);
                position.ok_or(Error::NotBuilt { name: wanted.clone(), built })
            }
            2.. if names_one => Err(Error::Ambiguous(built)),
            _ => Ok(0),
        }
    }
}

fn name(file: &Path) -> &OsStr {
    file.file_name().unwrap_or_default()
}

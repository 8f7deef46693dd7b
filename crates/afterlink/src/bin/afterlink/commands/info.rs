//! The `info` command, and the words for a tuned file's state.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use afterlink::deploy::{self, Description, FileKind, Info, State};
use serde_json::{Value, json};

use crate::output::text::{path, row};
use crate::output::{self, CommandOutput, Status};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  afterlink info tuned\n  afterlink info /usr/sbin/server --check")]
pub struct Arguments {
    /// A file that afterlink wrote, or a directory that `tune` wrote
    #[arg(value_name = "FILE|DIR", value_parser = crate::flags::binary())]
    target: PathBuf,
    /// End with status 1 unless every file is intact, and its original unchanged
    #[arg(long)]
    check: bool,
}

pub fn run(arguments: &Arguments, json: bool) -> Status {
    let report = Report { target: &arguments.target, description: deploy::describe(&arguments.target)? };
    output::show(&report, json)?;
    Ok(if arguments.check && !report.is_up_to_date() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

struct Report<'a> {
    target: &'a Path,
    description: Description,
}

impl Report<'_> {
    fn files(&self) -> &[Info] {
        match &self.description {
            Description::Directory(files) => files,
            Description::File(file) => std::slice::from_ref(file),
            Description::Unstamped | Description::NotAnOutput => &[],
        }
    }

    fn is_up_to_date(&self) -> bool {
        let is_fit = |file: &Info| {
            file.kind != FileKind::Altered
                && !file.state.is_outdated()
                && file.allocator.iter().all(|it| it.exists())
        };
        !self.files().is_empty() && self.files().iter().all(is_fit)
    }
}

impl CommandOutput for Report<'_> {
    fn text(&self, out: &mut impl Write) -> io::Result<()> {
        self.files().iter().try_for_each(|file| describe(out, file))?;
        let name = path(self.target);
        match &self.description {
            Description::NotAnOutput => writeln!(out, "{name} was not made by afterlink"),
            Description::Unstamped => writeln!(
                out,
                "{name} was made by afterlink, but does not say from what: it is of an early version, or was stripped"
            ),
            Description::Directory(files) if files.iter().any(|it| matches!(it.state, State::Changed(_))) => {
                writeln!(out, "{}.", retune_advice(self.target))
            }
            Description::Directory(_) | Description::File(_) => Ok(()),
        }
    }

    fn json(&self) -> Value {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let describe = |info: &Info| {
            json!({
                "file": text(&info.file),
                "kind": match info.kind {
                    FileKind::Tuned => "tuned",
                    FileKind::Instrumented => "instrumented",
                    FileKind::Altered => "altered",
                },
                "original": text(&info.original),
                "original_xxh3": info.original_hash,
                "state": state_code(&info.state),
                "outdated": info.state.is_outdated(),
                "kept": info.kept.as_deref().map(text),
                "version": info.version,
                "allocator": info.allocator.as_deref().map(text),
            })
        };
        json!({
            "made_by_afterlink": !matches!(self.description, Description::NotAnOutput),
            "up_to_date": self.is_up_to_date(),
            "files": Vec::from_iter(self.files().iter().map(describe)),
        })
    }
}

fn describe(out: &mut impl Write, info: &Info) -> io::Result<()> {
    let (name, version) =
        (path(&info.file), info.version.as_deref().map(output::text::printable).unwrap_or_default());
    match info.kind {
        FileKind::Tuned => writeln!(out, "{name} was tuned by afterlink {version}")?,
        FileKind::Instrumented => writeln!(out, "{name} was instrumented by afterlink {version}")?,
        FileKind::Altered => writeln!(out, "{name} is missing, or has changed since it was tuned")?,
    }
    row(out, "Made from", path(&info.original))?;
    let state = match &info.state {
        State::Current => "up to date: the original is unchanged".into(),
        State::Installed => "installed in the original's place".into(),
        State::OtherInstalled => "up to date, and another tuned file is in the original's place".into(),
        state => outdated(&info.original, state),
    };
    row(out, "State", state)?;
    if let Some(kept) = &info.kept {
        row(out, "Original kept", path(kept))?;
    }
    let Some(library) = &info.allocator else { return Ok(()) };
    let lack = if library.exists() { "" } else { ", which is missing, so the program cannot start" };
    row(out, "Allocator", format!("{}{lack}", path(library)))
}

/// Why the tuned file for `original` is outdated.
pub fn outdated(original: &Path, state: &State) -> String {
    match state {
        State::Changed(build) if build != original => {
            format!("outdated, since the original has given way to {}", path(build))
        }
        State::Changed(_) => "outdated, since the original has changed".into(),
        _ if original.is_relative() => {
            "unknown, since the original is not found from here or from above the file".into()
        }
        _ => "outdated, since the original is gone".into(),
    }
}

pub fn retune_advice(directory: &Path) -> String {
    format!("`afterlink retune {}` tunes the new build from the kept profile", path(directory))
}

pub fn state_code(state: &State) -> &'static str {
    match state {
        State::Current => "current",
        State::Installed => "installed",
        State::OtherInstalled => "other-installed",
        State::Changed(_) => "changed",
        _ => "missing",
    }
}

//! The commands that deploy a tuned directory: `run`, `install`, `uninstall` and `retune`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use afterlink::deploy::{self, Action, Handled, Overlay, PassedOver, Retuned, State};
use serde_json::{Value, json};

use super::info::{self, outdated, retune_advice, state_code};
use crate::output::text::{lost_attribute, path, printable, row};
use crate::output::{self, CommandOutput, Rewritten, Status, progress};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command with a directory's tuned files in place, and change nothing
    #[command(after_help = "Examples:\n  afterlink run tuned -- ./start")]
    Run {
        /// A directory that `tune` wrote
        #[arg(value_name = "DIR")]
        directory: PathBuf,
        /// The command. It and all that it starts see the tuned files at the originals' paths
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Put a directory's tuned files in their originals' places, and keep the originals
    #[command(after_help = "Examples:\n  sudo afterlink install tuned")]
    Install {
        /// A directory that `tune` wrote
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Put the originals back, except where an update has come since
    #[command(
        after_help = "Examples:\n  sudo afterlink uninstall tuned\n  sudo afterlink uninstall /usr/sbin/server"
    )]
    Uninstall {
        /// The directory that was installed, or one installed file
        #[arg(value_name = "DIR|FILE")]
        target: PathBuf,
    },
    /// Tell what a file was made from, and whether that original has changed since
    Info(info::Arguments),
    /// Tune the builds that have replaced a directory's originals, from the profiles that it keeps
    #[command(after_help = "Examples:\n  afterlink retune tuned && sudo afterlink install tuned")]
    Retune {
        /// A directory that `tune` wrote
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
}

pub fn run(command: &Command, json: bool) -> Status {
    match command {
        Command::Run { directory, command } => exec(directory, command),
        Command::Install { directory } => {
            output::show(&Swaps { directory, files: deploy::install(directory)? }, json)
        }
        Command::Uninstall { target } => {
            output::show(&Swaps { directory: target, files: deploy::uninstall(target)? }, json)
        }
        Command::Info(arguments) => info::run(arguments, json),
        Command::Retune { directory } => retune(directory, json),
    }
}

/// Standard output is the command's, so all that there is to say goes to standard error.
fn exec(directory: &Path, command: &[OsString]) -> Status {
    let overlay = Overlay::of(directory)?;
    for (original, reason) in &overlay.passed_over {
        let why = match reason {
            PassedOver::NoAllocator(library) => {
                format!("the tuned file loads {}, which is missing", path(library))
            }
            PassedOver::Outdated(state) => {
                format!("{}; {}", outdated(original, state), retune_advice(directory))
            }
            _ => {
                "its permissions, set-id bits or capabilities differ from the tuned file's; tune it again, as root".into()
            }
        };
        output::complain(&format!("passing over {}: {why}", path(original)));
    }
    Err(overlay.exec(command).into())
}

/// What `install` or `uninstall` did.
struct Swaps<'a> {
    directory: &'a Path,
    files: Vec<Handled>,
}

impl CommandOutput for Swaps<'_> {
    fn text(&self, out: &mut impl Write) -> io::Result<()> {
        for Handled { path: file, action, .. } in &self.files {
            let name = path(file);
            match action {
                Action::Installed { kept, other_links, lost_attributes } => {
                    writeln!(out, "Installed {name}")?;
                    row(out, "Original kept", path(kept))?;
                    if *other_links > 0 {
                        row(
                            out,
                            "Hard links",
                            format!("{other_links} more, which still lead to the original"),
                        )?;
                    }
                    lost_attributes.iter().try_for_each(|lost| row(out, "Not kept", lost_attribute(lost)))?;
                }
                Action::Restored => writeln!(out, "Restored {name}")?,
                Action::Kept(kept) => writeln!(
                    out,
                    "Left {name}: it was removed or damaged, so its original stays as {}",
                    path(kept)
                )?,
                Action::Left(State::Current) => writeln!(out, "Left {name}: the original is in place")?,
                Action::Left(State::Installed) => {
                    writeln!(out, "Left {name}: the tuned file is in place already")?
                }
                Action::Left(State::OtherInstalled) => {
                    writeln!(out, "Left {name}: another tuned file is in place")?
                }
                Action::Left(state) => writeln!(out, "Passed over {name}: {}", outdated(file, state))?,
                _ => {}
            }
        }
        let any = |holds: fn(&Action) -> bool| self.files.iter().any(|file| holds(&file.action));
        if any(|action| matches!(action, Action::Left(State::Changed(_)))) {
            writeln!(out, "{}.", retune_advice(self.directory))?;
        }
        if any(|action| matches!(action, Action::Installed { .. } | Action::Restored)) {
            writeln!(out, "Programs that are running keep their old files until they are restarted.")?;
        }
        Ok(())
    }

    fn json(&self) -> Value {
        let describe = |Handled { path, action, .. }: &Handled| {
            let mut report = match action {
                Action::Installed { kept, other_links, lost_attributes } => json!({
                    "action": "installed",
                    "kept": kept.to_string_lossy(),
                    "other_links": other_links,
                    "attributes_not_kept": output::json::lost_attributes(lost_attributes),
                }),
                Action::Kept(kept) => json!({ "action": "kept", "kept": kept.to_string_lossy() }),
                Action::Left(state) => json!({ "action": "left", "state": state_code(state) }),
                _ => json!({ "action": "restored" }),
            };
            report["path"] = path.to_string_lossy().into();
            report
        };
        json!({ "files": Vec::from_iter(self.files.iter().map(describe)) })
    }
}

fn retune(directory: &Path, as_json: bool) -> Status {
    let (mut text, mut reports, mut failures) = (Vec::new(), Vec::new(), 0);
    for Retuned { original, state, result, .. } in deploy::retune(directory, progress::display())? {
        let mut report = match result {
            Some(Ok((written, outcome))) => {
                let rewritten = Rewritten::one(&written, outcome, false);
                rewritten.text(&mut text)?;
                let mut report = rewritten.json();
                report["output"] = written.to_string_lossy().into();
                report
            }
            Some(Err(error)) => {
                failures += 1;
                writeln!(text, "Failed on {}: {}", path(&original), printable(&error.to_string()))?;
                output::json::error(&error.to_string())
            }
            None => {
                let why =
                    if state.is_outdated() { outdated(&original, &state) } else { "it is up to date".into() };
                writeln!(text, "Left {}: {why}", path(&original))?;
                json!({})
            }
        };
        report["input"] = original.to_string_lossy().into();
        report["state"] = state_code(&state).into();
        reports.push(report);
    }
    let mut report = json!({ "files": reports });
    let failure = format!("{failures} of the outdated files could not be tuned, and will be passed over");
    if failures > 0 {
        report["error"] = failure.as_str().into();
    }
    output::print(|out| if as_json { writeln!(out, "{report}") } else { out.write_all(&text) })?;
    if failures == 0 {
        return Ok(ExitCode::SUCCESS);
    }
    output::complain(&failure);
    Ok(ExitCode::FAILURE)
}

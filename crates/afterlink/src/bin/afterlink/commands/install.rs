//! The commands that put afterlink in its place in a system: completions, manual pages and BOLT's names.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use afterlink::Error;
use clap_complete::Shell;
use serde_json::json;

use crate::bolt;
use crate::output::{self, Status, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create the links llvm-bolt, merge-fdata and perf2bolt, through which afterlink stands in for BOLT
    BoltLinks(bolt::links::Arguments),
    /// Print a script that completes afterlink's command lines in a shell
    #[command(after_help = "Examples:\n  \
        afterlink completions bash > ~/.local/share/bash-completion/completions/afterlink\n  \
        afterlink completions fish > ~/.config/fish/completions/afterlink.fish")]
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Write the manual pages, one for each command
    #[command(after_help = "Examples:\n  afterlink man ~/.local/share/man/man1 && man afterlink-tune")]
    Man {
        /// Where the pages go. It is created if it is missing
        directory: PathBuf,
    },
}

/// `grammar` is that of the whole command line.
pub fn run(command: &Command, mut grammar: clap::Command, as_json: bool) -> Status {
    let mut files = Vec::new();
    match command {
        Command::BoltLinks(arguments) => files = bolt::links::create(arguments)?,
        Command::Man { directory } => {
            fs::create_dir_all(directory).map_err(|cause| Error::Write { path: directory.clone(), cause })?;
            let mut grammar = grammar.disable_help_subcommand(true);
            grammar.build();
            write_pages(&grammar, directory, &mut files)?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut grammar, "afterlink", &mut script);
            let script = String::from_utf8_lossy(&script);
            return output::print(|out| {
                if as_json {
                    writeln!(out, "{}", json!({ "script": script }))
                } else {
                    write!(out, "{script}")
                }
            });
        }
    }
    output::print(|out| {
        if as_json {
            let files: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
            return writeln!(out, "{}", json!({ "files": files }));
        }
        files.iter().try_for_each(|file| writeln!(out, "Wrote {}", text::path(file)))
    })
}

/// Writes the pages of `command` and of all below it, and adds them to `files`.
fn write_pages(command: &clap::Command, directory: &Path, files: &mut Vec<PathBuf>) -> Result<(), Error> {
    let page =
        clap_mangen::Man::new(command.clone()).source(concat!("afterlink ", env!("CARGO_PKG_VERSION")));
    let path = directory.join(page.get_filename());
    let mut roff = Vec::new();
    let written = page.render(&mut roff).and_then(|()| fs::write(&path, roff));
    written.map_err(|cause| Error::Write { path: path.clone(), cause })?;
    files.push(path);
    command.get_subcommands().try_for_each(|below| write_pages(below, directory, files))
}

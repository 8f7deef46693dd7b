//! `afterlink cfg`: its arguments, and printing each function as it is analysed.

mod dot;
mod json;
mod text;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use afterlink::Error;
use afterlink::cfg::{self, FunctionGraph, Options, Query, Skipped};
use clap::{ArgAction, Args};

#[derive(Args)]
#[command(after_help = "Examples:\n  \
    afterlink cfg ./app --function main --profile app.profile\n  \
    afterlink cfg module.ll --function parse --dot | dot -Tsvg > parse.svg\n  \
    afterlink cfg module.ll --function parse --reach entry fail --exclude check")]
pub struct Arguments {
    /// An x86-64 or AArch64 ELF executable or shared library, or LLVM IR text
    file: PathBuf,
    /// Show only this function, by plain name, mangled name or 0xADDRESS
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Show measured and inferred counts from this profile of FILE (repeatable)
    #[arg(long = "profile", value_name = "PROFILE")]
    profiles: Vec<PathBuf>,
    /// Tell whether FROM can lead to TO. Each is a block's name or an instruction's 0xADDRESS. FROM may be
    /// a list with commas
    #[arg(long, num_args = 2, value_names = ["FROM", "TO"], action = ArgAction::Set)]
    reach: Vec<String>,
    /// Blocks that the path must not pass through, with commas between them (repeatable)
    #[arg(long, value_name = "BLOCKS", requires = "reach")]
    exclude: Vec<String>,
    /// Print graphs for Graphviz
    #[arg(long, conflicts_with = "json")]
    dot: bool,
}

/// One way of printing: `opening`, the functions with `separator` between them, and `closing`.
struct Format {
    opening: &'static str,
    function: fn(&mut Vec<u8>, &FunctionGraph<'_>) -> io::Result<()>,
    separator: &'static str,
    closing: fn(&mut dyn Write, &[Skipped]) -> io::Result<()>,
}

pub fn print(arguments: &Arguments, json: bool) -> Result<(), Error> {
    let format = match (json, arguments.dot) {
        (true, _) => json::FORMAT,
        (false, true) => dot::FORMAT,
        (false, false) => text::FORMAT,
    };
    let query = |[from, to]: &[String; 2]| Query {
        from: from.clone(),
        to: to.clone(),
        exclude: arguments.exclude.clone(),
    };
    let options = Options {
        file: arguments.file.clone(),
        function: arguments.function.clone(),
        profiles: arguments.profiles.clone(),
        reach: arguments.reach.first_chunk().map(query),
    };
    let describe = |graph: &FunctionGraph<'_>| {
        let mut description = Vec::with_capacity(128 * graph.blocks.len());
        (format.function)(&mut description, graph).map(|()| description)
    };

    // The opening waits for the first function, so that an error is all that a failure prints.
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let (mut opening, mut printed) = (Some(format.opening), Ok(()));
    let skipped = cfg::inspect(&options, describe, |description| {
        if printed.is_ok() {
            let before = opening.take().unwrap_or(format.separator);
            printed = out.write_all(before.as_bytes()).and_then(|()| out.write_all(&description?));
        }
    })?;
    let finished = printed.and_then(|()| {
        out.write_all(opening.unwrap_or_default().as_bytes())?;
        (format.closing)(&mut out, &skipped)?;
        out.flush()
    });
    match finished {
        // A reader such as `head` may leave early.
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::Write { path: "standard output".into(), cause })
        }
        _ => Ok(()),
    }
}

/// For each loop, the blocks that are in none of its inner loops. Listing those too would be quadratic.
fn own_blocks(graph: &FunctionGraph<'_>) -> Vec<Vec<u32>> {
    let mut blocks = vec![Vec::new(); graph.loops.loops().len()];
    for block in graph.cfg.blocks() {
        graph.loops.innermost(block).into_iter().for_each(|id| blocks[id as usize].push(block));
    }
    blocks
}

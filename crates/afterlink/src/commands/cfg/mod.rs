//! The control flow of functions, from machine code or from LLVM IR text.
//!
//! ```no_run
//! use afterlink::cfg::{self, FunctionGraph, Options};
//!
//! let options = Options { file: "app".into(), function: Some("main".into()), ..Options::default() };
//! let count_loops = |graph: &FunctionGraph| graph.loops.loops().len();
//! cfg::inspect(&options, count_loops, |loops| println!("main has {loops} loops"))?;
//! # Ok::<(), afterlink::Error>(())
//! ```

mod elf;
mod graph;
mod reach;
mod select;

use std::path::PathBuf;

pub use afterlink_profile::attach::Counts;
use rayon::prelude::*;

pub use self::graph::{Block, FunctionGraph, Kind};
pub use self::reach::{Answer, Query};
pub use crate::error::cfg::{Error, Skipped};
use crate::fs::input::Input;

/// How many functions are worked on at once. Only their results are ever in memory.
const BATCH: usize = 2048;

/// The arguments of [`inspect`].
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// An ELF file, or LLVM IR text.
    pub file: PathBuf,
    /// Only functions with this symbol or plain name, or at this `0x` address.
    pub function: Option<String>,
    /// Profiles of an ELF file. Their counts are added up.
    pub profiles: Vec<PathBuf>,
    /// A question to answer. Functions that lack any of its places are left out.
    pub reach: Option<Query>,
}

/// What became of one function.
enum Visit<T> {
    Shown(T),
    Skipped(Skipped),
    /// It lacks a place of the query.
    Unconcerned,
}

/// Analyses the chosen functions, and returns those that had to be skipped.
///
/// `describe` runs in parallel. `deliver` gets its results in the order of the file, as they come.
pub fn inspect<T: Send>(
    options: &Options,
    describe: impl Fn(&FunctionGraph<'_>) -> T + Sync,
    mut deliver: impl FnMut(T),
) -> Result<Vec<Skipped>, crate::Error> {
    let input = Input::open_any(&options.file)?;
    let walk = Walk { options, describe: &describe, deliver: &mut deliver };
    if input.bytes().starts_with(b"\x7fELF") {
        return elf::inspect(&input, walk);
    }
    Ok(inspect_ir(&input, walk)?)
}

fn inspect_ir<T: Send>(input: &Input, walk: Walk<'_, T>) -> Result<Vec<Skipped>, Error> {
    let (text, path) = (input.bytes(), || input.path.clone());
    if text.is_empty() {
        return Err(Error::Empty(path()));
    }
    if text.starts_with(b"BC\xc0\xde") {
        return Err(Error::Bitcode(path()));
    }
    if text.iter().take(512).any(|&byte| byte == 0) {
        return Err(Error::UnknownFormat(path()));
    }
    if !walk.options.profiles.is_empty() {
        return Err(Error::ProfileOfIr);
    }
    let functions = tracing::info_span!("read").in_scope(|| afterlink_llvm::parse(text));
    let functions = functions.map_err(|error| Error::MalformedIr(path(), error))?;
    let chosen = match &walk.options.function {
        Some(wanted) => {
            let symbols = functions.iter().map(|function| function.name.as_bytes()).zip(0..);
            select::by_name(wanted, symbols.collect())?
        }
        None => (0..functions.len()).collect(),
    };
    walk.over(&chosen, |index, show| {
        let function = &functions[index];
        let blocks = function.blocks.iter().map(|name| Block { name: name.as_ref().into(), kind: Kind::Ir });
        let graph = FunctionGraph::new(&function.name, &function.cfg, blocks.collect(), &function.weights);
        Ok(show(graph, &|_| None))
    })
}

/// Takes a function's graph, and a way to find its instructions by address.
type Show<'a, T> = dyn Fn(FunctionGraph<'_>, &reach::Locate<'_>) -> Visit<T> + Sync + 'a;

/// The part of [`inspect`] that is the same for both kinds of file.
struct Walk<'a, T> {
    options: &'a Options,
    describe: &'a (dyn Fn(&FunctionGraph<'_>) -> T + Sync),
    deliver: &'a mut dyn FnMut(T),
}

impl<T: Send> Walk<'_, T> {
    /// Calls `visit` with each of the `chosen` functions.
    fn over<F: Copy + Sync>(
        self,
        chosen: &[F],
        visit: impl Fn(F, &Show<'_, T>) -> Result<Visit<T>, Error> + Sync,
    ) -> Result<Vec<Skipped>, Error> {
        let _span = tracing::info_span!("analyse and print").entered();
        let Self { options, describe, deliver } = self;
        let show = |mut graph: FunctionGraph<'_>, locate: &reach::Locate<'_>| {
            if let Some(query) = &options.reach {
                let Some(answer) = query.answer(&graph, locate) else { return Visit::Unconcerned };
                graph.reach = Some(answer);
            }
            Visit::Shown(describe(&graph))
        };
        let (mut shown, mut skipped) = (0, Vec::new());
        for batch in chosen.chunks(BATCH) {
            for visited in batch.par_iter().map(|&index| visit(index, &show)).collect::<Vec<_>>() {
                match visited? {
                    Visit::Shown(description) => {
                        shown += 1;
                        deliver(description);
                    }
                    Visit::Skipped(function) => skipped.push(function),
                    Visit::Unconcerned => {}
                }
            }
        }
        if shown > 0 || (options.function.is_none() && options.reach.is_none()) {
            return Ok(skipped);
        }
        match &options.reach {
            Some(query) if skipped.is_empty() || skipped.len() < chosen.len() => {
                Err(Error::NoSuchPlace(query.places().join(", ")))
            }
            _ => Err(Error::Unrecoverable(skipped.swap_remove(0))),
        }
    }
}

//! Graphs for people: each block on a line, with its edges below it.

use std::fmt;
use std::io::{self, Write};

use afterlink::cfg::{Answer, FunctionGraph, Kind, Skipped};
use afterlink_flow::infer::Weight;

use super::{Format, own_blocks};
use crate::output::text::{name, printable};

pub const FORMAT: Format = Format { opening: "", function, separator: "\n", closing };

/// Longer names of blocks push their own line out, rather than widen the whole column.
const WIDEST_NAME: usize = 32;

fn function(out: &mut Vec<u8>, graph: &FunctionGraph<'_>) -> io::Result<()> {
    let cfg = graph.cfg;
    let names: Vec<String> = graph.blocks.iter().map(|block| printable(&block.name)).collect();
    let name_of = |block: u32| names[block as usize].as_str();
    let list =
        |blocks: &[u32], separator| blocks.iter().map(|&it| name_of(it)).collect::<Vec<_>>().join(separator);
    let width = names.iter().map(String::len).max().unwrap_or(0).clamp(2, WIDEST_NAME);
    heading(out, graph)?;

    write!(out, "  {:<1$}  {2:>12}", "block", width + 5, "frequency")?;
    writeln!(out, "{}", if graph.counts.is_some() { "        measured        inferred" } else { "" })?;
    for block in cfg.blocks() {
        let index = block as usize;
        write!(out, "  {:<1$}  {2:>12}", name_of(block), width + 5, Number(graph.frequencies[index]))?;
        if let Some(counts) = &graph.counts {
            count_columns(out, counts.measured.blocks[index], counts.inferred.blocks[index])?;
        }
        block_notes(out, graph, block)?;
        for edge in cfg.out_edges(block) {
            let index = edge as usize;
            let percent = Number(100.0 * graph.probabilities[index]);
            write!(out, "    -> {:<width$}  {percent:>11}%", name_of(cfg.target(edge)))?;
            if let Some(counts) = &graph.counts {
                count_columns(out, counts.measured.edges[index], counts.inferred.edges[index])?;
            }
            let back = if graph.is_back[index] { "  back" } else { "" };
            writeln!(out, "{back}{}", if cfg.is_critical(edge) { "  critical" } else { "" })?;
        }
    }
    for (id, (found, blocks)) in graph.loops.loops().iter().zip(own_blocks(graph)).enumerate() {
        write!(out, "  loop {id}: header {}, depth {}", name_of(found.header), found.depth)?;
        if let Some(parent) = found.parent {
            write!(out, ", in loop {parent}")?;
        }
        let irreducible = if found.irreducible { ", irreducible" } else { "" };
        writeln!(out, "{irreducible}; blocks {}", list(&blocks, ", "))?;
    }
    match &graph.reach {
        Some(Answer::Reachable(path)) => writeln!(out, "  reachable: yes, by {}", list(path, " -> ")),
        Some(Answer::Unreachable) => writeln!(out, "  reachable: no"),
        None => Ok(()),
    }
}

fn heading(out: &mut Vec<u8>, graph: &FunctionGraph<'_>) -> io::Result<()> {
    write!(out, "function {}", title(graph.name, graph.address))?;
    let (cfg, loops) = (graph.cfg, graph.loops.loops().len());
    write!(out, " (blocks: {}, edges: {}, loops: {loops}", cfg.block_count(), cfg.edge_count())?;
    if let Some(counts) = &graph.counts {
        write!(out, ", calls: {}", counts.calls)?;
    }
    writeln!(out, ")")?;
    graph.pin.map_or(Ok(()), |reason| writeln!(out, "  cannot be moved: {reason}"))
}

fn count_columns(out: &mut Vec<u8>, measured: Weight, inferred: u64) -> io::Result<()> {
    match measured.count() {
        Some(measured) => write!(out, "  {measured:>14}  {inferred:>14}"),
        None => write!(out, "  {:>14}  {inferred:>14}", "-"),
    }
}

fn block_notes(out: &mut Vec<u8>, graph: &FunctionGraph<'_>, block: u32) -> io::Result<()> {
    if graph.cfg.entries().binary_search(&block).is_ok() {
        write!(out, "  entry")?;
    } else if !graph.dominators.is_reachable(block) {
        write!(out, "  dead")?;
    }
    if let Some(id) = graph.loops.innermost(block) {
        write!(out, "  {} loop {id}", if graph.loops.is_header(block) { "heads" } else { "in" })?;
    }
    match contents(&graph.blocks[block as usize].kind) {
        Some(contents) => writeln!(out, "  {contents}"),
        None => writeln!(out),
    }
}

/// What a node of machine code stands for.
pub fn contents(kind: &Kind) -> Option<String> {
    Some(match kind {
        Kind::Ir => return None,
        Kind::Code { size: 1, .. } => "1 byte".into(),
        Kind::Code { size, .. } => format!("{size} bytes"),
        Kind::Junction { table: Some(table) } => format!("jump table at {table:#x}"),
        Kind::Junction { table: None } => "indirect jumps".into(),
        Kind::Outside { symbol: Some(symbol), .. } => format!("leaves for {}", name(Some(symbol))),
        Kind::Outside { symbol: None, .. } => "leaves the function".into(),
    })
}

fn closing(out: &mut dyn Write, skipped: &[Skipped]) -> io::Result<()> {
    if !skipped.is_empty() {
        writeln!(out)?;
    }
    skipped.iter().try_for_each(|function| writeln!(out, "{}", skip_note(function)))
}

pub fn skip_note(function: &Skipped) -> String {
    format!("skipped {}: {}", title(&function.name, Some(function.address)), function.reason)
}

/// A function's name and address, or only the address where that stands in for the name.
fn title(symbol: &str, address: Option<u64>) -> String {
    match address.map(|address| format!("{address:#x}")).filter(|address| address != symbol) {
        Some(address) => format!("{} at {address}", name(Some(symbol))),
        None => name(Some(symbol)),
    }
}

/// Shows about five significant digits, and no trailing zeros.
pub struct Number(pub f64);

impl fmt::Display for Number {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.0;
        if value != 0.0 && !(1e-4..1e11).contains(&value) {
            return formatter.pad(&format!("{value:.3e}"));
        }
        if value.fract() == 0.0 {
            return (value as u64).fmt(formatter);
        }
        let scale = 10f64.powi((4 - value.log10().floor() as i32).max(0));
        ((value * scale).round() / scale).fmt(formatter)
    }
}

//! Graphs for Graphviz. Nodes have numbers as ids, so a name from the file is only ever a quoted label.

use std::collections::BTreeSet;
use std::io::{self, Write};

use afterlink::cfg::{Answer, FunctionGraph, Kind, Skipped};
use afterlink_flow::infer::Weight;

use super::Format;
use super::text::{Number, contents, skip_note};
use crate::output::text::{name, printable};

pub const FORMAT: Format = Format { opening: "", function, separator: "", closing };

fn function(out: &mut Vec<u8>, graph: &FunctionGraph<'_>) -> io::Result<()> {
    let cfg = graph.cfg;
    let (path, verdict): (&[u32], _) = match &graph.reach {
        Some(Answer::Reachable(path)) => (path, "\\nreachable: yes"),
        Some(Answer::Unreachable) => (&[], "\\nreachable: no"),
        None => (&[], ""),
    };
    let steps: BTreeSet<(u32, u32)> = path.windows(2).map(|pair| (pair[0], pair[1])).collect();
    let title = escape(&name(Some(graph.name)));
    writeln!(
        out,
        "digraph \"{title}\" {{\n  label=\"{title}{verdict}\";\n  labelloc=t;\n  node [shape=box];"
    )?;
    for (index, block) in graph.blocks.iter().enumerate() {
        write!(out, "  b{index} [label=\"{}", escape(&printable(&block.name)))?;
        if let Some(contents) = contents(&block.kind) {
            write!(out, "\\n{}", escape(&contents))?;
        }
        write!(out, "\\nfrequency {}", Number(graph.frequencies[index]))?;
        if let Some(counts) = &graph.counts {
            count_line(out, counts.measured.blocks[index], counts.inferred.blocks[index])?;
        }
        let shape = match block.kind {
            Kind::Ir | Kind::Code { .. } => "",
            Kind::Junction { .. } | Kind::Outside { .. } => ", shape=ellipse, style=dotted",
        };
        let border = if graph.loops.is_header(index as u32) { ", peripheries=2" } else { "" };
        writeln!(out, "\"{shape}{border}];")?;
    }
    for edge in cfg.edges() {
        let (index, from, to) = (edge as usize, cfg.source(edge), cfg.target(edge));
        write!(out, "  b{from} -> b{to} [label=\"{}%", Number(100.0 * graph.probabilities[index]))?;
        if let Some(counts) = &graph.counts {
            count_line(out, counts.measured.edges[index], counts.inferred.edges[index])?;
        }
        let back = if graph.is_back[index] { ", style=dashed" } else { "" };
        let critical = if cfg.is_critical(edge) { ", color=red" } else { "" };
        let on_path = if steps.contains(&(from, to)) { ", penwidth=3" } else { "" };
        writeln!(out, "\"{back}{critical}{on_path}];")?;
    }
    writeln!(out, "}}")
}

fn count_line(out: &mut Vec<u8>, measured: Weight, inferred: u64) -> io::Result<()> {
    match measured.count() {
        Some(measured) if measured == inferred => write!(out, "\\ncount {inferred}"),
        Some(measured) => write!(out, "\\ncount {inferred}, measured {measured}"),
        None => write!(out, "\\ncount {inferred}, not measured"),
    }
}

fn closing(out: &mut dyn Write, skipped: &[Skipped]) -> io::Result<()> {
    skipped.iter().try_for_each(|function| writeln!(out, "// {}", skip_note(function)))
}

/// In a label, Graphviz expands sequences such as `\N`, and HTML entities.
fn escape(printable: &str) -> String {
    printable.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

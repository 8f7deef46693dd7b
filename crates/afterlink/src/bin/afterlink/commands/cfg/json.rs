//! Graphs for programs. `docs/cfg.md` describes every key.

use std::io::{self, Write};

use afterlink::cfg::{Answer, FunctionGraph, Kind, Skipped};
use afterlink::demangle;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Format, own_blocks};

pub const FORMAT: Format = Format { opening: r#"{"functions":["#, function, separator: ",", closing };

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    demangled: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pinned: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<u64>,
    entries: Vec<&'a str>,
    blocks: Vec<Block<'a>>,
    edges: Vec<Edge<'a>>,
    loops: Vec<Loop<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reach: Option<Value>,
}

#[derive(Serialize)]
struct Block<'a> {
    name: &'a str,
    frequency: f64,
    dominator: Option<&'a str>,
    r#loop: Option<u32>,
    #[serde(flatten)]
    place: Option<Place<'a>>,
    #[serde(flatten)]
    count: Option<Count>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Place<'a> {
    Code { address: u64, size: u32, instructions: u32 },
    Junction { table: Option<u64> },
    Outside { address: u64, symbol: Option<&'a str> },
}

#[derive(Serialize)]
struct Edge<'a> {
    from: &'a str,
    to: &'a str,
    probability: f64,
    back: bool,
    critical: bool,
    #[serde(flatten)]
    count: Option<Count>,
}

#[derive(Serialize)]
struct Count {
    measured: Option<u64>,
    inferred: u64,
}

#[derive(Serialize)]
struct Loop<'a> {
    header: &'a str,
    parent: Option<u32>,
    depth: u32,
    irreducible: bool,
    blocks: Vec<&'a str>,
}

fn function(out: &mut Vec<u8>, graph: &FunctionGraph<'_>) -> io::Result<()> {
    let names = |blocks: &[u32]| blocks.iter().map(|&block| graph.name_of(block)).collect::<Vec<_>>();
    let loops = graph.loops.loops().iter().zip(own_blocks(graph)).map(|(found, blocks)| Loop {
        header: graph.name_of(found.header),
        parent: found.parent,
        depth: found.depth,
        irreducible: found.irreducible,
        blocks: names(&blocks),
    });
    let function = Function {
        name: graph.name,
        demangled: demangle(graph.name),
        address: graph.address,
        pinned: graph.pin.map(|pin| pin.code()),
        calls: graph.counts.as_ref().map(|counts| counts.calls),
        entries: names(graph.cfg.entries()),
        blocks: graph.cfg.blocks().map(|id| block(graph, id)).collect(),
        edges: graph.cfg.edges().map(|id| edge(graph, id)).collect(),
        loops: loops.collect(),
        reach: graph.reach.as_ref().map(|answer| match answer {
            Answer::Reachable(path) => json!({ "reachable": true, "path": names(path) }),
            Answer::Unreachable => json!({ "reachable": false, "path": null }),
        }),
    };
    Ok(serde_json::to_writer(out, &function)?)
}

fn block<'a>(graph: &'a FunctionGraph<'_>, id: u32) -> Block<'a> {
    let index = id as usize;
    let place = match graph.blocks[index].kind {
        Kind::Ir => None,
        Kind::Code { address, size, instructions } => Some(Place::Code { address, size, instructions }),
        Kind::Junction { table } => Some(Place::Junction { table }),
        Kind::Outside { address, ref symbol } => Some(Place::Outside { address, symbol: symbol.as_deref() }),
    };
    Block {
        name: graph.name_of(id),
        frequency: graph.frequencies[index],
        dominator: graph.dominators.immediate(id).map(|dominator| graph.name_of(dominator)),
        r#loop: graph.loops.innermost(id),
        place,
        count: graph.counts.as_ref().map(|counts| Count {
            measured: counts.measured.blocks[index].count(),
            inferred: counts.inferred.blocks[index],
        }),
    }
}

fn edge<'a>(graph: &'a FunctionGraph<'_>, id: u32) -> Edge<'a> {
    let index = id as usize;
    Edge {
        from: graph.name_of(graph.cfg.source(id)),
        to: graph.name_of(graph.cfg.target(id)),
        probability: graph.probabilities[index],
        back: graph.is_back[index],
        critical: graph.cfg.is_critical(id),
        count: graph.counts.as_ref().map(|counts| Count {
            measured: counts.measured.edges[index].count(),
            inferred: counts.inferred.edges[index],
        }),
    }
}

fn closing(out: &mut dyn Write, skipped: &[Skipped]) -> io::Result<()> {
    let describe =
        |it: &Skipped| json!({ "name": it.name, "address": it.address, "reason": it.reason.code() });
    writeln!(out, r#"],"skipped":{}}}"#, skipped.iter().map(describe).collect::<Value>())
}

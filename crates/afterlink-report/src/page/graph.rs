//! The control flow of one function, and of its copy.

use afterlink_analysis::function::{BlockId, Terminator};
use afterlink_flow::Cfg;
use afterlink_flow::loops::LoopForest;
use afterlink_rewrite::{PlacedPiece, Remarks, Successor};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::is_default;
use super::listing::{Line, Lister};
use super::names::{Callee, Names};
use crate::activity::{Active, Counted};
use crate::{Change, Copies};

/// The main entry is node 0, and the nodes with code come first.
#[derive(Serialize)]
pub(super) struct Graph {
    nodes: Vec<Node>,
    loops: Vec<Loop>,
}

/// Code, or with no `size` the junction of a jump table, or with a `callee` too a way out of the function.
#[derive(Default, Serialize)]
struct Node {
    address: u64,
    #[serde(skip_serializing_if = "is_default")]
    size: u32,
    count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    measured: Option<u64>,
    /// The innermost loop around it.
    #[serde(rename = "loop", skip_serializing_if = "Option::is_none")]
    innermost: Option<u32>,
    /// In a copy: the node of the original that it stands for, or whose call it is inlined in.
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<BlockId>,
    /// The function that it is inlined from, or that it leads to.
    #[serde(skip_serializing_if = "Option::is_none")]
    callee: Option<Callee>,
    /// The tails that were duplicated into it: nodes of the original, or none for code that was inlined.
    #[serde(skip_serializing_if = "is_default")]
    tails: Vec<Option<BlockId>>,
    #[serde(skip_serializing_if = "is_default")]
    cold: bool,
    code: Vec<Line>,
    /// The target, the count and the measured count of each edge.
    out: Vec<(u32, u64, Option<u64>)>,
}

#[derive(Serialize)]
struct Loop {
    header: u32,
    parent: Option<u32>,
    depth: u32,
    irreducible: bool,
}

/// The graphs of `function` in the input, and in the output if it moves.
pub(super) fn both(names: &Names, function: &Active) -> Option<Change<Option<Graph>>> {
    let study = names.study;
    let counted = study.activity.counted(function.index)?;
    let remarks = study.copies.of(function.address);
    let keeper = study.program.function_at(remarks.map_or(function.address, |remarks| remarks.address));
    let mut lister = Lister::new(names, [Some(function.index), keeper]);
    let before = Some(Graph::new(original(&counted, names, &mut lister), counted.cfg.entries()));
    let after = remarks.map(|remarks| {
        let (nodes, ways_out) = Default::default();
        CopyGraph { copies: &study.copies, names, original: &counted, remarks, nodes, ways_out }
            .finish(&mut lister)
    });
    Some(Change { before, after })
}

impl Graph {
    fn new(mut nodes: Vec<Node>, entries: &[u32]) -> Self {
        let successors: Vec<Vec<u32>> =
            nodes.iter().map(|node| node.out.iter().map(|edge| edge.0).collect()).collect();
        let forest = LoopForest::new(&Cfg::from_lists(entries, &successors));
        nodes.iter_mut().zip(0..).for_each(|(node, id)| node.innermost = forest.innermost(id));
        let loops = forest.loops().iter().map(|it| Loop {
            header: it.header,
            parent: it.parent,
            depth: it.depth,
            irreducible: it.irreducible,
        });
        Self { nodes, loops: loops.collect() }
    }
}

fn original(Counted { function, cfg, counts }: &Counted, names: &Names, lister: &mut Lister) -> Vec<Node> {
    let describe = |id: BlockId| {
        let block = function.block(id);
        let edge = |edge: u32| {
            (
                cfg.target(edge),
                counts.inferred.edges[edge as usize],
                counts.measured.edges[edge as usize].count(),
            )
        };
        Node {
            address: block.address,
            size: block.size,
            count: counts.inferred.blocks[id as usize],
            measured: counts.measured.blocks[id as usize].count(),
            callee: (block.terminator == Terminator::Outside).then(|| names.callee(block.address)),
            code: function.body(block).iter().map(|instruction| lister.line(instruction)).collect(),
            out: cfg.out_edges(id).map(edge).collect(),
            ..Node::default()
        }
    };
    cfg.blocks().map(describe).collect()
}

/// The graph of a copy while it is being made. Its pieces keep their positions, and other nodes follow them.
struct CopyGraph<'s, 'a> {
    copies: &'s Copies,
    names: &'s Names<'s, 'a>,
    original: &'s Counted<'a>,
    remarks: &'s Remarks,
    nodes: Vec<Node>,
    /// The node for each address that is left to.
    ways_out: FxHashMap<u64, u32>,
}

impl CopyGraph<'_, '_> {
    fn finish(mut self, lister: &mut Lister) -> Graph {
        let Remarks { pieces, starts, .. } = self.remarks;
        self.nodes = pieces.iter().map(|piece| self.node(piece, lister)).collect();
        for (piece, id) in pieces.iter().zip(0..) {
            for &(successor, count) in &piece.exits {
                let target = match successor {
                    Successor::Piece(target) => target,
                    Successor::Outside(address) => self.way_out(address),
                };
                self.connect(id, target, count);
            }
        }
        self.add_junctions();
        let others = self.original.cfg.entries().iter().filter_map(|&block| *starts.get(block as usize)?);
        let mut entries: Vec<u32> = others.chain([0]).collect();
        entries.sort_unstable();
        entries.dedup();
        Graph::new(self.nodes, &entries)
    }

    /// The block at `address` in the function that was copied. A twin has it at the same offset.
    fn block_at(&self, address: u64) -> Option<BlockId> {
        let function = &self.original.function;
        function.block_containing(address.wrapping_sub(self.remarks.address).wrapping_add(function.address()))
    }

    fn node(&self, piece: &PlacedPiece, lister: &mut Lister) -> Node {
        let (bytes, mapped) = self.copies.code_of(piece);
        Node {
            address: mapped.start.0,
            size: piece.size,
            count: piece.count,
            origin: self.block_at(mapped.frame().0),
            callee: mapped.inlined_at.map(|_| self.names.callee(mapped.origin.0)),
            tails: piece.tails.iter().map(|&tail| self.block_at(tail)).collect(),
            cold: piece.is_cold,
            code: self
                .names
                .study
                .program
                .arch
                .decode(bytes, mapped.start.0)
                .map(|it| lister.line(&it))
                .collect(),
            ..Node::default()
        }
    }

    fn add(&mut self, node: Node) -> u32 {
        self.nodes.push(node);
        self.nodes.len() as u32 - 1
    }

    /// The node for leaving to `address`: another function, or a block of the original that was not copied.
    fn way_out(&mut self, address: u64) -> u32 {
        if let Some(&node) = self.ways_out.get(&address) {
            return node;
        }
        let (origin, callee) = (self.block_at(address), Some(self.names.callee(address)));
        let node = self.add(Node { address, origin, callee, ..Node::default() });
        self.ways_out.insert(address, node);
        node
    }

    fn connect(&mut self, from: u32, to: u32, count: u64) {
        self.nodes[from as usize].out.push((to, count, None));
        let target = &mut self.nodes[to as usize];
        if target.size == 0 {
            target.count = target.count.saturating_add(count);
        }
    }

    /// Leads each indirect jump to a junction like its original's. A case gets the original's count, as far as
    /// direct jumps, such as that to a promoted case, have not taken it over.
    fn add_junctions(&mut self) {
        let Counted { function, cfg, counts } = self.original;
        let mut unexplained: Vec<u64> = self.remarks.pieces.iter().map(|piece| piece.count).collect();
        for &(target, count, _) in self.nodes.iter().flat_map(|node| &node.out) {
            unexplained.get_mut(target as usize).into_iter().for_each(|it| *it = it.saturating_sub(count));
        }
        let mut junctions = FxHashMap::default();
        for (piece, id) in self.remarks.pieces.iter().zip(0..).filter(|(piece, _)| piece.stops) {
            let node = &self.nodes[id as usize];
            let last = node.tails.last().copied().unwrap_or(node.origin);
            let Some(Terminator::Dispatch(dispatch)) = last.map(|block| &function.block(block).terminator)
            else {
                continue;
            };
            let junction = *junctions.entry(dispatch.junction).or_insert_with(|| {
                let address = function.block(dispatch.junction).address;
                let junction = self.add(Node { address, origin: Some(dispatch.junction), ..Node::default() });
                for edge in cfg.out_edges(dispatch.junction) {
                    let (case, count) = (cfg.target(edge), counts.inferred.edges[edge as usize]);
                    let start = self.remarks.starts.get(case as usize).copied().flatten();
                    let target = start.unwrap_or_else(|| self.way_out(function.block(case).address));
                    let most = unexplained.get(target as usize).copied().unwrap_or(count);
                    self.connect(junction, target, count.min(most));
                }
                junction
            });
            self.connect(id, junction, piece.count);
        }
    }
}

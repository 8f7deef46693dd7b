//! The transform that makes a program count its own edges.

mod placement;

use std::path::Path;

use afterlink_analysis::function::{self, Liveness};
use afterlink_analysis::program::Behaviour;
use afterlink_analysis::{Function, PinReason, Program};
use afterlink_arch::{Control, Instruction};
use afterlink_flow::Cfg;
use afterlink_profile::live::{Layout, Record, Records};
use afterlink_profile::{EdgeCount, FunctionProfile};

use self::placement::Placement;
use crate::elf::Form;
use crate::emit::{self, Emitted};
use crate::ids::{Id, IdVec};
use crate::ir::{Block, BlockId, Body, Exit, Node, Op, Origin, Sequence, Target, Terminator};
use crate::link::{self, Link};
use crate::runtime::{Blob, Runtime};
use crate::{Error, Options, Output, Summary, recover};

/// Copies every function that can move, with counters. The output adds to the file at `profile`, which must
/// be absolute. The layout describes that file, and can create it.
pub fn instrument(program: &Program, profile: &Path, options: &Options) -> Result<(Output, Layout), Error> {
    let blob = Blob::of(program.binary.machine.processor)?;
    let mut pins = options.pins(program, |_| true)?;
    let phase = tracing::info_span!("instrument").entered();
    let (mut all, mut records) = (Vec::new(), Records::default());
    for (copy, record, sites) in
        recover::each(program, &mut pins, |_| true, |_, function| instrument_one(&function, options))
    {
        all.push((copy, sites));
        records.push(&record);
    }
    let reaches = link::within_reach(program, all.iter().map(|(copy, _)| copy));
    records.retain(&reaches);
    let (mut copies, mut indirect_sites) = (IdVec::default(), 0);
    for ((copy, sites), reaches) in all.into_iter().zip(reaches) {
        if reaches {
            copies.push(copy);
            indirect_sites += sites;
        } else if let Some(id) = program.function_at(copy.address.0) {
            pins[id] = Some(PinReason::OutOfReach);
        }
    }
    let summary = Summary::new(program, &copies, &pins, |_| 0)?;
    let layout = Layout::new(
        program.binary.machine.processor,
        program.binary.identity(),
        program.binary.image().start,
        records,
        indirect_sites,
    );
    let runtime = Runtime::new(blob, &layout, profile, options.profile_access, !program.uses_shard_base);
    drop(phase);
    let order = link::by_temperature(&copies, &Vec::from_iter(copies.ids()));
    let (bytes, origins) = Link {
        program,
        pins: &pins,
        copies: &copies,
        order: &order,
        redirected: &[],
        runtime: Some(&runtime),
        form: Form { is_debuggable: options.is_debuggable, ..Form::default() },
        allocator: options.allocator.as_deref(),
    }
    .run()?;
    Ok((Output { bytes, summary, origins }, layout))
}

/// Returns the copy, the description of its counters, and the number of indirect branches that it records.
fn instrument_one(function: &Function, options: &Options) -> Result<(Emitted, Record, usize), PinReason> {
    let (cfg, flags) = (function.cfg(), Liveness::of_flags(function));
    let mut shape = FunctionProfile::shape_of(function, &cfg);
    // Control that reaches a label with no patch stays in the original, and is not seen again.
    shape.edges.extend(function.open_junction.map(|junction| EdgeCount {
        from: Some(junction),
        to: None,
        count: 0,
    }));
    let placement = Placement::choose(function, &cfg, &flags, &mut shape.edges);
    let body = Body::build(function, &cfg, None, Body::reachable_blocks(function, &cfg), false);
    let mut counting = Counting { body, cfg: &cfg, flags: &flags, placement: &placement };

    let (mut order, mut out_of_line, mut indirect_sites) = (Vec::new(), Vec::new(), 0);
    let mut entries = function.entries.iter().zip(cfg.edge_count()..).peekable();
    for source in counting.body.copied_blocks() {
        if let Some((entry, edge)) = entries.next_if(|(entry, _)| entry.block == source) {
            counting.add_entry(entry, edge, &mut order);
        }
        order.push(BlockId::copying(source));
        let mut terminator = counting.body.blocks[BlockId::copying(source)].exit.terminator;
        for ((edge, id), slot) in terminator.edges_mut().zip(cfg.out_edges(source)).zip(0..) {
            // A counter on the second edge, which is not taken, can stand in line.
            edge.target = counting.route(id, if slot == 1 { &mut order } else { &mut out_of_line });
        }
        counting.body.blocks[BlockId::copying(source)].exit.terminator = terminator;
        indirect_sites += counting.add_to_block(source);
    }
    counting.count_cases(&mut out_of_line);

    let (mut body, mut layout) = (counting.body, [Sequence::unaligned(order.into_iter().chain(out_of_line))]);
    emit::complete_layout(&mut body, &mut layout);
    let copy = emit::emit(body, &layout, options.is_debuggable)?;
    Ok((Emitted { counters: placement.counters, ..copy }, Record::new(&shape), indirect_sites))
}

/// A body that is being given its counters.
struct Counting<'f, 'a> {
    body: Body<'f, 'a>,
    cfg: &'f Cfg,
    flags: &'f Liveness,
    placement: &'f Placement,
}

impl Counting<'_, '_> {
    /// A node that stands at the start of the input's block `source`.
    fn node_before(&self, source: function::BlockId, op: Op) -> Node {
        self.body.node(
            op,
            Origin::at(self.body.function.block(source).address),
            self.body.frame_at_start(source),
        )
    }

    /// Adds a block that stands for `source`, holds `op`, and goes on to `next`.
    fn add_stub(&mut self, source: function::BlockId, op: Op, next: Target) -> BlockId {
        let node = self.node_before(source, op);
        let mut stub = Block::new(node.origin, 0);
        (stub.nodes, stub.exit) = (vec![node], Exit::added_jump(next.into(), node.origin, node.frame));
        self.body.add_block_after(BlockId::copying(source), stub)
    }

    /// A block that counts `edge` on the way to `source`, if the edge needs a block of its own.
    fn count_on_edge(&mut self, edge: usize, source: function::BlockId) -> Option<BlockId> {
        let count = Op::Count(self.placement.on_edge[edge]?, self.flags.at_start(source));
        Some(self.add_stub(source, count, self.body.target(source)))
    }

    /// Where a branch along `edge` goes. A block that this takes is added to `order`.
    fn route(&mut self, edge: u32, order: &mut Vec<BlockId>) -> Target {
        let source = self.cfg.target(edge);
        let stub = self.count_on_edge(edge as usize, source);
        order.extend(stub);
        stub.map_or(self.body.target(source), Target::Block)
    }

    /// Adds the blocks through which control enters at `entry`.
    fn add_entry(&mut self, entry: &function::Entry, edge: usize, order: &mut Vec<BlockId>) {
        let counter = self.count_on_edge(edge, entry.block);
        let inner = counter.unwrap_or(BlockId::copying(entry.block));
        let outer = entry.is_called.then(|| self.add_stub(entry.block, Op::Enter, Target::Block(inner)));
        self.body.add_entry(entry, outer.unwrap_or(inner), inner);
        order.extend(outer.into_iter().chain(counter));
    }

    /// Adds the counter and the hooks that stand within the copy of `source`. Returns the number of indirect branches
    /// that they record.
    fn add_to_block(&mut self, source: function::BlockId) -> usize {
        let (function, id) = (self.body.function, BlockId::copying(source));
        let (abi, leaves) =
            (function.program.abi, function.block(source).terminator == function::Terminator::Exit);
        let forks = |callee| function.program.behaviour(callee) == Some(Behaviour::Forks);
        let mut added = Vec::new();
        if let Some(counter) = self.placement.in_block[source as usize] {
            added.push((0, self.node_before(source, Op::Count(counter, self.flags.at_start(source)))));
        }
        let (nodes, mut sites) = (&self.body.blocks[id].nodes, 0);
        for (position, node) in nodes.iter().enumerate() {
            let mut add = |position, op| {
                added.push((position, self.body.node(op, node.origin.synthetic(), node.frame)))
            };
            let spawns = match &node.op {
                Op::Call(Target::Entry(callee)) => forks(callee.0),
                Op::Original(it) if it.is_system_call() => {
                    let mut loads = nodes[..position]
                        .iter()
                        .rev()
                        .filter_map(|it| it.op.instruction()?.loaded_address(true));
                    let number = loads.find(|&(register, _)| register == abi.system_call_number);
                    number.is_some_and(|(_, number)| abi.spawning_calls.contains(&number))
                }
                Op::Original(it)
                    if it.control() == Control::IndirectCall
                        || it.control() == Control::IndirectJump && leaves =>
                {
                    if varies(function, it) {
                        add(position, Op::Record(*it));
                        sites += 1;
                    }
                    it.control().is_call() && it.branch_slot().is_some_and(forks)
                }
                _ => false,
            };
            if spawns {
                add(position + 1, Op::Enter);
            }
        }
        self.body.blocks[id].insert(added);
        sites
    }

    /// Leads private tables, and the patches at labels, through the counters of their edges.
    fn count_cases(&mut self, order: &mut Vec<BlockId>) {
        let (function, cfg) = (self.body.function, self.cfg);
        // The targets of a junction that no entry leads to may have no copy.
        let mut junctions = cfg.reverse_postorder();
        junctions
            .retain(|&block| matches!(function.block(block).terminator, function::Terminator::Junction(_)));
        junctions.sort_unstable();
        let mut routes = vec![None; if junctions.is_empty() { 0 } else { cfg.edge_count() }];
        for edge in junctions.into_iter().flat_map(|junction| cfg.out_edges(junction)) {
            routes[edge as usize] = Some(self.route(edge, order));
        }
        let route = |junction, source| {
            let slot = cfg.successors(junction).binary_search(&source).ok()?;
            *routes.get(cfg.out_edges(junction).start as usize + slot)?
        };

        let mut is_routed = self.body.tables.side_table(false);
        for source in self.body.copied_blocks() {
            if let function::Terminator::Dispatch(dispatch) = &function.block(source).terminator
                && let Terminator::Switch(table) = self.body.blocks[BlockId::copying(source)].exit.terminator
                && !std::mem::replace(&mut is_routed[table], true)
            {
                for entry in &mut self.body.tables[table].entries {
                    if let Target::Block(case) = *entry {
                        *entry =
                            route(dispatch.junction, case.index() as function::BlockId).unwrap_or(*entry);
                    }
                }
            }
        }
        if let Some(junction) = function.open_junction {
            self.body
                .add_label_entry_points(|body, label| route(junction, label).unwrap_or(body.target(label)));
        }
    }
}

/// Whether an indirect branch is worth recording. One through the GOT always has the same target.
fn varies(function: &Function, branch: &Instruction) -> bool {
    let binary = function.program.binary;
    branch.branch_slot().is_none_or(|slot| {
        !binary.is_read_only(slot..slot.saturating_add(8)) && binary.imported_name(slot).is_none()
    })
}

//! The transform that makes a program count its own edges.

mod placement;
mod probes;

use std::path::Path;

use afterlink_analysis::function::{BlockId, End, Liveness};
use afterlink_analysis::program::Behaviour;
use afterlink_analysis::x86::{self, Control, Instruction};
use afterlink_analysis::{Function, Program};
use afterlink_flow::Cfg;
use afterlink_profile::live::{Layout, Record};
use afterlink_profile::{EdgeCount, FunctionProfile};

use self::placement::Placement;
use crate::assemble::{self, Assembled, Sequence};
use crate::draft::{Door, Draft, Edge, Exit, PieceId, Target};
use crate::link::{self, Link};
use crate::runtime::Runtime;
use crate::{Error, Options, Output, Summary};

/// The system calls that may return in a new thread or process: `clone`, `fork` and `clone3`.
const SPAWNING_CALLS: [u64; 3] = [56, 57, 435];

/// Copies every function that can move, with counters. The output adds to the file at `profile`, which must
/// be absolute. The layout describes that file, and can create it.
pub fn instrument(program: &Program, profile: &Path, options: &Options) -> Result<(Output, Layout), Error> {
    let mut pins = options.pins(program, |_| true)?;
    let (mut copies, mut records, mut indirect_sites) = (Vec::new(), Vec::new(), 0);
    let phase = tracing::info_span!("instrument").entered();
    for (copy, record, sites) in
        crate::recover_each(program, &mut pins, |_| true, |_, function| instrument_one(&function))
    {
        copies.push(copy);
        records.push(record);
        indirect_sites += sites;
    }
    let summary = Summary::new(program, &copies, &pins, |_| 0)?;
    let layout =
        Layout::new(program.binary.identity(), program.binary.image().start, records, indirect_sites);
    let runtime = Runtime::new(&layout, profile, options.profile_access, !program.uses_gs);
    drop(phase);
    let order = link::by_temperature(&copies, &Vec::from_iter(0..copies.len() as u32));
    let bytes = Link {
        program,
        pins: &pins,
        copies: &copies,
        order: &order,
        redirected: &[],
        runtime: Some(&runtime),
        is_debuggable: options.is_debuggable,
    }
    .run()?;
    Ok((Output { bytes, summary }, layout))
}

/// Returns the copy, the description of its counters, and the number of indirect branches that it records.
fn instrument_one(function: &Function) -> (Assembled, Record, usize) {
    let (cfg, flags) = (function.cfg(), Liveness::of_flags(function));
    let mut shape = FunctionProfile::shape_of(function, &cfg);
    // Control that reaches a label with no patch stays in the original, and is not seen again.
    shape.edges.extend(function.open_junction.map(|junction| EdgeCount {
        from: Some(junction),
        to: None,
        count: 0,
    }));
    let placement = Placement::choose(function, &cfg, &flags, &mut shape.edges);
    let mut counting =
        Counting { draft: Draft::of_all(function, &cfg), cfg: &cfg, flags: &flags, placement: &placement };

    let (mut order, mut out_of_line) = (Vec::new(), Vec::new());
    let mut routes = vec![None; cfg.edge_count()];
    let mut indirect_sites = 0;
    let mut entries = function.entries.iter().zip(cfg.edge_count()..).peekable();
    for block in counting.draft.copied_blocks() {
        if let Some((entry, edge)) = entries.next_if(|(entry, _)| entry.block == block) {
            counting.add_door(block, entry.is_called, edge, &mut order);
        }
        order.push(block);
        let mut edges = [Edge::from(Target::Piece(block)); 2];
        for (edge, slot) in cfg.out_edges(block).zip(0..) {
            // A counter on the second edge, which is not taken, can stand in line.
            edges[slot] = counting.route(edge, if slot == 1 { &mut order } else { &mut out_of_line }).into();
        }
        indirect_sites += counting.copy_block(block, edges);
    }
    // The targets of a junction that no entry leads to may have no copy.
    let mut junctions = cfg.reverse_postorder();
    junctions.retain(|&block| matches!(function.block(block).end, End::Junction(_)));
    junctions.sort_unstable();
    for edge in junctions.into_iter().flat_map(|junction| cfg.out_edges(junction)) {
        routes[edge as usize] = Some(counting.route(edge, &mut out_of_line));
    }

    let mut draft = counting.draft;
    let route = |draft: &Draft, junction: BlockId, block: BlockId| {
        let slot = cfg.successors(junction).binary_search(&block).ok();
        slot.and_then(|slot| routes[cfg.out_edges(junction).start as usize + slot])
            .unwrap_or(draft.target(block))
    };
    draft.fill_tables(route);
    if let Some(junction) = function.open_junction {
        draft.add_label_doors(|draft, block| route(draft, junction, block));
    }
    let mut sequences = [Sequence::unaligned(order.into_iter().chain(out_of_line))];
    crate::landing_pads::bring_within_reach(&mut draft, &mut sequences);
    let copy = assemble::assemble(draft, &sequences);
    (Assembled { counters: placement.counters, ..copy }, Record::new(&shape), indirect_sites)
}

/// A draft that is being given its probes.
struct Counting<'f, 'a> {
    draft: Draft<'f, 'a>,
    cfg: &'f Cfg,
    flags: &'f Liveness,
    placement: &'f Placement,
}

impl Counting<'_, '_> {
    /// Adds a piece that stands for `block`, holds what `fill` emits, and goes on to `next`.
    fn add_stub(&mut self, block: BlockId, next: Target, fill: impl FnOnce(&mut Draft)) -> PieceId {
        let (id, block) = (self.draft.add_piece(), self.draft.function.block(block));
        self.draft.open(id, block.address, 0);
        self.draft.stand_at(block.part, block.address);
        fill(&mut self.draft);
        self.draft.close(Exit::Jump(next.into()));
        id
    }

    /// A piece that counts `edge` on the way to `block`, if the edge needs a piece of its own.
    fn count_on_edge(&mut self, edge: usize, block: BlockId) -> Option<PieceId> {
        let (counter, live) = (self.placement.on_edge[edge]?, self.flags.at_start(block));
        Some(self.add_stub(block, self.draft.target(block), |draft| probes::count(draft, counter, live)))
    }

    /// Where a branch along `edge` goes. A piece that this takes is added to `order`.
    fn route(&mut self, edge: u32, order: &mut Vec<PieceId>) -> Target {
        let block = self.cfg.target(edge);
        let stub = self.count_on_edge(edge as usize, block).inspect(|&stub| order.push(stub));
        stub.map_or(self.draft.target(block), Target::Piece)
    }

    /// Adds the pieces through which control enters at `block`.
    fn add_door(&mut self, block: BlockId, is_called: bool, edge: usize, order: &mut Vec<PieceId>) {
        let counter = self.count_on_edge(edge, block);
        let inner = counter.unwrap_or(block);
        self.draft.landing_pads.push((block, Target::Piece(inner)));
        if is_called {
            let outer = self.add_stub(block, Target::Piece(inner), probes::enter);
            self.draft.doors.push(Door {
                block,
                from_original: outer,
                from_copy: Some(inner),
                is_patched: true,
            });
            order.push(outer);
        }
        order.extend(counter);
    }

    /// Returns the number of indirect branches that it records.
    fn copy_block(&mut self, block: BlockId, edges: [Edge; 2]) -> usize {
        let function = self.draft.function;
        self.draft.open_block(block, 0);
        if let Some(counter) = self.placement.in_block[block as usize] {
            probes::count(&mut self.draft, counter, self.flags.at_start(block));
        }
        let leaves = function.block(block).end == End::Exit;
        let (mut sites, mut last_number) = (0, None);
        self.draft.copy_block(block, edges, |draft, instruction| {
            let control = Control::of(instruction);
            if (control == Control::IndirectCall || control == Control::IndirectJump && leaves)
                && varies(function, instruction)
            {
                probes::record(draft, instruction);
                sites += 1;
            }
            draft.copy_own(instruction);
            let spawns = match x86::named_callee(instruction) {
                Some(callee) => {
                    control.is_call() && function.program.behaviour(callee) == Some(Behaviour::Forks)
                }
                None => {
                    instruction.code() == iced_x86::Code::Syscall
                        && last_number.is_some_and(|it| SPAWNING_CALLS.contains(&it))
                }
            };
            if spawns {
                probes::enter(draft);
            }
            if let Some((iced_x86::Register::RAX, number)) = x86::loaded_address(instruction, true) {
                last_number = Some(number);
            }
        });
        sites
    }
}

/// Whether an indirect branch is worth recording. One through the GOT always has the same target.
fn varies(function: &Function, branch: &Instruction) -> bool {
    let binary = function.program.binary;
    x86::branch_slot(branch).is_none_or(|slot| {
        !binary.is_read_only(slot..slot.saturating_add(8)) && binary.imported_name(slot).is_none()
    })
}

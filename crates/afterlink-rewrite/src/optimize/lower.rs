//! Chooses the blocks of a function to copy, and drafts them with their counts. Calls and dispatches are
//! inlined or promoted on the way.

use afterlink_binary::function::{BlockId, End};
use afterlink_binary::x86::{Control, Instruction};
use afterlink_flow::components::Components;

use super::inline::Template;
use super::{Plan, Weighted, promote};
use crate::Pass;
use crate::draft::{Door, Draft, Edge, Exit, Target};

/// A loop that goes round this often each time it is entered is copied whole.
const LONG_LOOP: f64 = 8.0;

/// Returns the draft, and the address and count of each callee that it no longer calls at its entry.
pub(super) fn draft<'f, 'a>(plan: &Plan, weighted: &'f Weighted<'a>) -> (Draft<'f, 'a>, Vec<(u64, u64)>) {
    let Weighted { function, cfg, flow, .. } = weighted;
    let mut draft = Draft::of_some(
        function,
        worth_copying(
            weighted,
            plan.is_hot(flow.blocks.iter().copied().max().unwrap_or(0), crate::knob("REJOIN", 1e9)),
        ),
    );
    draft.direct_calls = plan.runs(Pass::DirectCalls).then_some(0);
    draft.is_pointed_to = plan.redirected.contains(&function.address());
    let mut calls = Calls { plan, weighted, inlined: Vec::new() };
    for block in draft.copied_blocks() {
        let mut edges = [Edge::from(draft.target(block)); 2];
        for (edge, id) in edges.iter_mut().zip(cfg.out_edges(block)) {
            *edge = Edge { target: draft.target(cfg.target(id)), count: flow.edges[id as usize] };
        }
        draft.open_block(block, flow.blocks[block as usize]);
        draft.copy_block(block, edges, |draft, instruction| match draft.table_load(instruction) {
            Some(form) => promote::dispatch(plan, weighted, draft, block, form),
            None if Control::of(instruction).is_call() => calls.lower(draft, block, instruction),
            None => draft.copy_own(instruction),
        });
    }
    draft.fill_tables(|draft, _, block| draft.target(block));
    draft.add_plain_doors();
    for &block in plan.templates.get(&function.address()).iter().flat_map(|template| &template.late_entries) {
        if draft.target(block) == Target::Piece(block) {
            draft.doors.push(Door { block, from_original: block, from_copy: Some(block), is_patched: false });
        }
    }
    plan.note(Pass::DirectCalls, draft.direct_calls.unwrap_or(0));
    (draft, calls.inlined)
}

/// The blocks that ran, and the others of any long loop. A branch to any other block goes to the original
/// and stays there until the function returns. In a loop that could be for good: an interpreter would leave
/// its copy at the first opcode that training had not seen.
fn worth_copying(Weighted { cfg, flow, .. }: &Weighted, all: bool) -> Vec<bool> {
    let components = Components::new(cfg);
    // For each component: the count of its hottest block, and how often it was entered.
    let mut loops = vec![(0, 0u64); cfg.block_count()];
    for block in cfg.blocks() {
        let (hottest, entered) = &mut loops[components.of(block) as usize];
        let from_within = cfg
            .in_edges(block)
            .iter()
            .filter(|&&edge| components.of(cfg.source(edge)) == components.of(block));
        let count = flow.blocks[block as usize];
        *hottest = count.max(*hottest);
        *entered = entered.saturating_add(
            from_within.fold(count, |rest, &edge| rest.saturating_sub(flow.edges[edge as usize])),
        );
    }
    let mut reachable = vec![false; cfg.block_count()];
    let mut pending: Vec<u32> = cfg.blocks().filter(|&b| flow.blocks[b as usize] > 0).collect();
    while let Some(b) = pending.pop() {
        for p in cfg.predecessors(b) {
            if !std::mem::replace(&mut reachable[p as usize], true) {
                pending.push(p);
            }
        }
    }
    let is_wanted = |block: BlockId| {
        let (hottest, entered) = loops[components.of(block) as usize];
        block == 0
            || flow.blocks[block as usize] > 0
            || (all && reachable[block as usize])
            || (hottest > 0 && hottest as f64 >= entered as f64 * crate::knob("TRIPS", LONG_LOOP))
    };
    cfg.blocks().map(is_wanted).collect()
}

struct Calls<'p, 'a> {
    plan: &'p Plan<'p>,
    weighted: &'p Weighted<'a>,
    inlined: Vec<(u64, u64)>,
}

impl<'p> Calls<'p, '_> {
    fn template(&mut self, callee: u64, count: u64) -> Option<&'p Template> {
        let Plan { program, folding, templates, .. } = self.plan;
        let index = program.outline_at(callee).filter(|&index| program.outlines[index].address == callee)?;
        let template = templates
            .get(&program.outlines[folding.keeper(index)].address)
            .filter(|it| it.pays(self.plan, count))?;
        self.inlined.push((template.callee(), count));
        self.plan.note(Pass::Inline, 1);
        Some(template)
    }

    fn lower(&mut self, draft: &mut Draft, block: BlockId, call: &Instruction) {
        let (function, mut count) = (&self.weighted.function, draft.current().count);
        let (source, part) = (function.block(block), &function.parts[function.block(block).part as usize]);
        let never_returns =
            source.end == End::Abort && call.next_ip() == source.address + u64::from(source.size);
        if count == 0 || never_returns || part.fde.is_none() {
            return draft.copy_own(call);
        }
        let known = if let Control::Call(callee) = Control::of(call) {
            Some(callee)
        } else {
            function.program.constant_callee(call)
        };
        let template = known.and_then(|callee| self.template(callee, count));
        let usual = if known.is_none() {
            promote::usual_callees(self.plan, self.weighted, block, call)
        } else {
            Vec::new()
        };
        if template.is_none() && usual.is_empty() {
            return draft.copy_own(call);
        }

        let (next, total) = (draft.add_piece(), count);
        // A template's first piece is the next one to be added.
        let into_template =
            |draft: &Draft, count| Edge { target: Target::Piece(draft.pieces.len() as u32), count };
        if let Some(template) = template {
            draft.close(Exit::Jump(into_template(draft, count)));
            template.instantiate(draft, call, count, next);
        } else {
            for (callee, hits) in usual {
                let other = draft.add_piece();
                count = count.saturating_sub(hits);
                promote::compare_callee(draft, call, callee);
                let taken = Edge { target: Target::Piece(other), count };
                draft.close(Exit::Branch {
                    condition: promote::NOT_EQUAL,
                    taken,
                    fall: into_template(draft, hits),
                });
                self.template(callee, hits)
                    .unwrap_or(&Template::plain_call(callee))
                    .instantiate(draft, call, hits, next);
                draft.open(other, call.ip(), count);
                self.plan.note(Pass::PromoteCalls, 1);
            }
            draft.copy_own(call);
            draft.close(Exit::Jump(Edge { target: Target::Piece(next), count }));
        }
        draft.open(next, call.next_ip(), total);
    }
}

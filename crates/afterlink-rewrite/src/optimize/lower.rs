//! Chooses the blocks of a function to copy, and drafts them with their counts. Calls and dispatches are
//! inlined or promoted on the way.

use afterlink_analysis::function::{BlockId, End, Liveness};
use afterlink_analysis::x86::{Control, Instruction};
use afterlink_flow::components::Components;

use super::inline::Template;
use super::{Account, Plan, Weighted, promote};
use crate::Pass;
use crate::draft::{Door, Draft, Edge, Exit, Target};

/// A loop that goes round this often each time it is entered is copied whole.
const LONG_LOOP: f64 = 48.0;
/// The same for a loop around a dispatch, whose untrained cases are likely to run one day.
const LONG_DISPATCH_LOOP: f64 = 4.0;

/// With estimated counts every block is copied, so that one that no sample hit leads back to the hot code.
pub(super) fn draft<'f, 'a>(plan: &Plan, weighted: &'f Weighted<'a>, account: &mut Account) -> Draft<'f, 'a> {
    let Weighted { function, cfg, flow, .. } = weighted;
    let mut draft = if plan.evidence.is_estimate() {
        Draft::of_all(function, cfg)
    } else {
        Draft::of_some(function, worth_copying(weighted))
    };
    draft.direct_calls = plan.runs(Pass::DirectCalls).then_some(0);
    draft.is_pointed_to = plan.redirected.contains(&function.address());
    let mut calls = Calls { plan, weighted, account, flags: None };
    for block in draft.copied_blocks() {
        let mut edges = [Edge::from(draft.target(block)); 2];
        for (edge, id) in edges.iter_mut().zip(cfg.out_edges(block)) {
            *edge = Edge { target: draft.target(cfg.target(id)), count: flow.edges[id as usize] };
        }
        draft.open_block(block, flow.blocks[block as usize]);
        draft.copy_block(block, edges, |draft, instruction| match draft.table_load(instruction) {
            Some(form) => promote::dispatch(plan, weighted, draft, block, form, &mut calls.account.changes),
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
    account.changes[Pass::DirectCalls] = draft.direct_calls.unwrap_or(0);
    draft
}

/// The blocks that ran, and the others of any long loop. A branch to any other block goes to the original
/// and stays there until the function returns. In a loop that could be for good: an interpreter would leave
/// its copy at the first opcode that training had not seen.
fn worth_copying(Weighted { function, cfg, flow, .. }: &Weighted) -> Vec<bool> {
    #[derive(Clone, Copy, Default)]
    struct Loop {
        hottest: u64,
        entered: u64,
        hottest_dispatch: u64,
    }
    let components = Components::new(cfg);
    let mut loops = vec![Loop::default(); cfg.block_count()];
    for block in cfg.blocks() {
        let (own, count) = (&mut loops[components.of(block) as usize], flow.blocks[block as usize]);
        let from_within = cfg
            .in_edges(block)
            .iter()
            .filter(|&&edge| components.of(cfg.source(edge)) == components.of(block));
        own.entered = own.entered.saturating_add(
            from_within.fold(count, |rest, &edge| rest.saturating_sub(flow.edges[edge as usize])),
        );
        own.hottest = own.hottest.max(count);
        if matches!(function.block(block).end, End::Junction(_)) {
            own.hottest_dispatch = own.hottest_dispatch.max(count);
        }
    }
    let is_wanted = |block: BlockId| {
        let Loop { hottest, entered, hottest_dispatch } = loops[components.of(block) as usize];
        let is_long = |count: u64, trips: f64| count > 0 && count as f64 >= entered as f64 * trips;
        block == 0
            || flow.blocks[block as usize] > 0
            || is_long(hottest, LONG_LOOP)
            || is_long(hottest_dispatch, LONG_DISPATCH_LOOP)
    };
    cfg.blocks().map(is_wanted).collect()
}

struct Calls<'p, 'a> {
    plan: &'p Plan<'p>,
    weighted: &'p Weighted<'a>,
    account: &'p mut Account,
    /// Found when the first call is to be promoted.
    flags: Option<Liveness>,
}

impl<'p> Calls<'p, '_> {
    fn template(&mut self, callee: u64, count: u64) -> Option<&'p Template> {
        let Plan { program, folding, templates, .. } = self.plan;
        let index = program.outline_starting_at(callee)?;
        let template = templates
            .get(&program.outlines[folding.keeper(index)].address)
            .filter(|it| it.pays(self.plan, count))?;
        self.account.inlined.push((template.callee(), count));
        self.account.changes[Pass::Inline] += 1;
        Some(template)
    }

    fn passes_flags(&mut self, block: BlockId, call: &Instruction) -> bool {
        let function = &self.weighted.function;
        let flags = self.flags.get_or_insert_with(|| Liveness::of_flags(function));
        function
            .instruction_at(call.ip())
            .is_none_or(|index| flags.before(function, block, index as u32) != 0)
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
        if template.is_none() && (usual.is_empty() || self.passes_flags(block, call)) {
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
                self.account.promoted.push((callee, hits));
                self.account.changes[Pass::PromoteCalls] += 1;
            }
            draft.copy_own(call);
            draft.close(Exit::Jump(Edge { target: Target::Piece(next), count }));
        }
        draft.open(next, call.next_ip(), total);
    }
}

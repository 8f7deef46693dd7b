//! Puts a template in the place of one call.

use afterlink_elf::InputAddress;
use afterlink_elf::unwind::{Cfa, Saved};

use super::template::{Template, vanished};
use crate::counts::scale;
use crate::ids::{Id, IdVec};
use crate::ir::{
    Block, BlockId, Body, Edge, Exit, FrameState, InlineId, InlineSite, Node, Op, Origin, RuleId, Target,
    Terminator,
};
use crate::passes::calls;

/// Translates the ids of a template to those of the body that it goes into.
struct Instance<'t> {
    template: &'t Template,
    site: InlineId,
    /// The calls that are inlined within the template, as far as they have been met.
    inner_sites: Vec<(InlineId, InlineId)>,
    frames: IdVec<RuleId, FrameState>,
}

impl Template {
    /// Ends the block `caller` with blocks that stand in for `call`. Returns the block that they return to.
    pub(super) fn instantiate(
        &self,
        body: &mut Body,
        caller: BlockId,
        call: Node,
        is_debuggable: bool,
    ) -> BlockId {
        let (count, next) = (body.blocks[caller].count, body.add_continuation(caller, &call));
        let callee = calls::known_callee(body.function, &call).map_or(self.function, InputAddress);
        let site = body
            .inlines
            .push(InlineSite { call: call.origin, twin_distance: self.function.distance_to(callee) });
        let frames = self.saves.iter().map(|saves| with_saves(body, call.frame, saves)).collect();
        let mut instance = Instance { template: self, site, inner_sites: Vec::new(), frames };

        let mut ids = vec![caller];
        for block in self.blocks.iter() {
            let origin = instance.origin(body, block.origin);
            ids.push(body.add_block_after(
                ids[ids.len() - 1],
                Block::new(origin, scale(block.count, count, self.calls())),
            ));
        }
        for (block, &id) in self.blocks.iter().zip(&ids[1..]) {
            let (mut nodes, mut return_origin) =
                (Vec::with_capacity(block.nodes.len()), call.origin.following());
            for &node in &block.nodes {
                let (op, origin) = match node.op {
                    Op::LateCall(target, _) => {
                        (Op::LateCall(target, call.frame.rule), call.origin.synthetic())
                    }
                    Op::Call(_) => (node.op, call.origin.synthetic()),
                    op => (op, instance.origin(body, node.origin)),
                };
                if origin == call.origin.synthetic() {
                    return_origin = origin;
                }
                nodes.push(Node { op, origin, frame: instance.frame(node.frame), ..node });
            }
            let exit = if let Terminator::Return = block.exit.terminator {
                Exit::added_jump(
                    Edge { target: Target::Block(next), count: body.blocks[id].count },
                    return_origin,
                    call.frame,
                )
            } else {
                let mut terminator = block.exit.terminator;
                for edge in terminator.edges_mut() {
                    let Target::Block(position) = edge.target else { continue };
                    *edge = Edge {
                        target: Target::Block(ids[1 + position.index()]),
                        count: scale(edge.count, count, self.calls()),
                    };
                }
                Exit {
                    terminator,
                    origin: instance.origin(body, block.exit.origin),
                    frame: instance.frame(block.exit.frame),
                }
            };
            (body.blocks[id].nodes, body.blocks[id].exit) = (nodes, exit);
        }

        let mark = vanished(body, call, is_debuggable && !call.origin.is_synthetic);
        let discard = body.node(Op::Discard(0), call.origin.synthetic(), call.frame);
        body.blocks[caller].nodes.extend([mark, discard]);
        let first = Edge { target: Target::Block(ids[1]), count };
        body.blocks[caller].exit = Exit::added_jump(first, body.blocks[ids[1]].origin, call.frame);
        next
    }
}

impl Instance<'_> {
    fn origin(&mut self, body: &mut Body, origin: Origin) -> Origin {
        let placed = Origin { inlined: Some(self.site_of(body, origin.inlined)), difference: None, ..origin };
        let difference = match (origin.difference, origin.inlined) {
            (Some(id), _) => body.under_call(&self.template.differences[id]),
            (None, Some(_)) => body.under_call(&body.difference_at(placed)),
            (None, None) => return placed,
        };
        body.with_difference(placed, difference)
    }

    fn site_of(&mut self, body: &mut Body, inner: Option<InlineId>) -> InlineId {
        let Some(inner) = inner else { return self.site };
        if let Some(&(_, known)) = self.inner_sites.iter().find(|it| it.0 == inner) {
            return known;
        }
        let site = self.template.inlines[inner];
        let call =
            Origin { inlined: Some(self.site_of(body, site.call.inlined)), difference: None, ..site.call };
        let id = body.inlines.push(InlineSite { call, ..site });
        self.inner_sites.push((inner, id));
        id
    }

    fn frame(&self, frame: FrameState) -> FrameState {
        self.frames[frame.rule.unwrap_or_default()]
    }
}

/// The `frame` of a call, with CFI that also finds the registers that its inlined callee `saves`.
fn with_saves(body: &mut Body, frame: FrameState, saves: &[(u16, i64)]) -> FrameState {
    let Some(own) = frame.rule.map(|rule| &body.rules[rule]) else { return frame };
    let (Cfa::Register(_, distance), mut rule) = (own.cfa, None) else { return frame };
    for &(register, offset) in saves.iter().filter(|save| own.saved(save.0).is_none()) {
        rule.get_or_insert_with(|| (**own).clone()).set(register, Saved::At(offset - distance));
    }
    rule.map_or(frame, |rule| FrameState { rule: Some(body.add_rule(rule)), ..frame })
}

//! Inlining, of as much of a callee as runs before it touches the stack.
//!
//! Such code cannot tell that its return address is missing, and the caller's frame rule stays true for it.
//! Where it needs more, the call is made late, into the middle of the callee:
//!
//! ```text
//! f:  test rdi, rdi          call f    becomes        test rdi, rdi
//!     jz   slow                                       jz   late
//!     mov  eax, [rdi]                                 mov  eax, [rdi]
//!     ret                                      next:  ...
//! slow:                                        late:  call slow
//!     push rbx ...                                    jmp  next
//! ```

use std::num::NonZeroU64;

use afterlink_analysis::Pin;
use afterlink_analysis::function::{BlockId, End};
use afterlink_analysis::x86::{self, Control, Effect, Instruction};
use rustc_hash::FxHashMap;

use super::{Plan, Weighted, fold};
use crate::Pass;
use crate::draft::{CALL, Draft, Edge, Exit, Fixup, Piece, PieceId, Target};

/// For each byte that inlining adds, it must save this many calls per million instructions.
const HEAT_PER_BYTE: f64 = 0.005;
/// The most bytes of a callee that are inlined.
const MAX_SIZE: u32 = 128;
/// The share of its calls that the inlined part must finish without a late call.
const MIN_COMPLETED: f64 = 0.6;
/// A block that runs in a smaller share of the calls is left to a late call.
const MIN_BLOCK_SHARE: f64 = 0.02;
/// A call and the jump back.
const LATE_CALL_SIZE: usize = 10;
/// What even an empty callee is charged, in bytes.
const MIN_GROWTH: usize = 8;
const NOP: u8 = 0x90;

/// The code that stands in for calls to one function.
pub(super) struct Template {
    /// The entry's comes first. Their exits name one another by position, and a stop is a return.
    pieces: Vec<Piece>,
    bytes: Vec<u8>,
    fixups: Vec<Fixup>,
    /// The callee's blocks that late calls lead to.
    pub late_entries: Vec<BlockId>,
    /// How often the callee was called, and how many of those calls this code sees through or passes on.
    calls: u64,
    completed: u64,
    /// Whether a `nop` stays in the place of the call and of each return, so that debuggers can stop there.
    leaves_marks: bool,
}

/// The templates of the functions that are called often enough, by their addresses.
pub(super) fn templates(plan: &Plan, pins: &mut [Option<Pin>]) -> FxHashMap<u64, Template> {
    let calls = |index| {
        plan.folding
            .twins(index)
            .iter()
            .fold(plan.evidence.calls(index), |sum, &twin| sum.saturating_add(plan.evidence.calls(twin)))
    };
    let is_candidate = |index: usize| {
        plan.runs(Pass::Inline)
            && plan.moves[index]
            && plan.folding.keeper(index) == index
            && !plan.program.may_be_detoured(plan.program.outlines[index].address)
            && starts_without_stack(plan, plan.program.outlines[index].address)
            && plan.is_hot(calls(index), HEAT_PER_BYTE * MIN_GROWTH as f64)
    };
    let templates = crate::recover_each(plan.program, pins, is_candidate, |index, function| {
        let (callee, _) = fold::weigh_with_twins(plan, index, function)?;
        Some((callee.function.address(), Template::of(&callee, plan.options.is_debuggable)?))
    });
    templates.into_iter().flatten().collect()
}

/// A quick look that spares most functions from being recovered twice.
fn starts_without_stack(plan: &Plan, address: u64) -> bool {
    let first = x86::instructions_at(plan.program.binary, address).find(|it| !x86::is_landing_marker(it));
    first.is_some_and(|instruction| can_inline(&instruction))
}

fn can_inline(instruction: &Instruction) -> bool {
    let effect = Effect::on_registers(instruction);
    match Control::of(instruction) {
        Control::Return => instruction.op_count() == 0,
        Control::Jump(_) | Control::Branch(_) => true,
        // System calls and traps let others see the frame.
        Control::Next => {
            instruction.flow_control() == iced_x86::FlowControl::Next
                && effect.writes & x86::CALLEE_SAVED == 0
                && !effect.touches(x86::mask(iced_x86::Register::RSP))
        }
        _ => false,
    }
}

impl Template {
    /// Nothing but the late call of `callee`.
    pub fn plain_call(callee: u64) -> Self {
        let exit = Exit::Jump(Edge { target: Target::Entry(callee), count: 1 });
        let pieces = vec![Piece { origin: callee, count: 1, exit, ..Piece::default() }];
        Self {
            pieces,
            bytes: Vec::new(),
            fixups: Vec::new(),
            late_entries: Vec::new(),
            calls: 1,
            completed: 0,
            leaves_marks: false,
        }
    }

    fn of(callee: &Weighted, leaves_marks: bool) -> Option<Self> {
        let Weighted { function, cfg, flow, .. } = callee;
        // A late call is one more entry, at which the base of a table would be unknown.
        if !function.tables.is_empty()
            || function.parts.iter().any(|part| part.fde.is_none() || part.exceptions.is_some())
        {
            return None;
        }
        let blocks = choose_blocks(callee)?;
        let mut copied = vec![false; function.blocks.len()];
        blocks.iter().for_each(|&block| copied[block as usize] = true);
        let mut draft = Draft::new(function, copied);
        let (mut late_entries, mut completed) = (Vec::new(), 0u64);
        for &block in &blocks {
            let mut edges = [Edge::from(Target::Piece(0)); 2];
            for (edge, id) in edges.iter_mut().zip(cfg.out_edges(block)) {
                let (next, count) = (cfg.target(id), flow.edges[id as usize]);
                let inlined = blocks
                    .iter()
                    .position(|&it| it == next)
                    .map(|position| Target::Piece(position as PieceId));
                *edge =
                    Edge { target: inlined.unwrap_or(Target::Entry(function.block(next).address)), count };
                if !function.block(next).is_code() {
                    completed = completed.saturating_add(count);
                } else if inlined.is_none() {
                    late_entries.push(next);
                }
            }
            if function.block(block).end == End::Exit {
                completed = completed.saturating_add(flow.blocks[block as usize]);
            }
            draft.open_block(block, flow.blocks[block as usize]);
            draft.copy_block(block, edges, |draft, instruction| {
                if Control::of(instruction) != Control::Return {
                    draft.copy_own(instruction);
                } else if leaves_marks {
                    draft.emit(&[NOP]);
                }
            });
        }
        late_entries.sort_unstable();
        late_entries.dedup();
        let (calls, pieces) = (
            flow.entries[0].max(1),
            blocks.iter().map(|&block| draft.pieces[block as usize].clone()).collect(),
        );
        (completed as f64 >= calls as f64 * MIN_COMPLETED).then_some(Self {
            pieces,
            bytes: draft.bytes,
            fixups: draft.fixups,
            late_entries,
            calls,
            completed,
            leaves_marks,
        })
    }

    /// Whether to use this at a call that ran `count` times.
    pub fn pays(&self, plan: &Plan, count: u64) -> bool {
        let jumps = self.pieces.iter().map(|piece| 2 * piece.exit.edges().count()).sum::<usize>();
        let growth = (self.bytes.len() + jumps + LATE_CALL_SIZE * self.late_entries.len()).max(MIN_GROWTH);
        plan.is_hot(scale(count, self.completed.min(self.calls), self.calls), HEAT_PER_BYTE * growth as f64)
    }

    /// The address of the function that this is made from.
    pub fn callee(&self) -> u64 {
        self.pieces[0].origin
    }

    /// Adds pieces that stand in for `call`, which runs `count` times and returns to `next`. They get the
    /// current context. No piece may be open.
    pub fn instantiate(&self, draft: &mut Draft, call: &Instruction, count: u64, next: PieceId) {
        let is_promoted = Control::of(call) == Control::IndirectCall
            && draft.function.program.constant_callee(call).is_none();
        if self.leaves_marks && !is_promoted {
            let mark = draft.add_piece();
            draft.open(mark, call.ip(), count);
            draft.emit(&[NOP]);
            draft.close(Exit::Jump(Edge { target: Target::Piece(mark + 1), count }));
        }
        let first = draft.pieces.len() as PieceId;
        draft.pieces.resize(draft.pieces.len() + self.pieces.len(), Piece::default());
        let open = |draft: &mut Draft, id, origin, count| {
            draft.open(id, origin, count);
            draft.current().inlined_at = NonZeroU64::new(call.ip());
        };
        // Rounding up keeps what ran from looking cold.
        let share = |of: u64| scale(of, count, self.calls).max(u64::from(of > 0));
        let mut late_calls: Vec<(u64, PieceId)> = Vec::new();
        for (piece, id) in self.pieces.iter().zip(first..) {
            let mut exit = piece.exit;
            for edge in exit.edges_mut() {
                edge.count = share(edge.count);
                edge.target = Target::Piece(match edge.target {
                    Target::Piece(position) => first + position,
                    Target::Entry(address) => {
                        let late = late_calls
                            .iter()
                            .find(|late| late.0 == address)
                            .map(|late| late.1)
                            .unwrap_or_else(|| {
                                late_calls.push((address, draft.add_piece()));
                                draft.pieces.len() as PieceId - 1
                            });
                        draft.pieces[late as usize].count =
                            draft.pieces[late as usize].count.saturating_add(edge.count);
                        late
                    }
                    _ => unreachable!("a template leads only to itself and to entries"),
                });
            }
            open(draft, id, piece.origin, share(piece.count));
            let start = draft.bytes.len() as u32;
            let fixups = &self.fixups[piece.fixups.start as usize..piece.fixups.end as usize];
            draft.fixups.extend(
                fixups
                    .iter()
                    .map(|fixup| Fixup { offset: fixup.offset - piece.code.start + start, ..*fixup }),
            );
            if !piece.code.is_empty() {
                draft.emit(&self.bytes[piece.code.start as usize..piece.code.end as usize]);
            }
            let returns = Exit::Jump(Edge { target: Target::Piece(next), count: share(piece.count) });
            draft.close(if matches!(exit, Exit::Stop) { returns } else { exit });
        }
        for (address, id) in late_calls {
            let count = draft.pieces[id as usize].count;
            open(draft, id, address, count);
            draft.emit_relative(&[CALL], Target::Entry(address));
            draft.close(Exit::Jump(Edge { target: Target::Piece(next), count }));
        }
    }
}

/// `count * numerator / denominator`, without overflow.
pub(super) fn scale(count: u64, numerator: u64, denominator: u64) -> u64 {
    (u128::from(count) * u128::from(numerator) / u128::from(denominator.max(1)))
        .try_into()
        .unwrap_or(u64::MAX)
}

/// The blocks to inline: from the entry, the hottest that can be inlined and still fit.
fn choose_blocks(Weighted { function, cfg, flow, .. }: &Weighted) -> Option<Vec<BlockId>> {
    let (mut chosen, mut frontier, mut room) = (Vec::new(), vec![0], MAX_SIZE);
    while let Some(hottest) = (0..frontier.len()).max_by_key(|&at| flow.blocks[frontier[at] as usize]) {
        let id = frontier.swap_remove(hottest);
        let (block, count) = (function.block(id), flow.blocks[id as usize]);
        let is_plain = |instruction: &Instruction| {
            can_inline(instruction)
                && !function.program.is_probe(instruction.ip())
                && function.parts[block.part as usize]
                    .rule_at(instruction.ip())
                    .is_some_and(|rule| rule.is_frameless())
        };
        // A bare return is smaller than the late call that would replace it.
        let is_wanted =
            block.size as usize <= LATE_CALL_SIZE || count as f64 >= flow.entries[0] as f64 * MIN_BLOCK_SHARE;
        if block.is_code()
            && block.size <= room
            && is_wanted
            && !chosen.contains(&id)
            && function.body(block).iter().all(is_plain)
        {
            room -= block.size;
            chosen.push(id);
            frontier.extend(cfg.successors(id));
        }
    }
    (!chosen.is_empty()).then_some(chosen)
}

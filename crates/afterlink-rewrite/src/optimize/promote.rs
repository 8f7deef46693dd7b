//! Promotion: a test for the usual target of an indirect branch, and a direct branch to it.

use afterlink_analysis::function::{BlockId, End, PrivateForm};
use afterlink_analysis::x86::{self, Effect, Instruction};
use afterlink_profile::IndirectCount;
use iced_x86::{Code, OpKind, Register};

use super::{Changes, Plan, Weighted};
use crate::Pass;
use crate::draft::{Draft, Edge, Exit, Form, Target};

/// How often, per million instructions, a callee or a case must run to be tested for.
const CALL_HEAT: f64 = 0.05;
const CASE_HEAT: f64 = 1.0;
/// The share that a callee must have of the calls that earlier tests leave.
const MIN_CALLEE_SHARE: f64 = 0.3;
const MAX_CALLEES: usize = 3;
const MIN_CASE_SHARE: f64 = 0.7;

/// The condition of `jne`.
pub(super) const NOT_EQUAL: u8 = 5;
const JUMP_IF_NOT_EQUAL: [u8; 2] = [0x0f, 0x80 | NOT_EQUAL];
const LEA_R11: [u8; 3] = [0x4c, 0x8d, 0x1d];
/// `mov [rsp-8], r11` and back. Some conventions do keep a value in `r11`, and this word is free: the call is
/// about to put its return address there.
const SAVE_R11: [u8; 5] = [0x4c, 0x89, 0x5c, 0x24, 0xf8];
const RESTORE_R11: [u8; 5] = [0x4c, 0x8b, 0x5c, 0x24, 0xf8];

/// The targets to test for at the indirect `call` in `block`, with their counts, likeliest first.
///
/// A test changes the flags, so the caller must see to it that they are dead.
pub(super) fn usual_callees(
    plan: &Plan,
    weighted: &Weighted,
    block: BlockId,
    call: &Instruction,
) -> Vec<(u64, u64)> {
    let mut rest = weighted.flow.blocks[block as usize];

    if !plan.runs(Pass::PromoteCalls) || !plan.is_hot(rest, CALL_HEAT) || !may_test(call) {
        return Vec::new();
    }
    let from = weighted.indirect.partition_point(|record| record.site < call.ip());
    let mut records: Vec<&IndirectCount> =
        weighted.indirect[from..].iter().take_while(|it| it.site == call.ip()).collect();
    records.sort_by_key(|record| std::cmp::Reverse(record.count));
    let usual = records.into_iter().take(MAX_CALLEES).map_while(|record| {
        let (target, count) = (record.target?, record.count.min(rest));
        let index = plan.program.outline_starting_at(target)?;
        let dominates = count as f64 >= rest as f64 * MIN_CALLEE_SHARE;
        rest -= count;
        (plan.moves[index] && !plan.program.takes_flags(target) && dominates && plan.is_hot(count, CALL_HEAT))
            .then_some((target, count))
    });
    usual.collect()
}

/// The test borrows `r11`.
fn may_test(call: &Instruction) -> bool {
    !matches!(call.segment_prefix(), Register::FS | Register::GS)
        && !Effect::on_registers(call).touches(x86::mask(Register::R11))
        && (call.memory_base() != Register::RSP || call.memory_displacement64() as i64 >= 0)
}

/// Emits the comparison of the operand of `call` with the address of the function `callee`.
pub(super) fn compare_callee(draft: &mut Draft, call: &Instruction, callee: u64) {
    let mut compare = *call;
    compare.set_has_repne_prefix(false);
    compare.set_segment_prefix(Register::None);
    match i32::try_from(callee) {
        Ok(address) if draft.function.program.binary.fixed_address => {
            compare.set_code(Code::Cmp_rm64_imm32);
            compare.set_op1_kind(OpKind::Immediate32to64);
            compare.set_immediate32to64(address.into());
            draft.emit_new(Ok(compare));
        }
        _ => {
            draft.emit(&SAVE_R11);
            draft.emit_relative(&LEA_R11, Target::Pointer(callee));
            compare.set_code(Code::Cmp_rm64_r64);
            compare.set_op1_kind(OpKind::Register);
            compare.set_op1_register(Register::R11);
            draft.emit_new(Ok(compare));
            draft.emit(&RESTORE_R11);
        }
    }
}

/// Emits the table load of `block`, after a test for its usual case if it has one.
pub(super) fn dispatch(
    plan: &Plan,
    weighted: &Weighted,
    draft: &mut Draft,
    block: BlockId,
    form: PrivateForm,
    changes: &mut Changes,
) {
    let Some((index, case, count)) = usual_case(plan, weighted, block, form) else {
        return draft.emit_table_load(form);
    };
    let function = &weighted.function;
    let (load, other) = (&function.instructions[form.load as usize], draft.add_piece());
    draft.compare_index(load.memory_index(), index);
    draft.emit_relative(&JUMP_IF_NOT_EQUAL, Target::Piece(other));
    // The register gets its value all the same: a compiler may jump through it again.
    if load.op0_kind() == OpKind::Register {
        let number = load.op0_register().number() as u8;
        let lea = [0x48 | (number >> 3) << 2, 0x8d, (number & 7) << 3 | 5, 0, 0, 0, 0];
        draft.emit_with(&lea, 3, Form::Relative(0), Target::Original(function.block(case).address));
    }
    let (context, rest) = (draft.context, draft.current().count.saturating_sub(count));
    draft.stand_at(function.block(case).part, function.block(case).address);
    draft.close(Exit::Jump(Edge { target: draft.target(case), count }));
    draft.open(other, load.ip(), rest);
    draft.context = context;
    draft.emit_table_load(PrivateForm { is_bounded: false, ..form });
    changes[Pass::PromoteCases] += 1;
}

/// The index, the block and the count of the case that `block` mostly takes.
fn usual_case(
    plan: &Plan,
    weighted: &Weighted,
    block: BlockId,
    form: PrivateForm,
) -> Option<(usize, BlockId, u64)> {
    let Weighted { function, cfg, flow, .. } = weighted;
    let End::Dispatch(dispatch) = &function.block(block).end else { return None };
    let total = flow.blocks[block as usize];
    // The counts of a junction are those of all its jumps together.
    if !plan.runs(Pass::PromoteCases)
        || !plan.is_hot(total, CASE_HEAT)
        || cfg.in_edges(dispatch.junction).len() > 1
    {
        return None;
    }
    let is_compact =
        match &function.instructions[form.load as usize..function.block(block).instructions.end as usize] {
            [_] => true,
            [load, _] => load.code() == Code::Mov_r64_rm64,
            [load, sum, _] => {
                load.code() == Code::Movsxd_r64_rm32
                    && sum.mnemonic() == iced_x86::Mnemonic::Add
                    && sum.op0_register() == load.op0_register()
            }
            _ => false,
        };
    let edge = cfg.out_edges(dispatch.junction).max_by_key(|&edge| flow.edges[edge as usize])?;
    let (case, count) = (cfg.target(edge), flow.edges[edge as usize].min(total));
    let targets = &function.tables[form.table as usize].targets;
    let mut indices = (0..targets.len()).filter(|&index| targets[index] == function.block(case).address);
    let index = indices.next().filter(|_| indices.next().is_none())?;
    (is_compact && count as f64 >= total as f64 * MIN_CASE_SHARE).then_some((index, case, count))
}

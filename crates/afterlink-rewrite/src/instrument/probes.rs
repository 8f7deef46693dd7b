//! The instruction sequences that instrumentation adds. None changes a live register, a live flag or the
//! red zone, so none needs to know a calling convention.

use afterlink_analysis::x86::{self, Instruction, Mask};
use iced_x86::{Code, OpKind, Register};

use crate::draft::{CALL, Draft, Target};

/// The bytes below the stack pointer that a function may use without moving it.
const RED_ZONE: u32 = 128;
const GS: u8 = 0x65;

/// `lea rsp, [rsp - 128]`.
fn step_over_red_zone(draft: &mut Draft) {
    draft.emit(&[0x48, 0x8d, 0x64, 0x24, 0x80]);
    draft.context.pushed = RED_ZONE;
}

/// `lea rsp, [rsp + pushed]`.
fn restore_stack(draft: &mut Draft) {
    draft.emit([[0x48, 0x8d, 0xa4, 0x24], draft.context.pushed.to_le_bytes()].as_flattened());
    draft.context.pushed = 0;
}

/// Adds one to a counter. The `gs` base selects the thread's shard.
pub(super) fn count(draft: &mut Draft, counter: u32, live_flags: Mask) {
    let unsharded = usize::from(draft.function.program.uses_gs);
    let access = |draft: &mut Draft, opcode: u8| {
        draft.emit_relative(&[GS, 0x48, opcode, 0x05][unsharded..], Target::Counter(counter));
    };
    if live_flags & !x86::CARRY == 0 {
        return access(draft, 0xff); // inc qword [counter]
    }
    step_over_red_zone(draft);
    draft.emit(&[0x50]); // push rax
    draft.context.pushed += 8;
    access(draft, 0x8b); // mov rax, [counter]
    draft.emit(&[0x48, 0x8d, 0x40, 0x01]); // lea rax, [rax + 1]
    access(draft, 0x89); // mov [counter], rax
    draft.emit(&[0x58]); // pop rax
    draft.context.pushed -= 8;
    restore_stack(draft);
}

/// Lets the runtime map the counters, and notice a new thread or process.
pub(super) fn enter(draft: &mut Draft) {
    step_over_red_zone(draft);
    draft.emit_relative(&[CALL], Target::EnterHook);
    restore_stack(draft);
}

/// Whether `branch` is a call whose operand may fault, with a landing pad for a signal handler to throw to. The
/// word below the stack pointer is then free: the call is about to put its return address there.
fn may_throw(draft: &Draft, branch: &Instruction) -> bool {
    let sites = draft.function.parts[draft.context.part as usize].call_sites();
    branch.code() == Code::Call_rm64
        && branch.op0_kind() == OpKind::Memory
        && !matches!(branch.memory_base(), Register::RSP | Register::RIP)
        && draft.context.call_site.is_some_and(|site| sites[site as usize].landing_pad.is_some())
}

/// Records where the indirect call or jump `branch` is about to go.
pub(super) fn record(draft: &mut Draft, branch: &Instruction) {
    let mut push = *branch;
    push.set_code(Code::Push_rm64);
    push.set_has_repne_prefix(false);
    if !matches!(push.segment_prefix(), Register::FS | Register::GS) {
        push.set_segment_prefix(Register::None);
    }
    if push.memory_base() == Register::RSP {
        push.set_memory_displacement64(push.memory_displacement64().wrapping_add(RED_ZONE.into()));
        push.set_memory_displ_size(8);
    }
    let site = (branch.ip() - draft.function.program.binary.image().start) as u32;
    if may_throw(draft, branch) {
        // A landing pad needs the stack pointer of the call, so the operand must fault before that changes.
        draft.emit_new(Ok(push));
        draft.context.pushed = 8;
        draft.emit(&[0x48, 0x8d, 0x64, 0x24, 0x88]); // lea rsp, [rsp - 120]
        draft.context.pushed = RED_ZONE;
    } else {
        step_over_red_zone(draft);
    }
    draft.emit_new(Ok(push));
    draft.context.pushed += 8;
    draft.emit(&[&[0x68][..], &site.to_le_bytes()].concat()); // push site
    draft.context.pushed += 8;
    draft.emit_relative(&[CALL], Target::RecordHook);
    restore_stack(draft);
}

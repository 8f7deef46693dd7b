//! Functions that treat their return address as more than a place to return to.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::decoder;

/// How many instructions of a function are searched.
const WINDOW: usize = 16;

/// Whether the function that starts with `bytes` hands out its return address, changes it, or reads through it.
pub(super) fn is_fetched(bytes: &[u8]) -> bool {
    is_handed_out(bytes) || is_used_as_pointer(bytes)
}

/// Matches `pop reg` and `mov reg, [rsp]; ret`.
fn is_handed_out(bytes: &[u8]) -> bool {
    let mut body = decoder(bytes, 0).into_iter().filter(|it| it.code() != Code::Endbr64);
    body.next().is_some_and(|first| match first.code() {
        Code::Pop_r64 => true,
        Code::Mov_r64_rm64 => {
            names(&first, Register::RSP, Some(0))
                && body.next().is_some_and(|it| it.mnemonic() == Mnemonic::Ret)
        }
        _ => false,
    })
}

/// Whether the function's first instructions read what follows the call, or step over it.
fn is_used_as_pointer(bytes: &[u8]) -> bool {
    // How far the return address lies above `rsp` and `rbp`, and the register that it was last loaded into.
    let (mut above_stack, mut above_frame, mut holder) = (Some(0), None, None);
    for it in decoder(bytes, 0).into_iter().take(WINDOW) {
        let mnemonic = it.mnemonic();
        let is_slot = names(&it, Register::RSP, above_stack) || names(&it, Register::RBP, above_frame);
        // Adding zero is a fence.
        let changes = matches!(mnemonic, Mnemonic::Mov | Mnemonic::Xchg | Mnemonic::Add | Mnemonic::Inc)
            && it.op0_kind() == OpKind::Memory
            && !it.try_immediate(1).is_ok_and(|addend| addend == 0);
        let reads = holder == Some(it.memory_base())
            && it.memory_displacement64() as i64 >= 0
            && !matches!(mnemonic, Mnemonic::Lea | Mnemonic::Nop);
        if is_slot && changes || reads {
            return true;
        }
        if !matches!(it.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch) {
            break;
        }
        let only_reads = matches!(mnemonic, Mnemonic::Push | Mnemonic::Cmp | Mnemonic::Test);
        let written = if only_reads { Register::None } else { it.op0_register().full_register() };
        let constant = it.try_immediate(1).ok().map(|it| it as i64);
        match (written, mnemonic, constant) {
            (Register::RSP, Mnemonic::Sub, Some(size)) => above_stack = above_stack.map(|it| it + size),
            (Register::RSP, ..) | (_, Mnemonic::Leave, _) => above_stack = None,
            (_, Mnemonic::Mov, _) if is_slot => holder = Some(written),
            (Register::RBP, Mnemonic::Mov, _) if it.op1_register() == Register::RSP => {
                above_frame = above_stack
            }
            (_, Mnemonic::Add | Mnemonic::Sub, Some(_)) => {}
            _ => {
                holder.take_if(|holder| *holder == written);
                above_frame.take_if(|_| written == Register::RBP);
            }
        }
        above_stack = above_stack.map(|above| above - i64::from(it.stack_pointer_increment()));
    }
    false
}

/// Whether the memory operand is the word at `offset` from `base`.
fn names(instruction: &Instruction, base: Register, offset: Option<i64>) -> bool {
    (instruction.memory_base(), instruction.memory_index()) == (base, Register::None)
        && offset == Some(instruction.memory_displacement64() as i64)
}

//! Functions that look for their own frame in a backtrace.
//!
//! Rust's `Backtrace::capture` passes on its own address, and the trace starts after the frame whose function the
//! unwinder says starts there. A copy starts elsewhere.

use iced_x86::{Code, Register};

use super::Function;
use crate::x86::{self, Instruction};

impl Function<'_> {
    /// Whether it takes its own address, in a file that may compare that with the start of a frame's function.
    pub(super) fn may_seek_own_frame(&self) -> bool {
        let takes_start = |part: &super::Part| {
            let body = &self.instructions[part.instructions.start as usize..part.instructions.end as usize];
            let starts = [self.parts[0].region.range.start, part.region.range.start];
            body.iter().filter_map(|it| self.address_taken_by(it)).any(|address| starts.contains(&address))
        };
        self.program.binary.looks_up_function_starts() && self.parts.iter().any(takes_start)
    }

    fn address_taken_by(&self, instruction: &Instruction) -> Option<u64> {
        use Register::{R12, R13, R14, R15, RBP, RBX};
        let binary = self.program.binary;
        match instruction.code() {
            // A register that outlasts calls is loaded from a slot in order to call through it several times.
            Code::Mov_r64_rm64 if [RBX, RBP, R12, R13, R14, R15].contains(&instruction.op0_register()) => {
                None
            }
            Code::Mov_r64_rm64 => binary.own_address_in(x86::rip_target(instruction)?),
            Code::Mov_rm64_imm32 if binary.fixed_address => Some(instruction.immediate(1)),
            _ => x86::loaded_address(instruction, binary.fixed_address).map(|(_, address)| address),
        }
    }
}

//! Functions that look for their own frame in a backtrace.
//!
//! Rust's `Backtrace::capture` passes on its own address, and the trace starts after the frame whose function the
//! unwinder says starts there. A copy starts elsewhere.

use afterlink_arch::{Instruction, Operand, Operation};

use super::Function;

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
        let (binary, abi) = (self.program.binary, self.program.abi);
        match instruction.operation() {
            // A register that outlasts calls is loaded from a slot in order to call through it several times.
            Operation::Move(Operand::Register(register, 8), Operand::Memory) => binary.own_address_in(
                instruction.relative_address().filter(|_| register.mask() & abi.callee_saved == 0)?,
            ),
            Operation::Move(Operand::Memory, Operand::Constant(_)) if binary.fixed_address => {
                instruction.wide_constant().filter(|_| instruction.memory().is_some_and(|it| it.size == 8))
            }
            _ => instruction.loaded_address(binary.fixed_address).map(|(_, address)| address),
        }
    }
}

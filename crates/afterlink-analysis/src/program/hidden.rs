//! Finds the instructions that a linear decode steps over.
//!
//! Data between instructions can swallow the bytes that follow it. A branch to those bytes gives them away.

use afterlink_arch::{Control, Instruction, instructions_in};
use afterlink_elf::Binary;

use super::Region;

/// What has been decoded of one region.
#[derive(Default)]
pub(super) struct Coverage {
    start: u64,
    /// Whether an instruction starts at each byte.
    starts: Vec<bool>,
    /// The targets of direct jumps.
    targets: Vec<u64>,
}

impl Coverage {
    /// Starts afresh, and keeps the memory.
    pub fn begin(&mut self, region: &Region) {
        self.start = region.range.start;
        self.starts.clear();
        self.starts.resize((region.range.end - region.range.start) as usize, false);
    }

    #[inline]
    pub fn add_start(&mut self, address: u64) {
        self.starts[(address - self.start) as usize] = true;
    }

    #[inline]
    pub fn add_target(&mut self, address: u64) {
        self.targets.push(address);
    }

    #[inline]
    pub fn add(&mut self, instruction: &Instruction, control: Control) {
        self.add_start(instruction.address());
        if let Control::Jump(target) | Control::Branch(target) = control {
            self.add_target(target);
        }
    }

    /// The instructions that jumps within the region lead to, and that have not been added.
    pub fn hidden(&mut self, binary: &Binary) -> Vec<Instruction> {
        let (mut hidden, end) = (Vec::new(), self.start + self.starts.len() as u64);
        while let Some(target) = self.targets.pop() {
            if !self.is_new(target) {
                continue;
            }
            for instruction in instructions_in(binary, target..end) {
                let control = instruction.control();
                if !self.is_new(instruction.address()) || control == Control::Invalid {
                    break;
                }
                self.add(&instruction, control);
                hidden.push(instruction);
                if !control.continues() {
                    break;
                }
            }
        }
        hidden
    }

    fn is_new(&self, address: u64) -> bool {
        self.starts.get(address.wrapping_sub(self.start) as usize) == Some(&false)
    }
}

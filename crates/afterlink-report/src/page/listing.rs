//! Disassembly, with callees by name.

use afterlink_analysis::FunctionId;
use afterlink_arch::{Control, Instruction};
use serde::Serialize;

use super::names::{Callee, Names};

/// One instruction.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Line {
    Plain(String),
    /// The text before the callee's name, and the callee.
    Transfer(String, Callee),
}

/// Lists the code of one function, or of its copy.
pub(super) struct Lister<'s, 'a> {
    names: &'s Names<'s, 'a>,
    /// The function, and the one whose copy it uses.
    own: [Option<FunctionId>; 2],
}

impl<'s, 'a> Lister<'s, 'a> {
    pub fn new(names: &'s Names<'s, 'a>, own: [Option<FunctionId>; 2]) -> Self {
        Self { names, own }
    }

    pub fn line(&self, instruction: &Instruction) -> Line {
        if let Some(callee) = instruction.branch_slot().and_then(|slot| self.names.in_slot(slot)) {
            Line::Transfer(instruction.mnemonic() + " *", callee)
        } else if let Some(callee) = self.callee(instruction) {
            Line::Transfer(instruction.mnemonic() + " ", callee)
        } else {
            Line::Plain(instruction.to_string())
        }
    }

    /// The function that `instruction` calls, or jumps to from another.
    fn callee(&self, instruction: &Instruction) -> Option<Callee> {
        let study = self.names.study;
        let target = match instruction.control() {
            Control::Call(target) => study.copies.origin(target),
            Control::Jump(target) | Control::Branch(target) => {
                let target = study.copies.origin(target);
                Some(target).filter(|&it| !self.own.contains(&study.program.function_at(it)))?
            }
            _ => return None,
        };
        Some(self.names.callee(target))
    }
}

//! Disassembly, with callees by name.

use afterlink_analysis::x86::{self, Control, Instruction};
use iced_x86::{Formatter, IntelFormatter, MemorySizeOptions};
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
    formatter: IntelFormatter,
    /// The indices of the function, and of the one whose copy it uses.
    own: [Option<usize>; 2],
}

impl<'s, 'a> Lister<'s, 'a> {
    pub fn new(names: &'s Names<'s, 'a>, own: [Option<usize>; 2]) -> Self {
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        options.set_space_after_operand_separator(true);
        options.set_memory_size_options(MemorySizeOptions::Minimal);
        Self { names, formatter, own }
    }

    pub fn line(&mut self, instruction: &Instruction) -> Line {
        let mut text = String::with_capacity(32);
        if let Some(callee) = x86::branch_slot(instruction).and_then(|slot| self.names.in_slot(slot)) {
            self.formatter.format_mnemonic(instruction, &mut text);
            return Line::Transfer(text + " *", callee);
        }
        if let Some(callee) = self.callee(instruction) {
            self.formatter.format_mnemonic(instruction, &mut text);
            return Line::Transfer(text + " ", callee);
        }
        self.formatter.format(instruction, &mut text);
        Line::Plain(text)
    }

    /// The function that `instruction` calls, or jumps to from another.
    fn callee(&self, instruction: &Instruction) -> Option<Callee> {
        let study = self.names.study;
        let target = match Control::of(instruction) {
            Control::Call(target) => study.copies.origin(target),
            Control::Jump(target) | Control::Branch(target) => {
                let target = study.copies.origin(target);
                Some(target).filter(|&it| !self.own.contains(&study.program.outline_at(it)))?
            }
            _ => return None,
        };
        Some(self.names.callee(target))
    }
}

//! Entries of the original's jump tables that the copy tests for, and then acts on without a load.

use afterlink_elf::Binary;
use iced_x86::Register;

use super::graph::{Graph, Source};
use super::offset;
use crate::fault::{Fault, Problem, require};
use crate::walk_context::Context;

/// An entry of one of the original's tables.
#[derive(Clone, Copy)]
pub struct Entry {
    /// Its distance from the value of the base register.
    pub offset: u64,
    /// Whether it holds a 32-bit offset from that value, and not an address.
    pub is_relative: bool,
}

impl Entry {
    /// Where it leads in `binary`, if that never changes.
    pub fn target(self, binary: &Binary, base: u64) -> Option<u64> {
        let address = base.wrapping_add(self.offset);
        if !self.is_relative {
            return binary.constant_pointer(address);
        }
        let bytes = address..address.checked_add(4)?;
        (binary.is_read_only(bytes.clone()) && binary.relocations_in(bytes).is_empty()).then_some(())?;
        offset(binary, address, 0, base)
    }
}

/// The claim of the test at `address`, in a piece for `origin`, that `entry` leads to `target`.
pub struct Case {
    pub address: u64,
    pub origin: u64,
    /// The load's base register, which may be `Register::None`.
    pub base: Register,
    pub entry: Entry,
    pub target: u64,
    /// Whether the target is left in a register.
    pub is_held: bool,
}

impl Case {
    /// All edges must have been added to the graph. A test that nothing reaches passes.
    pub(super) fn check(&self, context: &Context, graph: &mut Graph) -> Result<(), Fault> {
        let fault = |problem: Problem| problem.between(self.address, self.origin);
        let base = match graph.guess(self.address, self.base) {
            None => return Ok(()),
            Some(Source::Constant(base)) if graph.prove(self.address, self.base, base) => base,
            Some(_) => return Err(fault(Problem::TableBase)),
        };
        let leads_there = |binary| self.entry.target(binary, base) == Some(self.target);
        // If the entry is a redirected pointer, its old value must not get into a register.
        let holds = leads_there(context.input) && (!self.is_held || leads_there(context.output));
        require(holds, fault(Problem::Case))
    }
}

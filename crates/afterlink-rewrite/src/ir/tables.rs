//! Private jump tables, which lead to a copy's own blocks.

use afterlink_analysis::function::PrivateDispatch;
use afterlink_arch::{Instruction, Register, TableKind};
use afterlink_elf::InputAddress;

use super::{Body, Op, TableId, Target};

/// A copy's own version of a table.
#[derive(Clone, Debug)]
pub(crate) struct PrivateTable {
    /// Its index in the function's tables.
    pub source: u32,
    /// The original's address.
    pub original: InputAddress,
    /// Entries are offsets from this address. With `None` they are addresses, or offsets from the table.
    pub base: Option<InputAddress>,
    pub counts_from_itself: bool,
    /// The word from which code must load the base, if the base is not the original table.
    pub base_slot: Option<InputAddress>,
    pub entries: Vec<Target>,
}

impl PrivateTable {
    pub fn entry_size(&self) -> u64 {
        if self.base.is_some() || self.counts_from_itself { TableKind::Relative } else { TableKind::Absolute }
            .entry_size()
    }

    pub fn size(&self) -> u64 {
        self.entries.len() as u64 * self.entry_size()
    }
}

impl Body<'_, '_> {
    /// The private table for a dispatch, which is made when the first one asks.
    pub(super) fn private_table(&mut self, dispatch: PrivateDispatch) -> TableId {
        if let Some(id) = self.tables.ids().rfind(|&id| self.tables[id].source == dispatch.table) {
            return id;
        }
        let (function, table) = (self.function, &self.function.tables[dispatch.table as usize]);
        let original = InputAddress(table.address);
        let (base, base_slot) = match table.kind {
            TableKind::Relative => (Some(original), None),
            TableKind::FromLabel(_) => (None, None),
            TableKind::Absolute if function.program.binary.fixed_address => (None, None),
            // A table of addresses would need relocations and a writable page. Offsets from the original's first
            // entry, which the loader relocates anyway, need neither.
            TableKind::Absolute => (Some(InputAddress(table.targets[0])), Some(original)),
        };
        let entries = self.all_entries(dispatch.table);
        let counts_from_itself = matches!(table.kind, TableKind::FromLabel(_));
        let mut private =
            PrivateTable { source: dispatch.table, original, base, counts_from_itself, base_slot, entries };
        if !dispatch.is_bounded {
            // The guard sends any index past the last copied target to the original, so those need no entries.
            let last = private.entries.iter().rposition(|entry| matches!(entry, Target::Block(_)));
            private.entries.truncate(last.unwrap_or(0) + 1);
        }
        self.tables.push(private)
    }

    /// Gives `table` an entry for each of its original's, so that it needs no guard of its own.
    pub fn complete_table(&mut self, table: TableId) {
        self.tables[table].entries = self.all_entries(self.tables[table].source);
    }

    /// Where each entry of the function's table `source` leads.
    fn all_entries(&self, source: u32) -> Vec<Target> {
        let entries = self.function.tables[source as usize].targets.iter().map(|&address| {
            let block = self.function.block_at(address);
            block.map_or(Target::Original(InputAddress(address)), |block| self.target(block))
        });
        entries.collect()
    }

    /// The register in which `instruction` puts the address of one of the function's tables. The checker follows that
    /// address to each dispatch, through registers alone and from no entry.
    pub fn table_base_set_by(&self, instruction: &Instruction) -> Option<Register> {
        let tables = Some(&self.function.tables).filter(|tables| !tables.is_empty())?;
        let (register, address) = instruction.loaded_address(self.function.program.binary.fixed_address)?;
        tables.iter().any(|table| table.address == address).then_some(register)
    }

    /// The check that must come before a dispatch reads `table`, unless its index cannot lie outside.
    pub fn guard(&self, dispatch: PrivateDispatch, table: TableId) -> Option<Op> {
        let length = self.tables[table].entries.len();
        let is_whole = length == self.function.tables[dispatch.table as usize].targets.len();
        (!dispatch.is_bounded || !is_whole).then_some(Op::Guard(dispatch.load.index, length as u32))
    }
}

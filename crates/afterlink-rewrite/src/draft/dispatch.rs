//! Private jump tables.
//!
//! The base register keeps the original table's address, since original code may use it after an exit. Only
//! the load changes: its displacement makes up the distance to the private table.

use afterlink_analysis::function::{BlockId, End, PrivateForm, TableKind};
use afterlink_analysis::x86::Instruction;
use iced_x86::{Code, MemoryOperand, Register};

use super::{Draft, Form, Target, encode};

const JUMP_IF_ABOVE_OR_EQUAL: [u8; 2] = [0x0f, 0x83];

/// A copy's own version of a table.
#[derive(Clone, Debug)]
pub(crate) struct PrivateTable {
    /// Its index in the function's tables.
    source: u32,
    /// The original's address.
    pub original: u64,
    /// Entries are 32-bit offsets from this address. With `None` they are 64-bit addresses.
    pub base: Option<u64>,
    pub entries: Vec<Target>,
}

impl PrivateTable {
    pub fn size(&self) -> u64 {
        self.entries.len() as u64 * if self.base.is_some() { 4 } else { 8 }
    }
}

impl Draft<'_, '_> {
    /// The dispatch of the block that is being copied, if `instruction` is its load.
    pub fn table_load(&self, instruction: &Instruction) -> Option<PrivateForm> {
        self.dispatch.filter(|form| self.function.instructions[form.load as usize].ip() == instruction.ip())
    }

    /// Emits `cmp index, value`.
    pub fn compare_index(&mut self, index: Register, value: usize) {
        let code = if value <= i8::MAX as usize { Code::Cmp_rm64_imm8 } else { Code::Cmp_rm64_imm32 };
        self.emit_new(Instruction::with2(code, index, value as i32));
    }

    /// Emits the load of a dispatch, reading the private table.
    pub fn emit_table_load(&mut self, form: PrivateForm) {
        let function = self.function;
        let (table, mut load) =
            (&function.tables[form.table as usize], function.instructions[form.load as usize]);
        // The check sends any index past the last copied target to the original, so those need no entries.
        let index = self.tables.iter().rposition(|private| private.source == form.table);
        let is_copied =
            |&target: &u64| function.block_at(target).is_some_and(|block| self.copied[block as usize]);
        let length = match index {
            Some(index) => self.tables[index].entries.len(),
            None if form.is_bounded => table.targets.len(),
            None => table.targets.iter().rposition(is_copied).unwrap_or(0) + 1,
        };
        if !form.is_bounded || length < table.targets.len() {
            self.compare_index(load.memory_index(), length);
            self.emit_relative(&JUMP_IF_ABOVE_OR_EQUAL, Target::Original(load.ip()));
            self.bail_outs.push(load.ip());
        }
        // A table of addresses would need relocations and a writable page. Offsets from the original's first
        // entry, which the loader relocates anyway, need neither.
        let from_first_entry = table.kind == TableKind::Absolute && !function.program.binary.fixed_address;
        let base = match table.kind {
            TableKind::Relative => Some(table.address),
            TableKind::Absolute => from_first_entry.then(|| table.targets[0]),
        };
        if from_first_entry {
            load.set_code(Code::Movsxd_r64_rm32);
            load.set_memory_index_scale(4);
        }
        let index = index.unwrap_or_else(|| {
            self.tables.push(PrivateTable {
                source: form.table,
                original: table.address,
                base,
                entries: table.targets[..length].iter().map(|&target| Target::Original(target)).collect(),
            });
            self.tables.len() - 1
        });
        self.current().has_added_code = true;
        load.set_memory_displ_size(8);
        let (bytes, displacement) = encode(&load, 0);
        self.emit_with(&bytes, displacement, Form::TableShift, Target::Table(index as u32));
        if from_first_entry {
            let first_entry = MemoryOperand::with_base_displ(Register::RIP, table.address as i64);
            self.emit_new(Instruction::with2(Code::Add_r64_rm64, load.op0_register(), first_entry));
        }
    }

    /// Fills the private tables, once all blocks are copied. `route` says where the edge from a junction to
    /// one of its targets goes.
    pub fn fill_tables(&mut self, route: impl Fn(&Self, BlockId, BlockId) -> Target) {
        let function = self.function;
        let mut junctions = vec![0; function.tables.len()];
        for block in function.blocks.iter().filter(|_| !self.tables.is_empty()) {
            if let End::Dispatch(dispatch) = &block.end
                && let Some(form) = dispatch.private
            {
                junctions[form.table as usize] = dispatch.junction;
            }
        }
        for index in 0..self.tables.len() {
            let junction = junctions[self.tables[index].source as usize];
            let entries = self.tables[index].entries.iter().map(|&entry| match entry {
                Target::Original(address) if let Some(block) = function.block_at(address) => {
                    route(self, junction, block)
                }
                other => other,
            });
            self.tables[index].entries = entries.collect();
        }
    }
}

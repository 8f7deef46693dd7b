//! Constant propagation for the base registers of table loads, which compilers hoist out of loops.

use afterlink_arch::{AddressPart, Instruction, TableLoad};
use rustc_hash::FxHashMap;

use super::{BlockId, Function, Table};
use crate::Program;
use crate::values::{Value, Values};

/// Applies `instruction`, and what its callee changes.
fn step(values: &mut Values, instruction: &Instruction, program: &Program) {
    match instruction.address_part() {
        Some(AddressPart::Page(register, page)) => values.set(register, Value::Address(page)),
        Some(AddressPart::Offset { to, from, offset }) => match values.get(from) {
            Some(Value::Address(base)) => values.set(to, Value::Address(base.wrapping_add(offset))),
            _ => values.forget(to.mask()),
        },
        None => values
            .step(instruction, |value| value.address(program.binary.fixed_address).is_some_and(|it| it != 0)),
    }
    if instruction.control().is_call() {
        values.forget(!program.abi.callee_saved);
        if values.known() != 0 {
            values.forget(program.crossing_registers.changed_by(program, instruction));
        }
    }
}

/// Weakens `state` to hold for `values` too, and returns whether that changed it.
fn meet_into(values: &Values, state: &mut Option<Values>) -> bool {
    match state {
        Some(state) => state.meet(values),
        None => state.replace(values.clone()).is_none(),
    }
}

fn base_of(load: &TableLoad, values: &Values) -> Option<u64> {
    values.get(load.base?)?.address(true)
}

/// The value of the base register at each load, by block.
pub(super) struct Bases(FxHashMap<BlockId, Option<u64>>);

/// What is known at the start of each block that has been reached, and the blocks to look at again.
struct Worklist {
    states: Vec<Option<Values>>,
    pending: std::collections::BTreeSet<BlockId>,
}

impl Worklist {
    fn arrive(&mut self, block: BlockId, with: &Values) {
        if meet_into(with, &mut self.states[block as usize]) {
            self.pending.insert(block);
        }
    }
}

impl Bases {
    pub fn at(&self, block: BlockId) -> Option<u64> {
        self.0.get(&block).copied().flatten()
    }

    /// Evaluates the base of each of `loads`, given with their blocks. Edges through tables are
    /// followed as they are discovered: `table_of` names the table that a block's jump reads with a base.
    pub fn find<'t>(
        function: &Function,
        loads: &[(BlockId, TableLoad)],
        open_tables: impl Iterator<Item = &'t Table>,
        table_of: impl Fn(BlockId, Option<u64>) -> Option<&'t Table>,
    ) -> Self {
        let mut bases = FxHashMap::default();
        let mut all_local = true;
        for &(block, load) in loads {
            let mut registers = Values::default();
            let before = &function.body(function.block(block))[..load.position as usize];
            before.iter().for_each(|instruction| step(&mut registers, instruction, function.program));
            bases.insert(block, base_of(&load, &registers));
            all_local &= load.base.is_none() || base_of(&load, &registers).is_some();
        }
        if all_local {
            return Self(bases);
        }

        let mut work = Worklist { states: vec![None; function.blocks.len()], pending: Default::default() };
        let called = function.entries.iter().filter(|entry| entry.is_called).map(|entry| entry.block);
        let labels =
            open_tables.flat_map(|table| &table.targets).filter_map(|&label| function.block_at(label));
        called.chain(labels).for_each(|block| work.arrive(block, &Values::default()));
        // What each table's targets have been told, so that its many jumps need not each tell them again.
        let mut sent: FxHashMap<u64, Option<Values>> = FxHashMap::default();
        while let Some(id) = work.pending.pop_first() {
            let (block, mut registers) =
                (function.block(id), work.states[id as usize].clone().unwrap_or_default());
            let exceptions = function.parts[block.part as usize].exceptions.as_ref();
            let load = loads.binary_search_by_key(&id, |&(block, _)| block).ok().map(|at| loads[at].1);
            for (instruction, position) in function.body(block).iter().zip(0..) {
                if let Some(load) = load.filter(|load| load.position == position) {
                    bases.insert(id, base_of(&load, &registers));
                }
                let pad = exceptions
                    .and_then(|table| function.block_at(table.site_at(instruction.address())?.landing_pad?));
                if let Some(pad) = pad {
                    let mut restored = registers.clone();
                    restored.forget(!function.program.abi.callee_saved);
                    work.arrive(pad, &restored);
                }
                step(&mut registers, instruction, function.program);
            }
            if let Some(table) = load.and_then(|_| table_of(id, bases[&id])) {
                if meet_into(&registers, sent.entry(table.address).or_default()) {
                    let targets = table.targets.iter().filter_map(|&target| function.block_at(target));
                    targets.for_each(|target| work.arrive(target, &registers));
                }
            } else if !matches!(block.terminator, super::Terminator::Dispatch(_)) {
                block.successors().for_each(|next| work.arrive(next, &registers));
            }
        }
        Self(bases)
    }
}

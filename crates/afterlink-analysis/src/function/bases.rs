//! Constant propagation for the base registers of table loads, which compilers hoist out of loops.

use iced_x86::Register;
use rustc_hash::FxHashMap;

use super::{BlockId, Function, Table};
use crate::Program;
use crate::x86::{self, Control, Effect, Instruction, Mask};

/// The address in each general register; zero if it is unknown.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
struct Registers([u64; 16]);

impl Registers {
    fn forget(&mut self, mut set: Mask) {
        while set != 0 {
            self.0[set.trailing_zeros() as usize] = 0;
            set &= set - 1;
        }
    }

    /// What both agree on.
    fn meet(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|at| if self.0[at] == other.0[at] { self.0[at] } else { 0 }))
    }

    /// Weakens `state` to hold for `self` too, and returns whether that changed it.
    fn meet_into(&self, state: &mut Option<Self>) -> bool {
        let met = state.map_or(*self, |old| old.meet(self));
        state.replace(met) != Some(met)
    }

    fn step(&mut self, instruction: &Instruction, program: &Program) {
        let fixed_address = program.binary.fixed_address;
        let moved = || x86::register_move(instruction).map(|(to, from)| (to, self.0[from.number()]));
        if let Some((register, value)) = x86::loaded_address(instruction, fixed_address).or_else(moved) {
            self.0[register.number()] = value;
        } else if *self != Self::default() {
            self.forget(Effect::on_registers(instruction).writes);
            if Control::of(instruction).is_call() {
                self.forget(!x86::CALLEE_SAVED);
                if *self != Self::default() {
                    self.forget(program.crossing_registers.changed_by(program, instruction));
                }
            }
        }
    }

    fn base_of(&self, load: &Instruction) -> Option<u64> {
        let base = load.memory_base();
        base.is_gpr64().then(|| self.0[base.number()]).filter(|&value| value != 0)
    }
}

/// The value of the base register at each load, by block.
pub(super) struct Bases(FxHashMap<BlockId, Option<u64>>);

/// What is known at the start of each block that has been reached, and the blocks to look at again.
struct Worklist {
    states: Vec<Option<Registers>>,
    pending: std::collections::BTreeSet<BlockId>,
}

impl Worklist {
    fn arrive(&mut self, block: BlockId, with: &Registers) {
        if with.meet_into(&mut self.states[block as usize]) {
            self.pending.insert(block);
        }
    }
}

impl Bases {
    pub fn at(&self, block: BlockId) -> Option<u64> {
        self.0.get(&block).copied().flatten()
    }

    /// Evaluates the base of each of `loads`, given as block and instruction. Edges through tables are
    /// followed as they are discovered: `table_of` names the table that a block's jump reads with a base.
    pub fn find<'t>(
        function: &Function,
        loads: &[(BlockId, u32)],
        open_tables: impl Iterator<Item = &'t Table>,
        table_of: impl Fn(BlockId, Option<u64>) -> Option<&'t Table>,
    ) -> Self {
        let mut bases = FxHashMap::default();
        let mut all_local = true;
        for &(block, load) in loads {
            let mut registers = Registers::default();
            let before =
                &function.instructions[function.block(block).instructions.start as usize..load as usize];
            before.iter().for_each(|instruction| registers.step(instruction, function.program));
            let load = &function.instructions[load as usize];
            bases.insert(block, registers.base_of(load));
            all_local &= load.memory_base() == Register::None || registers.base_of(load).is_some();
        }
        if all_local {
            return Self(bases);
        }

        let mut work = Worklist { states: vec![None; function.blocks.len()], pending: Default::default() };
        let called = function.entries.iter().filter(|entry| entry.is_called).map(|entry| entry.block);
        let labels =
            open_tables.flat_map(|table| &table.targets).filter_map(|&label| function.block_at(label));
        called.chain(labels).for_each(|block| work.arrive(block, &Registers::default()));
        // What each table's targets have been told, so that its many jumps need not each tell them again.
        let mut sent: FxHashMap<u64, Option<Registers>> = FxHashMap::default();
        while let Some(id) = work.pending.pop_first() {
            let (block, mut registers) = (function.block(id), work.states[id as usize].unwrap_or_default());
            let exceptions = function.parts[block.part as usize].exceptions.as_ref();
            let load = loads.binary_search_by_key(&id, |&(block, _)| block).ok().map(|at| loads[at].1);
            for (instruction, index) in function.body(block).iter().zip(block.instructions.clone()) {
                if load == Some(index) {
                    bases.insert(id, registers.base_of(instruction));
                }
                let pad = exceptions
                    .and_then(|table| function.block_at(table.site_at(instruction.ip())?.landing_pad?));
                if let Some(pad) = pad {
                    let mut restored = registers;
                    restored.forget(!x86::CALLEE_SAVED);
                    work.arrive(pad, &restored);
                }
                registers.step(instruction, function.program);
            }
            if let Some(table) = load.and_then(|_| table_of(id, bases[&id])) {
                if registers.meet_into(sent.entry(table.address).or_default()) {
                    let targets = table.targets.iter().filter_map(|&target| function.block_at(target));
                    targets.for_each(|target| work.arrive(target, &registers));
                }
            } else if !matches!(block.end, super::End::Dispatch(_)) {
                block.successors().for_each(|next| work.arrive(next, &registers));
            }
        }
        Self(bases)
    }
}

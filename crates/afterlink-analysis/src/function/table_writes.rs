//! Read-only tables of labels that the program may change all the same, after `mprotect`.
//!
//! That takes a program which can lift a protection, and a table whose address is used for more than reading it.

use std::ops::Range;

use afterlink_arch::{Control, Instruction, Mask, Operand, Operation};
use rustc_hash::FxHashMap;

use super::{BlockId, Function, Terminator};
use crate::program::calls::{Callee, Search, Subject};

/// How many instructions of a callee are read to see whether it uses a register.
const CALLEE_LOOK_AHEAD: usize = 256;

/// The registers that may hold an address in the table.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Holders {
    all: Mask,
    /// Those that have not served to read it. The others may be mere leftovers of a dispatch.
    unused: Mask,
}

/// The instructions of one function that could start a write to a table.
pub(super) struct TableWrites<'f, 'a> {
    function: &'f Function<'a>,
    /// Each address that an instruction names other than to jump through it, with its block, in rising order.
    named: Vec<(u64, BlockId)>,
}

impl<'f, 'a> TableWrites<'f, 'a> {
    pub fn new(function: &'f Function<'a>) -> Self {
        let mut named = Vec::new();
        if function.program.shared_labels.is_some() {
            for (block, id) in function.blocks.iter().zip(0..) {
                for instruction in function.body(block).iter().filter(|it| !it.may_dispatch()) {
                    let addresses = addresses_in(instruction, function.program.binary.fixed_address);
                    named.extend(addresses.into_iter().flatten().map(|address| (address, id)));
                }
            }
            named.sort_unstable();
        }
        Self { function, named }
    }

    /// Whether the program may write to the table that lies at `table`.
    pub fn reach(&self, table: Range<u64>) -> bool {
        let function = self.function;
        let Some(shared) = &function.program.shared_labels else { return false };
        if shared.first_in(table.clone()).is_some() {
            return true;
        }
        let named = &self.named[self.named.partition_point(|it| it.0 < table.start)..];
        let mut pending: Vec<BlockId> =
            named.iter().take_while(|it| it.0 < table.end).map(|it| it.1).collect();
        let search = Search::new(function.program, Subject::Registers, CALLEE_LOOK_AHEAD);
        let (mut flow, mut states) = (Flow { function, table, search }, FxHashMap::<_, Holders>::default());
        while let Some(id) = pending.pop() {
            let (block, mut holders) = (function.block(id), states.get(&id).copied().unwrap_or_default());
            if function.body(block).iter().any(|instruction| flow.escapes(instruction, &mut holders))
                || block.terminator == Terminator::Outside
                    && flow.is_passed(Callee::Local(block.address), holders)
            {
                return true;
            }
            for next in block.successors().filter(|_| holders.all != 0) {
                let state = states.entry(next).or_default();
                let joined = Holders { all: state.all | holders.all, unused: state.unused | holders.unused };
                if std::mem::replace(state, joined) != joined {
                    pending.push(next);
                }
            }
        }
        false
    }
}

/// The address that the memory operand of `instruction` names, and the one that its constant may be.
fn addresses_in(instruction: &Instruction, fixed_address: bool) -> [Option<u64>; 2] {
    let absolute = instruction.memory().filter(|it| fixed_address && it.may_be_address);
    let in_operand = instruction.relative_address().or(absolute.map(|it| it.displacement as u64));
    [in_operand, instruction.wide_constant().filter(|_| fixed_address)]
}

struct Flow<'f, 'a> {
    function: &'f Function<'a>,
    table: Range<u64>,
    search: Search<'a>,
}

impl Flow<'_, '_> {
    /// Applies `instruction` to `holders`. Returns whether it does more with the table than read it.
    fn escapes(&mut self, instruction: &Instruction, holders: &mut Holders) -> bool {
        let (binary, abi) = (self.function.program.binary, self.function.program.abi);
        let [is_named, is_constant] = addresses_in(instruction, binary.fixed_address)
            .map(|address| address.is_some_and(|it| self.table.contains(&it)));
        if holders.all == 0 && !is_named && !is_constant {
            return false;
        }
        let effect = instruction.effect_on_values();
        let pointers = instruction.memory().map_or(0, |memory| memory.registers()) & holders.all;
        let mut result = 0;
        match instruction.operation() {
            Operation::LoadAddress(to) if is_named || pointers != 0 => result = to.mask(),
            Operation::Move(Operand::Register(to, 4..), from)
                if is_constant || from.mask() & holders.all != 0 =>
            {
                result = to.mask();
            }
            Operation::Move(Operand::Register(..), Operand::Memory)
            | Operation::JumpTo(Operand::Memory)
            | Operation::Compare(..)
            | Operation::Test(..) => holders.unused &= !pointers,
            _ if is_named || is_constant || effect.reads & holders.all != 0 => return true,
            _ => {}
        }
        holders.all = holders.all & !effect.always_writes | result;
        holders.unused = holders.unused & !effect.always_writes | result;

        match instruction.control() {
            Control::Return => holders.unused & abi.results != 0,
            Control::Call(_) | Control::IndirectCall | Control::IndirectJump => {
                let is_passed = self.is_passed(Callee::of(binary, instruction), *holders);
                if instruction.control().is_call() {
                    holders.all &= abi.callee_saved;
                    holders.unused &= abi.callee_saved;
                }
                is_passed && !instruction.may_dispatch()
            }
            _ => false,
        }
    }

    fn is_passed(&mut self, callee: Callee, holders: Holders) -> bool {
        let arguments = holders.all & self.function.program.abi.all_arguments();
        match callee {
            _ if arguments & holders.unused != 0 => true,
            Callee::Local(callee) if arguments != 0 => self.search.in_callee(callee, arguments).read != 0,
            _ => false,
        }
    }
}

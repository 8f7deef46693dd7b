//! Which caller-saved registers hold nothing that the program needs, so that a copy may use them for its own values.
//!
//! The ABI alone does not tell. GCC's `-fipa-ra`, `preserve_most` and assembly all keep values in such registers across
//! a call. So a register is free at a return only if the function is seen to return *garbage* in it on some path:
//! whatever a function of another file, or behind a pointer, has left there.

use std::ops::BitOr;
use std::sync::{Mutex, OnceLock};

use afterlink_arch::{
    Control, Instruction, Mask, Operand, Operation, Register, Rename, StackChange, instructions_at,
    instructions_in,
};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{Subject, sequel};
use crate::program::Behaviour::NeverReturns;
use crate::program::FunctionExtent;
use crate::{PinReason, Program};

/// How deep callees are followed for what they read, and for their garbage. The checker goes exactly as deep.
const READER_DEPTH: u8 = 3;
const GARBAGE_DEPTH: u8 = 4;
/// How many instructions are read in search of a reader, of a call, and of the return after that call.
const READER_LOOK_AHEAD: usize = 400;
const CALL_LOOK_AHEAD: usize = 1024;
const RETURN_LOOK_AHEAD: usize = 48;
/// How many are read at the start of each function, in search of a global register variable.
const ENTRY_LOOK_AHEAD: usize = 32;
/// How many functions one such search covers.
const SURVEY_TASK: usize = 4096;
/// Marks the registers of a path that has called another file. Few such callees keep them, so from there on only an
/// instruction that reads one counts as a use.
const PAST_FOREIGN: Mask = 1 << Register::LIMIT;
/// Compilers call these without saving anything, as the callee keeps all registers.
const PROFILING_HOOKS: [&[u8]; 3] = [b"mcount", b"_mcount", b"__fentry__"];

/// What becomes of the caller-saved registers between an address and the return.
#[derive(Clone, Copy, Default)]
struct Fate {
    read: Mask,
    returned: Mask,
}

enum Callee {
    Local(u64),
    /// A function of another file.
    Foreign,
    /// One behind a pointer.
    Unknown,
    /// One that may keep every register.
    Preserving,
}

/// Answers so far, by address and depth.
#[derive(Default)]
pub(crate) struct ScratchRegisters {
    fates: Mutex<FxHashMap<(u64, u8), Fate>>,
    garbage: Mutex<FxHashMap<(u64, u8), Mask>>,
    global: OnceLock<Mask>,
}

impl Program<'_> {
    /// The registers whose values may matter at `address`. `returns` holds the return addresses of the calls that are
    /// known to lead there, innermost first.
    pub fn live_registers(&self, address: u64, returns: impl Iterator<Item = u64>) -> Mask {
        let (search, mut live, mut open) = (Search::new(self), self.abi.callee_saved, Mask::MAX);
        for address in std::iter::once(address).chain(returns) {
            let fate = search.fate(address, 0);
            live |= fate.read & open;
            open &= fate.returned;
            if open == 0 {
                break;
            }
        }
        live | open
    }

    /// The registers in which the function that holds `address` may return garbage. No caller can use them.
    pub fn returned_garbage(&self, address: u64) -> Mask {
        Search::new(self).garbage(address, 0)
    }

    /// Does on all threads what the first question about live registers would do on one, while the others wait.
    pub fn survey_registers(&self) {
        let search = Search::new(self);
        let found = self
            .functions
            .par_chunks(SURVEY_TASK)
            .map(|it| search.read_as_found(it))
            .reduce(|| 0, BitOr::bitor);
        self.scratch_registers.global.get_or_init(|| found);
    }

    /// Whether an FDE starts at `address`, with the stack as a call leaves it.
    pub fn starts_frame(&self, address: u64) -> bool {
        let unwind = &self.binary.unwind;
        let fde = unwind.fde_at(address).filter(|fde| fde.range.start == address);
        fde.and_then(|fde| unwind.first_rule(fde)).is_some_and(|rule| rule.is_frameless())
    }
}

/// The lock is not held while `find` runs, since that asks for other answers.
fn cached<T: Copy>(cache: &Mutex<FxHashMap<(u64, u8), T>>, key: (u64, u8), find: impl FnOnce() -> T) -> T {
    let lock = || cache.lock().expect("nothing panics under the lock");
    let known = lock().get(&key).copied();
    known.unwrap_or_else(|| {
        let found = find();
        lock().insert(key, found);
        found
    })
}

#[derive(Clone, Copy)]
struct Search<'p> {
    program: &'p Program<'p>,
    rename: &'static dyn Rename,
}

impl<'p> Search<'p> {
    fn new(program: &'p Program<'p>) -> Self {
        Self { program, rename: program.arch.renaming() }
    }

    fn callee(self, branch: &Instruction) -> Callee {
        let binary = self.program.binary;
        if let Some(callee) = self.program.constant_callee(branch) {
            return Callee::Local(callee);
        }
        let target = branch.branch_target();
        let slot = target.map_or(branch.branch_slot(), |target| binary.stub_slot(target));
        match (slot.and_then(|slot| binary.imported_name(slot)), target) {
            (Some(name), _) if PROFILING_HOOKS.contains(&name) => Callee::Preserving,
            (Some(_), _) => Callee::Foreign,
            (None, Some(target)) => Callee::Local(target),
            (None, None) if self.rename.may_call_descriptor(branch) => Callee::Preserving,
            (None, None) => Callee::Unknown,
        }
    }

    fn fate(self, address: u64, depth: u8) -> Fate {
        cached(&self.program.scratch_registers.fates, (address, depth), || {
            let mut fate = self.follow(address, depth);
            if fate.returned & self.rename.disposable() != 0 {
                fate.returned &= !self.garbage(address, 0);
            }
            fate
        })
    }

    fn follow(self, start: u64, depth: u8) -> Fate {
        let (binary, abi) = (self.program.binary, self.program.abi);
        let volatile = ((1 << abi.register_names.len()) - 1) & !abi.callee_saved;
        // Paths that have called another file have an allowance of their own.
        let (mut fate, mut allowances, mut paths) =
            (Fate::default(), [READER_LOOK_AHEAD; 2], Paths::from(start, volatile));
        while let Some((address, marked)) = paths.pending.pop() {
            let (mut open, mut mark, mut has_set_return) = (marked & volatile, marked & PAST_FOREIGN, false);
            for instruction in instructions_at(binary, address) {
                let (operands, control) = (self.rename.operands(&instruction), instruction.control());
                let left = &mut allowances[usize::from(mark != 0)];
                // After a switch of stacks, or a return to a stored address, any code may run. The cases of the
                // function's own table may read anything too. A callee's read only its arguments.
                let is_opaque = *left == 0
                    || instruction.enters_kernel()
                    || operands.stack == StackChange::Switch
                    || has_set_return && control == Control::Return
                    || matches!(control, Control::Trap | Control::Unusual | Control::Invalid)
                    || control == Control::IndirectJump && depth == 0 && instruction.may_dispatch();
                has_set_return = match operands.stack {
                    StackChange::None => has_set_return,
                    change => change == StackChange::SetReturn,
                };
                fate.read |= open & if is_opaque && mark == 0 { volatile } else { operands.reads };
                (open, *left) = (open & !(fate.read | operands.writes), left.saturating_sub(1));
                match control {
                    _ if open == 0 || is_opaque => open = 0,
                    Control::Branch(target) => paths.add(target, open | mark),
                    Control::Return => fate.returned |= open,
                    Control::Call(_) | Control::IndirectCall => {
                        let callee = self.callee(&instruction);
                        mark |= if matches!(callee, Callee::Foreign) { PAST_FOREIGN } else { 0 };
                        let callee = self.fate_in(callee, depth);
                        fate.read |= open & callee.read;
                        open &= if sequel(binary, &instruction).is_some() { callee.returned } else { 0 };
                    }
                    Control::Jump(_) | Control::IndirectJump => match self.callee(&instruction) {
                        Callee::Local(target) => paths.add(target, open | mark),
                        other => {
                            let callee = self.fate_in(other, depth);
                            fate.read |= open & callee.read;
                            fate.returned |= open & callee.returned;
                        }
                    },
                    _ => {}
                }
                if open == 0 || !control.continues() {
                    open = 0;
                    break;
                }
            }
            fate.read |= open;
        }
        fate
    }

    fn fate_in(self, callee: Callee, depth: u8) -> Fate {
        let read = self.program.abi.all_arguments() | self.rename.hidden_arguments();
        match callee {
            // A retpoline calls a label of its own, which never returns to that call.
            Callee::Local(entry) if !self.is_function(entry) => Fate { read: Mask::MAX, returned: 0 },
            Callee::Local(entry) if depth < READER_DEPTH => self.fate(entry, depth + 1),
            _ => Fate { read, returned: !read },
        }
    }

    /// Whether `entry` starts a function that returns to the instruction after its call, or a stub that leads to one.
    fn is_function(self, entry: u64) -> bool {
        let program = self.program;
        let moves_return =
            program.region_at(entry).and_then(|it| it.pin) == Some(PinReason::UsesReturnAddress);
        program.binary.unwind.has_start_at(entry) && !moves_return
            || program.binary.stub_slot(entry).is_some()
    }

    fn garbage(self, address: u64, depth: u8) -> Mask {
        let (program, unwind) = (self.program, &self.program.binary.unwind);
        let Some(fde) = unwind.fde_at(address) else { return 0 };
        cached(&program.scratch_registers.garbage, (fde.range.start, depth), || {
            let found = self.find_garbage(fde.range.clone(), depth) & !self.global_registers();
            // Other conventions, such as `ms_abi` and `preserve_most`, show in the registers that they save.
            let is_usual = || {
                let usual = Register::all_in(program.abi.callee_saved & !program.abi.stack_pointer.mask())
                    .map(|it| program.abi.dwarf_numbers[it.index()]);
                unwind.is_function_saving_only(fde, usual.fold(0, |set, number| set | 1 << number))
            };
            if found == 0 || !is_usual() {
                return 0;
            }
            // `__regcall` returns results in these registers, and they may have come from a callee.
            found & !program.crossing_registers.taken_as_results(program, fde.range.start, found)
        })
    }

    /// The disposable registers that are no arguments, and that some function reads as it finds them. They may hold global
    /// register variables, which any function of the file must keep.
    fn global_registers(self) -> Mask {
        let program = self.program;
        *program.scratch_registers.global.get_or_init(|| {
            program.functions.chunks(SURVEY_TASK).map(|it| self.read_as_found(it)).fold(0, BitOr::bitor)
        })
    }

    fn read_as_found(self, functions: &[FunctionExtent]) -> Mask {
        let program = self.program;
        let mut search = super::Search::new(program, Subject::Registers, ENTRY_LOOK_AHEAD);
        let (candidates, mut found) = (self.rename.disposable() & !program.abi.all_arguments(), 0);
        for function in functions {
            let own = program.regions[function.regions[0] as usize].range.clone();
            let first = instructions_in(program.binary, own).take(ENTRY_LOOK_AHEAD);
            let named = first.fold(0, |set, it| set | self.rename.named_registers(&it)) & candidates & !found;
            if named != 0 && program.starts_frame(function.address) {
                found |= search.at(function.address, named).read;
            }
        }
        found
    }

    fn find_garbage(self, function: std::ops::Range<u64>, depth: u8) -> Mask {
        let (abi, disposable) = (self.program.abi, self.rename.disposable());
        let (mut found, mut written, mut stored) = (0, 0, 0);
        for instruction in instructions_in(self.program.binary, function.clone()).take(CALL_LOOK_AHEAD) {
            let open = disposable & !(found | stored);
            let surviving = match (instruction.operation(), instruction.control()) {
                _ if open == 0 => break,
                // Only a function that keeps such registers for its callers starts by pushing them.
                (Operation::Push(operand), _) if operand.mask() & disposable & !written != 0 => return 0,
                (Operation::Save(set), _) if set & disposable & !written != 0 => return 0,
                (Operation::Move(Operand::Memory, Operand::Register(register, 8)), _) => {
                    let base = instruction.memory().and_then(|memory| memory.base);
                    let is_spill = [Some(abi.stack_pointer), Some(abi.frame_pointer)].contains(&base);
                    stored |= if is_spill { register.mask() & !written } else { 0 };
                    0
                }
                _ if instruction.named_callee().and_then(|it| self.program.behaviour(it))
                    == Some(NeverReturns) =>
                {
                    0
                }
                (_, Control::Call(_) | Control::IndirectCall) => {
                    self.surviving(&instruction, &function, open)
                }
                (_, Control::Jump(target)) if !function.contains(&target) => open,
                _ => {
                    written |= self.rename.operands(&instruction).writes;
                    0
                }
            };
            if surviving != 0 {
                // A function that has the usual convention takes its callees to have it.
                let is_ordinary = written & self.rename.witnesses() != 0;
                found |= surviving & self.rename.lost_at_calls();
                found |= match self.callee(&instruction) {
                    Callee::Local(entry) if depth < GARBAGE_DEPTH => {
                        surviving & self.garbage(entry, depth + 1)
                    }
                    Callee::Foreign | Callee::Unknown if is_ordinary => surviving,
                    _ => 0,
                };
            }
        }
        found
    }

    /// Those of `set` that some path takes from `call` to a return of `function`, with no write and no other call.
    fn surviving(self, call: &Instruction, function: &std::ops::Range<u64>, set: Mask) -> Mask {
        let (mut returned, mut left, mut paths) = (0, RETURN_LOOK_AHEAD, Paths::from(call.end(), set));
        while let Some((address, mut open)) = paths.pending.pop() {
            let rest = if function.contains(&address) { address..function.end } else { continue };
            for instruction in instructions_in(self.program.binary, rest).take(left) {
                (open, left) = (open & !self.rename.operands(&instruction).writes, left - 1);
                match instruction.control() {
                    Control::Next if !instruction.enters_kernel() => continue,
                    Control::Branch(target) => {
                        paths.add(target, open);
                        continue;
                    }
                    Control::Jump(target) => paths.add(target, open),
                    Control::Return => returned |= open,
                    _ => {}
                }
                break;
            }
        }
        returned
    }
}

/// Addresses that remain to be followed, each with the registers that have not been followed from it.
struct Paths {
    pending: SmallVec<[(u64, Mask); 8]>,
    followed: FxHashMap<(u64, bool), Mask>,
}

impl Paths {
    fn from(start: u64, set: Mask) -> Self {
        Self { pending: smallvec![(start, set)], followed: FxHashMap::default() }
    }

    fn add(&mut self, address: u64, set: Mask) {
        let mark = set & PAST_FOREIGN;
        let before = self.followed.entry((address, mark != 0)).or_default();
        if set & !(*before | mark) != 0 {
            self.pending.push((address, set & !*before | mark));
            *before |= set;
        }
    }
}

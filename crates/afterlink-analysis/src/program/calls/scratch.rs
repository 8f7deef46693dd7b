//! Which caller-saved registers hold nothing that the program needs, so that a copy may use them for its own values.
//!
//! The ABI alone does not tell. GCC's `-fipa-ra`, `preserve_most` and assembly all keep values in such registers across
//! a call. So a register is free at a return only if the function is seen to return *garbage* in it on some path:
//! whatever a function of another file, or behind a pointer, has left there.

use std::sync::Mutex;

use afterlink_arch::{
    Control, Instruction, Mask, Operand, Operation, Rename, instructions_at, instructions_in,
};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::sequel;
use crate::Program;
use crate::program::Behaviour::NeverReturns;

/// How deep callees are followed for what they read, and for their garbage. The checker goes exactly as deep.
const READER_DEPTH: u8 = 3;
const GARBAGE_DEPTH: u8 = 4;
/// How many instructions are read in search of a reader, of a call, and of the return after that call.
const READER_LOOK_AHEAD: usize = 400;
const CALL_LOOK_AHEAD: usize = 1024;
const RETURN_LOOK_AHEAD: usize = 48;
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
}

impl Program<'_> {
    /// The registers whose values may matter at `address`. `returns` holds the return addresses of the calls that are
    /// known to lead there, innermost first.
    pub fn live_registers(&self, address: u64, returns: impl Iterator<Item = u64>) -> Mask {
        let Some(rename) = self.arch.renaming() else { return Mask::MAX };
        let (search, mut live, mut open) =
            (Search { program: self, rename }, self.abi.callee_saved, Mask::MAX);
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
        self.arch.renaming().map_or(0, |rename| Search { program: self, rename }.garbage(address, 0))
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

impl Search<'_> {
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
        let (mut fate, mut left, mut paths) =
            (Fate::default(), READER_LOOK_AHEAD, Paths::from(start, volatile));
        while let Some((address, mut open)) = paths.pending.pop() {
            for instruction in instructions_at(binary, address) {
                let operands = self.rename.operands(&instruction);
                fate.read |=
                    open & if left == 0 || instruction.enters_kernel() { volatile } else { operands.reads };
                (open, left) = (open & !(fate.read | operands.writes), left.saturating_sub(1));
                let control = instruction.control();
                match control {
                    _ if open == 0 => {}
                    Control::Next => {}
                    Control::Branch(target) => paths.add(target, open),
                    Control::Return => fate.returned |= open,
                    Control::Call(_) | Control::IndirectCall => {
                        let callee = self.fate_in(self.callee(&instruction), depth);
                        fate.read |= open & callee.read;
                        open &= if sequel(binary, &instruction).is_some() { callee.returned } else { 0 };
                    }
                    // The cases of the function's own table may read anything. A callee's read only its arguments.
                    Control::IndirectJump if depth == 0 && instruction.may_dispatch() => fate.read |= open,
                    Control::Jump(_) | Control::IndirectJump => match self.callee(&instruction) {
                        Callee::Local(target) => paths.add(target, open),
                        other => {
                            let callee = self.fate_in(other, depth);
                            fate.read |= open & callee.read;
                            fate.returned |= open & callee.returned;
                        }
                    },
                    Control::Trap | Control::Unusual | Control::Invalid => {
                        fate.read |= std::mem::take(&mut open)
                    }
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
            Callee::Local(entry) if depth < READER_DEPTH => self.fate(entry, depth + 1),
            Callee::Foreign => Fate { read, returned: 0 },
            _ => Fate { read, returned: !read },
        }
    }

    fn garbage(self, address: u64, depth: u8) -> Mask {
        let Some(fde) = self.program.binary.unwind.fde_at(address) else { return 0 };
        cached(&self.program.scratch_registers.garbage, (fde.range.start, depth), || {
            if self.program.starts_frame(fde.range.start) {
                self.find_garbage(fde.range.clone(), depth)
            } else {
                0
            }
        })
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
                // A function that overwrites arguments has the usual convention, and takes its callees to have it.
                let is_ordinary = written & abi.first_arguments(2) != 0;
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
    followed: FxHashMap<u64, Mask>,
}

impl Paths {
    fn from(start: u64, set: Mask) -> Self {
        Self { pending: smallvec![(start, set)], followed: FxHashMap::default() }
    }

    fn add(&mut self, address: u64, set: Mask) {
        let before = self.followed.entry(address).or_default();
        if set & !*before != 0 {
            self.pending.push((address, set & !*before));
            *before |= set;
        }
    }
}

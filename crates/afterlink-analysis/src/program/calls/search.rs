//! Follows the values of flags or registers forwards, through jumps and into callees, until they are overwritten.

use afterlink_arch::{Control, Effect, Instruction, Mask, Memory, Operand, Operation, instructions_at};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{Callee, sequel};
use crate::Program;

/// How deep callees are followed.
const MAX_DEPTH: usize = 32;

/// What the masks of a search stand for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    Flags,
    Registers,
}

/// What may become of some values.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fate {
    /// Used by an instruction.
    pub read: Mask,
    /// Stored on the stack, as is done to keep a value, to align the stack, and with unnamed arguments.
    pub saved: Mask,
    /// Still there when the function returns.
    pub returned: Mask,
    /// Not followed to the end, for lack of time.
    pub lost: Mask,
}

impl Fate {
    /// What is not shown to be unused.
    pub fn may_be_read(self) -> Mask {
        self.read | self.lost
    }
}

/// Searches that share what they learn about callees.
pub(crate) struct Search<'p> {
    program: &'p Program<'p>,
    subject: Subject,
    /// The most instructions for one search, with its callees, and how many of those are left.
    allowance: usize,
    left: usize,
    callees: FxHashMap<(u64, Mask), Fate>,
}

impl<'p> Search<'p> {
    pub fn new(program: &'p Program<'p>, subject: Subject, allowance: usize) -> Self {
        Self { program, subject, allowance, left: 0, callees: FxHashMap::default() }
    }

    /// The fate of the values that `set` holds at `address`.
    pub fn at(&mut self, address: u64, set: Mask) -> Fate {
        self.left = self.allowance;
        self.follow(address, set, 0)
    }

    /// Like [`Self::at`], for an address that is asked about often.
    pub fn in_callee(&mut self, callee: u64, set: Mask) -> Fate {
        self.left = self.allowance;
        self.enter(callee, set, 0)
    }

    fn enter(&mut self, callee: u64, set: Mask, depth: usize) -> Fate {
        if let Some(&known) = self.callees.get(&(callee, set)) {
            return known;
        }
        if depth == MAX_DEPTH {
            return Fate { lost: set, ..Fate::default() };
        }
        // A recursive call reads nothing that the outer one does not.
        self.callees.insert((callee, set), Fate { returned: set, ..Fate::default() });
        let mut fate = self.follow(callee, set, depth + 1);
        if self.subject == Subject::Flags {
            fate.returned |= fate.saved;
        } else if fate.saved != 0 {
            fate.returned |= fate.saved & self.restored_by(callee);
        }
        self.callees.insert((callee, set), fate);
        fate
    }

    fn follow(&mut self, start: u64, set: Mask, depth: usize) -> Fate {
        let binary = self.program.binary;
        let mut fate = Fate::default();
        let mut pending: SmallVec<[(u64, Mask); 4]> = smallvec![(start, set)];
        let mut followed: FxHashMap<u64, Mask> = FxHashMap::default();
        while let Some((address, mut open)) = pending.pop() {
            if self.subject == Subject::Flags && binary.plainly_sets_flags(address) {
                continue;
            }
            let mut go_to = |target: u64, open: Mask| {
                let before = followed.entry(target).or_default();
                if open & !*before != 0 {
                    pending.push((target, open & !*before));
                    *before |= open;
                }
            };
            for instruction in instructions_at(binary, address) {
                let Some(left) = self.left.checked_sub(1) else {
                    fate.lost |= open;
                    break;
                };
                self.left = left;
                let effect = self.effect(&instruction);
                let saves = self.saves(&instruction);
                fate.saved |= open & saves;
                fate.read |= open & effect.reads & !saves;
                open &= !(effect.always_writes | fate.read);
                if open == 0 {
                    break;
                }
                let control = instruction.control();
                match control {
                    Control::Next => {}
                    Control::Branch(target) | Control::Jump(target) => go_to(target, open),
                    Control::Unusual if let Some(target) = instruction.branch_target() => go_to(target, open),
                    Control::IndirectJump => match Callee::of(binary, &instruction) {
                        Callee::Local(target) => go_to(target, open),
                        other => fate.returned |= open & self.kept_by(other),
                    },
                    Control::Call(_) | Control::IndirectCall => {
                        open = self.pass_call(&instruction, open, depth, &mut fate);
                    }
                    Control::Return => fate.returned |= open,
                    Control::Trap | Control::Unusual | Control::Invalid => break,
                }
                if open == 0 || !control.continues() {
                    break;
                }
            }
        }
        fate
    }

    /// Adds what `call` does with `open` to `fate`, and returns what is left for the next instruction.
    fn pass_call(&mut self, call: &Instruction, open: Mask, depth: usize, fate: &mut Fate) -> Mask {
        let kept = match Callee::of(self.program.binary, call) {
            Callee::Local(callee) => {
                let inner = self.enter(callee, open, depth);
                fate.read |= inner.read;
                fate.lost |= inner.lost;
                if self.subject == Subject::Flags {
                    fate.saved |= inner.saved;
                }
                inner.returned
            }
            other => open & self.kept_by(other),
        };
        if kept != 0 && sequel(self.program.binary, call).is_some() { kept } else { 0 }
    }

    /// What is followed past a callee that cannot be seen. The loader's lazy binding changes the flags.
    fn kept_by(&self, callee: Callee) -> Mask {
        match (self.subject, callee) {
            (Subject::Flags, Callee::Unknown) => self.program.abi.flags,
            (Subject::Flags, _) => 0,
            (Subject::Registers, _) => self.program.abi.callee_saved,
        }
    }

    fn effect(&self, instruction: &Instruction) -> Effect {
        match self.subject {
            Subject::Flags => instruction.effect_on_flags(),
            Subject::Registers => instruction.effect_on_values(),
        }
    }

    fn saves(&self, instruction: &Instruction) -> Mask {
        let abi = self.program.abi;
        let is_on_stack =
            |memory: Memory| [Some(abi.stack_pointer), Some(abi.frame_pointer)].contains(&memory.base);
        match (self.subject, instruction.operation()) {
            (Subject::Flags, Operation::PushFlags) => abi.flags,
            (Subject::Registers, Operation::Save(set)) => set,
            (Subject::Registers, Operation::Push(Operand::Register(register, 8))) => register.mask(),
            (Subject::Registers, Operation::Move(Operand::Memory, Operand::Register(register, 8)))
                if instruction.memory().is_some_and(is_on_stack) =>
            {
                register.mask() & abi.all_arguments()
            }
            _ => 0,
        }
    }

    /// The registers that the code from `callee` to the end of its region pops.
    fn restored_by(&self, callee: u64) -> Mask {
        let end = self.program.region_at(callee).map_or(callee, |region| region.range.end);
        let body = instructions_at(self.program.binary, callee).take(self.allowance);
        body.take_while(|it| it.address() < end).fold(0, |set, instruction| match instruction.operation() {
            Operation::Pop(operand) => set | operand.mask(),
            Operation::Restore(restored) => set | restored,
            _ => set,
        })
    }
}

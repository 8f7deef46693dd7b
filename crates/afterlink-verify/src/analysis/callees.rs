//! What a function of the input does with the flags or a register that its caller has left.

use rustc_hash::{FxHashMap, FxHashSet};

use super::original::{Destination, Original};
use crate::processor::{Control, Instruction, Processor, RegisterSet, Usage};

/// Past these, a value counts as read.
const MAX_DEPTH: usize = 64;
const MAX_STEPS: usize = 1 << 18;
/// How many instructions of a function are read to see which registers it sets.
const MAX_SWEEP: usize = 512;

/// What happens to some flags, or to one register, between an address and the return.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    pub is_read: bool,
    pub is_pushed: bool,
    /// Those that may be left at the return.
    pub kept: RegisterSet,
}

impl Summary {
    pub fn is_seen(self) -> bool {
        self.is_read || self.is_pushed
    }
}

/// What the first instructions of a function do with general registers.
#[derive(Clone, Copy, Default)]
struct Sweep {
    /// Written before they are stored.
    set: RegisterSet,
    /// Stored before they are written.
    stored: RegisterSet,
    restored: RegisterSet,
    has_frame: bool,
    calls_other_file: bool,
}

/// One thread's summaries.
#[derive(Default)]
pub struct Callees {
    summaries: FxHashMap<(u64, RegisterSet), Summary>,
    destroyed: FxHashMap<u64, RegisterSet>,
}

impl Callees {
    /// What `call` does with `held`. A callee that is not known may keep the flags, and does not keep a register.
    pub fn of_call<'a, P: Processor<'a>>(
        &mut self,
        original: &mut Original<'a, P>,
        call: Control,
        held: RegisterSet,
    ) -> Summary {
        self.call(original, call, held, 0)
    }

    /// What the code from `start` on does with `held`.
    pub fn at<'a, P: Processor<'a>>(
        &mut self,
        original: &mut Original<'a, P>,
        start: u64,
        held: RegisterSet,
    ) -> Summary {
        self.search(original, start, held, 0)
    }

    fn call<'a, P: Processor<'a>>(
        &mut self,
        original: &mut Original<'a, P>,
        call: Control,
        held: RegisterSet,
        depth: usize,
    ) -> Summary {
        let entry = match original.destination(call) {
            Destination::Local(entry) => entry,
            Destination::Unknown => return Summary { kept: held & P::FLAGS, ..Summary::default() },
            Destination::OtherFile => return Summary::default(),
        };
        if let Some(&summary) = self.summaries.get(&(entry, held)) {
            return summary;
        }
        // This stands for the function while it calls itself.
        self.summaries.insert((entry, held), Summary::default());
        let mut summary = self.search(original, entry, held, depth + 1);
        if summary.is_pushed && held & P::FLAGS == 0 {
            let own = body(original, entry);
            summary.kept |= sweep(original, &own).restored & held;
        }
        self.summaries.insert((entry, held), summary);
        summary
    }

    fn search<'a, P: Processor<'a>>(
        &mut self,
        original: &mut Original<'a, P>,
        start: u64,
        held: RegisterSet,
        depth: usize,
    ) -> Summary {
        let is_flags = held & P::FLAGS != 0;
        let (mut summary, mut steps) = (Summary::default(), 0);
        if is_flags && original.input.plainly_sets_flags(start) {
            return summary;
        }
        let (mut pending, mut seen) = (Vec::new(), FxHashSet::default());
        let mut next = Some((start, held));
        while let Some((address, mut held)) = next.take().or_else(|| pending.pop()) {
            let instruction = original.at(address);
            let (reads, writes) = if is_flags {
                instruction.flag_usage()
            } else {
                let Usage { reads, always_writes, .. } = original.code.usage(&instruction);
                (reads, always_writes)
            };
            steps += 1;
            if reads & held != 0 && original.code.usage(&instruction).saves != 0 {
                summary.is_pushed = true;
            } else if reads & held != 0 || steps > MAX_STEPS || depth > MAX_DEPTH {
                return Summary { is_read: true, ..summary };
            }
            held &= !writes;
            if held == 0 {
                continue;
            }
            let control = instruction.control();
            if control.is_call() {
                let inner = self.call(original, control, held, depth);
                if inner.is_read {
                    return inner;
                }
                summary.is_pushed |= inner.is_pushed && is_flags;
                if inner.kept != 0 {
                    next = original.return_address(&instruction).map(|address| (address, inner.kept));
                }
                continue;
            }
            if let Control::Return(_) = control {
                summary.kept |= held;
            } else if let Destination::Local(target) = original.destination(control)
                && !(is_flags && original.input.plainly_sets_flags(target))
                && seen.insert((target, held))
            {
                pending.push((target, held));
            }
            next = (!control.is_final()).then_some((instruction.end(), held));
        }
        summary
    }

    /// The registers that the function that holds `address` writes before it stores them, so that no caller can
    /// rely on it to keep them. If it leaves the stack alone, the functions that it passes control to count too.
    pub fn destroyed_by<'a, P: Processor<'a>>(
        &mut self,
        original: &mut Original<'a, P>,
        address: u64,
    ) -> RegisterSet {
        let start = original.input.unwind.fde_at(address).map_or(address, |fde| fde.range.start);
        *self.destroyed.entry(start).or_insert_with(|| {
            let own = body(original, start);
            let first = sweep(original, &own);
            let mut by_others = if first.calls_other_file { !P::CALLEE_SAVED } else { 0 };
            let inside = start..own.last().map_or(start, Instruction::end);
            for target in own.iter().filter_map(|it| it.control().direct_target()) {
                if !first.has_frame && !inside.contains(&target) {
                    let helper = body(original, target);
                    by_others |= sweep(original, &helper).set;
                }
            }
            (first.set | by_others & !first.stored) & P::GENERAL & !(1 << P::STACK_POINTER)
        })
    }
}

fn sweep<'a, P: Processor<'a>>(original: &mut Original<'a, P>, body: &[P::Instruction]) -> Sweep {
    let mut sweep = Sweep::default();
    for instruction in body {
        let (usage, control) = (original.code.usage(instruction), instruction.control());
        sweep.stored |= usage.stores & !sweep.set;
        sweep.set |= usage.may_write & !sweep.stored;
        sweep.restored |= usage.restores;
        sweep.has_frame |= control == Control::Next && usage.may_write & 1 << P::STACK_POINTER != 0;
        if control.is_call() && !sweep.calls_other_file {
            let stub = control.direct_target().and_then(|callee| original.settle(callee));
            let jump = stub.map(|it| it.control()).filter(|it| !it.is_call());
            sweep.calls_other_file = original.destination(jump.unwrap_or(control)) == Destination::OtherFile;
        }
    }
    sweep
}

/// The first instructions from `start` to the end of its FDE. Without one, only up to where control cannot go on.
fn body<'a, P: Processor<'a>>(original: &mut Original<'a, P>, start: u64) -> Vec<P::Instruction> {
    let end = original.input.unwind.fde_at(start).map(|fde| fde.range.end);
    let (mut instructions, mut address) = (Vec::new(), start);
    while instructions.len() < MAX_SWEEP && end.is_none_or(|end| address < end) {
        let instruction = original.at(address);
        instructions.push(instruction);
        address = instruction.end();
        let control = instruction.control();
        if !instruction.is_valid() || (end.is_none() && (control.is_final() || control.is_call())) {
            break;
        }
    }
    instructions
}

//! What a function of the input does with the flags or a register that its caller has left.

use iced_x86::{Code, FlowControl, Instruction, InstructionInfoFactory, Register};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Destination, return_address};
use crate::decode::{Shape, Usage, flags_read, flags_written, is_argument};
use crate::original::Original;

/// Past these, a value counts as read.
const MAX_DEPTH: usize = 64;
const MAX_STEPS: usize = 1 << 18;
/// How many instructions of a function are read to see which callee-saved registers it sets.
const MAX_SWEEP: usize = 512;

/// Where a value is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Held {
    Flags(u32),
    /// A 64-bit register.
    Register(Register),
}

impl Held {
    /// One bit for each part that can be overwritten on its own.
    fn parts(self) -> u32 {
        match self {
            Self::Flags(flags) => flags,
            Self::Register(_) => 1,
        }
    }

    fn narrowed(self, parts: u32) -> Self {
        if let Self::Flags(_) = self { Self::Flags(parts) } else { self }
    }
}

/// What happens to a value between some address and the return.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    pub is_read: bool,
    pub is_pushed: bool,
    /// The parts that may be left at the return.
    pub kept: u32,
}

impl Summary {
    pub fn is_seen(self) -> bool {
        self.is_read || self.is_pushed
    }
}

/// One thread's summaries.
pub struct Callees {
    summaries: FxHashMap<(u64, Held), Summary>,
    setters: FxHashMap<(u64, Register), bool>,
    factory: InstructionInfoFactory,
}

impl Callees {
    pub fn new() -> Self {
        let (summaries, setters) = Default::default();
        Self { summaries, setters, factory: InstructionInfoFactory::new() }
    }

    /// What `call` does with `held`. A callee that is not known may keep the flags, and does not keep a register.
    pub fn of_call(&mut self, original: &mut Original, call: &Instruction, held: Held) -> Summary {
        self.call(original, call, held, 0)
    }

    /// What the code from `start` on does with `held`.
    pub fn at(&mut self, original: &mut Original, start: u64, held: Held) -> Summary {
        self.search(original, start, held, 0)
    }

    fn call(&mut self, original: &mut Original, call: &Instruction, held: Held, depth: usize) -> Summary {
        let entry = match (Destination::of(original.context.input, call), held) {
            (Destination::Local(entry), _) => entry,
            (Destination::Unknown, Held::Flags(kept)) => return Summary { kept, ..Summary::default() },
            _ => return Summary::default(),
        };
        if let Some(&summary) = self.summaries.get(&(entry, held)) {
            return summary;
        }
        // This stands for the function while it calls itself.
        self.summaries.insert((entry, held), Summary::default());
        let mut summary = self.search(original, entry, held, depth + 1);
        if let (Held::Register(register), true) = (held, summary.is_pushed) {
            let pops = |it: &Instruction| it.code() == Code::Pop_r64 && it.op0_register() == register;
            summary.kept |= u32::from(body(original, entry).iter().any(pops));
        }
        self.summaries.insert((entry, held), summary);
        summary
    }

    fn search(&mut self, original: &mut Original, start: u64, held: Held, depth: usize) -> Summary {
        let input = original.context.input;
        let (mut summary, mut steps) = (Summary::default(), 0);
        let (mut pending, mut seen) = (Vec::new(), FxHashSet::default());
        let mut next = Some((start, held.parts()));
        while let Some((address, mut parts)) = next.take().or_else(|| pending.pop()) {
            let instruction = original.code.at(address);
            let (reads, writes) = self.access(&instruction, held);
            steps += 1;
            if reads & parts != 0 && only_saves(&instruction) {
                summary.is_pushed = true;
            } else if reads & parts != 0 || steps > MAX_STEPS || depth > MAX_DEPTH {
                return Summary { is_read: true, ..summary };
            }
            parts &= !writes;
            if parts == 0 {
                continue;
            }
            if instruction.is_near_call() {
                let inner = self.call(original, &instruction, held.narrowed(parts), depth);
                if inner.is_read {
                    return inner;
                }
                summary.is_pushed |= inner.is_pushed && matches!(held, Held::Flags(_));
                if inner.kept != 0 {
                    next = return_address(input, &instruction).map(|address| (address, inner.kept));
                }
                continue;
            }
            if instruction.flow_control() == FlowControl::Return {
                summary.kept |= parts;
            } else if let Destination::Local(target) = Destination::of(input, &instruction)
                && seen.insert((target, parts))
            {
                pending.push((target, parts));
            }
            next = (!instruction.is_final()).then_some((instruction.next_ip(), parts));
        }
        summary
    }

    /// The parts of `held` that `instruction` may read, and those that it overwrites.
    fn access(&mut self, instruction: &Instruction, held: Held) -> (u32, u32) {
        match held {
            Held::Flags(_) => (flags_read(instruction), flags_written(instruction)),
            Held::Register(register) => {
                let usage = Usage::of(&mut self.factory, instruction, register);
                let is_read = usage.may_read && !instruction.ignores_value_of(register);
                (is_read.into(), usage.always_writes.into())
            }
        }
    }

    /// Whether the function that holds `address` writes the callee-saved `register` before it stores it. If it
    /// leaves the stack alone, the functions that it passes control to count too.
    pub fn sets(&mut self, original: &mut Original, address: u64, register: Register) -> bool {
        let start = original.context.input.unwind.fde_at(address).map_or(address, |fde| fde.range.start);
        if let Some(&known) = self.setters.get(&(start, register)) {
            return known;
        }
        let own = body(original, start);
        let has_frame =
            own.iter().any(|it| it.code() == Code::Push_r64 || it.op0_register() == Register::RSP);
        let mut is_set = self.first_touch_writes(&own, register);
        if is_set.is_none() && !has_frame {
            let inside = start..own.last().map_or(start, Instruction::next_ip);
            let mut helpers = own.iter().filter_map(Shape::direct_target).filter(|it| !inside.contains(it));
            is_set =
                Some(helpers.any(|it| self.first_touch_writes(&body(original, it), register) == Some(true)));
        }
        *self.setters.entry((start, register)).or_insert(is_set == Some(true))
    }

    /// Whether `body` writes `register` before it stores it; `None` if it does neither.
    fn first_touch_writes(&mut self, body: &[Instruction], register: Register) -> Option<bool> {
        for instruction in body {
            let operands =
                [instruction.op0_register(), instruction.op1_register()].map(Register::full_register);
            match instruction.code() {
                _ if !operands.contains(&register) => {}
                Code::Push_r64 => return Some(false),
                Code::Mov_rm64_r64 if operands[0] == Register::None => return Some(false),
                _ if Usage::of(&mut self.factory, instruction, register).may_write => return Some(true),
                _ => {}
            }
        }
        None
    }
}

/// Whether `instruction` pushes its operand, or spills an argument as functions with `...` do unseen.
fn only_saves(instruction: &Instruction) -> bool {
    let spills = instruction.code() == Code::Mov_rm64_r64
        && matches!(instruction.memory_base(), Register::RSP | Register::RBP)
        && is_argument(instruction.op1_register());
    spills || matches!(instruction.code(), Code::Push_r64 | Code::Pushfq)
}

/// The first instructions from `start` to the end of its FDE. Without one, only up to where control cannot go on.
fn body(original: &mut Original, start: u64) -> Vec<Instruction> {
    let end = original.context.input.unwind.fde_at(start).map(|fde| fde.range.end);
    let (mut instructions, mut address) = (Vec::new(), start);
    while instructions.len() < MAX_SWEEP && end.is_none_or(|end| address < end) {
        let instruction = original.code.at(address);
        instructions.push(instruction);
        address = instruction.next_ip();
        if instruction.is_invalid()
            || (end.is_none() && (instruction.is_final() || instruction.is_near_call()))
        {
            break;
        }
    }
    instructions
}

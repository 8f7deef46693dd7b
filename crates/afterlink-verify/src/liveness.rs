//! Whether the original can read the flags, or a register, before it writes them.

use afterlink_elf::unwind::ExceptionTable;
use iced_x86::{Code, FlowControl, Instruction, InstructionInfoFactory, Register, RflagsBits};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::calls::{Callees, Destination, Held, return_address};
pub use crate::decode::ALL_FLAGS;
use crate::decode::{Shape, Usage, flags_read, flags_written, is_argument, is_callee_saved};
use crate::original::Original;

/// The flags that `inc` changes.
pub const ALL_BUT_CARRY: u32 = ALL_FLAGS & !RflagsBits::CF;

/// The most branch targets that one search visits before it gives up.
const MAX_VISITS: usize = 1 << 18;

/// A search for flags that visits more branch targets than this is remembered.
const LONG_SEARCH: usize = 16;

/// The targets of the original's indirect jumps that have a private table, by the jump's address.
pub type KnownTables = FxHashMap<u64, Vec<u64>>;

/// The result of a search for a reader of flags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flags {
    Dead,
    /// Dead unless they are read behind an indirect jump whose table was not given.
    DeadUpToUnknownJump,
    Live,
}

/// Scratch space for searches. All searches for flags must be given the same tables.
pub struct Liveness {
    /// Addresses, each with the flags that still hold the value in question.
    pending: Vec<(u64, u32)>,
    seen: FxHashSet<(u64, u32)>,
    /// What long searches found, so that the next one in a giant function stops early.
    settled: FxHashMap<(u64, u32), Flags>,
    pub factory: InstructionInfoFactory,
    pub callees: Callees,
}

impl Liveness {
    pub fn new() -> Self {
        let (pending, seen, settled) = Default::default();
        Self { pending, seen, settled, factory: InstructionInfoFactory::new(), callees: Callees::new() }
    }

    fn restart(&mut self) {
        self.pending.clear();
        self.seen.clear();
        // Clearing takes time in proportion to the capacity, and most searches are tiny.
        self.seen.shrink_to(64);
    }

    fn follow(&mut self, address: u64, flags: u32) {
        if self.seen.insert((address, flags)) {
            self.pending.push((address, flags));
        }
    }

    /// Searches all paths from `start` for a reader of `flags`.
    pub fn flags(&mut self, original: &mut Original, tables: &KnownTables, start: u64, flags: u32) -> Flags {
        self.restart();
        self.pending.push((start, flags));
        let (input, callers) = (original.context.input, original.context.callers());
        let mut verdict = Flags::Dead;
        while let Some((mut address, mut flags)) = self.pending.pop() {
            match self.settled.get(&(address, flags)) {
                Some(Flags::Dead) => continue,
                Some(&earlier) => {
                    verdict = earlier;
                    continue;
                }
                None => {}
            }
            loop {
                let instruction = original.code.at(address);
                if flags_read(&instruction) & flags != 0 || self.seen.len() > MAX_VISITS {
                    return Flags::Live;
                }
                flags &= !flags_written(&instruction);
                if flags == 0 {
                    break;
                }
                if instruction.is_near_call() || instruction.slot().is_some() {
                    let callee = self.callees.of_call(original, &instruction, Held::Flags(flags));
                    let is_unknown = || Destination::of(input, &instruction) == Destination::Unknown;
                    if callee.is_seen() || (callers.pointers_take_flags && is_unknown()) {
                        return Flags::Live;
                    }
                    if callee.kept != 0
                        && instruction.is_near_call()
                        && let Some(next) = return_address(input, &instruction)
                    {
                        self.follow(next, callee.kept);
                    }
                    break;
                }
                if instruction.flow_control() == FlowControl::Return && callers.read_flags_after(address) {
                    return Flags::Live;
                }
                if let Some(target) = instruction.direct_target() {
                    self.follow(target, flags);
                } else if instruction.code() == Code::Jmp_rm64 {
                    match tables.get(&address) {
                        Some(targets) => targets.iter().for_each(|&target| self.follow(target, flags)),
                        None => verdict = Flags::DeadUpToUnknownJump,
                    }
                }
                if instruction.is_final() {
                    break;
                }
                address = instruction.next_ip();
                if instruction.direct_target().is_some() {
                    self.follow(address, flags);
                    break;
                }
            }
        }
        if self.seen.len() > LONG_SEARCH {
            self.settled.extend(self.seen.iter().map(|&point| (point, verdict)));
        }
        verdict
    }

    /// Whether a direct caller may read `register` after the return at `address`, or hands it on to one that does.
    fn is_read_by_callers(&mut self, original: &mut Original, address: u64, register: Register) -> bool {
        let callers = original.context.callers();
        let mut pending: Vec<u64> = callers.return_addresses(original, address).collect();
        let mut seen = FxHashSet::default();
        while let Some(next) = pending.pop() {
            if seen.insert(next) {
                let caller = self.callees.at(original, next, Held::Register(register));
                if caller.is_read {
                    return true;
                }
                if caller.kept != 0 {
                    pending.extend(callers.return_addresses(original, next));
                }
            }
        }
        false
    }

    /// Whether every path from `starts` writes some part of the 64-bit `register` before it reads any.
    pub fn is_register_dead(&mut self, original: &mut Original, starts: &[u64], register: Register) -> bool {
        use Register::*;
        self.restart();
        starts.iter().for_each(|&start| self.follow(start, 0));
        while let Some((mut address, _)) = self.pending.pop() {
            loop {
                let instruction = original.code.at(address);
                let usage = Usage::of(&mut self.factory, &instruction, register);
                let passed_on = match instruction.flow_control() {
                    _ if instruction.code() == Code::Syscall => {
                        matches!(register, RAX | RDI | RSI | RDX | R10 | R8 | R9)
                    }
                    FlowControl::Return => {
                        matches!(register, RAX | RDX) || self.is_read_by_callers(original, address, register)
                    }
                    _ => {
                        is_argument(register) && (instruction.is_call_like() || instruction.slot().is_some())
                    }
                };
                if usage.may_read || passed_on || self.seen.len() > MAX_VISITS {
                    return false;
                }
                if usage.always_writes {
                    break;
                }
                if instruction.is_near_call() || instruction.slot().is_some() {
                    let callee = self.callees.of_call(original, &instruction, Held::Register(register));
                    if callee.is_read {
                        return false;
                    }
                    // A caller that reads another register relies on the callee to keep or set it.
                    if instruction.is_near_call() && (register != RAX || callee.kept != 0) {
                        let pad = landing_pad(original, &instruction).filter(|_| is_callee_saved(register));
                        let next = return_address(original.context.input, &instruction);
                        pad.into_iter().chain(next).for_each(|next| self.follow(next, 0));
                    }
                    break;
                }
                if let Some(target) = instruction.direct_target() {
                    self.follow(target, 0);
                }
                if instruction.is_final() {
                    break;
                }
                address = instruction.next_ip();
            }
        }
        true
    }
}

fn landing_pad(original: &Original, call: &Instruction) -> Option<u64> {
    let input = original.context.input;
    ExceptionTable::read(input, input.unwind.fde_at(call.ip())?)?.site_at(call.next_ip() - 1)?.landing_pad
}

//! Whether the original can read the flags, or a register, before it writes them.

use std::collections::VecDeque;

use afterlink_binary::unwind::ExceptionTable;
use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register, RflagsBits,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::decode::{Shape, Usage, is_callee_saved};
use crate::original::Original;

/// The status flags.
pub const ALL_FLAGS: u32 =
    RflagsBits::CF | RflagsBits::PF | RflagsBits::AF | RflagsBits::ZF | RflagsBits::SF | RflagsBits::OF;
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
}

impl Liveness {
    pub fn new() -> Self {
        let (pending, seen, settled) = Default::default();
        Self { pending, seen, settled, factory: InstructionInfoFactory::new() }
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
                if instruction.is_call_like() && instruction.code() != Code::Syscall {
                    break;
                }
                // A system call keeps the flags.
                if instruction.code() != Code::Syscall {
                    if instruction.rflags_read() & flags != 0 || self.seen.len() > MAX_VISITS {
                        return Flags::Live;
                    }
                    flags &= !flags_written(&instruction);
                }
                if flags == 0 {
                    break;
                }
                if let Some(target) = instruction.direct_target() {
                    if !is_tail_call(original, address, target) {
                        self.follow(target, flags);
                    }
                } else if instruction.code() == Code::Jmp_rm64 && instruction.slot().is_none() {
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

    /// Whether anything that `call` leads to writes `register`. A compiler that can see that nothing does may
    /// keep a value there.
    fn may_overwrite(&mut self, original: &mut Original, call: &Instruction, register: Register) -> bool {
        let Some(callee) = call.direct_target() else { return true };
        let (mut pending, mut seen) = (VecDeque::from([callee]), FxHashSet::default());
        while let Some(address) = pending.pop_front().filter(|_| seen.len() < MAX_VISITS) {
            let instruction = original.code.at(address);
            if instruction.code() == Code::Call_rm64
                || instruction.slot().is_some()
                || Usage::of(&mut self.factory, &instruction, register).may_write
                || (instruction.code() == Code::Syscall && register == Register::RAX)
            {
                return true;
            }
            let next = Some(instruction.next_ip()).filter(|_| !instruction.is_final());
            pending.extend(next.into_iter().chain(instruction.direct_target()).filter(|&it| seen.insert(it)));
        }
        false
    }

    /// Whether every path from `starts` writes some part of the 64-bit `register` before it reads any.
    pub fn is_register_dead(&mut self, original: &mut Original, starts: &[u64], register: Register) -> bool {
        use Register::*;
        let is_argument = matches!(register, RDI | RSI | RDX | RCX | R8 | R9);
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
                    FlowControl::Return => matches!(register, RAX | RDX),
                    _ => is_argument && (instruction.is_call_like() || instruction.slot().is_some()),
                };
                if usage.may_read || passed_on || self.seen.len() > MAX_VISITS {
                    return false;
                }
                if usage.always_writes {
                    break;
                }
                if instruction.is_near_call() {
                    if is_callee_saved(register) || !self.may_overwrite(original, &instruction, register) {
                        after_call(original, &instruction).for_each(|next| self.follow(next, 0));
                    }
                    break;
                }
                // Following an argument into a tail-called function is exact, and so no less safe.
                if let Some(target) = instruction.direct_target()
                    && (is_argument || !is_tail_call(original, address, target))
                {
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

/// The flags that `instruction` overwrites whatever its operands hold.
fn flags_written(instruction: &Instruction) -> u32 {
    use Mnemonic::*;
    let shifts_by_register =
        matches!(instruction.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd)
            && instruction.op_kind(instruction.op_count() - 1) == OpKind::Register;
    let repeats = instruction.is_string_instruction()
        && (instruction.has_rep_prefix() || instruction.has_repne_prefix());
    if shifts_by_register || repeats { 0 } else { instruction.rflags_modified() }
}

/// Whether a jump at `site` leaves for the frameless start of another FDE.
fn is_tail_call(original: &Original, site: u64, target: u64) -> bool {
    let unwind = &original.context.input.unwind;
    original.context.fde_starts.contains(target)
        && unwind.fde_at(target).is_some_and(|fde| {
            !fde.range.contains(&site) && unwind.first_rule(fde).is_some_and(|rule| rule.is_frameless())
        })
}

/// Where the caller goes on after `call`: its landing pad, and the next instruction unless the FDE ends.
fn after_call(original: &Original, call: &Instruction) -> impl Iterator<Item = u64> + use<> {
    let input = original.context.input;
    let fde = input.unwind.fde_at(call.ip());
    let table = fde.and_then(|fde| ExceptionTable::read(input, fde));
    let pad = table.and_then(|table| table.site_at(call.next_ip() - 1)?.landing_pad);
    let next = Some(call.next_ip()).filter(|next| fde.is_none_or(|fde| fde.range.contains(next)));
    pad.into_iter().chain(next)
}

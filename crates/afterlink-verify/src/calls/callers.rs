//! What the input's callers read after a call, and what they pass to callees that are not known.

use std::sync::OnceLock;

use afterlink_elf::file::Stored;
use afterlink_elf::unwind::Fde;
use afterlink_elf::{AddressSet, Binary};
use iced_x86::{Code, FlowControl, Instruction};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::{Callees, Destination, Held, return_address};
use crate::decode::{Shape, flags_read, flags_written};
use crate::liveness::ALL_FLAGS;
use crate::original::Original;
use crate::walk_context::Context;

const MAX_INSTRUCTION_SIZE: u64 = 15;

/// The calls that a linear decode of the old code meets.
pub struct CallSites {
    all: AddressSet,
    /// Those whose flags reach a reader or a jump before the next call.
    suspects: AddressSet,
    /// Where the direct ones lead.
    targets: AddressSet,
}

impl CallSites {
    pub fn new(input: &Binary) -> Self {
        let [all, suspects, targets] = [(); 3].map(|()| AddressSet::new(input.contents()));
        Self { all, suspects, targets }
    }

    /// Takes the next instruction. `last_call` is the call whose flags it may see.
    #[inline]
    pub fn add(&self, instruction: &Instruction, last_call: &mut Option<u64>) {
        if instruction.is_near_call() {
            self.all.insert(instruction.ip());
            self.targets.insert(instruction.near_branch_target());
            *last_call = Some(instruction.ip());
        } else if let Some(call) = *last_call {
            if flags_read(instruction) != 0 || instruction.direct_target().is_some() {
                self.suspects.insert(call);
                *last_call = None;
            } else if instruction.is_final() || flags_written(instruction) & ALL_FLAGS == ALL_FLAGS {
                *last_call = None;
            }
        }
    }
}

/// What the whole input shows about the callers of its functions.
pub struct Callers {
    sites: CallSites,
    /// The returns after which a caller may read the flags.
    answering: FxHashSet<u64>,
    /// Whether that is so after a call to a function that is not known.
    all_answer: bool,
    /// Whether a function whose address is taken reads the flags of its caller.
    pub pointers_take_flags: bool,
    /// The direct calls, as target and return address, in that order.
    by_target: OnceLock<Vec<(u64, u64)>>,
}

impl Callers {
    /// `is_taken` says whether the input's instructions or plain data may hold an address.
    pub fn find(context: &Context, sites: CallSites, is_taken: impl Fn(u64) -> bool) -> Self {
        let _phase = tracing::info_span!("verify calls").entered();
        let (input, contents) = (context.input, context.input.contents());
        let scratch = || (Original::new(context), Callees::new());
        let uncalled = context.fde_starts.within(contents.clone()).filter(|&it| !sites.targets.contains(it));
        let entries: Vec<u64> = sites.targets.within(contents.clone()).chain(uncalled).collect();
        let readers = entries.par_iter().map_init(scratch, |(original, callees), &entry| {
            (entry, callees.at(original, entry, Held::Flags(ALL_FLAGS)))
        });
        let readers: Vec<_> = readers.filter(|(_, summary)| summary.is_seen()).collect();

        // Flags that are read after a call, or by its callee, may come from the calls before it.
        let all: Vec<u64> = sites.all.within(contents.clone()).collect();
        let called_readers: FxHashSet<u64> =
            readers.iter().map(|it| it.0).filter(|&entry| sites.targets.contains(entry)).collect();
        let needing = all.par_iter().enumerate().map_init(scratch, |(original, callees), (index, &site)| {
            let is_needed = sites.suspects.contains(site) && read_after(original, callees, site).is_some()
                || !called_readers.is_empty()
                    && called_readers.contains(&original.code.at(site).near_branch_target());
            is_needed.then_some(index)
        });
        let needing: Vec<usize> = needing.flatten().collect();

        let (mut original, mut callees) = scratch();
        let (mut calls, mut done) = (Vec::new(), 0);
        for index in needing {
            calls.extend(read_after(&mut original, &mut callees, all[index]));
            let before = all[done..index].iter().rev();
            calls.extend(before.map_while(|&site| read_after(&mut original, &mut callees, site)));
            done = index + 1;
        }
        let mut functions = FxHashSet::default();
        for (entry, _) in readers.into_iter().filter(|(_, summary)| summary.is_read) {
            let starts_function = |fde: &Fde| {
                fde.range.start == entry
                    && input.unwind.first_rule(fde).is_some_and(|rule| rule.is_frameless())
            };
            if input.unwind.fde_at(entry).is_some_and(starts_function) && is_plain_code(&mut original, entry)
            {
                functions.insert(entry);
            }
        }
        let is_stored = |value| match value {
            Stored::Address(target) | Stored::Symbol { own: target, .. } => functions.contains(&target),
            _ => false,
        };
        let pointers_take_flags = !functions.is_empty()
            && (functions.iter().any(|&it| is_taken(it))
                || input.relocations.iter().any(|it| is_stored(it.value)));
        let (answering, by_target) = Default::default();
        let mut callers = Self { sites, answering, all_answer: false, pointers_take_flags, by_target };
        callers.mark_returns(&mut original, &mut callees, calls);
        callers
    }

    /// Marks the returns that lead back to `calls`, and to the calls whose flags get to those returns.
    fn mark_returns(&mut self, original: &mut Original, callees: &mut Callees, mut calls: Vec<Instruction>) {
        let input = original.context.input;
        let (mut pending, mut seen) = (Vec::new(), FxHashSet::default());
        while let Some(call) = calls.pop() {
            match Destination::of(input, &call) {
                Destination::Local(entry) => pending.push(entry),
                Destination::Unknown => {
                    self.all_answer = self.all_answer || is_plain_code(original, call.ip())
                }
                Destination::OtherFile => {}
            }
            while let Some(address) = pending.pop() {
                if !seen.insert(address) {
                    continue;
                }
                let instruction = original.code.at(address);
                if instruction.flow_control() == FlowControl::Return {
                    self.answering.insert(address);
                } else if instruction.is_near_call() {
                    // Without FDEs, a function ends where another one is entered.
                    let is_entry =
                        |next: u64| self.sites.targets.contains(next) && input.unwind.fde_at(next).is_none();
                    let next = return_address(input, &instruction).filter(|&next| !is_entry(next));
                    if next.is_some_and(|next| callees.at(original, next, Held::Flags(ALL_FLAGS)).kept != 0) {
                        calls.push(instruction);
                    }
                    pending.extend(next);
                } else {
                    if let Destination::Local(target) = Destination::of(input, &instruction) {
                        pending.push(target);
                    }
                    pending.extend(Some(instruction.next_ip()).filter(|_| !instruction.is_final()));
                }
            }
        }
    }

    /// Whether a caller may read the flags that are left by the return at `address`.
    pub fn read_flags_after(&self, address: u64) -> bool {
        self.all_answer || self.answering.contains(&address)
    }

    /// Whether a call ends at `address`.
    pub fn is_return_address(&self, original: &mut Original, address: u64) -> bool {
        let mut near = self.sites.all.within(address.saturating_sub(MAX_INSTRUCTION_SIZE)..address);
        near.any(|site| original.code.at(site).next_ip() == address)
    }

    /// The return addresses of the direct calls into the FDE that holds `address`.
    pub fn return_addresses(&self, original: &mut Original, address: u64) -> impl Iterator<Item = u64> {
        let input = original.context.input;
        let by_target = self.by_target.get_or_init(|| {
            let calls = self.sites.all.within(input.contents()).map(|site| original.code.at(site));
            let direct = calls.filter(|call| call.code() == Code::Call_rel32_64);
            let mut calls: Vec<_> = direct
                .filter_map(|call| Some((call.near_branch64(), return_address(input, &call)?)))
                .collect();
            calls.sort_unstable();
            calls
        });
        let range = input.unwind.fde_at(address).map_or(0..0, |fde| fde.range.clone());
        let rest = &by_target[by_target.partition_point(|&(target, _)| target < range.start)..];
        rest.iter().take_while(move |(target, _)| range.contains(target)).map(|&(_, next)| next)
    }
}

/// The call at `site`, if the flags that it leaves may be read.
fn read_after(original: &mut Original, callees: &mut Callees, site: u64) -> Option<Instruction> {
    let call = original.code.at(site);
    let next = return_address(original.context.input, &call)?;
    callees.at(original, next, Held::Flags(ALL_FLAGS)).is_seen().then_some(call)
}

/// Whether `address` lies in an FDE that holds no data, which could read as any instruction.
fn is_plain_code(original: &mut Original, address: u64) -> bool {
    let Some(fde) = original.context.input.unwind.fde_at(address) else { return false };
    let mut next = fde.range.start;
    while next < fde.range.end {
        let instruction = original.code.at(next);
        if instruction.is_invalid() {
            return false;
        }
        next = instruction.next_ip();
    }
    next == fde.range.end
}

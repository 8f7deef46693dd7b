//! What the input's callers read after a call, and what they pass to callees that are not known.

use std::sync::OnceLock;

use afterlink_elf::file::Stored;
use afterlink_elf::{AddressSet, Binary};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::callees::Callees;
use super::original::{Destination, Original};
use crate::context::Context;
use crate::processor::{Control, Instruction, Processor, RegisterSet, Target, members};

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
        let [all, suspects, targets] = [(); 3].map(|()| AddressSet::new(input.code.span.clone()));
        Self { all, suspects, targets }
    }

    /// Takes the next instruction. `last_call` is the call whose flags it may see. Returns whether one is left.
    #[inline]
    pub fn add<'a, P: Processor<'a>>(
        &self,
        instruction: &P::Instruction,
        last_call: &mut Option<u64>,
    ) -> bool {
        let control = instruction.control();
        if let Control::Call(target) = control {
            self.all.insert(instruction.address());
            if let Target::Direct(callee) = target {
                self.targets.insert(callee);
            }
            *last_call = Some(instruction.address());
        } else if let Some(call) = *last_call {
            let (reads, writes) = instruction.flag_usage();
            if reads != 0 || control.direct_target().is_some() {
                self.suspects.insert(call);
                *last_call = None;
            } else if control.is_final() || writes == P::FLAGS {
                *last_call = None;
            }
        }
        last_call.is_some()
    }
}

/// What the whole input shows about the callers of its functions.
pub struct Callers {
    sites: CallSites,
    /// The returns after which a caller may read the flags.
    answering: FxHashSet<u64>,
    /// Whether that is so after a call to a function that is not known.
    all_answer: bool,
    /// The flags of its caller that a function whose address is taken may read.
    pub(super) read_through_pointers: RegisterSet,
    /// The direct calls, as target and return address, in that order.
    by_target: OnceLock<Vec<(u64, u64)>>,
}

impl Callers {
    /// `is_taken` says whether the input's instructions or plain data may hold an address.
    pub fn find<'a, P: Processor<'a>>(
        context: &'a Context<'a>,
        sites: CallSites,
        is_taken: impl Fn(u64) -> bool,
    ) -> Self {
        let _phase = tracing::info_span!("verify calls").entered();
        let (input, contents) = (context.input, context.input.contents());
        let scratch = || (Original::<P>::new(context), Callees::default());
        let uncalled =
            input.unwind.fdes.iter().map(|fde| fde.range.start).filter(|&it| !sites.targets.contains(it));
        let entries: Vec<u64> = sites.targets.within(contents.clone()).chain(uncalled).collect();
        let readers = entries
            .par_iter()
            .map_init(scratch, |(original, callees), &entry| (entry, callees.at(original, entry, P::FLAGS)));
        let readers: Vec<_> = readers.filter(|(_, summary)| summary.is_seen()).collect();

        // Flags that are read after a call, or by its callee, may come from the calls before it.
        let all: Vec<u64> = sites.all.within(contents).collect();
        let called_readers: FxHashSet<u64> =
            readers.iter().map(|it| it.0).filter(|&entry| sites.targets.contains(entry)).collect();
        let needing = all.par_iter().enumerate().map_init(scratch, |(original, callees), (index, &site)| {
            let is_needed = sites.suspects.contains(site) && read_after(original, callees, site).is_some()
                || !called_readers.is_empty()
                    && original
                        .at(site)
                        .control()
                        .direct_target()
                        .is_some_and(|it| called_readers.contains(&it));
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
        let mut functions = FxHashMap::default();
        for (entry, summary) in readers {
            if summary.is_read && original.starts_function(entry) && original.function_at(entry).is_some() {
                let read =
                    members(P::FLAGS).filter(|flag| callees.at(&mut original, entry, 1 << flag).is_read);
                functions.insert(entry, read.map(|flag| 1 << flag).sum::<RegisterSet>());
            }
        }
        let mut read_through_pointers = 0;
        if !functions.is_empty() {
            let stored = input.relocations.iter().filter_map(|relocation| match relocation.value {
                Stored::Address(target) | Stored::Symbol { own: target, .. } => Some(target),
                _ => None,
            });
            for address in functions.keys().copied().filter(|&it| is_taken(it)).chain(stored) {
                read_through_pointers |= functions.get(&address).unwrap_or(&0);
            }
        }
        let (answering, by_target) = Default::default();
        let mut callers = Self { sites, answering, all_answer: false, read_through_pointers, by_target };
        callers.mark_returns(&mut original, &mut callees, calls);
        callers
    }

    /// Marks the returns that lead back to `calls`, and to the calls whose flags get to those returns.
    fn mark_returns<'a, P: Processor<'a>>(
        &mut self,
        original: &mut Original<'a, P>,
        callees: &mut Callees,
        mut calls: Vec<P::Instruction>,
    ) {
        let (mut pending, mut seen) = (Vec::new(), FxHashSet::default());
        while let Some(call) = calls.pop() {
            match original.destination(call.control()) {
                Destination::Local(entry) => pending.push(entry),
                Destination::Unknown => {
                    self.all_answer = self.all_answer || original.function_at(call.address()).is_some();
                }
                Destination::OtherFile => {}
            }
            while let Some(address) = pending.pop() {
                if !seen.insert(address) {
                    continue;
                }
                let instruction = original.at(address);
                match instruction.control() {
                    Control::Return(_) => {
                        self.answering.insert(address);
                    }
                    Control::Call(_) => {
                        // Without FDEs, a function ends where another one is entered.
                        let unwind = &original.input.unwind;
                        let is_entry =
                            |next| self.sites.targets.contains(next) && unwind.fde_at(next).is_none();
                        let next = original.return_address(&instruction).filter(|&next| !is_entry(next));
                        if next.is_some_and(|next| callees.at(original, next, P::FLAGS).kept != 0) {
                            calls.push(instruction);
                        }
                        pending.extend(next);
                    }
                    control => {
                        if let Destination::Local(target) = original.destination(control) {
                            pending.push(target);
                        }
                        pending.extend(Some(instruction.end()).filter(|_| !control.is_final()));
                    }
                }
            }
        }
    }

    /// Whether a caller may read the flags that are left by the return at `address`.
    pub(super) fn read_flags_after(&self, address: u64) -> bool {
        self.all_answer || self.answering.contains(&address)
    }

    /// Whether a call ends at `address`.
    pub(super) fn is_return_address<'a, P: Processor<'a>>(
        &self,
        original: &mut Original<'a, P>,
        address: u64,
    ) -> bool {
        let mut near = self.sites.all.within(address.saturating_sub(P::MAX_INSTRUCTION_SIZE)..address);
        near.any(|site| original.at(site).end() == address)
    }

    /// The return addresses of the direct calls into the FDE that holds `address`.
    pub(super) fn return_addresses<'a, P: Processor<'a>>(
        &self,
        original: &mut Original<'a, P>,
        address: u64,
    ) -> Vec<u64> {
        let input = original.input;
        let by_target = self.by_target.get_or_init(|| {
            let mut calls = Vec::new();
            for site in self.sites.all.within(input.contents()) {
                let call = original.at(site);
                calls.extend(call.control().direct_target().zip(original.return_address(&call)));
            }
            calls.sort_unstable();
            calls
        });
        let range = input.unwind.fde_at(address).map_or(0..0, |fde| fde.range.clone());
        let rest = &by_target[by_target.partition_point(|&(target, _)| target < range.start)..];
        rest.iter().take_while(|(target, _)| range.contains(target)).map(|&(_, next)| next).collect()
    }
}

/// The call at `site`, if the flags that it leaves may be read.
fn read_after<'a, P: Processor<'a>>(
    original: &mut Original<'a, P>,
    callees: &mut Callees,
    site: u64,
) -> Option<P::Instruction> {
    let call = original.at(site);
    let next = original.return_address(&call)?;
    callees.at(original, next, P::FLAGS).is_seen().then_some(call)
}

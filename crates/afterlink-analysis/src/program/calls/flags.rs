//! Finds the functions that take flags from their callers, and those that hand flags back.
//!
//! Both are rare. The scan names the calls that are worth a look, and the work spreads only from what is found.

use afterlink_arch::{Abi, Control, Instruction, Mask, instructions_at, instructions_in};
use afterlink_elf::Plain;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::search::Fate;
use super::{Callee, Search, Subject, sequel};
use crate::program::{Behaviour, Region};
use crate::{FunctionId, Program};

/// The most instructions for one search. Compilers set up large tables with thousands of moves in a row.
const LOOK_AHEAD: usize = 1 << 16;
/// Searches per task. The number is fixed, so that results do not depend on the threads.
const CHUNK: usize = 1024;

/// Watches a linear decode for calls whose flags may be read.
#[derive(Default)]
pub(crate) struct CallWatcher {
    /// The last call, until its flags are overwritten.
    call: Option<u64>,
}

impl CallWatcher {
    /// Adds the last call to `suspects` if its flags reach a reader or a jump. Those that reach only another call
    /// or a return are found from the other end.
    #[inline]
    pub fn step(&mut self, instruction: &Instruction, control: Control, abi: &Abi, suspects: &mut Vec<u64>) {
        if control.is_call() {
            self.call = Some(instruction.address());
        } else if let Some(call) = self.call {
            let effect = instruction.effect_on_flags();
            let goes_elsewhere = !matches!(control, Control::Next | Control::Return | Control::Trap);
            if effect.reads != 0 || goes_elsewhere {
                suspects.push(call);
            }
            if effect.reads != 0 || control != Control::Next || effect.always_writes == abi.flags {
                self.call = None;
            }
        }
    }

    /// Whether the flags of a call are still there.
    pub fn is_watching(&self) -> bool {
        self.call.is_some()
    }

    /// Takes an instruction that was only skimmed.
    #[inline]
    pub fn pass(&mut self, plain: Plain) {
        self.call = self.call.filter(|_| !plain.sets_flags);
    }

    /// Ends a region, from which control may run into the next.
    pub fn finish(self, suspects: &mut Vec<u64>) {
        suspects.extend(self.call);
    }
}

/// The status flags that are live where functions meet.
#[derive(Default)]
pub(crate) struct CrossingFlags {
    /// The entries that read flags, and which.
    readers: FxHashMap<u64, Mask>,
    /// What a function that a pointer leads to may read.
    pub read_through_pointers: Mask,
    /// The functions whose callers may read flags.
    answering: FxHashSet<FunctionId>,
    /// Whether that holds for a callee that is not known, and so for any function.
    all_answer: bool,
}

impl CrossingFlags {
    /// `suspects` come from a [`CallWatcher`], and `pointed_to` are the addresses that may be in pointers.
    pub fn find(program: &Program, suspects: &[u64], pointed_to: impl Iterator<Item = u64>) -> Self {
        let mut found = Self::default();
        found.find_readers(program, pointed_to);
        if found.read_through_pointers != 0 {
            // Any call may come just before one through such a pointer.
            return Self { all_answer: true, ..found };
        }
        let is_read = |search: &mut Search, site: u64| {
            let call = instructions_at(program.binary, site).next();
            call.is_some_and(|call| seen(fate_after(program, search, &call)) != 0)
        };
        let mut sites = search_each(program, suspects, |search, site| is_read(search, site).then_some(site));
        let to_readers =
            program.branches.par_iter().filter(|it| it.is_call && found.readers.contains_key(&it.target));
        sites.par_extend(to_readers.map(|call| call.site));

        let mut pending: Vec<FunctionId> =
            sites.into_iter().filter_map(|site| program.function_at(site)).collect();
        pending.sort_unstable();
        pending.dedup();
        let mut search = Search::new(program, Subject::Flags, LOOK_AHEAD);
        while let Some(function) = pending.pop().filter(|_| !found.all_answer) {
            for &region in &program.functions[function].regions {
                let region = &program.regions[region as usize];
                for callee in found.answering_callees(program, &mut search, function, region) {
                    match callee {
                        Callee::Local(address) => {
                            pending.extend(
                                program.function_at(address).filter(|&it| found.answering.insert(it)),
                            );
                        }
                        Callee::Unknown => found.all_answer = true,
                        Callee::Foreign => {}
                    }
                }
            }
        }
        found
    }

    fn find_readers(&mut self, program: &Program, pointed_to: impl Iterator<Item = u64>) {
        let entered = &program.targets.entered;
        let starts =
            program.regions.iter().map(|region| region.range.start).filter(|&it| !entered.contains(it));
        let entries: Vec<u64> = entered.within(program.binary.contents()).chain(starts).collect();
        let readers = search_each(program, &entries, |search, entry| {
            let fate = search.at(entry, program.abi.flags);
            (seen(fate) != 0).then_some((entry, fate))
        });
        self.readers = readers.iter().map(|&(entry, fate)| (entry, seen(fate))).collect();

        // A routine that only keeps the flags for its caller takes no argument in them.
        let takes_flags = |(entry, fate): &(u64, Fate)| fate.read != 0 && starts_function(program, *entry);
        let functions: FxHashMap<u64, Fate> = readers.into_iter().filter(takes_flags).collect();
        if !functions.is_empty() {
            self.read_through_pointers =
                pointed_to.filter_map(|address| functions.get(&address)).fold(0, |set, fate| set | fate.read);
        }
    }

    /// The callees whose flags may be read, among those of `region`, which is part of `function`.
    fn answering_callees(
        &self,
        program: &Program,
        search: &mut Search,
        function: FunctionId,
        region: &Region,
    ) -> Vec<Callee> {
        let answers = self.answering.contains(&function);
        let (mut callees, mut runs_on) = (Vec::new(), false);
        for instruction in instructions_in(program.binary, region.range.clone()) {
            let control = instruction.control();
            let is_read = match control {
                Control::Call(_) | Control::IndirectCall => {
                    let fate = fate_after(program, search, &instruction);
                    seen(fate) != 0 || (answers && fate.returned != 0)
                }
                Control::IndirectJump => {
                    answers && program.behaviour(region.range.start) != Some(Behaviour::NeverReturns)
                }
                Control::Jump(target) | Control::Branch(target) => answers && !region.range.contains(&target),
                _ => false,
            };
            if is_read {
                callees.push(past_stub(program, Callee::of(program.binary, &instruction)));
            }
            runs_on = control.continues() && !control.is_call();
        }
        if answers && runs_on {
            callees.push(Callee::Local(region.padded_end));
        }
        // Data can read as anything.
        if callees.contains(&Callee::Unknown) && holds_data(program, region) {
            callees.retain(|&callee| callee != Callee::Unknown);
        }
        callees
    }

    /// What the function at `entry` reads before it writes it.
    pub fn read_at(&self, entry: u64) -> Mask {
        self.readers.get(&entry).copied().unwrap_or(0)
    }

    /// What the function that `branch` calls or jumps to may read.
    pub fn read_by_callee(&self, program: &Program, branch: &Instruction) -> Mask {
        if self.readers.is_empty() {
            return 0;
        }
        match Callee::of(program.binary, branch) {
            Callee::Local(entry) => self.read_at(entry),
            Callee::Foreign => 0,
            Callee::Unknown => self.read_through_pointers,
        }
    }

    /// What the callers of the function that holds `address` may read.
    pub fn read_by_callers(&self, program: &Program, address: u64) -> Mask {
        let answers = self.all_answer
            || !self.answering.is_empty()
                && program.function_at(address).is_some_and(|it| self.answering.contains(&it));
        if answers { program.abi.flags } else { 0 }
    }
}

fn search_each<T: Send>(
    program: &Program,
    addresses: &[u64],
    look: impl Fn(&mut Search, u64) -> Option<T> + Sync,
) -> Vec<T> {
    let chunks = addresses.par_chunks(CHUNK).flat_map_iter(|chunk| {
        let (mut search, look) = (Search::new(program, Subject::Flags, LOOK_AHEAD), &look);
        chunk.iter().filter_map(move |&address| look(&mut search, address))
    });
    chunks.collect()
}

/// All stubs are one function, so one of them must not stand for its own callee.
fn past_stub(program: &Program, callee: Callee) -> Callee {
    match callee {
        Callee::Local(stub) if program.is_stub(stub) => {
            let jump = instructions_at(program.binary, stub)
                .take(program.abi.stub_length)
                .find(|it| !it.control().continues());
            match jump.map(|jump| Callee::of(program.binary, &jump)) {
                Some(Callee::Local(own)) if !program.is_stub(own) => Callee::Local(own),
                _ => Callee::Foreign,
            }
        }
        other => other,
    }
}

fn fate_after(program: &Program, search: &mut Search, call: &Instruction) -> Fate {
    sequel(program.binary, call).map_or(Fate::default(), |next| search.at(next, program.abi.flags))
}

fn seen(fate: Fate) -> Mask {
    fate.may_be_read() | fate.saved
}

/// Whether a call could lead to `address`, unlike to a label or to data.
fn starts_function(program: &Program, address: u64) -> bool {
    let unwind = &program.binary.unwind;
    program.region_at(address).is_some_and(|region| {
        let is_frameless =
            |fde: u32| unwind.first_rule(&unwind.fdes[fde as usize]).is_some_and(|it| it.is_frameless());
        let is_named = || program.binary.symbols_at(address).iter().any(|symbol| symbol.is_function);
        let is_start = region.range.start == address;
        region.fde.map_or_else(
            || is_named() || is_start && region.pin.is_none(),
            |fde| is_start && is_frameless(fde),
        ) && !holds_data(program, region)
    })
}

fn holds_data(program: &Program, region: &Region) -> bool {
    instructions_in(program.binary, region.range.clone()).any(|it| it.control() == Control::Invalid)
}

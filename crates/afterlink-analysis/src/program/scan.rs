//! The one pass over every instruction in the file. It notes all that refers to code, since a patch is
//! safe only if nothing reaches the bytes under it.

use std::ops::Range;

use afterlink_arch::{Abi, Control, Idiom, Instruction};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::calls::CallWatcher;
use super::escapes::Escape;
use super::hidden::Coverage;
use super::imports::Behaviour;
use super::pointers::Pointer;
use super::regions::Region;
use super::self_reading::Tracker;
use super::sweep::sweep;
use super::{DirectBranch, PinReason};
use afterlink_elf::{AddressSet, Binary};

/// Regions per task: enough to make the per-task lists cheap.
const CHUNK: usize = 256;

/// What one region's own instructions show.
#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    pub pin: Option<PinReason>,
    /// Control may leave by a return, an indirect jump or the end of the region.
    pub leaves: bool,
    /// Its last instruction may be followed by the next region's first.
    pub falls_through: bool,
    pub has_indirect_jump: bool,
    /// It has an indirect call or jump of any kind, also one through a slot.
    pub has_indirect_branch: bool,
    pub has_system_call: bool,
    /// Its first instructions fetch the return address, to compute with or to read through.
    pub fetches_return_address: bool,
}

/// An address that an instruction computes.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    pub region: u32,
    pub target: u64,
}

/// All that the scan found, by rising address of the instruction.
#[derive(Default)]
pub(super) struct Findings {
    pub facts: Vec<Facts>,
    /// Calls, and jumps that leave their region.
    pub branches: Vec<DirectBranch>,
    /// Relative addresses of code.
    pub code_addresses: Vec<Reference>,
    /// Immediates that may be addresses of code.
    pub code_guesses: Vec<Reference>,
    /// Relative addresses of data that may be tables of offsets.
    pub table_guesses: Vec<Reference>,
    /// Addresses of words that point to code, unless the word is only branched through.
    pub word_references: Vec<Reference>,
    /// Code that the program treats as data.
    pub pinned_ranges: Vec<(Range<u64>, PinReason)>,
    /// The calls whose flags may be read.
    pub calls_before_flag_reads: Vec<u64>,
    /// Addresses of code that are passed to callees or kept in local variables.
    pub escapes: Vec<Escape>,
    /// The instructions that make the system call `mprotect`, or name that function other than in a direct branch.
    pub protection_changes: Vec<u64>,
    pub uses_shard_base: bool,
    pub uses_got_offsets: bool,
}

/// What the scan reads, and the last two sets, which it fills.
pub(super) struct Scanner<'a> {
    pub binary: &'a Binary<'a>,
    pub abi: &'static Abi,
    pub regions: &'a [Region],
    pub code: &'a super::CodeRanges,
    pub behaviours: &'a FxHashMap<u64, Behaviour>,
    pub pointers: &'a [Pointer],
    /// The sites of `pointers`, and the slots that hold `mprotect`.
    pub notable_words: &'a AddressSet,
    pub data_references: &'a AddressSet,
    pub return_addresses: &'a AddressSet,
}

impl Scanner<'_> {
    pub fn run(&self) -> Findings {
        let chunks = self.regions.par_chunks(CHUNK).enumerate().map(|(chunk, regions)| {
            let (mut found, mut coverage) = (Findings::default(), Coverage::default());
            for (region, index) in regions.iter().zip((chunk * CHUNK) as u32..) {
                let facts = self.scan_region(region, index, &mut coverage, &mut found);
                found.facts.push(facts);
            }
            found
        });
        let (mut all, chunks) = (Findings::default(), chunks.collect::<Vec<_>>());
        all.branches.reserve_exact(chunks.iter().map(|found| found.branches.len()).sum());
        for found in chunks {
            all.facts.extend(found.facts);
            all.branches.extend(found.branches);
            all.code_addresses.extend(found.code_addresses);
            all.code_guesses.extend(found.code_guesses);
            all.table_guesses.extend(found.table_guesses);
            all.word_references.extend(found.word_references);
            all.pinned_ranges.extend(found.pinned_ranges);
            all.calls_before_flag_reads.extend(found.calls_before_flag_reads);
            all.escapes.extend(found.escapes);
            all.protection_changes.extend(found.protection_changes);
            all.uses_shard_base |= found.uses_shard_base;
            all.uses_got_offsets |= found.uses_got_offsets;
        }
        all
    }

    fn scan_region(
        &self,
        region: &Region,
        index: u32,
        coverage: &mut Coverage,
        found: &mut Findings,
    ) -> Facts {
        let bytes = self.binary.bytes_in(region.range.clone()).unwrap_or_default();
        let fetches_return_address = afterlink_arch::of(self.binary).fetches_return_address(bytes);
        let mut facts = Facts { fetches_return_address, ..Facts::default() };
        let (mut tracker, mut calls) = (Tracker::new(self, region, index), CallWatcher::default());
        let (mut previous, first_branch, mut data_start) = (Control::Next, found.branches.len(), u64::MAX);
        coverage.begin(region);
        sweep(self.binary, region, |instruction, control, rest| {
            coverage.add(instruction, control);
            calls.step(instruction, control, self.abi, &mut found.calls_before_flag_reads);
            if control != Control::Next {
                self.note_control(instruction, control, index, &mut facts, found);
            } else if instruction.is_system_call() {
                facts.has_system_call = true;
            }
            if let Some(idiom) =
                instruction.idiom(bytes, (instruction.address() - region.range.start) as usize)
            {
                note_idiom(idiom, instruction, &mut facts, found);
            }
            let named = self.note_operands(instruction, index, found);
            // A jump table can start at any address that its function names.
            if let Some(inner) = named.filter(|&it| region.range.start < it && it != instruction.address()) {
                data_start = data_start.min(if inner < region.range.end { inner } else { u64::MAX });
            }
            if named.is_some() || tracker.is_active() {
                tracker.step(instruction, control, found);
            }
            let mut skipped = 0;
            while !tracker.is_active()
                && let Some(plain) = self.binary.skim(&rest[skipped..])
            {
                let address = instruction.end() + skipped as u64;
                if let Some(distance) = plain.jump {
                    let target = address.wrapping_add_signed(distance.into());
                    if calls.is_watching() || !region.range.contains(&target) {
                        break;
                    }
                    coverage.add_target(target);
                }
                coverage.add_start(address);
                calls.pass(plain);
                skipped += usize::from(plain.size);
            }
            // A jump at the very end of a region is too short to be skimmed.
            previous = if skipped == 0 { control } else { Control::Next };
            skipped
        });
        for branch in &mut found.branches[first_branch..] {
            branch.may_be_data = branch.site + u64::from(branch.length) > data_start;
        }
        // These may as well be data, so where they branch to is a guess.
        for instruction in coverage.hidden(self.binary) {
            self.note_operands(&instruction, index, found);
            if let Some(target) = instruction.branch_target()
                && !region.range.contains(&target)
                && self.code.contains(target)
            {
                found.code_guesses.push(Reference { region: index, target });
            }
        }
        calls.finish(&mut found.calls_before_flag_reads);
        facts.falls_through = previous.continues() && !previous.is_call();
        facts.leaves |= facts.falls_through;
        facts
    }

    fn note_control(
        &self,
        it: &Instruction,
        control: Control,
        index: u32,
        facts: &mut Facts,
        found: &mut Findings,
    ) {
        let (region, mut pin) = (&self.regions[index as usize], None);
        if control.is_call() {
            self.return_addresses.insert(it.end());
        }
        facts.has_indirect_branch |= matches!(control, Control::IndirectCall | Control::IndirectJump);
        match control {
            Control::Call(target) | Control::Jump(target) | Control::Branch(target) => {
                let inside = region.range.contains(&target);
                if (control.is_call() || !inside) && self.code.contains(target) {
                    let (length, is_call) = (it.size() as u8, control.is_call());
                    found.branches.push(DirectBranch {
                        site: it.address(),
                        target,
                        length,
                        is_call,
                        may_be_data: false,
                    });
                }
                let into_itself = inside && target != region.range.start && region.fde.is_some();
                if control.is_call() && (into_itself || target == it.end() && inside) {
                    pin = Some(PinReason::UsesReturnAddress);
                }
            }
            Control::IndirectCall => {
                let slot = it.branch_slot();
                if slot.is_some_and(|slot| self.behaviours.get(&slot) == Some(&Behaviour::Profiles)) {
                    pin = Some(PinReason::PatchSite);
                }
            }
            Control::IndirectJump => {
                facts.leaves = true;
                facts.has_indirect_jump |= it.may_dispatch();
            }
            Control::Return => facts.leaves = true,
            Control::Next | Control::Trap => {}
            Control::Unusual | Control::Invalid => {
                facts.leaves = true;
                pin = Some(if control == Control::Invalid {
                    PinReason::Undecodable
                } else {
                    PinReason::UnusualBranch
                });
                if let Some(target) = it.branch_target()
                    && !region.range.contains(&target)
                    && self.code.contains(target)
                {
                    found.code_addresses.push(Reference { region: index, target });
                }
            }
        }
        facts.pin = facts.pin.or(pin);
    }

    /// Returns the operand that may be an address of code, or that of a word which holds one.
    #[inline]
    fn note_operands(&self, instruction: &Instruction, region: u32, found: &mut Findings) -> Option<u64> {
        let named =
            instruction.relative_address().filter(|&it| self.note_relative(instruction, it, region, found));
        if !self.binary.fixed_address {
            return named;
        }
        let absolute = instruction.memory().filter(|it| it.may_be_address).map(|it| it.displacement as u64);
        let absolute = absolute.filter(|&target| {
            // A sum may only look like an address, as one with a constant of MD5 does in a file of 34 MB.
            if instruction.accessed_memory().is_some() || !self.binary.unwind.holds_by_chance(target) {
                self.data_references.insert(target);
            }
            self.note_word(instruction, target, region, found);
            self.code.contains(target)
        });
        let constant = instruction.wide_constant().filter(|&target| {
            // The file header, a note or an unwind table that code names must stay where it is.
            if target == self.binary.image().start
                || self.binary.first_notes().contains(&target)
                || self.binary.unwind.is_landmark(target)
            {
                self.data_references.insert(target);
            }
            if self.code.touches(target) {
                found.code_guesses.push(Reference { region, target });
            } else if self.notable_words.contains(target) {
                found.word_references.push(Reference { region, target });
            }
            self.code.touches(target) || target == self.binary.image().start
        });
        // Of two addresses, the one within the region matters more.
        let range = &self.regions[region as usize].range;
        [named, absolute, constant].into_iter().flatten().min_by_key(|it| it.wrapping_sub(range.start + 1))
    }

    /// Returns whether the relative address `target` is one of code, or that of a word which holds one.
    fn note_relative(
        &self,
        instruction: &Instruction,
        target: u64,
        region: u32,
        found: &mut Findings,
    ) -> bool {
        let is_address = instruction.accessed_memory().is_none() && !instruction.is_nop();
        let mut names_code = self.code.touches(target) || target == self.binary.image().start;
        if !self.code.contains(target) {
            self.data_references.insert(target);
            if self.note_word(instruction, target, region, found) {
                names_code = true;
                if self.behaviours.get(&target) == Some(&Behaviour::Protects) {
                    found.protection_changes.push(instruction.address());
                }
            }
            if is_address && target.is_multiple_of(4) {
                found.table_guesses.push(Reference { region, target });
            }
        } else if !is_address {
            let size = instruction.memory().map_or(0, |memory| u64::from(memory.size)).max(1);
            found.pinned_ranges.push((target..target + size, PinReason::ReadAsData));
        }
        // The large code model finds the GOT from an instruction's own address. A copy keeps the value.
        if is_address && target == instruction.address() {
            found.code_guesses.push(Reference { region, target });
        } else if is_address && self.code.touches(target) {
            found.code_addresses.push(Reference { region, target });
        }
        names_code
    }

    /// Returns whether the memory operand's `target` is one of the notable words.
    fn note_word(&self, instruction: &Instruction, target: u64, region: u32, found: &mut Findings) -> bool {
        let is_notable = self.notable_words.contains(target);
        if is_notable && instruction.control() == Control::Next {
            found.word_references.push(Reference { region, target });
        }
        is_notable
    }
}

fn note_idiom(idiom: Idiom, instruction: &Instruction, facts: &mut Facts, found: &mut Findings) {
    match idiom {
        // Data can read as anything.
        Idiom::UsesShardBase => found.uses_shard_base |= facts.pin.is_none(),
        Idiom::SetsShardBase => found.uses_shard_base = true,
        Idiom::TestsStackLimit => facts.pin = facts.pin.or(Some(PinReason::UsesReturnAddress)),
        Idiom::SignalReturn => facts.pin = facts.pin.or(Some(PinReason::SignalFrame)),
        Idiom::MayProtect => found.protection_changes.push(instruction.address()),
        Idiom::FindsGot => found.uses_got_offsets = true,
    }
}

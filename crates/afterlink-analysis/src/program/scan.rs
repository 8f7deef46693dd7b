//! The one pass over every instruction in the file. It notes all that refers to code, since a patch is
//! safe only if nothing reaches the bytes under it.

use std::ops::Range;

use iced_x86::{Code, Instruction, Mnemonic, Register};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::code_writes::PROTECTING_SYSTEM_CALLS;
use super::escapes::Escape;
use super::imports::Behaviour;
use super::pointers::Pointer;
use super::regions::Region;
use super::self_reading::Tracker;
use super::sweep::Sweep;
use super::{DirectBranch, Pin};
use crate::calls::CallWatcher;
use crate::x86::{self, Control};
use afterlink_elf::{AddressSet, Binary};

/// Regions per task: enough to make the per-task lists cheap.
const CHUNK: usize = 256;
/// The system call that ends a signal handler.
const RT_SIGRETURN: u64 = 15;
/// The system call, and its request, that set the `gs` base.
const ARCH_PRCTL: u32 = 158;
const ARCH_SET_GS: u32 = 0x1001;
/// Where split-stack code finds its stack limit, relative to `fs`.
const SPLIT_STACK_LIMIT: u64 = 0x70;

/// What one region's own instructions show.
#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    pub pin: Option<Pin>,
    /// Control may leave by a return, an indirect jump or the end of the region.
    pub leaves: bool,
    /// Its last instruction may be followed by the next region's first.
    pub falls_through: bool,
    pub has_indirect_jump: bool,
    pub has_system_call: bool,
    /// Its first instructions fetch the return address, for the caller to compute with.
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
    /// RIP-relative addresses of code.
    pub code_addresses: Vec<Reference>,
    /// Immediates that may be addresses of code.
    pub code_guesses: Vec<Reference>,
    /// RIP-relative addresses of data that may be tables of offsets.
    pub table_guesses: Vec<Reference>,
    /// Code that the program treats as data.
    pub pinned_ranges: Vec<(Range<u64>, Pin)>,
    /// The calls whose flags may be read.
    pub calls_before_flag_reads: Vec<u64>,
    /// Addresses of code that are passed to callees or kept in local variables.
    pub escapes: Vec<Escape>,
    /// The instructions that make the system call `mprotect`, or name that function other than in a direct branch.
    pub protection_changes: Vec<u64>,
    pub uses_gs: bool,
    pub uses_got_offsets: bool,
}

/// What the scan reads, and the last two sets, which it fills.
pub(super) struct Scanner<'a> {
    pub binary: &'a Binary<'a>,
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
            let mut found = Findings::default();
            for (region, index) in regions.iter().zip((chunk * CHUNK) as u32..) {
                let facts = self.scan_region(region, index, &mut found);
                found.facts.push(facts);
            }
            found
        });
        let mut all = Findings::default();
        for found in chunks.collect::<Vec<_>>() {
            all.facts.extend(found.facts);
            all.branches.extend(found.branches);
            all.code_addresses.extend(found.code_addresses);
            all.code_guesses.extend(found.code_guesses);
            all.table_guesses.extend(found.table_guesses);
            all.pinned_ranges.extend(found.pinned_ranges);
            all.calls_before_flag_reads.extend(found.calls_before_flag_reads);
            all.escapes.extend(found.escapes);
            all.protection_changes.extend(found.protection_changes);
            all.uses_gs |= found.uses_gs;
            all.uses_got_offsets |= found.uses_got_offsets;
        }
        all
    }

    fn scan_region(&self, region: &Region, index: u32, found: &mut Findings) -> Facts {
        let bytes = self.binary.bytes_in(region.range.clone()).unwrap_or_default();
        let mut facts = Facts { fetches_return_address: fetches_return_address(bytes), ..Facts::default() };
        let mut tracker = Tracker::new(self, region, index);
        let mut decoder = Sweep::new(self.binary, region, bytes);
        let mut instruction = Instruction::default();
        let mut previous = Control::Next;
        let mut calls = CallWatcher::default();
        let (mut names_set_gs, mut names_arch_prctl) = (false, false);
        while decoder.next_into(&mut instruction) {
            let control = Control::of(&instruction);
            calls.step(&instruction, control, &mut found.calls_before_flag_reads);
            if instruction.code() == Code::Mov_r32_imm32 {
                names_set_gs |= instruction.immediate32() == ARCH_SET_GS;
                names_arch_prctl |= instruction.immediate32() == ARCH_PRCTL;
            }
            if control != Control::Next || instruction.code() == Code::Syscall {
                self.note_control(&instruction, control, index, &mut facts, found);
            }
            if instruction.has_segment_prefix() || instruction.mnemonic() == Mnemonic::Wrgsbase {
                note_segment_use(&instruction, &mut facts, found);
            }
            let names_code = self.note_operands(&instruction, index, found);
            if names_code || tracker.is_active() {
                tracker.step(&instruction, control, found);
            }
            previous = control;
        }
        calls.finish(&mut found.calls_before_flag_reads);
        found.uses_gs |= names_set_gs && names_arch_prctl;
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
            self.return_addresses.insert(it.next_ip());
        }
        match control {
            Control::Call(target) | Control::Jump(target) | Control::Branch(target) => {
                let inside = region.range.contains(&target);
                if (control.is_call() || !inside) && self.code.contains(target) {
                    let (length, is_call) = (it.len() as u8, control.is_call());
                    found.branches.push(DirectBranch { site: it.ip(), target, length, is_call });
                }
                let into_itself = inside && target != region.range.start && region.fde.is_some();
                if control.is_call() && (into_itself || target == it.next_ip() && inside) {
                    pin = Some(Pin::UsesReturnAddress);
                }
            }
            Control::IndirectCall => {
                let slot = x86::branch_slot(it);
                if slot.is_some_and(|slot| self.behaviours.get(&slot) == Some(&Behaviour::Profiles)) {
                    pin = Some(Pin::PatchSite);
                }
            }
            Control::IndirectJump => {
                facts.leaves = true;
                facts.has_indirect_jump |= x86::may_dispatch(it);
            }
            Control::Return => facts.leaves = true,
            Control::Next => {
                facts.has_system_call = true;
                pin = (self.system_call_number(it) == Some(RT_SIGRETURN)).then_some(Pin::SignalFrame);
                if self.may_protect(it, region) {
                    found.protection_changes.push(it.ip());
                }
            }
            Control::Trap => {}
            Control::Unusual | Control::Invalid => {
                facts.leaves = true;
                pin = Some(if control == Control::Invalid { Pin::Undecodable } else { Pin::UnusualBranch });
                let target = it.near_branch_target();
                if !region.range.contains(&target) && self.code.contains(target) {
                    found.code_addresses.push(Reference { region: index, target });
                }
            }
        }
        facts.pin = facts.pin.or(pin);
    }

    /// Both `mov eax, imm32` and `mov rax, imm32` end in their immediate.
    fn system_call_number(&self, call: &Instruction) -> Option<u64> {
        match *self.binary.bytes_in(call.ip().checked_sub(5)?..call.ip())? {
            [0xb8 | 0xc0, number, 0, 0, 0] => Some(number.into()),
            _ => None,
        }
    }

    /// Whether a system call's number may be that of `mprotect`. The instruction that sets it is seldom far.
    fn may_protect(&self, call: &Instruction, region: &Region) -> bool {
        let before = self.binary.bytes_in(call.ip().saturating_sub(64).max(region.range.start)..call.ip());
        before.unwrap_or_default().array_windows().any(|&[opcode, a, b, c, d]| {
            [0xb8, 0xc0].contains(&opcode)
                && PROTECTING_SYSTEM_CALLS.contains(&u32::from_le_bytes([a, b, c, d]).into())
        })
    }

    /// Returns whether an operand may be an address of code.
    #[inline]
    fn note_operands(&self, instruction: &Instruction, region: u32, found: &mut Findings) -> bool {
        let mut names_code = false;
        if let Some(target) = x86::rip_target(instruction) {
            let is_address = instruction.mnemonic() == Mnemonic::Lea;
            names_code = self.code.touches(target) || target == self.binary.image().start;
            if !self.code.contains(target) {
                self.data_references.insert(target);
                if self.notable_words.contains(target) {
                    names_code = true;
                    if self.behaviours.get(&target) == Some(&Behaviour::Protects) {
                        found.protection_changes.push(instruction.ip());
                    }
                }
                if is_address && target % 4 == 0 {
                    found.table_guesses.push(Reference { region, target });
                }
            } else if !is_address {
                let size = instruction.memory_size().size().max(1) as u64;
                found.pinned_ranges.push((target..target + size, Pin::ReadAsData));
            }
            // The large code model finds the GOT from an instruction's own address. A copy keeps the value.
            if is_address && target == instruction.ip() {
                let after = self.binary.bytes_from(instruction.next_ip());
                found.uses_got_offsets |=
                    x86::decoder(after, 0).into_iter().take(2).any(|it| it.code() == Code::Mov_r64_imm64);
                found.code_guesses.push(Reference { region, target });
            } else if is_address && self.code.touches(target) {
                found.code_addresses.push(Reference { region, target });
            }
        } else if self.binary.fixed_address && instruction.memory_displ_size() >= 4 {
            let target = instruction.memory_displacement64();
            names_code = self.code.contains(target);
            self.data_references.insert(target);
        }
        if self.binary.fixed_address
            && let Some(target) = x86::wide_immediate(instruction)
        {
            // A note that code names must stay where it is.
            if self.binary.first_notes().contains(&target) {
                self.data_references.insert(target);
            }
            if self.code.touches(target) {
                found.code_guesses.push(Reference { region, target });
            }
            names_code |= self.code.touches(target) || target == self.binary.image().start;
        }
        names_code
    }
}

fn note_segment_use(instruction: &Instruction, facts: &mut Facts, found: &mut Findings) {
    found.uses_gs |= facts.pin.is_none()
        && (instruction.segment_prefix() == Register::GS || instruction.mnemonic() == Mnemonic::Wrgsbase);
    // `__morestack` resumes its caller one byte past the return address.
    if instruction.segment_prefix() == Register::FS
        && instruction.code() == Code::Cmp_r64_rm64
        && instruction.memory_base() == Register::None
        && instruction.memory_displacement64() == SPLIT_STACK_LIMIT
    {
        facts.pin.get_or_insert(Pin::UsesReturnAddress);
    }
}

/// Matches `pop reg`, `mov [rsp], reg` and `mov reg, [rsp]; ret` at the start of a region.
fn fetches_return_address(bytes: &[u8]) -> bool {
    let mut body = x86::decoder(bytes, 0).into_iter().filter(|it| !x86::is_landing_marker(it));
    let is_return_slot = |it: &Instruction| {
        (it.memory_base(), it.memory_index(), it.memory_displacement64())
            == (Register::RSP, Register::None, 0)
    };
    body.next().is_some_and(|first| match first.code() {
        Code::Pop_r64 => true,
        Code::Mov_rm64_r64 => is_return_slot(&first),
        Code::Mov_r64_rm64 => {
            is_return_slot(&first)
                && body.next().is_some_and(|second| Control::of(&second) == Control::Return)
        }
        _ => false,
    })
}

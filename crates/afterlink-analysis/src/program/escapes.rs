//! Follows an address of code into a callee, or through a local variable, to learn whether it is used as data.

use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Pin;
use super::imports::Behaviour;
use super::scan::Findings;
use crate::x86::{self, Control, Effect, Mask};
use afterlink_elf::Binary;

/// How many instructions are followed for one address, those of further callees included.
const MAX_STEPS: usize = 400;
const MAX_DEPTH: u8 = 4;

/// The registers and the slots of the frame that hold the address, or one computed from it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Holders {
    pub registers: Mask,
    /// Offsets from the frame pointer, where unoptimized code keeps every variable.
    pub slots: SmallVec<[i32; 2]>,
}

/// An address of code that leaves the sight of the scan.
pub(super) struct Escape {
    /// Where control goes on.
    pub next: u64,
    pub holders: Holders,
    pub address: u64,
    /// The nearest higher address of code that goes with it.
    pub end: Option<u64>,
    pub region: u32,
}

/// The offset of the local variable that `instruction` names.
pub(super) fn frame_slot(instruction: &Instruction) -> Option<i32> {
    let offset = instruction.memory_displacement64() as i32;
    (instruction.memory_base() == Register::RBP && instruction.memory_index() == Register::None && offset < 0)
        .then_some(offset)
}

/// The code that is read or written through the addresses that escape.
pub(super) fn used_as_data(
    binary: &Binary,
    found: &Findings,
    behaviours: &FxHashMap<u64, Behaviour>,
) -> Vec<(std::ops::Range<u64>, Pin)> {
    let mut starts: Vec<_> = found.escapes.iter().map(|escape| (escape.next, &escape.holders)).collect();
    starts.par_sort_unstable();
    starts.dedup();
    let uses = starts.into_par_iter().map(|start| (start, follow(binary, behaviours, start.0, start.1)));
    let uses: FxHashMap<_, _> = uses.filter(|(_, usage)| usage.is_dereferenced).collect();
    let mut ranges = Vec::new();
    for &Escape { next, ref holders, address, end, region } in &found.escapes {
        let Some(usage) = uses.get(&(next, holders)) else { continue };
        // A variable's loop ends at some other address that its function takes.
        let taken = [&found.code_addresses, &found.code_guesses].into_iter().flat_map(|references| {
            references[references.partition_point(|it| it.region < region)..]
                .iter()
                .take_while(|it| it.region == region)
        });
        let end = match holders.registers {
            _ if !usage.is_measured => None,
            0 => taken.map(|it| it.target).filter(|&end| end > address).min(),
            _ => end,
        };
        ranges.push((address..end.unwrap_or(address + 1), Pin::ReadAsData));
    }
    ranges
}

/// What some path does with an address.
#[derive(Default)]
struct Usage {
    is_dereferenced: bool,
    /// It is compared with another value, or subtracted from one, as the start of a range is.
    is_measured: bool,
}

/// Follows `holders` along the paths from `start`.
fn follow(binary: &Binary, behaviours: &FxHashMap<u64, Behaviour>, start: u64, holders: &Holders) -> Usage {
    let mut usage = Usage::default();
    let mut pending = vec![(start, holders.clone(), 0)];
    let mut seen = FxHashSet::default();
    let mut steps = 0..MAX_STEPS;
    while let Some((start, mut holders, depth)) = pending.pop() {
        if !seen.insert((start, holders.clone())) {
            continue;
        }
        for (instruction, _) in x86::instructions_at(binary, start).zip(&mut steps) {
            usage.is_dereferenced |= holders.is_dereferenced_by(&instruction);
            usage.is_measured |= holders.is_measured_by(&instruction);
            let arguments = holders.registers & x86::ARGUMENTS;
            let behaviour = x86::named_callee(&instruction).and_then(|callee| behaviours.get(&callee));
            usage.is_dereferenced |= behaviour.is_some_and(|it| it.pointer_arguments() & arguments != 0);
            let control = Control::of(&instruction);
            match control {
                Control::Jump(target) | Control::Branch(target) => {
                    pending.push((target, holders.clone(), depth))
                }
                Control::Call(callee) if arguments != 0 && depth < MAX_DEPTH => {
                    pending.push((callee, Holders { registers: arguments, ..Holders::default() }, depth + 1));
                }
                _ => {}
            }
            holders.step(&instruction, control);
            // Optimized code builds objects in its frame for callees to change.
            if control.is_call() && !usage.is_dereferenced {
                holders.slots.clear();
            }
            let ends = !control.continues() || control == Control::Invalid;
            if ends || behaviour == Some(&Behaviour::NeverReturns) || holders == Holders::default() {
                break;
            }
        }
    }
    usage
}

impl Holders {
    /// Sanitizers read a hash before a function, and a pointer to a member function may be a table's offset plus
    /// one. Neither looks at the function.
    fn is_dereferenced_by(&self, instruction: &Instruction) -> bool {
        let address = x86::mask(instruction.memory_base()) | x86::mask(instruction.memory_index());
        let is_string = instruction.is_string_instruction()
            && Effect::on_registers(instruction).reads & self.registers & x86::STRING_POINTERS != 0;
        is_string
            || address & self.registers != 0
                && !matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Lea)
                && instruction.memory_displacement64() as i64 >= 0
    }

    fn is_measured_by(&self, instruction: &Instruction) -> bool {
        let holds = |operand| match instruction.op_kind(operand) {
            OpKind::Register => x86::mask(instruction.op_register(operand)) & self.registers != 0,
            OpKind::Memory => frame_slot(instruction).is_some_and(|slot| self.slots.contains(&slot)),
            _ => false,
        };
        let is_small = instruction.try_immediate(1).is_ok() && x86::wide_immediate(instruction).is_none();
        matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Sub) && !is_small && holds(0) != holds(1)
    }

    fn step(&mut self, instruction: &Instruction, control: Control) {
        let holds = |register: Register| register.is_gpr64() && x86::mask(register) & self.registers != 0;
        let slot = frame_slot(instruction);
        let source_holds = instruction.op_count() == 2
            && match instruction.op1_kind() {
                OpKind::Register => holds(instruction.op1_register()),
                OpKind::Memory if instruction.code() == Code::Lea_r64_m => {
                    instruction.memory_displacement64() as i64 >= 0
                        && (holds(instruction.memory_base()) || holds(instruction.memory_index()))
                }
                OpKind::Memory => slot.is_some_and(|slot| self.slots.contains(&slot)),
                _ => false,
            };
        let result_holds = match instruction.mnemonic() {
            Mnemonic::Mov | Mnemonic::Lea => source_holds,
            Mnemonic::Add | Mnemonic::Inc => source_holds || holds(instruction.op0_register()),
            _ => false,
        };
        self.registers &= !Effect::on_registers(instruction).writes;
        if control.is_call() {
            self.registers &= x86::CALLEE_SAVED;
        }
        match (instruction.op0_kind(), slot) {
            (OpKind::Register, _) if result_holds && instruction.op0_register().is_gpr64() => {
                self.registers |= x86::mask(instruction.op0_register());
            }
            (OpKind::Memory, Some(slot))
                if !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Add) =>
            {
                let size = instruction.memory_size().size() as i32;
                self.slots
                    .retain(|&mut held| held.saturating_add(8) <= slot || slot.saturating_add(size) <= held);
                self.slots.extend(result_holds.then_some(slot));
            }
            _ => {}
        }
    }
}

//! Follows an address of code into a callee, or through a local variable, to learn whether it is used as data.

use afterlink_arch::{Abi, Control, Instruction, Mask, Memory, Operand, Operation, abi_of, instructions_at};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::PinReason;
use super::imports::Behaviour;
use super::scan::Findings;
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
pub(super) fn frame_slot(instruction: &Instruction, abi: &Abi) -> Option<i32> {
    let memory = instruction.memory().filter(|it| it.index.is_none())?;
    let offset = i32::try_from(memory.displacement).ok()?;
    // Where calls push nothing, the stack pointer stands still and serves as well.
    let base = if offset < 0 {
        Some(abi.frame_pointer)
    } else {
        (abi.link_register != 0).then_some(abi.stack_pointer)
    };
    (memory.base? == base?).then_some(offset)
}

/// The code that is read or written through the addresses that escape.
pub(super) fn used_as_data(
    binary: &Binary,
    found: &Findings,
    behaviours: &FxHashMap<u64, Behaviour>,
) -> Vec<(std::ops::Range<u64>, PinReason)> {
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
        ranges.push((address..end.unwrap_or(address + 1), PinReason::ReadAsData));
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
    let (abi, mut usage) = (abi_of(binary), Usage::default());
    let mut pending = vec![(start, holders.clone(), 0)];
    let mut seen = FxHashSet::default();
    let mut steps = 0..MAX_STEPS;
    while let Some((start, mut holders, depth)) = pending.pop() {
        if !seen.insert((start, holders.clone())) {
            continue;
        }
        for (instruction, _) in instructions_at(binary, start).zip(&mut steps) {
            usage.is_dereferenced |= holders.is_dereferenced_by(&instruction);
            usage.is_measured |= holders.is_measured_by(&instruction, abi);
            let arguments = holders.registers & abi.all_arguments();
            let behaviour = instruction.named_callee().and_then(|callee| behaviours.get(&callee));
            usage.is_dereferenced |= behaviour.is_some_and(|it| it.pointer_arguments(abi) & arguments != 0);
            let control = instruction.control();
            match control {
                Control::Jump(target) | Control::Branch(target) => {
                    pending.push((target, holders.clone(), depth))
                }
                Control::Call(callee) if arguments != 0 && depth < MAX_DEPTH => {
                    pending.push((callee, Holders { registers: arguments, ..Holders::default() }, depth + 1));
                }
                _ => {}
            }
            holders.step(&instruction, abi);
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
        let is_forward = |memory: &Memory| memory.displacement >= 0;
        let pointers = instruction.accessed_memory().filter(is_forward).map_or(0, Memory::registers);
        (pointers | instruction.implicit_pointers()) & self.registers != 0
    }

    fn is_measured_by(&self, instruction: &Instruction, abi: &Abi) -> bool {
        match instruction.operation() {
            Operation::Compare(_, Operand::Constant(_)) | Operation::Subtract(_, Operand::Constant(_))
                if instruction.wide_constant().is_none() =>
            {
                false
            }
            Operation::Compare(left, right)
            | Operation::Subtract(left, right)
            | Operation::Difference(_, left, right) => {
                self.holds(left, instruction, abi) != self.holds(right, instruction, abi)
            }
            _ => false,
        }
    }

    fn holds(&self, operand: Operand, instruction: &Instruction, abi: &Abi) -> bool {
        match operand {
            Operand::Register(register, 8) => register.mask() & self.registers != 0,
            Operand::Memory => frame_slot(instruction, abi).is_some_and(|slot| self.slots.contains(&slot)),
            _ => false,
        }
    }

    fn step(&mut self, instruction: &Instruction, abi: &Abi) {
        let holds = |operand| self.holds(operand, instruction, abi);
        let (result, is_held) = match instruction.operation() {
            Operation::Move(to, from) => (to, holds(from)),
            Operation::Add(to, from) => (to, holds(to) || holds(from)),
            Operation::LoadAddress(to) => {
                let is_derived = |it: Memory| it.displacement >= 0 && it.registers() & self.registers != 0;
                (Operand::Register(to, 8), instruction.memory().is_some_and(is_derived))
            }
            // Any other instruction that names a slot may overwrite it.
            Operation::Other => (Operand::Memory, false),
            _ => (Operand::Other, false),
        };
        self.registers &= !instruction.effect().writes;
        if instruction.control().is_call() {
            self.registers &= abi.callee_saved;
        }
        match (result, frame_slot(instruction, abi).zip(instruction.accessed_memory())) {
            (Operand::Register(register, 8), _) if is_held => self.registers |= register.mask(),
            (Operand::Memory, Some((slot, Memory { size, .. }))) => {
                self.slots.retain(|&mut held| {
                    held.saturating_add(8) <= slot || slot.saturating_add(size.into()) <= held
                });
                self.slots.extend(is_held.then_some(slot));
            }
            _ => {}
        }
    }
}

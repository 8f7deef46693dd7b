//! The commonest instructions, decoded once into a form that runs with few decisions.
//!
//! How much of a program the traces cover depends on the interpreter's speed, and the sampled program empties the
//! caches between traces. So a step is small, and its operands need no look at their kind: an absent register is one
//! that holds zero, and an immediate is added to it.

use iced_x86::{Instruction, Mnemonic as M, OpKind, Register};

use super::integer::{add_or_subtract, shifted, signed};
use super::machine::{Flags, Machine, RUN_START, Value, ZERO};
use crate::trace::memory::{all, bits};

const XMM_SIZE: usize = 16;

#[derive(Clone, Copy)]
enum Action {
    Move,
    MoveSigned,
    Load,
    LoadSigned,
    Store,
    Address,
    Push,
    Pop,
    /// The result goes to the register, and the source is the other operand or the memory.
    Compute(Operation),
    ComputeFromMemory(Operation),
    ComputeInMemory(Operation),
    Shift(Direction),
    LoadVector,
    StoreVector,
    /// The immediate is the place of the whole instruction in a list.
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Add,
    Subtract,
    Compare,
    And,
    Or,
    Xor,
    Test,
}

#[derive(Clone, Copy)]
enum Direction {
    Left,
    Right,
    RightSigned,
}

#[derive(Clone, Copy)]
pub struct Step {
    action: Action,
    /// The sizes in bytes of the first operand and of the second.
    sizes: Sizes,
    /// The first operand, unless that is memory.
    register: u8,
    /// The register that the immediate is added to, to give the source that is not memory.
    source: u8,
    base: u8,
    index: u8,
    scale: u8,
    displacement: i32,
    immediate: i32,
}

#[derive(Clone, Copy)]
struct Sizes(u8);

impl Sizes {
    fn first(self) -> usize {
        usize::from(self.0 & 15)
    }

    fn second(self) -> usize {
        usize::from(self.0 >> 4)
    }
}

impl Step {
    const OTHER: Self = Self {
        action: Action::Other,
        sizes: Sizes(0),
        register: ZERO,
        source: ZERO,
        base: ZERO,
        index: ZERO,
        scale: 0,
        displacement: 0,
        immediate: 0,
    };

    /// The step for an instruction of the run at `start`, if it does anything. An uncommon one is added to `others`.
    pub fn new(it: &Instruction, start: u64, others: &mut Vec<Instruction>) -> Option<Self> {
        if matches!(it.mnemonic(), M::Nop | M::Endbr64) {
            return None;
        }
        Self::common(it, start).or_else(|| {
            others.push(*it);
            Some(Self { immediate: others.len() as i32 - 1, ..Self::OTHER })
        })
    }

    fn common(it: &Instruction, start: u64) -> Option<Self> {
        let mut step = Self::OTHER;
        let (mut sizes, is_unary) = ([8; 2], it.op_count() == 1);
        for (operand, size) in (0..it.op_count()).zip(&mut sizes) {
            let register = it.op_register(operand);
            match it.op_kind(operand) {
                OpKind::Memory => {
                    step.set_address(it, start)?;
                    *size = it.memory_size().size().clamp(1, 8) as u8;
                }
                OpKind::Register => {
                    let number = if register.is_xmm() { register.number() as u8 } else { general(register)? };
                    *(if operand == 0 { &mut step.register } else { &mut step.source }) = number;
                    *size = register.size().min(8) as u8;
                }
                _ => step.immediate = (it.try_immediate(operand).ok()? as i64).try_into().ok()?,
            }
        }
        step.sizes = Sizes(sizes[1] << 4 | sizes[0]);
        let to_memory = it.op0_kind() == OpKind::Memory;
        let from_memory = !is_unary && it.op1_kind() == OpKind::Memory;
        let compute = |operation| match (to_memory, from_memory) {
            (true, _) => Action::ComputeInMemory(operation),
            (_, true) => Action::ComputeFromMemory(operation),
            _ => Action::Compute(operation),
        };
        let is_fixed_shift =
            !to_memory && it.op1_kind() == OpKind::Immediate8 && (1..32).contains(&step.immediate);
        let cancels = !to_memory && it.op1_kind() == OpKind::Register && step.register == step.source;
        step.action = match it.mnemonic() {
            M::Mov if to_memory => Action::Store,
            M::Mov | M::Movzx if from_memory => Action::Load,
            M::Mov | M::Movzx => Action::Move,
            M::Movsx | M::Movsxd if from_memory => Action::LoadSigned,
            M::Movsx | M::Movsxd => Action::MoveSigned,
            M::Lea => Action::Address,
            M::Push if it.op0_register().is_gpr64() => Action::Push,
            M::Pop if it.op0_register().is_gpr64() => Action::Pop,
            // The result is known even if the register is not.
            M::Xor | M::Sub if cancels => {
                step.source = ZERO;
                Action::Compute(Operation::And)
            }
            M::Add => compute(Operation::Add),
            M::Sub => compute(Operation::Subtract),
            M::Cmp => compute(Operation::Compare),
            M::And => compute(Operation::And),
            M::Or => compute(Operation::Or),
            M::Xor => compute(Operation::Xor),
            M::Test => compute(Operation::Test),
            M::Shl if is_fixed_shift => Action::Shift(Direction::Left),
            M::Shr if is_fixed_shift => Action::Shift(Direction::Right),
            M::Sar if is_fixed_shift => Action::Shift(Direction::RightSigned),
            M::Movups | M::Movaps | M::Movdqu | M::Movdqa if from_memory => Action::LoadVector,
            M::Movups | M::Movaps | M::Movdqu | M::Movdqa if to_memory => Action::StoreVector,
            _ => return None,
        };
        Some(step)
    }

    fn set_address(&mut self, it: &Instruction, start: u64) -> Option<()> {
        let whole = |register: Register| match register {
            Register::None => Some(ZERO),
            _ => general(register).filter(|_| register.is_gpr64()),
        };
        let (base, displacement) = match it.memory_base() {
            _ if matches!(it.segment_prefix(), Register::FS | Register::GS) => return None,
            Register::RIP => (RUN_START, it.memory_displacement64().wrapping_sub(start)),
            register => (whole(register)?, it.memory_displacement64()),
        };
        (self.base, self.displacement) = (base, (displacement as i64).try_into().ok()?);
        (self.index, self.scale) = (whole(it.memory_index())?, it.memory_index_scale() as u8);
        Some(())
    }
}

/// The number of a general register that starts at its lowest byte.
fn general(register: Register) -> Option<u8> {
    let is_high = matches!(register, Register::AH | Register::CH | Register::DH | Register::BH);
    (register.is_gpr() && !is_high).then(|| register.full_register().number() as u8)
}

impl Machine {
    /// Runs a step, given the list that [`Step::new`] added to.
    #[inline(always)]
    pub fn step(&mut self, step: &Step, others: &[Instruction]) {
        let (register, size, source_size) = (step.register.into(), step.sizes.first(), step.sizes.second());
        let extend = |value| signed(value, source_size) as u64;
        let result = match step.action {
            Action::Move => self.source(step),
            Action::MoveSigned => self.source(step).map(extend),
            Action::Load => self.load(step, source_size),
            Action::LoadSigned => self.load(step, source_size).map(extend),
            Action::Address => self.place(step),
            Action::Pop => self.pop(),
            Action::Push => return self.push(self.general(register, 8)),
            Action::Store => return self.store(step, self.source(step)),
            Action::Compute(operation) => {
                let Some(result) =
                    self.compute(operation, self.general(register, size), self.source(step), size)
                else {
                    return;
                };
                result
            }
            Action::ComputeFromMemory(operation) => {
                let right = self.load(step, size);
                let Some(result) = self.compute(operation, self.general(register, size), right, size) else {
                    return;
                };
                result
            }
            Action::ComputeInMemory(operation) => {
                let left = self.load(step, size);
                if let Some(result) = self.compute(operation, left, self.source(step), size) {
                    self.store(step, result);
                }
                return;
            }
            Action::Shift(direction) => {
                let mnemonic = [M::Shl, M::Shr, M::Sar][direction as usize];
                let outcome =
                    self.general(register, size).map(|it| shifted(mnemonic, it, step.immediate as u32, size));
                self.flags = outcome.unwrap_or_default().1;
                outcome.map(|(result, _)| result)
            }
            Action::LoadVector => return self.load_vector(step),
            Action::StoreVector => return self.store_vector(step),
            Action::Other => return self.execute(&others[step.immediate as usize]),
        };
        self.set_general(register, size, result);
    }

    #[inline(always)]
    fn source(&self, step: &Step) -> Value {
        Some(
            self.general(step.source.into(), step.sizes.second())?.wrapping_add_signed(step.immediate.into()),
        )
    }

    #[inline(always)]
    fn place(&self, step: &Step) -> Value {
        let scaled = self.general(step.index.into(), 8)?.wrapping_mul(step.scale.into());
        Some(
            self.general(step.base.into(), 8)?
                .wrapping_add(scaled)
                .wrapping_add_signed(step.displacement.into()),
        )
    }

    #[inline(always)]
    fn load(&mut self, step: &Step, size: usize) -> Value {
        self.memory.load(self.place(step)?, size)
    }

    #[inline(always)]
    fn store(&mut self, step: &Step, value: Value) {
        if let Some(address) = self.place(step) {
            self.memory.store(address, step.sizes.first(), value);
        }
    }

    /// Sets the flags, and returns the result if the operation has one.
    #[inline(always)]
    fn compute(&mut self, operation: Operation, left: Value, right: Value, size: usize) -> Option<Value> {
        let logic = |result| (result, Flags::of_result(result, size, false, false));
        let outcome = match (operation, left, right.map(|right| right & bits(size))) {
            (Operation::And, _, Some(0)) => Some(logic(0)),
            (_, None, _) | (_, _, None) => None,
            (Operation::And | Operation::Test, Some(left), Some(right)) => Some(logic(left & right)),
            (Operation::Or, Some(left), Some(right)) => Some(logic(left | right)),
            (Operation::Xor, Some(left), Some(right)) => Some(logic(left ^ right)),
            (_, Some(left), Some(right)) => {
                Some(add_or_subtract(operation != Operation::Add, left, right, false, size))
            }
        };
        self.flags = outcome.unwrap_or_default().1;
        (!matches!(operation, Operation::Compare | Operation::Test))
            .then_some(outcome.map(|(result, _)| result))
    }

    fn load_vector(&mut self, step: &Step) {
        let address = self.place(step);
        let vector = &mut self.vectors[usize::from(step.register)];
        let known = address.map_or(0, |address| self.memory.read(address, &mut vector.bytes[..XMM_SIZE]));
        vector.known = vector.known & !all(XMM_SIZE) | known;
    }

    fn store_vector(&mut self, step: &Step) {
        if let Some(address) = self.place(step) {
            let vector = &self.vectors[usize::from(step.source)];
            self.memory.write(address, &vector.bytes[..XMM_SIZE], vector.known);
        }
    }
}

#[cfg(test)]
#[test]
fn four_steps_share_a_cache_line() {
    assert_eq!(size_of::<Step>(), 16);
}

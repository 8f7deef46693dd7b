//! Integer instructions.
//!
//! Each method returns `None`, having changed nothing, if it cannot compute the result.

use iced_x86::{ConditionCode, Instruction, Mnemonic as M, OpKind, RflagsBits};

use super::machine::{Flags, Machine, RSP, size_of_operand};
use crate::trace::memory::{WIDEST, bits};

const RAX: usize = 0;
const RCX: usize = 1;
const RDX: usize = 2;
const RBP: usize = 5;
const RSI: usize = 6;
const RDI: usize = 7;
/// The most bytes that a repeated string instruction may move.
const MAX_STRING: u64 = 1 << 16;

#[inline]
pub fn signed(value: u64, size: usize) -> i64 {
    (value << (64 - 8 * size)) as i64 >> (64 - 8 * size)
}

/// The result and flags of `left + right + carry`, or of `left - right - carry`.
#[inline]
pub fn add_or_subtract(subtracts: bool, left: u64, right: u64, carry: bool, size: usize) -> (u64, Flags) {
    let right = if subtracts { !right } else { right } & bits(size);
    let sum = u128::from(left) + u128::from(right) + u128::from(carry != subtracts);
    let result = sum as u64 & bits(size);
    let overflow = signed((left ^ result) & (right ^ result), size) < 0;
    (result, Flags::of_result(result, size, (sum > bits(size).into()) != subtracts, overflow))
}

/// The result and flags of a shift by a `count` that is not zero.
#[inline]
pub fn shifted(mnemonic: M, value: u64, count: u32, size: usize) -> (u64, Flags) {
    let (result, carry) = match mnemonic {
        M::Shr => (value >> count, value >> (count - 1)),
        M::Sar => ((signed(value, size) >> count) as u64, (signed(value, size) >> (count - 1)) as u64),
        _ => (value << count, (u128::from(value) << count >> (8 * size)) as u64),
    };
    let mut flags = Flags::of_result(result & bits(size), size, carry & 1 != 0, false);
    flags.put(RflagsBits::OF, None);
    (result, flags)
}

impl Machine {
    /// Runs an instruction that does not transfer control.
    #[inline(never)]
    pub fn execute(&mut self, instruction: &Instruction) {
        if self.integer(instruction).is_none() {
            self.forget(instruction);
        }
    }

    #[inline]
    fn integer(&mut self, it: &Instruction) -> Option<()> {
        let result = match it.mnemonic() {
            M::Mov | M::Movzx => self.get(it, 1),
            M::Movsx | M::Movsxd => self.get(it, 1).map(|value| signed(value, size_of_operand(it, 1)) as u64),
            M::Lea => self.offset(it),
            M::Pop => self.pop(),
            M::Push => {
                let value = self.get(it, 0);
                self.push(value);
                return Some(());
            }
            M::Add | M::Adc | M::Sub | M::Sbb | M::Cmp | M::And | M::Or | M::Xor | M::Test => {
                return self.arithmetic(it);
            }
            M::Shl | M::Sal | M::Shr | M::Sar | M::Rol | M::Ror => Some(self.shift(it)?),
            _ => return self.rarer(it),
        };
        self.set(it, 0, result);
        Some(())
    }

    #[inline]
    fn arithmetic(&mut self, it: &Instruction) -> Option<()> {
        let (mnemonic, size) = (it.mnemonic(), size_of_operand(it, 0));
        let cancels = matches!(mnemonic, M::Xor | M::Sub | M::Sbb)
            && (it.op0_kind(), it.op1_kind()) == (OpKind::Register, OpKind::Register)
            && it.op0_register() == it.op1_register();
        let (left, right) = if cancels { (0, 0) } else { (self.get(it, 0)?, self.get(it, 1)? & bits(size)) };
        let logic = |result| (result, Flags::of_result(result, size, false, false));
        let (result, flags) = match mnemonic {
            M::And | M::Test => logic(left & right),
            M::Or => logic(left | right),
            M::Xor => logic(left ^ right),
            M::Adc | M::Sbb => {
                add_or_subtract(mnemonic == M::Sbb, left, right, self.flags.get(RflagsBits::CF)?, size)
            }
            _ => add_or_subtract(mnemonic != M::Add, left, right, false, size),
        };
        self.flags = flags;
        if !matches!(mnemonic, M::Cmp | M::Test) {
            self.set(it, 0, Some(result));
        }
        Some(())
    }

    fn shift(&mut self, it: &Instruction) -> Option<u64> {
        let (size, value) = (size_of_operand(it, 0), self.get(it, 0)?);
        let (width, count) = (8 * size as u32, shift_count(self.get(it, 1)?, size));
        if count == 0 {
            return Some(value);
        }
        if matches!(it.mnemonic(), M::Rol | M::Ror) {
            let is_left = it.mnemonic() == M::Rol;
            let result = rotate_right(value, if is_left { width - count % width } else { count }, size);
            let carry = if is_left { result } else { result >> (width - 1) };
            self.flags.put(RflagsBits::CF, Some(carry & 1 != 0));
            self.flags.put(RflagsBits::OF, None);
            return Some(result);
        }
        let (result, flags) = shifted(it.mnemonic(), value, count, size);
        self.flags = flags;
        Some(result)
    }

    fn rarer(&mut self, it: &Instruction) -> Option<()> {
        if it.condition_code() != ConditionCode::None {
            let holds = self.flags.satisfy(it.condition_code())?;
            let value = if it.op_count() == 1 { Some(holds.into()) } else { self.get(it, holds.into()) };
            self.set(it, 0, value);
            return Some(());
        }
        match it.mnemonic() {
            M::Cbw => self.extend_accumulator(1),
            M::Cwde => self.extend_accumulator(2),
            M::Cdqe => self.extend_accumulator(4),
            M::Cdq | M::Cqo => {
                let size = if it.mnemonic() == M::Cdq { 4 } else { 8 };
                self.set_general(RDX, size, Some((signed(self.general(RAX, size)?, size) >> 63) as u64));
            }
            M::Leave => {
                self.set_general(RSP, 8, self.general(RBP, 8));
                let saved = self.pop();
                self.set_general(RBP, 8, saved);
            }
            M::Xchg | M::Xadd | M::Cmpxchg => self.exchange(it)?,
            M::Mul | M::Imul | M::Div | M::Idiv if it.op_count() == 1 => self.double_width(it)?,
            M::Bt | M::Bts | M::Btr | M::Btc => self.bit_test(it)?,
            _ if it.is_string_instruction() => self.string(it)?,
            _ => {
                let Some(result) = self.unary(it).or_else(|| self.binary(it)) else { return self.vector(it) };
                self.set(it, 0, Some(result));
                self.flags.known &= !it.rflags_undefined();
            }
        }
        Some(())
    }

    fn extend_accumulator(&mut self, size: usize) {
        self.set_general(RAX, 2 * size, self.general(RAX, size).map(|value| signed(value, size) as u64));
    }

    /// Instructions with one source, which is their last operand.
    fn unary(&mut self, it: &Instruction) -> Option<u64> {
        let size = size_of_operand(it, 0);
        let unused_bits = 64 - 8 * size as u32;
        let mut source = || self.get(it, it.op_count() - 1);
        let plain = |result: u64, carry| (result, Flags::of_result(result & bits(size), size, carry, false));
        let (result, flags) = match it.mnemonic() {
            M::Not => return source().map(|value| !value),
            M::Bswap | M::Movbe => return source().map(|value| value.swap_bytes() >> unused_bits),
            M::Neg => add_or_subtract(true, 0, source()?, false, size),
            M::Inc | M::Dec => {
                let (result, mut flags) = add_or_subtract(it.mnemonic() == M::Dec, source()?, 1, false, size);
                flags.put(RflagsBits::CF, self.flags.get(RflagsBits::CF));
                (result, flags)
            }
            M::Bsf | M::Bsr => match source()? {
                0 => (self.get(it, 0).unwrap_or(0), plain(0, false).1),
                value if it.mnemonic() == M::Bsf => (value.trailing_zeros().into(), plain(1, false).1),
                value => (value.ilog2().into(), plain(1, false).1),
            },
            M::Tzcnt => source().map(|it| plain((it | !bits(size)).trailing_zeros().into(), it == 0))?,
            M::Lzcnt => source().map(|it| plain((it.leading_zeros() - unused_bits).into(), it == 0))?,
            M::Popcnt => {
                let count = source()?.count_ones();
                (count.into(), Flags::new(false, false, count == 0, false, false))
            }
            M::Blsr => source().map(|it| plain(it & it.wrapping_sub(1), it == 0))?,
            M::Blsmsk => source().map(|it| plain(it ^ it.wrapping_sub(1), it == 0))?,
            M::Blsi => source().map(|it| plain(it & it.wrapping_neg(), it != 0))?,
            _ => return None,
        };
        self.flags = flags;
        Some(result)
    }

    /// Instructions with two sources, which are their last operands.
    fn binary(&mut self, it: &Instruction) -> Option<u64> {
        let size = size_of_operand(it, 0);
        let mut sources = || self.get(it, it.op_count() - 2).zip(self.get(it, it.op_count() - 1));
        let plain = |result: u64, carry| (result, Flags::of_result(result & bits(size), size, carry, false));
        let (result, flags) = match it.mnemonic() {
            M::Shlx => return sources().map(|(value, count)| value << shift_count(count, size)),
            M::Shrx => return sources().map(|(value, count)| value >> shift_count(count, size)),
            M::Sarx => {
                return sources().map(|(it, count)| (signed(it, size) >> shift_count(count, size)) as u64);
            }
            M::Rorx => return sources().map(|(it, count)| rotate_right(it, shift_count(count, size), size)),
            M::Andn => sources().map(|(left, right)| plain(!left & right, false))?,
            M::Bzhi => match sources()? {
                (value, count) if (count as u8 as usize) < 8 * size => {
                    plain(value & ((1 << count as u8) - 1), false)
                }
                (value, _) => plain(value, true),
            },
            M::Imul => {
                let (left, right) = sources()?;
                let product = i128::from(signed(left, size)) * i128::from(signed(right, size));
                (product as u64, overflowed(product != signed(product as u64, size).into()))
            }
            M::Shld | M::Shrd => {
                let ((fill, count), value) = (sources()?, self.get(it, 0)?);
                let (count, width) = (shift_count(count, size), 8 * size as u32);
                let join = |high: u64, low: u64| u128::from(high) << width | u128::from(low);
                let result = match it.mnemonic() {
                    M::Shld => join(value, fill) << count >> width,
                    _ => join(fill, value) >> count,
                };
                (result as u64, Flags::default())
            }
            _ => return None,
        };
        self.flags = flags;
        Some(result)
    }

    fn exchange(&mut self, it: &Instruction) -> Option<()> {
        let (size, first, second) = (size_of_operand(it, 0), self.get(it, 0), self.get(it, 1));
        match it.mnemonic() {
            M::Cmpxchg => {
                let expected = self.general(RAX, size)?;
                self.flags = add_or_subtract(true, expected, first?, false, size).1;
                if first? == expected { self.set(it, 0, second) } else { self.set_general(RAX, size, first) }
            }
            M::Xadd => {
                let (sum, flags) = add_or_subtract(false, first?, second?, false, size);
                self.flags = flags;
                self.set(it, 0, Some(sum));
                self.set(it, 1, first);
            }
            _ => {
                self.set(it, 0, second);
                self.set(it, 1, first);
            }
        }
        Some(())
    }

    /// Multiplication into, and division of, the pair `rdx:rax`.
    fn double_width(&mut self, it: &Instruction) -> Option<()> {
        let size = Some(size_of_operand(it, 0)).filter(|&size| size > 1)?;
        let (operand, low, width) = (self.get(it, 0)?, self.general(RAX, size)?, 8 * size);
        let (low, high, flags) = match it.mnemonic() {
            M::Mul => {
                let product = u128::from(low) * u128::from(operand);
                (product as u64, (product >> width) as u64, overflowed(product >> width != 0))
            }
            M::Imul => {
                let product = i128::from(signed(low, size)) * i128::from(signed(operand, size));
                let is_wide = product != signed(product as u64, size).into();
                (product as u64, (product >> width) as u64, overflowed(is_wide))
            }
            M::Div => {
                let dividend = u128::from(self.general(RDX, size)?) << width | u128::from(low);
                let quotient = dividend.checked_div(operand.into())?;
                (quotient as u64, (dividend % u128::from(operand)) as u64, Flags::default())
            }
            _ => {
                let dividend = i128::from(signed(self.general(RDX, size)?, size)) << width | i128::from(low);
                let divisor = signed(operand, size).into();
                (dividend.checked_div(divisor)? as u64, (dividend % divisor) as u64, Flags::default())
            }
        };
        self.set_general(RAX, size, Some(low));
        self.set_general(RDX, size, Some(high));
        self.flags = flags;
        Some(())
    }

    fn bit_test(&mut self, it: &Instruction) -> Option<()> {
        let (width, value, index) = (8 * size_of_operand(it, 0) as u64, self.get(it, 0)?, self.get(it, 1)?);
        // An index in a register reaches beyond a memory operand.
        if index >= width && (it.op0_kind(), it.op1_kind()) == (OpKind::Memory, OpKind::Register) {
            return None;
        }
        let bit = 1 << (index % width);
        self.flags.known &= RflagsBits::ZF;
        self.flags.put(RflagsBits::CF, Some(value & bit != 0));
        match it.mnemonic() {
            M::Bts => self.set(it, 0, Some(value | bit)),
            M::Btr => self.set(it, 0, Some(value & !bit)),
            M::Btc => self.set(it, 0, Some(value ^ bit)),
            _ => {}
        }
        Some(())
    }

    /// `movs` and `stos`, upward, which is the direction that the ABI prescribes.
    fn string(&mut self, it: &Instruction) -> Option<()> {
        let copies = match (it.op0_kind(), it.op1_kind()) {
            (OpKind::MemoryESRDI, OpKind::MemorySegRSI) => true,
            (OpKind::MemoryESRDI, OpKind::Register) => false,
            _ => return None,
        };
        let size = size_of_operand(it, 0);
        let count = if it.has_rep_prefix() { self.general(RCX, 8)? } else { 1 };
        let total = count.checked_mul(size as u64).filter(|&total| total <= MAX_STRING)?;
        let to = self.general(RDI, 8)?;
        let source = if copies { self.general(RSI, 8)? } else { self.general(RAX, size)? };
        let mut buffer: [u8; WIDEST] = std::array::from_fn(|index| source.to_le_bytes()[index % size]);
        for done in (0..total).step_by(WIDEST) {
            let part = &mut buffer[..WIDEST.min((total - done) as usize)];
            let known = if copies { self.memory.read(source.wrapping_add(done), part) } else { u64::MAX };
            self.memory.write(to.wrapping_add(done), part, known);
        }
        self.registers[RDI] = to.wrapping_add(total);
        if copies {
            self.registers[RSI] = source.wrapping_add(total);
        }
        if it.has_rep_prefix() {
            self.registers[RCX] = 0;
        }
        Some(())
    }
}

fn shift_count(count: u64, size: usize) -> u32 {
    count as u32 & if size == 8 { 63 } else { 31 }
}

fn rotate_right(value: u64, count: u32, size: usize) -> u64 {
    let width = 8 * size as u32;
    ((u128::from(value) << width | u128::from(value)) >> (count % width)) as u64 & bits(size)
}

/// The flags after a multiplication.
fn overflowed(did: bool) -> Flags {
    Flags { known: RflagsBits::CF | RflagsBits::OF, ..Flags::new(did, false, false, false, did) }
}

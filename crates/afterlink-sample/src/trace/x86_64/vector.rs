//! The vector instructions that ordinary code and the C library's string functions use, in their SSE, AVX
//! and AVX-512 forms, and scalar floating point.
//!
//! Each method returns `None`, having changed nothing, if it cannot compute the result.

use iced_x86::{EncodingKind, Instruction, Mnemonic as M, OpKind, Register};

use super::machine::{Flags, Machine, Value, Vector, size_of_operand};
use crate::trace::memory::{Known, WIDEST, all, bits};

/// Shuffles work within each part of this many bytes.
const PART: usize = 16;

impl Vector {
    fn lane(&self, index: usize, size: usize) -> Value {
        let mut word = [0; 8];
        word[..size].copy_from_slice(&self.bytes[index * size..][..size]);
        (self.known >> (index * size) & all(size) == all(size)).then_some(u64::from_le_bytes(word))
    }

    fn with_lane(mut self, index: usize, size: usize, value: Value) -> Self {
        self.bytes[index * size..][..size].copy_from_slice(&value.unwrap_or(0).to_le_bytes()[..size]);
        let mask = all(size) << (index * size);
        self.known = if value.is_some() { self.known | mask } else { self.known & !mask };
        self
    }

    fn from_lanes(width: usize, size: usize, lane: impl Fn(usize) -> Value) -> Self {
        (0..width / size).fold(Self::ZERO, |vector, index| vector.with_lane(index, size, lane(index)))
    }

    /// Takes the bytes in `chosen` from `other`.
    fn blend(mut self, other: &Self, chosen: Known) -> Self {
        for (index, (byte, &new)) in self.bytes.iter_mut().zip(&other.bytes).enumerate() {
            *byte = if chosen >> index & 1 != 0 { new } else { *byte };
        }
        self.known = self.known & !chosen | other.known & chosen;
        self
    }
}

type LaneOperation = fn(u64, u64) -> u64;

fn truth(holds: bool) -> u64 {
    if holds { u64::MAX } else { 0 }
}

fn double(operation: fn(f64, f64) -> f64, left: u64, right: u64) -> u64 {
    operation(f64::from_bits(left), f64::from_bits(right)).to_bits()
}

/// Looks up each bit in `table`, by the bits of three sources.
fn ternary(table: u8, [a, b, c]: [u64; 3]) -> u64 {
    let literal = |source: u64, is_set: bool| if is_set { source } else { !source };
    let rows = (0..8).filter(|row| table >> row & 1 != 0);
    rows.fold(0, |sum, row| {
        sum | literal(a, row & 4 != 0) & literal(b, row & 2 != 0) & literal(c, row & 1 != 0)
    })
}

/// The lane size and the operation of an instruction that combines two vectors lane by lane.
fn lanewise(mnemonic: M) -> Option<(usize, LaneOperation)> {
    Some(match mnemonic {
        M::Pxor | M::Xorps | M::Xorpd | M::Vpxor | M::Vxorps | M::Vxorpd | M::Vpxorq => (8, |a, b| a ^ b),
        M::Vpxord => (4, |a, b| a ^ b),
        M::Por | M::Orps | M::Orpd | M::Vpor | M::Vorps | M::Vorpd | M::Vporq => (8, |a, b| a | b),
        M::Pand | M::Andps | M::Andpd | M::Vpand | M::Vandps | M::Vandpd | M::Vpandq => (8, |a, b| a & b),
        M::Pandn | M::Andnps | M::Andnpd | M::Vpandn | M::Vandnps | M::Vandnpd => (8, |a, b| !a & b),
        M::Paddb | M::Vpaddb => (1, u64::wrapping_add),
        M::Paddd | M::Vpaddd => (4, u64::wrapping_add),
        M::Paddq | M::Vpaddq => (8, u64::wrapping_add),
        M::Psubb | M::Vpsubb => (1, u64::wrapping_sub),
        M::Psubd | M::Vpsubd => (4, u64::wrapping_sub),
        M::Psubq | M::Vpsubq => (8, u64::wrapping_sub),
        M::Pminub | M::Vpminub => (1, u64::min),
        M::Pcmpeqb | M::Vpcmpeqb => (1, |a, b| truth(a == b)),
        M::Pcmpeqw | M::Vpcmpeqw => (2, |a, b| truth(a == b)),
        M::Pcmpeqd | M::Vpcmpeqd => (4, |a, b| truth(a == b)),
        M::Pcmpeqq | M::Vpcmpeqq => (8, |a, b| truth(a == b)),
        M::Pcmpgtb | M::Vpcmpgtb => (1, |a, b| truth(a as i8 > b as i8)),
        M::Pcmpgtd | M::Vpcmpgtd => (4, |a, b| truth(a as i32 > b as i32)),
        M::Vptestmb => (1, |a, b| truth(a & b != 0)),
        M::Vptestnmb => (1, |a, b| truth(a & b == 0)),
        _ => return None,
    })
}

/// The operation of an instruction on the lowest doubles of two vectors.
fn scalar(mnemonic: M) -> Option<LaneOperation> {
    Some(match mnemonic {
        M::Addsd | M::Vaddsd => |a, b| double(|a, b| a + b, a, b),
        M::Subsd | M::Vsubsd => |a, b| double(|a, b| a - b, a, b),
        M::Mulsd | M::Vmulsd => |a, b| double(|a, b| a * b, a, b),
        M::Divsd | M::Vdivsd => |a, b| double(|a, b| a / b, a, b),
        _ => return None,
    })
}

impl Machine {
    /// Runs a vector or mask instruction.
    pub(super) fn vector(&mut self, it: &Instruction) -> Option<()> {
        let last = it.op_count().checked_sub(1);
        match it.mnemonic() {
            M::Vzeroupper => {
                self.vectors[..16]
                    .iter_mut()
                    .for_each(|vector| *vector = Vector::ZERO.blend(vector, all(PART)));
                Some(())
            }
            M::Movups | M::Movaps | M::Movupd | M::Movapd | M::Movdqu | M::Movdqa => self.copy(it, 8),
            M::Vmovdqu | M::Vmovdqa | M::Vmovupd | M::Vmovapd | M::Vmovdqu64 | M::Vmovdqa64 => {
                self.copy(it, 8)
            }
            M::Vmovups | M::Vmovaps | M::Vmovdqu32 | M::Vmovdqa32 => self.copy(it, 4),
            M::Vmovdqu8 => self.copy(it, 1),
            M::Kmovd | M::Kmovq => {
                let size = if it.mnemonic() == M::Kmovd { 4 } else { 8 };
                let value = self.get(it, 1).map(|value| value & bits(size));
                self.set(it, 0, value);
                Some(())
            }
            M::Kord | M::Korq | M::Kunpckdq => {
                let (left, right) = (self.get(it, 1)?, self.get(it, 2)?);
                let value = match it.mnemonic() {
                    M::Kord => (left | right) & bits(4),
                    M::Korq => left | right,
                    _ => left << 32 | right & bits(4),
                };
                self.set(it, 0, Some(value));
                Some(())
            }
            M::Ktestd => {
                let (left, right) = (self.get(it, 0)?, self.get(it, 1)? & bits(4));
                self.flags = Flags::new(!left & right == 0, false, left & right == 0, false, false);
                Some(())
            }
            M::Kortestd | M::Kortestq => {
                let full = bits(if it.mnemonic() == M::Kortestd { 4 } else { 8 });
                let union = (self.get(it, 0)? | self.get(it, 1)?) & full;
                self.flags = Flags::new(union == full, false, union == 0, false, false);
                Some(())
            }
            M::Ucomisd | M::Comisd | M::Vucomisd | M::Vcomisd => {
                self.compare_floats(it, |vector| vector.lane(0, 8).map(f64::from_bits))
            }
            M::Ucomiss | M::Comiss | M::Vucomiss | M::Vcomiss => {
                self.compare_floats(it, |vector| vector.lane(0, 4).map(|it| f32::from_bits(it as u32).into()))
            }
            M::Vpternlogd | M::Vpternlogq => {
                let sources = [0, 1, 2].map(|operand| self.operand(it, operand));
                let lane = |index| {
                    let [a, b, c] = sources.each_ref().map(|source| source.lane(index, 4));
                    Some(ternary(it.immediate8(), [a?, b?, c?]))
                };
                let lane_size = if it.mnemonic() == M::Vpternlogd { 4 } else { 8 };
                self.deliver(it, Vector::from_lanes(width(it), 4, lane), lane_size)
            }
            _ => {
                // A final immediate is not a source. Before AVX, the first source is the destination.
                let second = last?.checked_sub((it.op_kind(last?) == OpKind::Immediate8).into())?;
                let sources = [second.saturating_sub(1), second].map(|operand| self.operand(it, operand));
                let (result, lane_size) = match lanewise(it.mnemonic()) {
                    Some((size, operation)) => (combine(it, sources, size, operation), size),
                    None => rearrange(it, sources)?,
                };
                self.deliver(it, result, lane_size)
            }
        }
    }

    fn compare_floats(&mut self, it: &Instruction, lowest: fn(Vector) -> Option<f64>) -> Option<()> {
        let order = lowest(self.operand(it, 0))?.partial_cmp(&lowest(self.operand(it, 1))?);
        let (below, equal) = (order.is_none_or(|it| it.is_lt()), order.is_none_or(|it| it.is_eq()));
        self.flags = Flags::new(below, order.is_none(), equal, false, false);
        Some(())
    }

    fn copy(&mut self, it: &Instruction, lane_size: usize) -> Option<()> {
        let source = self.operand(it, 1);
        self.deliver(it, source, lane_size)
    }

    /// Any operand as a vector. Beyond the size of a scalar or of memory it is zero.
    fn operand(&mut self, it: &Instruction, operand: u32) -> Vector {
        let register = it.op_register(operand);
        match it.op_kind(operand) {
            OpKind::Register if register.is_vector_register() => self.vectors[register.number()],
            OpKind::Memory if it.is_broadcast() => Vector::UNKNOWN,
            OpKind::Memory => self.address(it).map_or(Vector::UNKNOWN, |address| {
                let (mut vector, size) = (Vector::ZERO, it.memory_size().size().min(WIDEST));
                vector.known = self.memory.read(address, &mut vector.bytes[..size]) | !all(size);
                vector
            }),
            _ => Vector::ZERO.with_lane(0, 8, self.get(it, operand)),
        }
    }

    /// Writes the first operand, under the instruction's mask if it has one.
    fn deliver(&mut self, it: &Instruction, mut result: Vector, lane_size: usize) -> Option<()> {
        let register = it.op0_register();
        let mask = if it.op_mask() == Register::None { None } else { Some(self.register(it.op_mask())?) };
        if register.is_k() {
            let lanes = it.op1_register().size() / lane_size;
            let bit = |index: usize| match mask {
                Some(mask) if mask >> index & 1 == 0 => Some(0),
                _ => result.lane(index, lane_size).map(|lane| (lane & 1) << index),
            };
            self.set_register(register, (0..lanes).map(bit).sum());
            return Some(());
        }
        if let Some(mask) = mask {
            let lanes = (0..WIDEST / lane_size).filter(|index| mask >> index & 1 != 0);
            let chosen = lanes.map(|index| all(lane_size) << (index * lane_size)).sum();
            result =
                if it.zeroing_masking() { Vector::ZERO } else { self.operand(it, 0) }.blend(&result, chosen);
        }
        if it.op0_kind() == OpKind::Memory {
            let size = it.memory_size().size().min(WIDEST);
            self.memory.write(self.address(it)?, &result.bytes[..size], result.known);
        } else if register.is_vector_register() {
            let (kept, size) = (&mut self.vectors[register.number()], register.size());
            if it.encoding() != EncodingKind::Legacy {
                *kept = Vector::ZERO;
            }
            kept.bytes[..size].copy_from_slice(&result.bytes[..size]);
            kept.known = kept.known & !all(size) | result.known & all(size);
        } else {
            self.set_register(register, result.lane(0, 8).filter(|_| register.is_gpr()));
        }
        Some(())
    }
}

/// The size of the widest vector register that `it` names.
fn width(it: &Instruction) -> usize {
    it.op0_register().size().max(it.op1_register().size()).clamp(PART, WIDEST)
}

fn combine(it: &Instruction, [left, right]: [Vector; 2], size: usize, operation: LaneOperation) -> Vector {
    let last = it.op_count() - 1;
    // Compilers make zeros and ones by combining a register, whatever it holds, with itself.
    if it.op_kind(last) == OpKind::Register
        && it.op_register(last) == it.op_register(last - 1)
        && [1, 0x55, bits(size)].iter().all(|&lane| operation(lane, lane) == operation(0, 0))
    {
        return Vector::from_lanes(width(it), 8, |_| Some(operation(0, 0)));
    }
    Vector::from_lanes(width(it), size, |index| {
        Some(operation(left.lane(index, size)?, right.lane(index, size)?))
    })
}

/// The result and the lane size of an instruction that does not work lane by lane.
fn rearrange(it: &Instruction, [left, right]: [Vector; 2]) -> Option<(Vector, usize)> {
    let (width, control) = (width(it), usize::from(it.immediate8()));
    let only = |size, value| Some((Vector::ZERO.with_lane(0, size, value), size));
    let lanes = |size, lane: &dyn Fn(usize) -> Value| Some((Vector::from_lanes(width, size, lane), size));
    let interleave = |size: usize, half: usize| {
        let count = PART / size;
        let source = |index: usize| index / count * count + half * count / 2 + index % count / 2;
        lanes(size, &|index| [&left, &right][index % 2].lane(source(index), size))
    };
    let signs = |size: usize| {
        let sign = |index| right.lane(index, size).map(|lane| lane >> (8 * size - 1) << index);
        only(8, (0..width / size).map(sign).sum())
    };
    let pick =
        |from: &Vector, index: usize, size| from.lane(index / 4 * 4 + (control >> (index % 4 * 2) & 3), size);
    let stores = it.op0_kind() == OpKind::Memory;
    let loads = it.op_kind(it.op_count() - 1) == OpKind::Memory;
    match it.mnemonic() {
        M::Movd | M::Vmovd => only(4, right.lane(0, 4)),
        M::Movq | M::Vmovq => only(8, right.lane(0, 8)),
        M::Movss | M::Vmovss if loads || stores => only(4, right.lane(0, 4)),
        M::Movsd | M::Vmovsd if loads || stores => only(8, right.lane(0, 8)),
        M::Movlps | M::Movlpd if stores => only(8, right.lane(0, 8)),
        M::Movhps | M::Movhpd | M::Vmovhps if stores => only(8, right.lane(1, 8)),
        M::Movss => Some((left.with_lane(0, 4, right.lane(0, 4)), 4)),
        M::Movsd | M::Movlps | M::Movlpd => Some((left.with_lane(0, 8, right.lane(0, 8)), 8)),
        M::Movhlps => Some((left.with_lane(0, 8, right.lane(1, 8)), 8)),
        M::Movhps | M::Movhpd | M::Movlhps | M::Vmovhps => interleave(8, 0),
        M::Pinsrq | M::Vpinsrq => Some((left.with_lane(control % 2, 8, right.lane(0, 8)), 8)),
        M::Pinsrd | M::Vpinsrd => Some((left.with_lane(control % 4, 4, right.lane(0, 4)), 4)),
        M::Pextrq | M::Vpextrq => only(8, right.lane(control % 2, 8)),
        M::Pextrd | M::Vpextrd => only(4, right.lane(control % 4, 4)),
        M::Punpcklbw | M::Vpunpcklbw => interleave(1, 0),
        M::Punpcklwd | M::Vpunpcklwd => interleave(2, 0),
        M::Punpckldq | M::Unpcklps | M::Vpunpckldq => interleave(4, 0),
        M::Punpcklqdq | M::Unpcklpd | M::Vpunpcklqdq => interleave(8, 0),
        M::Punpckhqdq | M::Unpckhpd | M::Vpunpckhqdq => interleave(8, 1),
        M::Pshufd | M::Vpshufd => lanes(4, &|index| pick(&right, index, 4)),
        M::Pshuflw => {
            lanes(2, &|index| if index < 4 { pick(&right, index, 2) } else { right.lane(index, 2) })
        }
        M::Shufps => lanes(4, &|index| pick([&left, &right][index / 2], index, 4)),
        M::Shufpd => lanes(8, &|index| [&left, &right][index].lane(control >> index & 1, 8)),
        M::Pshufb | M::Vpshufb => lanes(1, &|index| match right.lane(index, 1)? as usize {
            0x80.. => Some(0),
            chosen => left.lane(index / PART * PART + chosen % PART, 1),
        }),
        M::Vpbroadcastb => lanes(1, &|_| right.lane(0, 1)),
        M::Vpbroadcastd => lanes(4, &|_| right.lane(0, 4)),
        M::Vpbroadcastq => lanes(8, &|_| right.lane(0, 8)),
        M::Pmovmskb | M::Vpmovmskb => signs(1),
        M::Movmskps | M::Vmovmskps => signs(4),
        M::Movmskpd | M::Vmovmskpd => signs(8),
        M::Vpcmpb | M::Vpcmpub => lanes(1, &|index| {
            let sign = if it.mnemonic() == M::Vpcmpb { 0x80 } else { 0 };
            let (left, right) = (left.lane(index, 1)? ^ sign, right.lane(index, 1)? ^ sign);
            Some(truth([left == right, left < right, left <= right, false][control % 4] == (control % 8 < 4)))
        }),
        M::Cvtsi2sd | M::Vcvtsi2sd => {
            let is_narrow = size_of_operand(it, it.op_count() - 1) == 4;
            let number =
                right.lane(0, 8).map(|it| if is_narrow { f64::from(it as i32) } else { it as i64 as f64 });
            Some((left.with_lane(0, 8, number.map(f64::to_bits)), 8))
        }
        M::Cvttsd2si | M::Vcvttsd2si => {
            let limit = (bits(size_of_operand(it, 0)) / 2) as f64;
            let number = right.lane(0, 8).map(f64::from_bits).filter(|number| number.abs() < limit);
            only(8, number.map(|number| number as i64 as u64))
        }
        mnemonic => {
            let operation = scalar(mnemonic)?;
            let result = left.lane(0, 8).zip(right.lane(0, 8)).map(|(left, right)| operation(left, right));
            Some((left.with_lane(0, 8, result), 8))
        }
    }
}

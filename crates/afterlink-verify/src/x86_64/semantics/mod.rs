//! What instructions do to a symbolic machine. The common integer ones have their meaning here, and all others
//! are [`uninterpreted`].

mod operands;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;
mod uninterpreted;

use iced_x86::{Code, ConditionCode, Instruction, InstructionInfoFactory, Mnemonic, OpKind};

use self::operands::Operands;
use super::decode::ends_client_request;
use super::registers::{AF, CF, FLAGS, OF, PF, RAX, RBP, RSP, SF, ZF};
use crate::processor::members;
use crate::symbolic::{Access, Field, Machine, Op, Segment, Term};

/// The groups of instructions that have a meaning.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Move,
    Arithmetic,
    Logic,
    Shift,
    Conditional,
    Stack,
    Transfer,
}

fn kind(instruction: &Instruction) -> Option<Kind> {
    use Mnemonic::*;
    let kind = match (instruction.code(), instruction.mnemonic()) {
        (Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Jmp_rm64, _) => Kind::Transfer,
        (Code::Call_rel32_64 | Code::Call_rm64 | Code::Retnq | Code::Retnq_imm16, _) => Kind::Transfer,
        (Code::Push_r64 | Code::Push_rm64 | Code::Pushq_imm8 | Code::Pushq_imm32, _) => Kind::Stack,
        (Code::Pop_r64 | Code::Leaveq, _) => Kind::Stack,
        (_, Mov | Movzx | Movsx | Movsxd | Cdqe | Lea | Not) => Kind::Move,
        _ if ends_client_request(instruction) => return None,
        (_, Xchg) if instruction.op0_kind() == OpKind::Register => Kind::Move,
        (_, Add | Sub | Cmp | Inc | Dec | Neg) => Kind::Arithmetic,
        _ if uninterpreted::is_probe(instruction) => return None,
        (_, And | Or | Xor | Test) => Kind::Logic,
        (_, Shl | Shr | Sar) if shift_count(instruction).is_some() => Kind::Shift,
        (_, Loope | Loopne) => return None,
        (_, Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta) => Kind::Conditional,
        (_, Sets | Setns | Setp | Setnp | Setl | Setge | Setle | Setg) => Kind::Conditional,
        (_, Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova) => Kind::Conditional,
        (_, Cmovs | Cmovns | Cmovp | Cmovnp | Cmovl | Cmovge | Cmovle | Cmovg) => Kind::Conditional,
        _ if instruction.is_jcc_short_or_near() => Kind::Transfer,
        _ => return None,
    };
    let is_general =
        |index| instruction.op_kind(index) != OpKind::Register || instruction.op_register(index).is_gpr();
    (!instruction.has_lock_prefix() && (0..instruction.op_count()).all(is_general)).then_some(kind)
}

/// The count of a shift, if that is a constant that moves some bits and keeps others.
fn shift_count(instruction: &Instruction) -> Option<u8> {
    let count = instruction.try_immediate(1).ok()?;
    (1..operands::width(instruction, 0).into()).contains(&count).then_some(count as u8)
}

/// Whether the machine sees the memory operand of `instruction` as loads and stores.
pub fn models_memory(instruction: &Instruction) -> bool {
    kind(instruction).is_some() || uninterpreted::is_pure(instruction)
}

/// See [`crate::processor::Processor::execute`].
pub fn execute(
    instruction: &Instruction,
    factory: &mut InstructionInfoFactory,
    machine: &mut Machine,
) -> Option<Term> {
    let mut operands = Operands::new(instruction, machine);
    match kind(instruction) {
        Some(Kind::Move) => operands.transfer_value(),
        Some(Kind::Arithmetic) => operands.arithmetic(),
        Some(Kind::Logic) => operands.logic(),
        Some(Kind::Shift) => operands.shift(shift_count(instruction)?),
        Some(Kind::Conditional) => operands.conditional(),
        Some(Kind::Stack) => operands.use_stack(),
        Some(Kind::Transfer) => return Some(operands.transfer_control()),
        None => return uninterpreted::execute(&mut operands, factory.info(instruction)),
    }
    None
}

impl Operands<'_, '_> {
    fn transfer_value(&mut self) {
        let value = match self.instruction.mnemonic() {
            Mnemonic::Cdqe => {
                let narrow = self.machine.get(RAX);
                let narrow = self.terms().low(narrow, 32);
                let value = self.terms().unary(Op::SignExtend(32), narrow);
                return self.machine.set(RAX, value);
            }
            Mnemonic::Lea => self.address(),
            Mnemonic::Not => {
                let (value, ones) = (self.read(0), Field::low(self.width(0)).ones());
                self.terms().with_constant(Op::Xor, value, ones)
            }
            Mnemonic::Movsx | Mnemonic::Movsxd => {
                let (value, bits) = (self.read(1), self.width(1));
                self.terms().unary(Op::SignExtend(bits), value)
            }
            Mnemonic::Xchg => {
                let (first, second) = (self.read(0), self.read(1));
                self.write(1, first);
                second
            }
            _ => self.read(1),
        };
        self.write(0, value);
    }

    fn arithmetic(&mut self) {
        let (mnemonic, bits, first) = (self.instruction.mnemonic(), self.width(0), self.read(0));
        let (a, b) = match mnemonic {
            Mnemonic::Inc | Mnemonic::Dec => (first, Term::ONE),
            Mnemonic::Neg => (Term::ZERO, first),
            _ => (first, self.read(1)),
        };
        let adds = matches!(mnemonic, Mnemonic::Add | Mnemonic::Inc);
        let terms = self.terms();
        let result = terms.binary(if adds { Op::Add } else { Op::Subtract }, a, b);
        let result = terms.low(result, bits);
        let (zero, carry) = if adds {
            (terms.binary(Op::Equal, result, Term::ZERO), terms.binary(Op::Below, result, a))
        } else {
            (terms.binary(Op::Equal, a, b), terms.binary(Op::Below, a, b))
        };
        let (operands_differ, first_changed) =
            (terms.binary(Op::Xor, a, b), terms.binary(Op::Xor, a, result));
        let second_cause = if adds { terms.binary(Op::Xor, b, result) } else { operands_differ };
        let overflows = terms.binary(Op::And, first_changed, second_cause);
        let carries = terms.binary(Op::Xor, operands_differ, result);
        self.set_bit(OF, overflows, bits - 1);
        self.set_bit(AF, carries, 4);
        self.set_result_flags(result, zero);
        if !matches!(mnemonic, Mnemonic::Inc | Mnemonic::Dec) {
            self.machine.set(CF, carry);
        }
        if mnemonic != Mnemonic::Cmp {
            self.write(0, result);
        }
    }

    fn logic(&mut self) {
        let (mnemonic, a, b) = (self.instruction.mnemonic(), self.read(0), self.read(1));
        let op = match mnemonic {
            Mnemonic::Or => Op::Or,
            Mnemonic::Xor => Op::Xor,
            _ => Op::And,
        };
        let result = self.terms().binary(op, a, b);
        let zero = self.terms().binary(Op::Equal, result, Term::ZERO);
        self.set_result_flags(result, zero);
        self.machine.set(CF, Term::ZERO);
        self.machine.set(OF, Term::ZERO);
        self.set_uninterpreted(1 << AF, result);
        if mnemonic != Mnemonic::Test {
            self.write(0, result);
        }
    }

    fn shift(&mut self, count: u8) {
        let (mnemonic, bits, value) = (self.instruction.mnemonic(), self.width(0), self.read(0));
        let terms = self.terms();
        let result = if mnemonic == Mnemonic::Shl {
            terms.with_constant(Op::Multiply, value, 1 << count)
        } else {
            let high = terms.extract(value, Field { shift: count, bits: bits - count });
            if mnemonic == Mnemonic::Sar { terms.unary(Op::SignExtend(bits - count), high) } else { high }
        };
        let operation = terms.with_constant(
            Op::Apply,
            value,
            (mnemonic as u64) << 16 | u64::from(bits) << 8 | u64::from(count),
        );
        self.set_uninterpreted(FLAGS, operation);
        self.write(0, result);
    }

    /// `setcc` and `cmovcc`. The latter reads its source whatever the condition.
    fn conditional(&mut self) {
        let mut value = self.condition();
        if self.instruction.op_count() == 2 {
            let arguments = [value, self.read(1), self.read(0)];
            value = self.terms().make(Op::Select, arguments);
        }
        self.write(0, value);
    }

    fn use_stack(&mut self) {
        match self.instruction.mnemonic() {
            Mnemonic::Push => {
                let value = self.read(0);
                self.push(value);
            }
            Mnemonic::Pop => {
                let value = self.pop(0);
                self.write(0, value);
            }
            _ => {
                self.machine.set(RSP, self.machine.get(RBP));
                let value = self.pop(0);
                self.machine.set(RBP, value);
            }
        }
    }

    fn transfer_control(&mut self) -> Term {
        match self.instruction.mnemonic() {
            Mnemonic::Jmp => self.read(0),
            Mnemonic::Call => {
                let (target, next) = (self.read(0), self.machine.address(self.instruction.next_ip()));
                self.push(next);
                target
            }
            Mnemonic::Ret => self.pop(
                self.instruction
                    .try_immediate(0)
                    .ok()
                    .filter(|_| self.instruction.op_count() == 1)
                    .unwrap_or(0),
            ),
            _ => self.condition(),
        }
    }

    fn push(&mut self, value: Term) {
        let address = self.machine.terms.offset(self.machine.get(RSP), 8u64.wrapping_neg());
        self.machine.store(Access { segment: Segment::Flat, address, size: 8, is_indexed: false }, value);
        self.machine.set(RSP, address);
    }

    fn pop(&mut self, extra_bytes: u64) -> Term {
        let address = self.machine.get(RSP);
        let above = self.terms().offset(address, 8 + extra_bytes);
        self.machine.set(RSP, above);
        self.machine.load(Access { segment: Segment::Flat, address, size: 8, is_indexed: false })
    }

    fn condition(&mut self) -> Term {
        use ConditionCode as C;
        let [overflow, sign, zero, carry, parity] = [OF, SF, ZF, CF, PF].map(|flag| self.machine.get(flag));
        let (code, terms) = (self.instruction.condition_code(), self.terms());
        let holds = match code {
            C::o | C::no => overflow,
            C::b | C::ae => carry,
            C::e | C::ne => zero,
            C::be | C::a => terms.binary(Op::Or, carry, zero),
            C::s | C::ns => sign,
            C::p | C::np => parity,
            C::l | C::ge => terms.binary(Op::Xor, sign, overflow),
            C::le | C::g | C::None => {
                let less = terms.binary(Op::Xor, sign, overflow);
                terms.binary(Op::Or, less, zero)
            }
        };
        let is_negated = matches!(code, C::no | C::ae | C::ne | C::a | C::ns | C::np | C::ge | C::g);
        if is_negated { terms.not(holds) } else { holds }
    }

    fn set_bit(&mut self, flag: usize, value: Term, shift: u8) {
        let bit = self.terms().extract(value, Field { shift, bits: 1 });
        self.machine.set(flag, bit);
    }

    fn set_result_flags(&mut self, result: Term, zero: Term) {
        self.set_bit(SF, result, self.width(0) - 1);
        self.machine.set(ZF, zero);
        let low_byte = self.terms().low(result, 8);
        let parity = self.terms().unary(Op::Parity, low_byte);
        self.machine.set(PF, parity);
    }

    /// Makes each of `parts` some function of `operation`.
    fn set_uninterpreted(&mut self, parts: u64, operation: Term) {
        for part in members(parts) {
            let value = self.terms().with_constant(Op::Apply, operation, part as u64);
            self.machine.set(part, value);
        }
    }
}

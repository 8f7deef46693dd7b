//! Follows constants and addresses through the general registers, one instruction at a time.

use afterlink_arch::{Instruction, Mask, Operand, Operation, Register};

/// What a register is known to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// This link-time address, wherever the file is loaded.
    Address(u64),
    /// Its low `bytes` bytes are those of `bits`.
    #[expect(missing_docs, reason = "the variant describes its fields")]
    Number { bits: u64, bytes: u8 },
}

impl Value {
    /// The address that this is. Only in a file with a `fixed_address` can a number be one.
    pub fn address(self, fixed_address: bool) -> Option<u64> {
        match self {
            Self::Address(address) => Some(address),
            Self::Number { bits, bytes } => (fixed_address && bytes == 8).then_some(bits),
        }
    }
}

/// What is known of each general register.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values {
    known: Mask,
    /// Those of `known` that hold an address, and those of which only the low byte is known.
    addresses: Mask,
    low_bytes: Mask,
    /// Zero for a register that is not known, so that equal knowledge compares equal.
    bits: [u64; Register::LIMIT],
}

impl Values {
    /// The registers of which something is known.
    pub fn known(&self) -> Mask {
        self.known
    }

    /// What `register` holds.
    pub fn get(&self, register: Register) -> Option<Value> {
        let (is_in, bits) = (|set: Mask| set & register.mask() != 0, self.bits[register.index()]);
        is_in(self.known).then(|| match (is_in(self.addresses), is_in(self.low_bytes)) {
            (true, _) => Value::Address(bits),
            (false, is_byte) => Value::Number { bits, bytes: if is_byte { 1 } else { 8 } },
        })
    }

    /// The number that `operand` is, if it is one and all its bytes are known.
    pub fn number(&self, operand: Operand) -> Option<u64> {
        match operand {
            Operand::Constant(bits) => Some(bits),
            Operand::Register(register, size) => match self.get(register)? {
                Value::Number { bits, bytes } if size <= bytes => Some(truncated(bits, size)),
                _ => None,
            },
            Operand::Memory | Operand::Other => None,
        }
    }

    /// Notes that `register` holds `value`.
    pub fn set(&mut self, register: Register, value: Value) {
        self.forget(register.mask());
        self.known |= register.mask();
        self.bits[register.index()] = match value {
            Value::Address(address) => {
                self.addresses |= register.mask();
                address
            }
            Value::Number { bits, bytes } => {
                self.low_bytes |= if bytes < 8 { register.mask() } else { 0 };
                bits
            }
        };
    }

    /// Forgets the registers in `set`.
    pub fn forget(&mut self, set: Mask) {
        for register in Register::all_in(set & self.known) {
            self.bits[register.index()] = 0;
        }
        for registers in [&mut self.known, &mut self.addresses, &mut self.low_bytes] {
            *registers &= !set;
        }
    }

    /// Keeps only what `other` agrees with. Returns whether anything was forgotten.
    pub fn meet(&mut self, other: &Self) -> bool {
        let differing = Register::all_in(self.known).filter(|&it| self.get(it) != other.get(it));
        let differing = differing.fold(0, |set, register| set | register.mask());
        self.forget(differing);
        differing != 0
    }

    /// The register that `instruction` sets to something known, and that value.
    pub fn result_of(&self, instruction: &Instruction) -> Option<(Register, Value)> {
        match instruction.operation() {
            Operation::LoadAddress(to) => Some((to, Value::Address(instruction.relative_address()?))),
            Operation::Move(Operand::Register(to, 8), Operand::Register(from, 8)) => {
                Some((to, self.get(from).filter(|it| !matches!(it, Value::Number { bytes: 1, .. }))?))
            }
            Operation::Move(Operand::Register(to, size @ 4..), source) => {
                Some((to, Value::Number { bits: truncated(self.number(source)?, size), bytes: 8 }))
            }
            Operation::Move(Operand::Register(to, 1), Operand::Constant(bits)) => {
                Some((to, Value::Number { bits: truncated(bits, 1), bytes: 1 }))
            }
            _ => None,
        }
    }

    /// Applies `instruction`, and keeps its result if that `matters`. What a callee changes is left to the caller.
    pub fn step(&mut self, instruction: &Instruction, matters: impl FnOnce(Value) -> bool) {
        match self.result_of(instruction).filter(|&(_, value)| matters(value)) {
            Some((register, value)) => self.set(register, value),
            // Finding an instruction's effect takes longer than decoding it.
            None if self.known != 0 => self.forget(instruction.effect().writes),
            None => {}
        }
    }
}

fn truncated(bits: u64, bytes: u8) -> u64 {
    bits & u64::MAX >> (64 - 8 * u32::from(bytes))
}

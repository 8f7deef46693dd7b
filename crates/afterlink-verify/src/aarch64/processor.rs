//! AArch64 and its procedure call standard, as the proof of new code sees them.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::claims::Place;

use super::decode::Code;
use super::form::{self, Form, Source, Test, Transfer};
use super::registers::{self, FLAGS, GENERAL, LINK, OTHER, SP};
use super::{AArch64, semantics};
use crate::isa::Reader;
use crate::processor::{CodeValue, Conditions, Control, Instruction, Processor, RegisterSet, Target, Usage};
use crate::symbolic::{Machine, Term};

/// How many instructions are searched for the store that ends an exclusive pair.
const MAX_EXCLUSIVE_LENGTH: u64 = 32;

pub struct Interpreter<'a>(Reader<'a, AArch64>);

impl<'a> Processor<'a> for Interpreter<'a> {
    type Instruction = Decoded;

    const GENERAL: RegisterSet = GENERAL;
    const FLAGS: RegisterSet = FLAGS;
    const ALL: RegisterSet = GENERAL | FLAGS | 1 << OTHER;
    const STACK_POINTER: usize = SP;
    const FRAME_POINTER: usize = registers::FRAME;
    const DISPOSABLE: RegisterSet = 0x7f << 9 | Self::LOST_AT_CALLS;
    /// The loader may change `x9` to `x15` at any call of another file.
    const WITNESSES: RegisterSet = GENERAL;
    const LOST_AT_CALLS: RegisterSet = 0b11 << 16;
    const CALLEE_SAVED: RegisterSet = registers::CALLEE_SAVED;
    const ARGUMENTS: RegisterSet = registers::ARGUMENTS;
    const HIDDEN_ARGUMENTS: RegisterSet = registers::HIDDEN_ARGUMENTS;
    const RESULTS: RegisterSet = registers::RESULTS;
    const SYSTEM_ARGUMENTS: RegisterSet = registers::SYSTEM_ARGUMENTS;
    const RED_ZONE: i64 = 0;
    const CALL_PUSH: i32 = 0;
    const RETURN_ADDRESS: Place = Place::Register(LINK as u16);
    const MAX_INSTRUCTION_SIZE: u64 = 4;
    const HAS_ANCHORED_TABLES: bool = true;

    fn new(binary: &Binary<'a>) -> Self {
        Self(Reader::new(binary))
    }

    #[inline]
    fn decode(&mut self, address: u64) -> Decoded {
        self.0.at(address)
    }

    #[inline]
    fn bytes(&self, range: Range<u64>) -> Option<&'a [u8]> {
        self.0.bytes(range.start, range.end.wrapping_sub(range.start) as usize)
    }

    fn usage(&mut self, instruction: &Decoded) -> Usage {
        instruction.code.form().usage()
    }

    fn execute(&mut self, instruction: &Decoded, machine: &mut Machine) -> Option<Term> {
        semantics::execute(instruction.code, instruction.address, machine)
    }

    fn is_in_exclusive_pair(&mut self, address: u64) -> bool {
        for index in 0..MAX_EXCLUSIVE_LENGTH {
            let Decoded { code, control, .. } = self.decode(address.wrapping_add(4 * index));
            if code.field(23, 7) == 0b001_0000 && (code.has(31) || !code.has(21)) {
                return !code.has(22);
            } else if control.is_final() || control.is_call() {
                break;
            }
        }
        false
    }
}

/// An instruction at its address.
#[derive(Clone, Copy)]
pub struct Decoded {
    pub address: u64,
    pub code: Code,
    pub control: Control,
    pub is_valid: bool,
    /// The address that it adds up to, if it directly follows the `adrp` of its base.
    pub completes: Option<u64>,
}

impl Default for Decoded {
    fn default() -> Self {
        Self { address: 0, code: Code(0), control: Control::Stop, is_valid: false, completes: None }
    }
}

impl Decoded {
    pub fn new(code: Code, address: u64) -> Self {
        let form = code.form();
        let target = |target| match target {
            form::Target::Distance(distance) => Target::Direct(address.wrapping_add_signed(distance)),
            _ => Target::Computed,
        };
        let control = match form {
            Form::Invalid | Form::Trap => Control::Stop,
            Form::Idle => Control::Idle,
            Form::Branch { distance, .. } => Control::Branch(address.wrapping_add_signed(distance)),
            Form::Jump { target: to, links: true } => Control::Call(target(to)),
            Form::Jump { target: to, links: false } => Control::Jump(target(to)),
            Form::Return(_) => Control::Return(0),
            Form::Opaque(_) if code.0 >> 24 == 0xd4 => Control::System,
            _ => Control::Next,
        };
        Self { address, code, control, is_valid: form != Form::Invalid, completes: None }
    }

    /// The register that it gives an address or a page, and that.
    pub fn address_taken(&self) -> Option<(Option<usize>, u64)> {
        let Form::Address { to, distance, is_page } = self.code.form() else { return None };
        Some((to, semantics::reached(self.address, distance, is_page)))
    }

    /// Whether it is `bti` of any kind, or signs the return address, which also admits indirect calls.
    pub fn is_branch_mark(&self) -> bool {
        matches!(self.code.hint(), Some(25 | 27 | 34 | 36 | 38))
    }

    /// Its form, with an address in place of any distance but that of a branch.
    fn meaning(&self) -> Form {
        let absolute = |distance, is_page| semantics::reached(self.address, distance, is_page);
        match self.code.form() {
            Form::Address { to, distance, is_page } => {
                Form::Address { to, distance: absolute(distance, is_page) as i64, is_page }
            }
            Form::Transfer(literal @ Transfer { base: None, offset: Source::Constant(distance), .. }) => {
                Form::Transfer(Transfer {
                    offset: Source::Constant(absolute(distance as i64, false)),
                    ..literal
                })
            }
            Form::Branch { test, .. } => Form::Branch { test, distance: 0 },
            Form::Jump { target: form::Target::Distance(_), links } => {
                Form::Jump { target: form::Target::Distance(0), links }
            }
            other => other,
        }
    }
}

impl Instruction for Decoded {
    #[inline]
    fn address(&self) -> u64 {
        self.address
    }

    #[inline]
    fn end(&self) -> u64 {
        self.address.wrapping_add(4)
    }

    #[inline]
    fn control(&self) -> Control {
        self.control
    }

    #[inline]
    fn is_valid(&self) -> bool {
        self.is_valid
    }

    fn is_padding(&self) -> bool {
        self.code.0 == 0 || self.code.hint() == Some(0)
    }

    fn is_breakpoint(&self) -> bool {
        self.is_valid && self.control == Control::Stop
    }

    fn admits_indirect_jumps(&self) -> bool {
        matches!(self.code.hint(), Some(36 | 38))
    }

    fn flag_usage(&self) -> (RegisterSet, RegisterSet) {
        let usage = self.code.form().usage();
        (usage.reads & FLAGS, usage.overwrites & FLAGS)
    }

    fn compare_conditions(&self, other: &Self) -> Conditions {
        let (Form::Branch { test: own, .. }, Form::Branch { test, .. }) =
            (self.code.form(), other.code.form())
        else {
            return Conditions::Unrelated;
        };
        let opposite = match test {
            // The last two both hold always.
            Test::Flags(14..) => test,
            Test::Flags(condition) => Test::Flags(condition ^ 1),
            Test::Bits { register, field, if_zero } => Test::Bits { register, field, if_zero: !if_zero },
        };
        match own {
            _ if own == test => Conditions::Same,
            _ if own == opposite => Conditions::Opposite,
            _ => Conditions::Unrelated,
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        if self.is_relative() { self.meaning() == other.meaning() } else { self.code == other.code }
    }

    #[inline]
    fn is_relative(&self) -> bool {
        let is_literal = self.code.0 & 0x3b00_0000 == 0x1800_0000 && self.code.field(30, 2) != 3;
        self.code.field(24, 5) == 0b10000 || is_literal || self.control.direct_target().is_some()
    }

    fn code_value(&self, input: &Binary) -> Option<CodeValue> {
        if !input.looks_up_function_starts() {
            return None;
        }
        let taken = match self.code.form() {
            Form::Address { is_page: false, .. } => self.address_taken()?.1,
            Form::Binary { .. } => self.completes?,
            Form::Transfer(it)
                if it.is_load && it.size == 8 && it.general() & !registers::CALLEE_SAVED != 0 =>
            {
                input.own_address_in(self.completes?)?
            }
            _ => return None,
        };
        Some(CodeValue::Taken(taken))
    }
}

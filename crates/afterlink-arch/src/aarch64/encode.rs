//! The instructions that a rewrite adds.
//!
//! Every sequence that calls the runtime first stores `x16` and the link register in a pair of words at the top of the
//! stack, and takes them back last. Nothing lives below the stack pointer, and no sequence changes the flags.

use super::instruction::Instruction as Own;
use super::tables::Dispatch;
use super::word::{CONDITIONS, Word};
use super::{AArch64, Field, LR, X16, X17, own};
use crate::{
    Bits, Code, Condition, Encode, Encoding, Instruction, JumpForm, Mask, Reference, Referent, Register,
    Unencodable,
};

const fn form(size: u32, field: Field) -> JumpForm {
    JumpForm { size, field: size - 4, encoding: Encoding::AArch64(field) }
}

const JUMPS: [JumpForm; 1] = [form(4, Field::Far)];
/// The long form is the opposite branch over a jump.
const BRANCHES: [JumpForm; 2] = [form(4, Field::Near), form(8, Field::Far)];
const BIT_TESTS: [JumpForm; 2] = [form(4, Field::Test), form(8, Field::Far)];

const B: u32 = 0x1400_0000;
const BL: u32 = 0x9400_0000;
const BR: u32 = 0xd61f_0000;
const BLR: u32 = 0xd63f_0000;
const ADRP: u32 = 0x9000_0000;
const ADD_CONSTANT: u32 = 0x9100_0000;
const LOAD_WORD: u32 = 0xf940_0000;

impl Encode for AArch64 {
    #[inline]
    fn copy(&self, instruction: &Instruction, _: &[u8], code: &mut Code) {
        let own @ &Own { word, address, .. } = own(instruction);
        let Some(target) = word.target(address) else { return put(word.0, code) };
        let (register, referent) = (word.or_sp(0), Referent::Input(target));
        put_field(ADRP | registers(&[register]), Field::Page, referent, code);
        let both = registers(&[register, register]);
        match (copy_length(own), literal_load(word)) {
            (1, _) => {}
            (2, Some((load, scale))) => put_field(load | both, Field::InPage(scale), referent, code),
            (_, load) => {
                put_field(ADD_CONSTANT | both, Field::InPage(0), referent, code);
                load.into_iter().for_each(|(load, _)| put(load | both, code));
            }
        }
    }

    fn encode(&self, instruction: &Instruction, code: &mut Code) -> Result<(), Unencodable> {
        self.copy(instruction, &[], code);
        Ok(())
    }

    fn pad(&self, size: usize, code: &mut Code) {
        (0..size / size_of::<u32>()).for_each(|_| put(Word::NOP.0, code));
    }

    fn jump_forms(&self, is_conditional: bool) -> &'static [JumpForm] {
        if is_conditional { &BRANCHES } else { &JUMPS }
    }

    fn branch_forms(&self, condition: Condition) -> &'static [JumpForm] {
        if branch(condition).1 == Field::Test { &BIT_TESTS } else { &BRANCHES }
    }

    fn jump(&self, condition: Option<Condition>, form: usize, code: &mut Code) {
        match condition {
            Some(condition) if form == 0 => {
                let (word, field) = branch(condition);
                return put_field(word, field, Referent::Target, code);
            }
            // Both fields start at bit 5, and count instructions.
            Some(condition) => put(branch(condition.negated()).0 | 2 << 5, code),
            None => {}
        }
        put_field(B, Field::Far, Referent::Target, code);
    }

    fn call(&self, code: &mut Code) {
        put_field(BL, Field::Far, Referent::Target, code);
    }

    fn call_through(&self, code: &mut Code) {
        branch_through(BLR, code);
    }

    fn jump_through(&self, code: &mut Code) {
        branch_through(BR, code);
    }

    /// No unwind table covers a stub, so the checker cannot tell that a copy of one unwinds rightly.
    fn can_jump_through(&self) -> bool {
        false
    }

    fn load_address(&self, register: Register, code: &mut Code) {
        put_field(ADRP | registers(&[register]), Field::Page, Referent::Target, code);
        put_field(ADD_CONSTANT | registers(&[register, register]), Field::InPage(0), Referent::Target, code);
    }

    fn compare(&self, register: Register, value: u32, code: &mut Code) -> Result<(), Unencodable> {
        (value < 1 << 12)
            .then(|| put(0xf100_001f | value << 10 | u32::from(register.0) << 5, code))
            .ok_or(Unencodable)
    }

    fn compare_callee(&self, call: &Instruction, _: Option<u64>, code: &mut Code) -> Result<(), Unencodable> {
        self.load_address(LR, code);
        put(0xeb00_0000 | registers(&[Register(31), own(call).word.or_sp(5), LR]), code); // cmp xn, x30
        Ok(())
    }

    /// The private table holds offsets from itself.
    fn load_entry(&self, load: &Instruction, _: Option<u64>, code: &mut Code) -> Result<(), Unencodable> {
        let dispatch = Dispatch::starting_with(load).ok_or(Unencodable)?;
        let [table, entry] = dispatch.temporaries();
        self.load_address(table, code);
        // ldrsw entry, [table, index, as extended before #2]
        put(0xb8a0_1800 | dispatch.load.0 & 0x001f_e000 | registers(&[entry, table]), code);
        put(0x8b00_0000 | registers(&[dispatch.sum.or_sp(0), table, entry]), code); // add target, table, entry
        Ok(())
    }

    /// No register is free to hold a shard's base, so a hook finds it by the thread pointer.
    fn count(&self, _: bool, _: Mask, code: &mut Code) {
        save(code);
        self.load_address(X16, code);
        put_field(BL, Field::Far, Referent::CountHook, code);
        restore(code);
    }

    fn call_hook(&self, code: &mut Code) {
        save(code);
        self.call(code);
        restore(code);
    }

    /// The hook finds the target at the top of the stack, and the site in `x16`.
    fn record(&self, branch: &Instruction, site: u32, _: bool, code: &mut Code) -> Result<(), Unencodable> {
        save(code);
        put(0xf81f_0fe0 | own(branch).word.bits(9, 5), code); // str xn, [sp, #-16]!
        code.stack_depths.push((code.offset(), 32));
        put(0x5280_0010 | (site & 0xffff) << 5, code); // movz w16, #low
        put(0x72a0_0010 | site >> 16 << 5, code); // movk w16, #high, lsl #16
        self.call(code);
        put(0x9100_43ff, code); // add sp, sp, #16
        code.stack_depths.push((code.offset(), 16));
        restore(code);
        Ok(())
    }

    fn far_field(&self, branch: &[u8]) -> Option<(u8, Encoding)> {
        let field = Field::of(Word::all_in(branch).next()?)?;
        (field == Field::Far).then_some((0, Encoding::AArch64(field)))
    }
}

/// How many instructions a copy of this one takes. A copy lies too far away for any field but that of `adrp`.
pub(super) fn copy_length(&Own { word, address, .. }: &Own) -> usize {
    match (literal_load(word), word.target(address)) {
        (Some((_, scale)), Some(target)) if target.trailing_zeros() < scale.into() => 3,
        (Some(_), _) => 2,
        _ => 1 + usize::from(word.is_adr()),
    }
}

/// If `word` loads a literal into a general register: the same load from a register, and the scale of its offset.
fn literal_load(word: Word) -> Option<(u32, u8)> {
    match word.bits(31, 24) {
        0x18 => Some((0xb940_0000, 2)),
        0x58 => Some((LOAD_WORD, 3)),
        0x98 => Some((0xb980_0000, 2)),
        _ => None,
    }
}

/// The short branch on `condition`, and its field.
fn branch(condition: Condition) -> (u32, Field) {
    let (Condition::Clear(register, bits) | Condition::Set(register, bits)) = condition else {
        let number = CONDITIONS.iter().position(|it| it.0 == condition).expect("no instruction tests parity");
        return (0x5400_0000 | number as u32, Field::Near);
    };
    let common = u32::from(matches!(condition, Condition::Set(..))) << 24 | u32::from(register.0);
    match bits {
        Bits::Low(bytes) => (0x3400_0000 | u32::from(bytes == 8) << 31 | common, Field::Near),
        Bits::One(bit) => {
            (0x3600_0000 | u32::from(bit >> 5) << 31 | u32::from(bit & 31) << 19 | common, Field::Test)
        }
    }
}

/// All that a linker's stub does. Lazy binding finds the slot by `x16`.
fn branch_through(opcode: u32, code: &mut Code) {
    put_field(ADRP | registers(&[X16]), Field::Page, Referent::Target, code);
    put_field(LOAD_WORD | registers(&[X17, X16]), Field::InPage(3), Referent::Target, code);
    put_field(ADD_CONSTANT | registers(&[X16, X16]), Field::InPage(0), Referent::Target, code);
    put(opcode | u32::from(X17.0) << 5, code);
}

fn save(code: &mut Code) {
    put(0xa9bf_7bf0, code); // stp x16, x30, [sp, #-16]!
    code.stack_depths.push((code.offset(), 16));
}

fn restore(code: &mut Code) {
    put(0xa8c1_7bf0, code); // ldp x16, x30, [sp], #16
    code.stack_depths.push((code.offset(), 0));
}

/// The fields of a destination, and of the first and second source.
fn registers(operands: &[Register]) -> u32 {
    operands.iter().zip([0, 5, 16]).fold(0, |word, (register, low)| word | u32::from(register.0) << low)
}

fn put(word: u32, code: &mut Code) {
    code.bytes.extend(word.to_le_bytes());
}

fn put_field(word: u32, field: Field, referent: Referent, code: &mut Code) {
    code.references.push(Reference { offset: code.offset(), encoding: Encoding::AArch64(field), referent });
    put(word, code);
}

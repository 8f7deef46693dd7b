//! The answers of AArch64 to the questions of [`Isa`].

use super::decode::Code;
use super::form::{Form, Source, Transfer};
use super::processor::{Decoded, Interpreter};
use super::registers::{CALLEE_SAVED, GENERAL, LINK};
use crate::isa::{Isa, Reference};
use crate::processor::{Control, Instruction, Register, RegisterSet, Target, members};
use crate::symbolic::Op;

/// `br x17`, which ends a linker's stub.
const STUB_JUMP: Code = Code(0xd61f_0220);

pub struct AArch64;

/// The pages that `adrp` has put in registers, on the way that a linear decode has come.
#[derive(Default)]
pub struct Pages {
    known: RegisterSet,
    values: [u64; 32],
}

impl Isa for AArch64 {
    type Instruction = Decoded;
    /// With the address of its first byte.
    type Decoder<'a> = (u64, &'a [u8]);
    type Processor<'a> = Interpreter<'a>;
    type PartialAddresses = Pages;

    const ALIGNMENT: u64 = 4;
    const PATCH_SIZE: u64 = 4;
    const ARGUMENTS: [Register; 3] = [0, 1, 2];
    const PAGE: u64 = 4096;

    fn decoder(bytes: &[u8], start: u64) -> Self::Decoder<'_> {
        (start, bytes)
    }

    #[inline]
    fn decode(&mut (start, bytes): &mut Self::Decoder<'_>, address: u64, instruction: &mut Decoded) {
        let code_before = |count: u64| {
            let offset = address.checked_sub(start)?.checked_sub(4 * count)?;
            bytes.get(offset as usize..)?.first_chunk().map(|&word| Code(u32::from_le_bytes(word)))
        };
        // What the instruction that lies `count` before this one makes of the `adrp` directly before that.
        let completed = |count: u64| {
            let page = code_before(count + 1).filter(|it| it.0 & 0x9f00_0000 == 0x9000_0000)?;
            let (register, page) = Decoded::new(page, address - 4 * (count + 1)).address_taken()?;
            let (base, offset) = base_and_offset(code_before(count)?.form())?;
            (register == Some(base)).then(|| page.wrapping_add(offset))
        };
        let Some(code) = code_before(0).filter(|_| address.is_multiple_of(4)) else {
            return *instruction = Decoded { address, ..Decoded::default() };
        };
        *instruction = Decoded { completes: completed(0), ..Decoded::new(code, address) };
        // `adrp x16; ldr x17, [x16]; add x16, x16` come before.
        if code == STUB_JUMP
            && code_before(2).is_some_and(|it| it.0 & 0xffc0_03ff == 0xf940_0211)
            && code_before(1).is_some_and(|it| it.0 & 0xffc0_03ff == 0x9100_0210)
            && let Some(slot) = completed(2)
        {
            instruction.control = Control::Jump(Target::Slot(slot));
        }
    }

    fn is_branch_mark(instruction: &Decoded) -> bool {
        instruction.is_branch_mark()
    }

    fn branch_slot(line: &[Decoded]) -> Option<u64> {
        if let Control::Jump(Target::Slot(slot)) = line.last()?.control { Some(slot) } else { None }
    }

    fn stub_slot(line: &[Decoded]) -> Option<u64> {
        Self::branch_slot(line).filter(|_| line.iter().filter(|it| it.control != Control::Idle).count() == 4)
    }

    #[inline]
    fn references(pages: &mut Pages, instruction: &Decoded, mut found: impl FnMut(Reference)) {
        let form = instruction.code.form();
        let completed = base_and_offset(form).filter(|&(base, _)| pages.known & 1 << base != 0);
        let completed = completed.map(|(base, offset)| pages.values[base].wrapping_add(offset));
        if pages.known != 0 {
            // A page that is used in another way, or outlasts the straight line, may be completed anywhere.
            let usage = form.usage();
            let as_value = if let Form::Transfer(it) = form
                && !it.is_load
            {
                it.general()
            } else {
                0
            };
            let loose = match instruction.control {
                Control::Next | Control::Idle if completed.is_some() => as_value,
                Control::Next | Control::Idle => usage.reads,
                _ => GENERAL,
            };
            members(pages.known & loose).for_each(|register| found(Reference::Page(pages.values[register])));
            pages.known &= !usage.may_write
                & match instruction.control {
                    Control::Call(_) => CALLEE_SAVED,
                    control if control.is_final() => 0,
                    _ => GENERAL,
                };
        }
        match (form, completed) {
            (Form::Address { is_page, .. }, _) if let Some((into, address)) = instruction.address_taken() => {
                if !is_page {
                    found(Reference::Taken { address, into });
                } else if let Some(register) = into {
                    pages.known |= 1 << register;
                    pages.values[register] = address;
                }
            }
            (Form::Binary { to, .. }, Some(address)) => found(Reference::Taken { address, into: to }),
            (Form::Transfer(it), Some(address)) => {
                found(Reference::Accessed { address, size: it.size.into() })
            }
            (Form::Transfer(Transfer { base: None, offset: Source::Constant(distance), size, .. }), _) => {
                found(Reference::Accessed {
                    address: instruction.address.wrapping_add(distance),
                    size: size.into(),
                });
            }
            (Form::Binary { op: Op::Or, to, first: None, second: Source::Constant(value), .. }, _)
                if value < Self::PAGE =>
            {
                found(Reference::Constant { value, into: to });
            }
            _ => {}
        }
    }

    fn forward_access_base(instruction: &Decoded) -> Option<Register> {
        let Form::Transfer(it) = instruction.code.form() else { return None };
        it.base.filter(|_| !matches!(it.offset, Source::Constant(offset) if (offset as i64) < 0))
    }

    fn register_copy(instruction: &Decoded) -> Option<(Register, Register)> {
        instruction.code.form().as_copy()
    }

    fn loads_return_address(instruction: &Decoded) -> Option<Register> {
        Self::register_copy(instruction).filter(|&(_, from)| from == LINK).map(|(to, _)| to)
    }

    fn retargeted(branch: &Decoded, new: &[u8], _: usize) -> Option<u64> {
        let new = Decoded::new(Code(u32::from_le_bytes(*new.first_chunk()?)), branch.address);
        new.control.direct_target().filter(|_| new.is_like(branch))
    }

    fn patch_target(bytes: &[u8], site: u64) -> Option<u64> {
        match Decoded::new(Code(u32::from_le_bytes(*bytes.first_chunk()?)), site).control {
            Control::Jump(Target::Direct(target)) if site.is_multiple_of(4) => Some(target),
            _ => None,
        }
    }
}

/// The register and the constant, if `form` adds them as the second half of an address does.
fn base_and_offset(form: Form) -> Option<(Register, u64)> {
    let (base, offset, alignment) = match form {
        Form::Binary { op: Op::Add, first, second, sets_flags: false, bits: 64, .. } => (first, second, 1),
        Form::Transfer(it @ Transfer { step: None, registers: (_, None), .. }) => {
            (it.base, it.offset, it.size)
        }
        _ => return None,
    };
    let Source::Constant(offset) = offset else { return None };
    (offset.is_multiple_of(alignment.into()) && offset / u64::from(alignment) < AArch64::PAGE)
        .then_some((base?, offset))
}

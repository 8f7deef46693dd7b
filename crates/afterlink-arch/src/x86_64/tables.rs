//! The instructions with which compilers jump through a table.
//!
//! ```text
//! movsxd rax, [rcx + rdx*4]        mov rax, [rcx + rdx*8]        jmp [table + rdx*8]
//! add    rax, rcx                  jmp rax
//! jmp    rax
//! ```

use iced_x86::{Code, Mnemonic, OpKind, Register};

use super::{general, is_thread_local, raw};
use crate::{Instruction, TableKind, TableLoad};

pub(super) fn find_load(block: &[Instruction]) -> Option<TableLoad> {
    let (position, kind) = locate(block)?;
    let (before, rest) = block.split_at(position);
    let (load, jump) = (raw(&rest[0]), rest.len() - 1);
    // A callee or the kernel could see the loaded value.
    let is_usual = rest[..jump].iter().all(|it| it.is_plain())
        && load.memory_index().is_gpr64()
        && (load.memory_base().is_gpr64() || load.memory_base() == Register::None)
        && u64::from(load.memory_index_scale()) == kind.entry_size()
        && !is_thread_local(load);
    let index = general(load.memory_index()).filter(|_| is_usual)?;
    let sum = (1..rest.len()).find(|&at| rest[at].effect().touches(mask(load.op0_register())));
    let sum = sum.filter(|&at| raw(&rest[at]).mnemonic() == Mnemonic::Add);
    Some(TableLoad {
        position: position as u32,
        length: 1,
        kind,
        base: general(load.memory_base()),
        displacement: load.memory_displacement64(),
        index,
        limit: index_limit(before, index),
        target: general(raw(&rest[jump]).op0_register()),
        entry: general(load.op0_register()),
        temporaries: 0,
        flag_setter: sum.map(|at| (position + at) as u32),
        is_compact: match kind {
            TableKind::Absolute => jump <= 1,
            TableKind::FromLabel(_) => false,
            TableKind::Relative => {
                jump == 2 && sum == Some(1) && raw(&rest[1]).op0_register() == load.op0_register()
            }
        },
    })
}

fn mask(register: Register) -> crate::Mask {
    general(register).map_or(0, crate::Register::mask)
}

/// Follows the target of the closing jump back to the instruction that loads it.
fn locate(block: &[Instruction]) -> Option<(usize, TableKind)> {
    let jump = block.len().checked_sub(1)?;
    let last_to_touch = |register: Register, before: usize| {
        block[..before].iter().rposition(|it| it.effect().touches(mask(register)))
    };
    if raw(&block[jump]).op0_kind() == OpKind::Memory {
        return Some((jump, TableKind::Absolute));
    }
    let target = raw(&block[jump]).op0_register();
    let at = last_to_touch(target, jump).filter(|&at| raw(&block[at]).op0_register() == target)?;
    let sum = raw(&block[at]);
    let terms = match sum.code() {
        Code::Mov_r64_rm64 => return Some((at, TableKind::Absolute)),
        Code::Add_r64_rm64 | Code::Add_rm64_r64 if sum.op1_kind() == OpKind::Register => {
            [target, sum.op1_register()]
        }
        Code::Lea_r64_m if sum.memory_index_scale() == 1 && sum.memory_displacement64() == 0 => {
            [sum.memory_base(), sum.memory_index()]
        }
        _ => return None,
    };
    [terms, [terms[1], terms[0]]].into_iter().find_map(|[offset, base]| {
        let position = last_to_touch(offset, at)?;
        let load = raw(&block[position]);
        let matches = (load.code(), load.op0_register(), load.memory_base())
            == (Code::Movsxd_r64_rm32, offset, base)
            && load.memory_displacement64() == 0
            && last_to_touch(offset, jump) == Some(at)
            && block[position..at].iter().all(|it| it.effect().writes & mask(base) == 0);
        matches.then_some((position, TableKind::Relative))
    })
}

/// The highest value that `index` can have after `instructions`, if they show one.
fn index_limit(instructions: &[Instruction], index: crate::Register) -> Option<u64> {
    let changes = |it: &&Instruction| it.effect().writes & index.mask() != 0 || it.control().is_call();
    let setter =
        instructions.iter().rfind(changes).map(raw).filter(|it| general(it.op0_register()) == Some(index))?;
    match setter.code() {
        Code::Movzx_r32_rm8 => Some(u8::MAX.into()),
        Code::And_rm32_imm8 | Code::And_rm32_imm32 | Code::And_EAX_imm32 => {
            Some(u64::from(setter.immediate(1) as u32))
        }
        _ => None,
    }
}

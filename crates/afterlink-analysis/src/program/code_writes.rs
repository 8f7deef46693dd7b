//! Whether a file shows that it can write to its own code.
//!
//! Such a program may put a detour over any function whose address it takes. All calls to those must then go on
//! passing the old entry.

use iced_x86::{Code, Instruction, Register};
use memchr::memmem;
use object::elf;
use rustc_hash::FxHashMap;

use super::imports::Behaviour;
use super::pointers::Pointer;
use super::regions::{self, Region};
use super::scan::Findings;
use crate::x86::{self, Control, Effect};
use afterlink_elf::Binary;

const PROT_EXEC: u64 = 4;
/// The numbers of `mprotect` and `pkey_mprotect`.
pub(super) const PROTECTING_SYSTEM_CALLS: [u64; 2] = [10, 329];

pub(super) fn is_possible(
    binary: &Binary,
    regions: &[Region],
    found: &Findings,
    pointers: &[Pointer],
    behaviours: &FxHashMap<u64, Behaviour>,
) -> bool {
    let writable_code = elf::PF_W.0 | elf::PF_X.0;
    if binary.loads().iter().any(|load| load.p_flags.0 & writable_code == writable_code) {
        return true;
    }
    // The kernel lets this file write through any protection. The terminator is added here, or this program would
    // match itself.
    let memory_file = [b"/proc/self/mem".as_slice(), &[0]].concat();
    let mut constants = binary.sections.iter().filter(|section| section.name.starts_with(b".rodata"));
    if constants.any(|section| memmem::find(section.data, &memory_file).is_some()) {
        return true;
    }

    let protects = |address: u64| behaviours.get(&address) == Some(&Behaviour::Protects);
    let got = |site| binary.section(".got").is_some_and(|got| got.range().contains(&site));
    let in_data =
        |site| !got(site) && binary.section(".got.plt").is_none_or(|it| !it.range().contains(&site));
    if behaviours.keys().any(|&it| protects(it) && binary.imported_name(it).is_some() && in_data(it))
        || pointers.iter().any(|pointer| protects(pointer.target) && in_data(pointer.site))
    {
        return true;
    }

    // Code that was made writable must be made executable again, so a call that cannot ask for that is harmless.
    let region_at = |site| regions::containing(regions, site).map(|index| &regions[index]);
    let mut wrappers = Vec::new();
    for &site in &found.protection_changes {
        let Some(region) = region_at(site).filter(|it| it.pin != Some(super::Pin::LinkerStubs)) else {
            continue;
        };
        match argument(binary, region, site, Register::RDX) {
            Argument::Constant(protection) if protection & PROT_EXEC == 0 => {}
            Argument::Passed => wrappers.push(region.range.start),
            _ => return true,
        }
    }
    if wrappers.iter().any(|&it| found.code_addresses.iter().any(|taken| taken.target == it)) {
        return true;
    }
    found.branches.iter().any(|branch| {
        let may_ask = |register| {
            let asked = region_at(branch.site).map(|region| argument(binary, region, branch.site, register));
            !matches!(asked, Some(Argument::Constant(protection)) if protection & PROT_EXEC == 0)
        };
        let names_call = || {
            let number =
                region_at(branch.site).map(|region| argument(binary, region, branch.site, Register::RDI));
            matches!(number, Some(Argument::Constant(number)) if PROTECTING_SYSTEM_CALLS.contains(&number))
        };
        match behaviours.get(&branch.target) {
            Some(Behaviour::Protects) => may_ask(Register::RDX),
            Some(Behaviour::MakesSystemCall) => names_call() && may_ask(Register::RCX),
            _ => wrappers.contains(&branch.target) && may_ask(Register::RDX),
        }
    })
}

/// What a register holds at a call.
enum Argument {
    Constant(u64),
    /// What the function itself was given.
    Passed,
    Unknown,
}

/// The value of `register` at the instruction `site`, on every path.
fn argument(binary: &Binary, region: &Region, site: u64, register: Register) -> Argument {
    let body: Vec<Instruction> =
        x86::decoder(binary.bytes_in(region.range.clone()).unwrap_or_default(), region.range.start)
            .into_iter()
            .collect();
    let before = &body[..body.partition_point(|it| it.ip() < site)];
    // An instruction that only loads the function's address says nothing of the calls that follow.
    let is_call = body
        .get(before.len())
        .is_some_and(|it| x86::named_callee(it).is_some() || it.code() == Code::Syscall);
    let writes = |it: &&Instruction| {
        Control::of(it).is_call() || Effect::on_registers(it).writes & x86::mask(register) != 0
    };
    let setter = match before.iter().rfind(writes) {
        _ if !is_call => return Argument::Unknown,
        None => return Argument::Passed,
        Some(setter) => setter,
    };
    let joins = |it: &Instruction| matches!(Control::of(it), Control::Jump(to) | Control::Branch(to) if setter.ip() < to && to <= site);
    match setter.code() {
        _ if body.iter().any(joins) => Argument::Unknown,
        Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 => Argument::Constant(setter.immediate(1)),
        Code::Xor_r32_rm32 | Code::Xor_rm32_r32 if setter.op0_register() == setter.op1_register() => {
            Argument::Constant(0)
        }
        _ => Argument::Unknown,
    }
}

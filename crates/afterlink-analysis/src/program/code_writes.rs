//! Whether a file shows that it can write to its own code.
//!
//! Such a program may put a detour over any function whose address it takes. All calls to those must then go on
//! passing the old entry.

use afterlink_arch::{Control, Instruction, Register, abi_of, instructions_in};
use memchr::memmem;
use object::elf;
use rustc_hash::FxHashMap;

use super::imports::Behaviour;
use super::pointers::Pointer;
use super::regions::{self, Region};
use super::scan::Findings;
use crate::values::{Value, Values};
use afterlink_elf::Binary;

const PROT_EXEC: u64 = 4;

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
    let abi = abi_of(binary);
    let mut wrappers = Vec::new();
    for &site in &found.protection_changes {
        let Some(region) = region_at(site).filter(|it| it.pin != Some(super::PinReason::LinkerStubs)) else {
            continue;
        };
        match argument(binary, region, site, abi.arguments[2]) {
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
                region_at(branch.site).map(|region| argument(binary, region, branch.site, abi.arguments[0]));
            matches!(number, Some(Argument::Constant(number)) if abi.protecting_calls.contains(&number))
        };
        match behaviours.get(&branch.target) {
            Some(Behaviour::Protects) => may_ask(abi.arguments[2]),
            Some(Behaviour::MakesSystemCall) => names_call() && may_ask(abi.arguments[3]),
            _ => wrappers.contains(&branch.target) && may_ask(abi.arguments[2]),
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
    let body: Vec<Instruction> = instructions_in(binary, region.range.clone()).collect();
    let before = &body[..body.partition_point(|it| it.address() < site)];
    // An instruction that only loads the function's address says nothing of the calls that follow.
    let is_call = body.get(before.len()).is_some_and(|it| it.named_callee().is_some() || it.is_system_call());
    let writes = |it: &&Instruction| it.control().is_call() || it.effect().writes & register.mask() != 0;
    let setter = match before.iter().rfind(writes) {
        _ if !is_call => return Argument::Unknown,
        None => return Argument::Passed,
        Some(setter) => setter,
    };
    let joins = |it: &Instruction| matches!(it.control(), Control::Jump(to) | Control::Branch(to) if setter.address() < to && to <= site);
    match Values::default().result_of(setter) {
        Some((_, Value::Number { bits, bytes: 8 })) if !body.iter().any(joins) => Argument::Constant(bits),
        _ => Argument::Unknown,
    }
}

//! Whether a file shows that it can write to its own code, or to its constants.
//!
//! The first kind of program may put a detour over any function whose address it takes. All calls to those must then go
//! on passing the old entry. The second may change a table of labels.

use afterlink_arch::{Control, Instruction, Register, abi_of, instructions_in};
use memchr::memmem;
use object::elf;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::DirectBranch;
use super::imports::Behaviour;
use super::pointers::Pointer;
use super::regions::{self, Region};
use super::scan::Findings;
use crate::values::{Value, Values};
use afterlink_elf::Binary;

/// `PROT_WRITE`, and `PROT_EXEC`. Code that was made writable must be made executable again, so a program that cannot
/// ask for that leaves its code alone.
pub(super) const WRITE: u64 = 2;
pub(super) const EXECUTE: u64 = 4;
const ANY: u64 = u64::MAX;

/// The protections that the program may give to its own memory.
pub(super) fn obtainable(
    binary: &Binary,
    regions: &[Region],
    found: &Findings,
    pointers: &[Pointer],
    behaviours: &FxHashMap<u64, Behaviour>,
) -> u64 {
    let writable_code = elf::PF_W.0 | elf::PF_X.0;
    if binary.loads().iter().any(|load| load.p_flags.0 & writable_code == writable_code) {
        return ANY;
    }
    // The kernel lets this file write through any protection. The terminator is added here, or this program would
    // match itself.
    let memory_file = [b"/proc/self/mem".as_slice(), &[0]].concat();
    let mut constants = binary.sections.iter().filter(|section| section.name.starts_with(b".rodata"));
    if constants.any(|section| memmem::find(section.data, &memory_file).is_some()) {
        return ANY;
    }

    let protects = |address: u64| behaviours.get(&address) == Some(&Behaviour::Protects);
    let got = |site| binary.section(".got").is_some_and(|got| got.range().contains(&site));
    let in_data =
        |site| !got(site) && binary.section(".got.plt").is_none_or(|it| !it.range().contains(&site));
    if behaviours.keys().any(|&it| protects(it) && binary.imported_name(it).is_some() && in_data(it))
        || pointers.iter().any(|pointer| protects(pointer.target) && in_data(pointer.site))
    {
        return ANY;
    }

    let region_at = |site| regions::containing(regions, site).map(|index| &regions[index]);
    let abi = abi_of(binary);
    let (mut asked, mut wrappers) = (0, Vec::new());
    for &site in &found.protection_changes {
        let Some(region) = region_at(site).filter(|it| it.pin != Some(super::PinReason::LinkerStubs)) else {
            continue;
        };
        match argument(binary, region, site, abi.arguments[2]) {
            Argument::Constant(protection) => asked |= protection,
            Argument::Passed => wrappers.push(region.range.start),
            Argument::Unknown => return ANY,
        }
    }
    if wrappers.iter().any(|&it| found.code_addresses.iter().any(|taken| taken.target == it)) {
        return ANY;
    }
    let in_branch = |branch: &DirectBranch| {
        let constant =
            |index: usize| match argument(binary, region_at(branch.site)?, branch.site, abi.arguments[index])
            {
                Argument::Constant(value) => Some(value),
                _ => None,
            };
        let protection = match behaviours.get(&branch.target) {
            Some(Behaviour::MakesSystemCall)
                if constant(0).is_some_and(|it| abi.protecting_calls.contains(&it)) =>
            {
                3
            }
            Some(Behaviour::Protects) => 2,
            _ if wrappers.contains(&branch.target) => 2,
            _ => return 0,
        };
        constant(protection).unwrap_or(ANY)
    };
    asked | found.branches.par_iter().map(in_branch).reduce(|| 0, |a, b| a | b)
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

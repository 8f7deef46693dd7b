//! Read-only tables of labels that the program may change: it makes memory writable, and passes a table to a callee.

use afterlink_elf::Binary;
use afterlink_elf::file::Stored;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::protection;
use super::references::{References, may_hold_pointers};
use crate::isa::{Isa, Reference};
use crate::processor::{Instruction, Processor, Register, RegisterSet};

/// For how many instructions the address of a table is followed.
const MAX_STEPS: usize = 256;

/// The addresses of those tables, in rising order.
pub fn find<I: Isa>(references: &References) -> Vec<u64> {
    if !protection::is_requested::<I>(references, protection::WRITE) {
        return Vec::new();
    }
    let input = references.input;
    let mut labels = stored_labels(input);
    labels.sort_unstable();
    let functions = labels.par_chunk_by(|a, b| a.0 == b.0);
    let found =
        functions.map_init(|| I::Processor::new(input), |code, labels| passed_on::<I>(input, code, labels));
    let mut tables: Vec<u64> = found.flatten().collect();
    tables.sort_unstable();
    tables
}

/// For each word of data that points into an FDE: the start of that FDE, and the word's address.
fn stored_labels(input: &Binary) -> Vec<(u64, u64)> {
    let mut labels = Vec::new();
    let mut add = |site: u64, target: u64| {
        let function = input.unwind.fde_at(target).map(|fde| fde.range.start);
        labels.extend(function.filter(|&start| start != target).map(|start| (start, site)));
    };
    for relocation in &input.relocations {
        if let Stored::Address(target) = relocation.value {
            add(relocation.site, target);
        }
    }
    for section in &input.sections {
        let is_data = section.is_loaded() && !section.is_code() && may_hold_pointers(section);
        if input.fixed_address && is_data && section.header.sh_addr.is_multiple_of(8) {
            for (&word, site) in section.data.as_chunks().0.iter().zip(section.range().step_by(8)) {
                add(site, u64::from_le_bytes(word));
            }
        }
    }
    labels
}

/// Those of one function's `labels` whose word it passes to a callee.
fn passed_on<I: Isa>(input: &Binary, code: &mut I::Processor<'_>, labels: &[(u64, u64)]) -> Vec<u64> {
    let (start, mut tables) = (labels[0].0, Vec::new());
    let end = input.unwind.fde_at(start).map_or(start, |fde| fde.range.end);
    let (mut instruction, mut partial) = (code.decode(start), I::PartialAddresses::default());
    while instruction.is_valid() && instruction.address() < end {
        let mut taken = None;
        I::references(&mut partial, &instruction, |reference| match reference {
            Reference::Taken { address, into: Some(register) } => taken = Some((address, register)),
            Reference::Constant { value, into: Some(register) } if input.fixed_address => {
                taken = Some((value, register));
            }
            _ => {}
        });
        if let Some((table, register)) = taken
            && labels.binary_search(&(start, table)).is_ok()
            && becomes_argument::<I>(code, instruction.end(), register)
        {
            tables.push(table);
        }
        instruction = code.decode(instruction.end());
    }
    tables
}

/// Whether the value that `register` holds at `start` is an argument of the next call on some path, and no
/// instruction on the way does more than copy it.
fn becomes_argument<I: Isa>(code: &mut I::Processor<'_>, start: u64, register: Register) -> bool {
    let arguments: RegisterSet = I::ARGUMENTS.iter().map(|register| 1 << register).sum();
    let (mut pending, mut seen) = (vec![(start, 1 << register)], FxHashSet::default());
    while let Some((address, mut holders)) = pending.pop() {
        if holders == 0 || seen.len() > MAX_STEPS || !seen.insert((address, holders)) {
            continue;
        }
        let instruction = code.decode(address);
        let (usage, control) = (code.usage(&instruction), instruction.control());
        match I::register_copy(&instruction) {
            Some((to, from)) if holders & 1 << from != 0 => holders |= 1 << to,
            _ if control.is_call() && holders & arguments & !usage.reads != 0 => return true,
            _ => holders &= !(usage.reads | usage.may_write),
        }
        if !control.is_call() {
            pending.extend(control.direct_target().map(|target| (target, holders)));
            pending.extend((!control.is_final()).then_some((instruction.end(), holders)));
        }
    }
    false
}

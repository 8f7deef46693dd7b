//! Finds the jump tables whose entries count from a label. Nearly any byte reads as such an entry, so these are found
//! from the jumps that use them.
//!
//! Addresses and lengths are estimates. A dispatch gets a private table only once its base is proven.

use afterlink_arch::{Instruction, Operand, Operation, TableKind, TableLoad};

use super::{Function, Table};

/// How many instructions before a jump are searched for its load, and before that for a test of its index.
const WINDOW: usize = 16;
/// A guard compares the index with a constant, which may have no more than 12 bits.
const MAX_LENGTH: u64 = 4000;

/// The tables by rising address.
pub(super) fn find(function: &Function) -> Vec<Table> {
    let (instructions, mut tables) = (&function.instructions, Vec::new());
    let mut loaded: Option<Vec<(usize, usize, u64)>> = None;
    for jump in (0..instructions.len()).filter(|&index| instructions[index].may_dispatch()) {
        let start = jump.saturating_sub(WINDOW);
        let Some(load) = function.program.arch.table_load(&instructions[start..=jump]) else { continue };
        let (TableKind::FromLabel(_), Some(base)) = (load.kind, load.base) else { continue };
        // The base is most likely the last address that its register was given.
        let (loaded, position) =
            (loaded.get_or_insert_with(|| loaded_addresses(instructions)), start + load.position as usize);
        let after =
            loaded.partition_point(|&(register, index, _)| (register, index) < (base.index(), position));
        let mut nearest = loaded[..after].last().into_iter().chain(loaded.get(after));
        if let Some(&(.., address)) = nearest.find(|it| it.0 == base.index()) {
            let before = &instructions[position.saturating_sub(WINDOW)..position];
            tables.extend(read(function, address, &load, tested_limit(before, &load).or(load.limit)));
        }
    }
    tables.sort_by_key(|table| table.address);
    tables.dedup_by_key(|table| table.address);
    tables
}

/// The register, the index and the address of each instruction that loads one, in that order.
fn loaded_addresses(instructions: &[Instruction]) -> Vec<(usize, usize, u64)> {
    let loads = instructions.iter().enumerate().filter_map(|(index, instruction)| {
        instruction.loaded_address(false).map(|(register, address)| (register.index(), index, address))
    });
    let mut loads: Vec<_> = loads.collect();
    loads.sort_unstable();
    loads
}

/// The constant that the last test `before` a load compares its index with.
fn tested_limit(before: &[Instruction], load: &TableLoad) -> Option<u64> {
    let test = before.iter().rfind(|it| it.effect_on_flags().writes != 0 || !it.control().continues())?;
    match test.operation() {
        Operation::Compare(index, Operand::Constant(limit)) if index.mask() == load.index.mask() => {
            Some(limit)
        }
        _ => None,
    }
}

/// Without a `limit` for the index, the table ends where other data is named.
fn read(function: &Function, address: u64, load: &TableLoad, limit: Option<u64>) -> Option<Table> {
    let (program, TableKind::FromLabel(offsets)) = (function.program, load.kind) else { return None };
    let length = limit.map_or(MAX_LENGTH, |limit| limit.saturating_add(1).min(MAX_LENGTH));
    let mut end = address.checked_add(length * load.kind.entry_size())?;
    // A mask may allow more entries than there are.
    if limit.is_none() || limit == load.limit {
        end = program.data_references.first_in(address + 1..end).unwrap_or(end);
    }
    let bytes = program.binary.bytes_from(address);
    let targets = offsets.targets(&bytes[..bytes.len().min((end - address) as usize)]);
    let is_own = |&target: &u64| {
        function.instruction_at(target).is_some()
            || function.parts.iter().any(|it| it.region.range.end == target)
    };
    let targets: Vec<u64> = targets.take_while(is_own).collect();
    (!targets.is_empty()).then_some(Table { address, kind: load.kind, targets })
}

//! Finds the jump and label tables of a function by their contents: any data that it names and that reads
//! as a list of its own instructions.
//!
//! Lengths are estimates. A table that is too short or too long costs speed only, since each dispatch
//! through a private table checks its index.

use std::ops::Range;

use afterlink_arch::{Operation, TableKind};

use super::Function;
use crate::program::pointers;
use afterlink_elf::file::{Relocation, Stored};
use afterlink_elf::limits::{Budget, MAX_TABLE};

/// After this many entries that all lead elsewhere, the data is taken for a list of functions.
const MAX_FOREIGN_PREFIX: usize = 32;

/// A list of jump targets in data.
#[derive(Clone, Debug)]
pub struct Table {
    /// Its address.
    pub address: u64,
    /// How it is stored.
    pub kind: TableKind,
    /// Where each entry leads. Entries that are never used may lead outside the function.
    pub targets: Vec<u64>,
}

impl Table {
    /// The addresses of its entries.
    pub(super) fn bytes(&self) -> Range<u64> {
        self.address..self.address + self.kind.entry_size() * self.targets.len() as u64
    }
}

/// Instructions that an indirect jump may reach, though no table is known to lead there.
#[derive(Default)]
pub(super) struct Labels {
    /// Those whose address the function's own code computes.
    pub computed: Vec<u64>,
    /// Those that follow a table's estimated end.
    pub stray: Vec<u64>,
    /// How far addresses have been read into `stray`. One run of them may span many tables.
    strays_end: u64,
}

/// Fills `function.tables`, by rising address. Returns `None` if they run into one another without end.
pub(super) fn find(function: &mut Function) -> Option<Labels> {
    let mut labels = Labels::default();
    if !function.instructions.iter().any(|it| it.may_dispatch()) {
        return Some(labels);
    }
    let fixed_address = function.program.binary.fixed_address;
    let mut named = Vec::new();
    for instruction in &function.instructions {
        let address = match instruction.operation() {
            Operation::LoadAddress(_) => instruction.relative_address(),
            Operation::Move(..) if fixed_address => instruction.wide_constant(),
            _ => None,
        };
        match address {
            Some(address) if address == instruction.address() => {}
            Some(address) if function.instruction_at(address).is_some() => labels.computed.push(address),
            Some(address) => named.push(address),
            None if fixed_address => {
                let absolute = instruction.memory().filter(|it| it.may_be_address);
                let absolute = absolute.map(|memory| memory.displacement as u64);
                named.extend(absolute);
                // An offset is added to a label.
                let summand = match instruction.operation() {
                    Operation::Add(..) => instruction.wide_constant(),
                    Operation::LoadAddress(_) => absolute,
                    _ => None,
                };
                labels.computed.extend(summand.filter(|&it| function.instruction_at(it).is_some()));
            }
            None => {}
        }
    }
    named.sort_unstable();
    named.dedup();
    let from_labels = super::label_offsets::find(function);
    named.retain(|address| from_labels.binary_search_by_key(address, |table| table.address).is_err());
    let mut strays = Budget::new(MAX_TABLE as usize, 16, function.instructions.len());
    for address in named.into_iter().filter(|address| address % 4 == 0) {
        let (kinds, known) = ([TableKind::Relative, TableKind::Absolute], labels.stray.len());
        let table = kinds.into_iter().find_map(|kind| read(function, address, kind, &mut labels));
        function.tables.extend(table);
        strays.spend(labels.stray.len() - known)?;
    }
    function.tables.extend(from_labels);
    function.tables.sort_by_key(|table| table.address);
    Some(labels)
}

fn read(function: &Function, address: u64, kind: TableKind, labels: &mut Labels) -> Option<Table> {
    let (program, binary) = (function.program, function.program.binary);
    let sites = (address..).step_by(kind.entry_size() as usize).take(MAX_TABLE as usize);
    let (mut offsets, mut words);
    let entries: &mut dyn Iterator<Item = u64> = match kind {
        TableKind::Relative => {
            offsets = pointers::offsets_from(binary, address);
            &mut offsets
        }
        TableKind::FromLabel(_) => return None,
        TableKind::Absolute => {
            words =
                sites.clone().map_while(|site| match *binary.relocations_in(site..site.checked_add(8)?) {
                    [Relocation { site: found, value: Stored::Address(target) }] if found == site => {
                        Some(target)
                    }
                    [] if binary.fixed_address => binary.word(site),
                    _ => None,
                });
            &mut words
        }
    };
    let is_own = |target: u64| function.instruction_at(target).is_some();
    let (mut targets, mut length) = (Vec::new(), 0);
    for (target, site) in (&mut *entries).zip(sites) {
        if site != address && program.data_references.contains(site) {
            // The reference may only seem to point into the table.
            if length > 0 && (kind == TableKind::Relative || site >= labels.strays_end) {
                let known = labels.stray.len();
                labels.stray.extend(std::iter::once(target).chain(entries).take_while(|&it| is_own(it)));
                if kind == TableKind::Absolute {
                    labels.strays_end = site + (labels.stray.len() - known) as u64 * kind.entry_size();
                }
            }
            break;
        }
        let is_foreign = function.part_index(target).is_none() && program.code.touches(target);
        if !(is_own(target) || is_foreign) || (length == 0 && targets.len() == MAX_FOREIGN_PREFIX) {
            break;
        }
        targets.push(target);
        // A list of functions may well include this one.
        if !is_foreign && (length > 0 || kind == TableKind::Relative || !function.starts_function(target)) {
            length = targets.len();
        }
    }
    targets.truncate(length);
    (length > 0).then_some(Table { address, kind, targets })
}

impl Function<'_> {
    fn starts_function(&self, address: u64) -> bool {
        address == self.parts[0].region.range.start || self.program.targets.entered.contains(address)
    }
}

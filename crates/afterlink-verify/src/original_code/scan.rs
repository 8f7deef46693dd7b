//! One linear decode of all old code, which finds both its references and its changes.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::file::Section;
use rayon::prelude::*;

use super::edits::{Comparison, Edits};
use super::references::References;
use crate::fault::Problem;
use crate::isa::{Isa, Reference};
use crate::processor::Instruction;

/// About how many bytes of code one task decodes.
const TASK_BYTES: u64 = 1 << 18;

/// What the decode found.
pub struct Scan<'a> {
    pub edits: Edits,
    pub(super) references: References<'a>,
}

/// An address where decoding starts afresh.
#[derive(Clone, Copy)]
struct Restart {
    address: u64,
    /// No patch may span the start of a function, so the work can be divided there.
    starts_function: bool,
}

impl<'a> Scan<'a> {
    /// Each task shows its instructions, in order, to an `observer` of its own. That saves others a decode.
    pub fn run<I: Isa, O: FnMut(&I::Instruction)>(
        input: &'a Binary<'a>,
        output: &Binary,
        observer: impl Fn() -> O + Sync,
    ) -> Self {
        let _phase = tracing::info_span!("verify scan").entered();
        let references = References::new(input);
        let restarts = restarts(input);
        let sections = input.code_sections();
        let tasks: Vec<_> = sections.iter().flat_map(|section| divide(section, &restarts)).collect();
        let edits = tasks.par_iter().map(|stops| decode::<I>(output, stops, &references, observer()));
        let edits = edits.reduce(Edits::default, Edits::join);
        references.add_data();
        Self { edits, references }
    }

    /// Whether the input's instructions or plain data may hold `address`.
    pub fn may_take(&self, address: u64) -> bool {
        let references = &self.references;
        references.taken.contains(address)
            || references.input.fixed_address && references.guessed.contains(address)
    }
}

fn restarts(input: &Binary) -> Vec<Restart> {
    let fdes = input.unwind.fdes.iter().filter(|fde| !fde.range.is_empty());
    let bounds = fdes.flat_map(|fde| [(fde.range.start, true), (fde.range.end, false)]);
    let symbols = input.symbols.iter().filter(|symbol| input.unwind.fde_at(symbol.address).is_none());
    let mut restarts: Vec<_> = (bounds.chain(symbols.map(|symbol| (symbol.address, true))))
        .map(|(address, starts_function)| Restart { address, starts_function })
        .collect();
    restarts.sort_by_key(|restart| restart.address);
    restarts
}

/// Divides a section into tasks. Each is a list of rising addresses, from its start to its end.
fn divide(section: &Section, restarts: &[Restart]) -> Vec<Vec<u64>> {
    let range = section.range();
    let later = &restarts[restarts.partition_point(|it| it.address <= range.start)..];
    let (mut tasks, mut stops) = (Vec::new(), vec![range.start]);
    for restart in later.iter().take_while(|it| it.address < range.end) {
        stops.push(restart.address);
        if restart.starts_function && restart.address - stops[0] >= TASK_BYTES {
            tasks.push(std::mem::replace(&mut stops, vec![restart.address]));
        }
    }
    stops.push(range.end);
    tasks.push(stops);
    tasks
}

fn decode<I: Isa>(
    output: &Binary,
    stops: &[u64],
    references: &References,
    mut observe: impl FnMut(&I::Instruction),
) -> Edits {
    let (start, end) = (stops[0], stops[stops.len() - 1]);
    let Some((old, new)) = references.input.bytes_in(start..end).zip(output.bytes_in(start..end)) else {
        return Edits { faults: vec![Problem::ChangedByte.at(start)], ..Edits::default() };
    };
    let mut comparison = Comparison::new(start, old, new);
    // Most branches stay within their function, and their targets matter only if that has a patch.
    let (mut inner_targets, mut faults) = (Vec::new(), Vec::new());
    let mut starts = vec![false; old.len()];
    let mut instruction = I::Instruction::default();
    for &[from, to] in stops.array_windows() {
        let bytes = &old[(from - start) as usize..(to - start) as usize];
        let (mut decoder, mut partial) = (I::decoder(bytes, from), I::PartialAddresses::default());
        let mut address = from;
        while address < to {
            I::decode(&mut decoder, address, &mut instruction);
            let mut next = instruction.end();
            starts[(address - start) as usize] = true;
            if !instruction.is_valid() {
                next = to.min(address + I::ALIGNMENT);
            } else {
                I::references(&mut partial, &instruction, |it| {
                    if let Reference::Offset(table) = it
                        && references.input.fixed_address
                        && (from..to).contains(&table)
                    {
                        let offset = (table - start) as usize;
                        let changed = changed_label(&old[offset..], &new[offset..], from..to);
                        faults.extend(changed.map(|at| Problem::ChangedByte.between(table + at, table + at)));
                    }
                    references.add::<I>(&instruction, it);
                });
                match instruction.control().direct_target() {
                    Some(target) if instruction.control().is_call() => {
                        references.reached.insert(target);
                        references.called.insert(target);
                    }
                    Some(target) if (from..to).contains(&target) => inner_targets.push(target),
                    Some(target) => references.reached.insert(target),
                    None => {}
                }
            }
            observe(&instruction);
            comparison.visit::<I>(&instruction, address..next);
            address = next;
        }
        if comparison.has_patch_past(from) {
            inner_targets.iter().for_each(|&target| references.reached.insert(target));
        }
        for target in inner_targets.drain(..) {
            // A branch into an instruction shows code that data has hidden from the decode.
            let mut address = target;
            while address < to && !std::mem::replace(&mut starts[(address - start) as usize], true) {
                I::decode(&mut decoder, address, &mut instruction);
                let hidden = &instruction;
                if let Some(target) = hidden.control().direct_target().filter(|it| !(from..to).contains(it)) {
                    references.guessed.insert(target);
                }
                address = if !hidden.is_valid() || hidden.control().is_final() { to } else { hidden.end() };
            }
        }
    }
    comparison.finish().join(Edits { faults, ..Edits::default() })
}

/// The offset of the first entry that has changed, in a table that lies among the `code` that it points to. The
/// linear decode can take such an entry for a branch.
fn changed_label(old: &[u8], new: &[u8], code: Range<u64>) -> Option<u64> {
    let entries = old.as_chunks::<8>().0.iter().zip(new.as_chunks::<8>().0);
    let mut labels = entries.take_while(|(old, _)| code.contains(&u64::from_le_bytes(**old)));
    labels.position(|(old, new)| old != new).map(|index| 8 * index as u64)
}

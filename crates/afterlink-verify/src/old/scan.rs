//! One linear decode of all old code, which finds both its references and its changes.

use afterlink_elf::Binary;
use afterlink_elf::file::Section;
use iced_x86::{Code, Decoder, DecoderOptions, Instruction};
use rayon::prelude::*;

use super::edits::{Comparison, Edits};
use super::references::References;
use crate::calls::CallSites;
use crate::decode::Shape;
use crate::fault::Problem;

/// About how many bytes of code one task decodes.
const TASK_BYTES: u64 = 1 << 18;

/// What the decode found.
pub struct Scan {
    pub edits: Edits,
    pub(super) references: References,
    pub(super) calls: CallSites,
}

/// An address where decoding starts afresh.
#[derive(Clone, Copy)]
struct Restart {
    address: u64,
    /// No patch may span the start of a function, so the work can be divided there.
    starts_function: bool,
}

impl Scan {
    pub fn run(input: &Binary, output: &Binary) -> Self {
        let _phase = tracing::info_span!("verify scan").entered();
        let references = References::new(input);
        let calls = CallSites::new(input);
        let restarts = restarts(input);
        let sections = input.code_sections();
        let tasks: Vec<_> = sections.iter().flat_map(|section| divide(section, &restarts)).collect();
        let edits = tasks.par_iter().map(|stops| decode(input, output, stops, &references, &calls));
        Self { edits: edits.reduce(Edits::default, Edits::join), references, calls }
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

fn decode(
    input: &Binary,
    output: &Binary,
    stops: &[u64],
    references: &References,
    calls: &CallSites,
) -> Edits {
    let (start, end) = (stops[0], stops[stops.len() - 1]);
    let Some((old, new)) = input.bytes_in(start..end).zip(output.bytes_in(start..end)) else {
        return Edits { faults: vec![Problem::ChangedByte.at(start)], ..Edits::default() };
    };
    let mut comparison = Comparison::new(start, old, new);
    let mut instruction = Instruction::default();
    // Most branches stay within their function, and their targets matter only if that has a patch.
    let mut inner_targets = Vec::new();
    let mut last_call = None;
    for &[from, to] in stops.array_windows() {
        let bytes = &old[(from - start) as usize..(to - start) as usize];
        let mut decoder = Decoder::with_ip(64, bytes, from, DecoderOptions::NONE);
        while decoder.can_decode() {
            let address = decoder.ip();
            decoder.decode_out(&mut instruction);
            if instruction.code() == Code::INVALID {
                instruction.set_len(1);
                instruction.set_next_ip(address + 1);
                decoder = Decoder::with_ip(64, &bytes[(address + 1 - from) as usize..], address + 1, 0);
            } else if let Some(target) = instruction.direct_target().filter(|it| (from..to).contains(it))
                && !instruction.is_near_call()
            {
                inner_targets.push(target);
            } else {
                references.add_instruction(&instruction);
            }
            calls.add(&instruction, &mut last_call);
            comparison.visit(&instruction);
        }
        if comparison.has_patch_past(from) {
            inner_targets.iter().for_each(|&target| references.reached.insert(target));
        }
        inner_targets.clear();
    }
    comparison.finish()
}

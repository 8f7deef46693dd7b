//! One linear decode of all old code, which finds both its references and its changes.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::file::Section;
use rayon::prelude::*;

use super::changeable_tables;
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
    /// Each task shows its instructions, in order, to an `observer` of its own. That saves others a decode. It
    /// sees no plain ones, but for the next that jumps or overwrites the flags if it returns true.
    pub fn run<I: Isa, O: FnMut(&I::Instruction) -> bool>(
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

    /// The read-only tables of labels that the program may write to, by rising address.
    pub fn changeable_tables<I: Isa>(&self) -> Vec<u64> {
        changeable_tables::find::<I>(&self.references)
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
    mut observe: impl FnMut(&I::Instruction) -> bool,
) -> Edits {
    let (start, end) = (stops[0], stops[stops.len() - 1]);
    let Some((old, new)) = references.input.bytes_in(start..end).zip(output.bytes_in(start..end)) else {
        return Edits { faults: vec![Problem::ChangedByte.at(start)], ..Edits::default() };
    };
    let mut comparison = Comparison::new(start, old, new);
    let mut stretch = Stretch::default();
    let mut instruction = I::Instruction::default();
    for &[from, to] in stops.array_windows() {
        let bytes = &old[(from - start) as usize..(to - start) as usize];
        let (mut decoder, mut partial) = (I::decoder(bytes, from), I::PartialAddresses::default());
        stretch.begin(from..to);
        let mut address = from;
        while address < to {
            I::decode(&mut decoder, address, &mut instruction);
            stretch.starts[(address - from) as usize] = true;
            let next = if instruction.is_valid() {
                stretch.add::<I>(&instruction, &mut partial, references);
                instruction.end()
            } else {
                to.min(address + I::ALIGNMENT)
            };
            let watches_flags = observe(&instruction);
            comparison.visit::<I>(&instruction, address..next);
            address = next;
            while let Some(plain) = references.input.skim(&bytes[(address - from) as usize..])
                && !(watches_flags & (plain.sets_flags | plain.jump.is_some()))
                && comparison.is_unchanged_before(address + u64::from(plain.size))
            {
                if let Some(distance) = plain.jump {
                    stretch.add_jump(address.wrapping_add_signed(distance.into()), references);
                }
                stretch.starts[(address - from) as usize] = true;
                address += u64::from(plain.size);
            }
        }
        comparison.check_tables(&mut stretch.named, from..to, references.input.fixed_address);
        // Most branches stay within their function, and their targets matter only if that has a patch.
        if comparison.has_patch_past(from) {
            stretch.targets.iter().for_each(|&target| references.reached.insert(target));
        }
        stretch.add_hidden::<I>(&mut decoder, references);
    }
    comparison.finish()
}

/// What the code between two restarts says about itself.
#[derive(Default)]
struct Stretch {
    range: Range<u64>,
    /// Whether an instruction starts at each byte.
    starts: Vec<bool>,
    /// The targets of its jumps within it.
    targets: Vec<u64>,
    /// The addresses within it that its operands name.
    named: Vec<u64>,
}

impl Stretch {
    /// Starts afresh, and keeps the memory.
    fn begin(&mut self, range: Range<u64>) {
        self.starts.clear();
        self.starts.resize((range.end - range.start) as usize, false);
        self.targets.clear();
        self.named.clear();
        self.range = range;
    }

    #[inline]
    fn add<I: Isa>(
        &mut self,
        instruction: &I::Instruction,
        partial: &mut I::PartialAddresses,
        references: &References,
    ) {
        I::references(partial, instruction, |reference| {
            let named = match reference {
                Reference::Taken { address, .. } => address,
                Reference::Offset(value) | Reference::Constant { value, .. }
                    if references.input.fixed_address =>
                {
                    value
                }
                _ => 0,
            };
            if self.range.start < named && named < self.range.end && named != instruction.address() {
                self.named.push(named);
            }
            references.add::<I>(instruction, reference);
        });
        let control = instruction.control();
        match control.direct_target() {
            Some(target) if control.is_call() => references.called.insert(target),
            Some(target) => self.add_jump(target, references),
            None => {}
        }
    }

    #[inline]
    fn add_jump(&mut self, target: u64, references: &References) {
        if self.range.contains(&target) {
            self.targets.push(target)
        } else {
            references.reached.insert(target)
        }
    }

    /// A branch into an instruction shows code that data has hidden from the decode. Adds where that may lead.
    fn add_hidden<I: Isa>(&mut self, decoder: &mut I::Decoder<'_>, references: &References) {
        let (Range { start, end }, mut hidden) = (self.range.clone(), I::Instruction::default());
        for &target in &self.targets {
            let mut address = target;
            while address < end && !std::mem::replace(&mut self.starts[(address - start) as usize], true) {
                I::decode(decoder, address, &mut hidden);
                if let Some(target) = hidden.control().direct_target().filter(|it| !self.range.contains(it)) {
                    references.guessed.insert(target);
                }
                address = if !hidden.is_valid() || hidden.control().is_final() { end } else { hidden.end() };
            }
        }
    }
}

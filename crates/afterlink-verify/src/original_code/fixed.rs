//! Code that the input shows to depend on its own address. None of it may have a copy.
//!
//! Each rule is the plainest form of one by which the rewriter pins code, so it holds for every right output.

use std::ops::Range;

use afterlink_elf::file::Stored;
use object::elf;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::references::References;
use crate::fault::{Fault, Problem};
use crate::isa::Isa;
use crate::pieces::Pieces;
use crate::processor::{Control, Instruction, Processor, Register};

/// How far a rule looks into straight-line code.
const WINDOW: usize = 16;
const MAX_CALL_DEPTH: u32 = 2;

pub fn check<I: Isa>(references: &References, pieces: &Pieces) -> Vec<Fault> {
    let mut search = Search::<I> {
        references,
        code: I::Processor::new(references.input),
        bodies: FxHashMap::default(),
        fixed: super::callers::find::<I>(references),
    };
    search.find_return_addresses();
    search.find_listed_instructions();
    search.find_code_read_by_callees();
    search.fixed.sort_unstable_by_key(|(range, _)| range.start);

    let mut faults = Vec::new();
    for piece in (0..pieces.len()).map(|index| pieces.get(index)) {
        let before = &search.fixed[..search.fixed.partition_point(|(range, _)| range.start <= piece.origin)];
        let mut reason = before.last().filter(|(range, _)| piece.origin < range.end).map(|&(_, why)| why);
        if references.called.contains(piece.origin)
            && needs_reserved_register::<I>(references, &mut search.code, piece.origin)
        {
            reason = Some("keeps a runtime's state in registers, and has no unwind entry");
        }
        // A late call has the callee as its origin, but holds none of its code.
        if piece.inlined_at.is_none() {
            faults.extend(reason.map(|why| Problem::FixedCode(why).between(piece.start, piece.origin)));
        }
    }
    faults
}

/// The instructions from `address` up to the first that may go elsewhere for good.
pub fn straight_line<I: Isa>(
    code: &mut I::Processor<'_>,
    address: u64,
) -> SmallVec<[I::Instruction; WINDOW]> {
    let mut last = code.decode(address);
    let mut line: SmallVec<[I::Instruction; WINDOW]> = smallvec![last];
    while !last.control().is_final()
        && !matches!(last.control(), Control::Call(_) | Control::System)
        && line.len() < WINDOW
    {
        last = code.decode(last.end());
        line.push(last);
    }
    line
}

struct Search<'a, I: Isa> {
    references: &'a References<'a>,
    code: I::Processor<'a>,
    /// For each FDE that has been decoded, by its start: where each instruction ends, and whether it is a call.
    bodies: FxHashMap<u64, Vec<(u64, bool)>>,
    fixed: Vec<(Range<u64>, &'static str)>,
}

impl<I: Isa> Search<'_, I> {
    /// If an instruction ends at `address`, strictly inside an FDE: that FDE's range, and whether it is a call.
    fn instruction_before(&mut self, address: u64) -> Option<(Range<u64>, bool)> {
        let range = self.references.input.unwind.fde_at(address)?.range.clone();
        let ends = self.bodies.entry(range.start).or_insert_with(|| {
            let (mut ends, mut next) = (Vec::new(), range.start);
            while let Some(it) = Some(self.code.decode(next)).filter(|it| it.is_valid() && next < range.end) {
                next = it.end();
                ends.push((next, it.control().is_call()));
            }
            ends
        });
        Some((range, ends[ends.binary_search_by_key(&address, |end| end.0).ok()?].1))
    }

    /// A list of pointers that holds return addresses and no labels is there to be compared with the stack.
    fn find_return_addresses(&mut self) {
        let references = self.references;
        for list in references.input.relocations.chunk_by(|a, b| a.site.wrapping_add(8) == b.site) {
            let targets = list.iter().filter_map(|relocation| match relocation.value {
                Stored::Address(target) if references.input.code.contains(target) => Some(target),
                _ => None,
            });
            let inner = targets.filter(|&it| {
                !references.input.unwind.has_start_at(it) && references.input.unwind.fde_at(it).is_some()
            });
            let functions: Option<Vec<_>> =
                inner.map(|target| self.instruction_before(target).filter(|before| before.1)).collect();
            let functions = functions.into_iter().flatten();
            self.fixed.extend(functions.map(|(range, _)| (range, "has a return address that data names")));
        }
    }

    /// A section of the program's own, whose self-relative offsets into code all name instructions.
    fn find_listed_instructions(&mut self) {
        let references = self.references;
        let is_list = |section: &&afterlink_elf::file::Section| {
            let is_data =
                section.is_loaded() && !section.is_code() && section.header.sh_type == elf::SHT_PROGBITS;
            is_data && !section.name.starts_with(b".") && section.header.sh_addr.is_multiple_of(4)
        };
        for section in references.input.sections.iter().filter(is_list) {
            let words = section.data.as_chunks().0.iter().zip(section.range().step_by(4));
            let targets =
                words.map(|(&word, site)| site.wrapping_add_signed(i32::from_le_bytes(word).into()));
            let inner = targets.filter(|&it| {
                references.input.code.contains(it) && !references.input.unwind.has_start_at(it)
            });
            let functions: Option<Vec<_>> = inner.map(|target| self.instruction_before(target)).collect();
            let functions = functions.into_iter().flatten();
            self.fixed.extend(functions.map(|(range, _)| (range, "has an instruction that a table names")));
        }
    }

    /// A function whose address is an argument of a callee that reads through it.
    fn find_code_read_by_callees(&mut self) {
        for passed in self.references.passed_code() {
            let holders = smallvec![I::ARGUMENTS[passed.argument]];
            if reads_through::<I>(&mut self.code, passed.next, holders, MAX_CALL_DEPTH) {
                self.fixed.push((passed.address..passed.address + 1, "is read as data through its address"));
            }
        }
    }
}

/// Whether the code at `start`, or a function that it calls next, reaches memory through one of `holders`.
pub fn reads_through<I: Isa>(
    code: &mut I::Processor<'_>,
    start: u64,
    mut holders: SmallVec<[Register; 4]>,
    depth: u32,
) -> bool {
    for instruction in &straight_line::<I>(code, start) {
        if I::forward_access_base(instruction).is_some_and(|base| holders.contains(&base)) {
            return true;
        }
        if let Some(callee) = instruction.control().direct_target()
            && (instruction.control().is_call() || instruction.control().is_final())
        {
            holders.retain(|holder| I::ARGUMENTS.contains(holder));
            return depth > 0 && !holders.is_empty() && reads_through::<I>(code, callee, holders, depth - 1);
        }
        let copy = I::register_copy(instruction).filter(|(_, from)| holders.contains(from));
        let written = code.usage(instruction).may_write;
        holders.retain(|holder| written & 1 << *holder == 0);
        holders.extend(copy.map(|(to, _)| to));
    }
    false
}

/// Whether the function at `entry` has no FDE, and reaches memory through a register that C would only keep.
pub fn needs_reserved_register<I: Isa>(
    references: &References,
    code: &mut I::Processor<'_>,
    entry: u64,
) -> bool {
    if references.input.unwind.fde_at(entry).is_some() {
        return false;
    }
    let line = straight_line::<I>(code, entry);
    for (index, instruction) in line.iter().enumerate() {
        if index > 0 && references.called.contains(instruction.address()) {
            break;
        }
        if let Some(base) = I::forward_access_base(instruction)
            && I::Processor::CALLEE_SAVED & 1 << base != 0
            && !line[..index].iter().any(|earlier| code.usage(earlier).may_write & 1 << base != 0)
        {
            return true;
        }
    }
    false
}

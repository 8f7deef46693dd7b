//! Code that the input shows to depend on its own address. None of it may have a copy.
//!
//! Each rule is the plainest form of one by which the rewriter pins code, so it holds for every right output.

use std::ops::Range;

use afterlink_elf::file::Stored;
use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, Register};
use object::elf;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::references::{POINTER_ARGUMENTS, References};
use crate::context::Context;
use crate::decode::{Reader, Shape, Usage, is_callee_saved};
use crate::fault::{Fault, Problem};

/// How far a rule looks into straight-line code.
const WINDOW: usize = 16;
const MAX_CALL_DEPTH: u32 = 2;

pub fn check(context: &Context, references: &References) -> Vec<Fault> {
    let mut search = Search {
        context,
        code: Reader::new(context.input),
        factory: InstructionInfoFactory::new(),
        bodies: FxHashMap::default(),
        fixed: Vec::new(),
    };
    search.find_return_addresses();
    search.find_listed_instructions();
    search.find_code_read_by_callees(references);
    search.fixed.sort_unstable_by_key(|(range, _)| range.start);

    let mut faults = Vec::new();
    for piece in (0..context.pieces.len()).map(|index| context.pieces.get(index)) {
        let before = &search.fixed[..search.fixed.partition_point(|(range, _)| range.start <= piece.origin)];
        let mut reason = before.last().filter(|(range, _)| piece.origin < range.end).map(|&(_, why)| why);
        if references.called.contains(piece.origin)
            && search.needs_reserved_register(piece.origin, references)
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
pub fn straight_line(code: &mut Reader, address: u64) -> SmallVec<[Instruction; WINDOW]> {
    let mut line: SmallVec<[Instruction; WINDOW]> = smallvec![code.at(address)];
    while let Some(last) =
        line.last().filter(|it| !it.is_final() && !it.is_call_like() && line.len() < WINDOW)
    {
        line.push(code.at(last.next_ip()));
    }
    line
}

struct Search<'a> {
    context: &'a Context<'a>,
    code: Reader<'a>,
    factory: InstructionInfoFactory,
    /// For each FDE that has been decoded, by its start: where each instruction ends, and whether it is a call.
    bodies: FxHashMap<u64, Vec<(u64, bool)>>,
    fixed: Vec<(Range<u64>, &'static str)>,
}

impl Search<'_> {
    /// If an instruction ends at `address`, strictly inside an FDE: that FDE's range, and whether it is a call.
    fn instruction_before(&mut self, address: u64) -> Option<(Range<u64>, bool)> {
        let range = self.context.input.unwind.fde_at(address)?.range.clone();
        let ends = self.bodies.entry(range.start).or_insert_with(|| {
            let (mut ends, mut next) = (Vec::new(), range.start);
            while let Some(it) = Some(self.code.at(next)).filter(|it| !it.is_invalid() && next < range.end) {
                next = it.next_ip();
                ends.push((next, it.is_near_call()));
            }
            ends
        });
        Some((range, ends[ends.binary_search_by_key(&address, |end| end.0).ok()?].1))
    }

    /// A list of pointers that holds return addresses and no labels is there to be compared with the stack.
    fn find_return_addresses(&mut self) {
        let context = self.context;
        for list in context.input.relocations.chunk_by(|a, b| a.site.wrapping_add(8) == b.site) {
            let targets = list.iter().filter_map(|relocation| match relocation.value {
                Stored::Address(target) if context.is_old_code(target) => Some(target),
                _ => None,
            });
            let inner = targets
                .filter(|&it| !context.fde_starts.contains(it) && context.input.unwind.fde_at(it).is_some());
            let functions: Option<Vec<_>> =
                inner.map(|target| self.instruction_before(target).filter(|before| before.1)).collect();
            let functions = functions.into_iter().flatten();
            self.fixed.extend(functions.map(|(range, _)| (range, "has a return address that data names")));
        }
    }

    /// A section of the program's own, whose self-relative offsets into code all name instructions.
    fn find_listed_instructions(&mut self) {
        let context = self.context;
        let is_list = |section: &&afterlink_elf::file::Section| {
            let is_data =
                section.is_loaded() && !section.is_code() && section.header.sh_type == elf::SHT_PROGBITS;
            is_data && !section.name.starts_with(b".") && section.header.sh_addr.is_multiple_of(4)
        };
        for section in context.input.sections.iter().filter(is_list) {
            let words = section.data.as_chunks().0.iter().zip(section.range().step_by(4));
            let targets =
                words.map(|(&word, site)| site.wrapping_add_signed(i32::from_le_bytes(word).into()));
            let inner = targets.filter(|&it| context.is_old_code(it) && !context.fde_starts.contains(it));
            let functions: Option<Vec<_>> = inner.map(|target| self.instruction_before(target)).collect();
            let functions = functions.into_iter().flatten();
            self.fixed.extend(functions.map(|(range, _)| (range, "has an instruction that a table names")));
        }
    }

    /// A function whose address is an argument of a callee that reads through it.
    fn find_code_read_by_callees(&mut self, references: &References) {
        for site in references.passes_code.within(self.context.input.contents()) {
            let load = self.code.at(site);
            if self.reads_through(load.next_ip(), smallvec![load.op0_register()], MAX_CALL_DEPTH) {
                let address = load.memory_displacement64();
                self.fixed.push((address..address + 1, "is read as data through its address"));
            }
        }
    }

    /// Whether the code at `start`, or a function that it calls next, reaches memory through one of `holders`.
    fn reads_through(&mut self, start: u64, mut holders: SmallVec<[Register; 4]>, depth: u32) -> bool {
        for instruction in straight_line(&mut self.code, start) {
            if holders.contains(&instruction.memory_base()) && is_forward_access(&instruction) {
                return true;
            }
            if let Some(callee) =
                instruction.direct_target().filter(|_| instruction.is_near_call() || instruction.is_final())
            {
                holders.retain(|holder| POINTER_ARGUMENTS.contains(holder));
                return depth > 0 && !holders.is_empty() && self.reads_through(callee, holders, depth - 1);
            }
            let is_copy =
                instruction.mnemonic() == Mnemonic::Mov && holders.contains(&instruction.op1_register());
            holders.retain(|holder| !Usage::of(&mut self.factory, &instruction, *holder).may_write);
            holders.extend(Some(instruction.op0_register()).filter(|it| is_copy && it.is_gpr64()));
        }
        false
    }

    /// Whether the function at `entry` has no FDE, and reaches memory through a register that C would only keep.
    fn needs_reserved_register(&mut self, entry: u64, references: &References) -> bool {
        if self.context.input.unwind.fde_at(entry).is_some() {
            return false;
        }
        let line = straight_line(&mut self.code, entry);
        let own = line.iter().take_while(|it| it.ip() == entry || !references.called.contains(it.ip()));
        own.enumerate().any(|(index, instruction)| {
            let base = instruction.memory_base();
            is_callee_saved(base)
                && is_forward_access(instruction)
                && line[..index].iter().all(|it| !Usage::of(&mut self.factory, it, base).may_write)
        })
    }
}

fn is_forward_access(instruction: &Instruction) -> bool {
    !matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Lea)
        && instruction.memory_displacement64() as i64 >= 0
}

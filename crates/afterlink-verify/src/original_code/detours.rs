//! A program that can write to its code may put a detour over any function whose address it takes. Every call of
//! such a function must pass its old entry.

use afterlink_elf::file::Stored;
use afterlink_elf::{AddressSet, Binary};

use super::edits::Redirect;
use super::protection;
use super::references::References;
use crate::fault::{Fault, Problem};
use crate::isa::Isa;
use crate::pieces::Pieces;
use crate::processor::{Instruction, Processor};

pub fn check<I: Isa>(
    output: &Binary,
    pieces: &Pieces,
    references: &References,
    redirects: &[Vec<Redirect>],
) -> Vec<Fault> {
    if !protection::is_requested::<I>(references, protection::EXECUTE) {
        return Vec::new();
    }
    let input = references.input;
    let hookable = AddressSet::new(input.contents());
    let pointers = input.relocations.iter().filter_map(|relocation| match relocation.value {
        Stored::Address(target) => Some(target),
        _ => None,
    });
    for address in references.taken.within(input.contents()).chain(pointers) {
        if input.unwind.has_start_at(address)
            && input
                .unwind
                .fde_at(address)
                .is_some_and(|fde| input.unwind.first_rule(fde).is_some_and(|rule| rule.is_frameless()))
        {
            hookable.insert(address);
        }
    }

    // A patch over a function that is only a jump looks like a retargeted one, but leads to that function's copy.
    let enters_copy = |it: &Redirect| {
        let piece = pieces.starting_at(it.new).map(|index| pieces.get(index));
        piece.is_some_and(|piece| piece.origin == it.old && piece.inlined_at.is_none())
    };
    let retargeted = redirects
        .iter()
        .flatten()
        .filter(|it| it.site != it.old && hookable.contains(it.old) && enters_copy(it));
    let mut faults: Vec<_> = retargeted.map(|it| Problem::BypassedEntry.between(it.site, it.old)).collect();
    let mut code = I::Processor::new(output);
    for index in 0..pieces.len() {
        let piece = pieces.get(index);
        let mut instruction = code.decode(piece.start);
        let is_late_call =
            instruction.control().is_call() && instruction.control().direct_target() == Some(piece.origin);
        if piece.inlined_at.is_some() && hookable.contains(piece.origin) && !is_late_call {
            faults.push(Problem::BypassedEntry.between(piece.start, piece.origin));
        }
        while instruction.address() < pieces.end(index) && instruction.is_valid() {
            let callee = instruction.control().direct_target().filter(|_| instruction.control().is_call());
            if let Some(callee) = callee.and_then(|it| pieces.starting_at(it)).map(|it| pieces.get(it).origin)
                && hookable.contains(callee)
            {
                faults.push(Problem::BypassedEntry.between(instruction.address(), callee));
            }
            instruction = code.decode(instruction.end());
        }
    }
    faults
}

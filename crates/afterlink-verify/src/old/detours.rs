//! A program that can write to its code may put a detour over any function whose address it takes. Every call of
//! such a function must pass its old entry.

use afterlink_elf::AddressSet;
use afterlink_elf::file::Stored;
use iced_x86::{InstructionInfoFactory, Register};

use super::References;
use super::edits::Redirect;
use super::fixed::straight_line;
use crate::context::Context;
use crate::decode::{Reader, Shape, Usage};
use crate::fault::{Fault, Problem};

pub fn check(context: &Context, references: &References, redirects: &[Vec<Redirect>]) -> Vec<Fault> {
    if !makes_memory_executable(context, references) {
        return Vec::new();
    }
    let input = context.input;
    let hookable = AddressSet::new(input.contents());
    let pointers = input.relocations.iter().filter_map(|relocation| match relocation.value {
        Stored::Address(target) => Some(target),
        _ => None,
    });
    for address in references.taken.within(input.contents()).chain(pointers) {
        if context.fde_starts.contains(address)
            && input
                .unwind
                .fde_at(address)
                .is_some_and(|fde| input.unwind.first_rule(fde).is_some_and(|rule| rule.is_frameless()))
        {
            hookable.insert(address);
        }
    }

    // A patch over a function that is only a jump looks like a retargeted one, but leads to that function's copy.
    let enters_copy = |it: &Redirect| context.position_of(it.new) == Some(it.old.into());
    let retargeted = redirects
        .iter()
        .flatten()
        .filter(|it| it.site != it.old && hookable.contains(it.old) && enters_copy(it));
    let mut faults: Vec<_> = retargeted.map(|it| Problem::BypassedEntry.between(it.site, it.old)).collect();
    let (pieces, mut code) = (&context.pieces, Reader::new(context.output));
    for index in 0..pieces.len() {
        let piece = pieces.get(index);
        let mut instruction = code.at(piece.start);
        let is_late_call = instruction.is_near_call() && instruction.direct_target() == Some(piece.origin);
        if piece.inlined_at.is_some() && hookable.contains(piece.origin) && !is_late_call {
            faults.push(Problem::BypassedEntry.between(piece.start, piece.origin));
        }
        while instruction.ip() < pieces.end(index) && !instruction.is_invalid() {
            let callee = instruction.direct_target().filter(|_| instruction.is_near_call());
            if let Some(callee) = callee.and_then(|it| pieces.starting_at(it)).map(|it| pieces.get(it).origin)
                && hookable.contains(callee)
            {
                faults.push(Problem::BypassedEntry.between(instruction.ip(), callee));
            }
            instruction = code.at(instruction.next_ip());
        }
    }
    faults
}

/// Whether the input calls `mprotect` with a constant that includes `PROT_EXEC`.
fn makes_memory_executable(context: &Context, references: &References) -> bool {
    let (mut code, mut factory) = (Reader::new(context.input), InstructionInfoFactory::new());
    references.asks_execution.within(context.input.contents()).any(|site| {
        let line = straight_line(&mut code, site);
        let call = &line[line.len() - 1];
        let stub = call.direct_target().map(|stub| straight_line(&mut code, stub));
        let slot = call.slot().or_else(|| stub?.iter().find(|it| !it.is_idle())?.slot());
        slot.is_some_and(|slot| context.input.imported_name(slot) == Some(b"mprotect"))
            && line[1..].iter().all(|it| !Usage::of(&mut factory, it, Register::RDX).may_write)
    })
}

//! Functions that do the same, so that a copy of one may stand for the other.

use afterlink_elf::Binary;
use afterlink_elf::unwind::Fde;
use rustc_hash::FxHashMap;

use crate::processor::{Instruction, Processor};

/// The pairs of FDEs that were compared, by their starts.
#[derive(Default)]
pub struct Twins {
    /// The offsets of each pair's instructions; none if they are not twins.
    compared: FxHashMap<(u64, u64), Vec<u64>>,
}

impl Twins {
    /// Whether the two addresses hold the same instruction of twins.
    pub fn correspond<'a>(
        &mut self,
        input: &Binary,
        code: &mut impl Processor<'a>,
        first: u64,
        second: u64,
    ) -> bool {
        let Some((a, b)) = input.unwind.fde_at(first).zip(input.unwind.fde_at(second)) else { return false };
        let offset = first - a.range.start;
        if second - b.range.start != offset || a.range.end - first != b.range.end - second {
            return false;
        }
        let offsets = self.compared.entry((a.range.start, b.range.start)).or_insert_with(|| {
            common_instructions(input, code, a, b).filter(|_| unwind_alike(input, a, b)).unwrap_or_default()
        });
        offsets.binary_search(&offset).is_ok()
    }
}

/// The offsets of the instructions, if two FDEs of one size have the same, and neither can fall off its end.
fn common_instructions<'a>(
    input: &Binary,
    code: &mut impl Processor<'a>,
    a: &Fde,
    b: &Fde,
) -> Option<Vec<u64>> {
    let size = a.range.end - a.range.start;
    let (mut offsets, mut inner_targets) = (Vec::new(), Vec::new());
    let (mut offset, mut is_closed) = (0, false);
    while offset < size {
        let [left, right] = [a, b].map(|fde| code.decode(fde.range.start + offset));
        let is_same = if left.is_relative() {
            left.is_like(&right)
        } else {
            code.bytes(left.bytes()) == code.bytes(right.bytes())
        };
        if !left.is_valid() || !is_same {
            return None;
        }
        if let Some((to, other)) = left.control().direct_target().zip(right.control().direct_target())
            && to != other
        {
            let inner = to.wrapping_sub(a.range.start);
            (inner == other.wrapping_sub(b.range.start)).then(|| inner_targets.push(inner))?;
        }
        offsets.push(offset);
        (offset, is_closed) = (left.end() - a.range.start, left.control().is_final());
    }
    let is_sound = is_closed
        && offset == size
        && inner_targets.iter().all(|target| offsets.binary_search(target).is_ok())
        && [a, b].iter().all(|fde| input.relocations_in(fde.range.clone()).is_empty());
    is_sound.then_some(offsets)
}

fn unwind_alike(input: &Binary, a: &Fde, b: &Fde) -> bool {
    let kind = |fde: &Fde| {
        let cie = input.unwind.cie(fde);
        let personality = cie.personality.map(|field| (field.target, field.encoding.byte()));
        (personality, cie.entry.return_address_register(), cie.marks)
    };
    let rules = |fde: &Fde| {
        let rows = input.unwind.rows(fde).filter(|_| fde.exceptions.is_none())?;
        let mut rules: Vec<_> = rows.into_iter().map(|row| (row.start - fde.range.start, row.rule)).collect();
        rules.dedup_by(|later, earlier| later.1 == earlier.1);
        rules.iter().all(|(_, rule)| !rule.depends_on_address()).then_some(rules)
    };
    kind(a) == kind(b) && rules(a).is_some_and(|it| Some(it) == rules(b))
}

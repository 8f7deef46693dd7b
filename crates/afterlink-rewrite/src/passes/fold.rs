//! Identical code folding. Twins share one copy, but keep their original entries and so their own addresses.

use afterlink_analysis::program::Region;
use afterlink_analysis::{Function, FunctionId, Program};
use afterlink_arch::{Control, instructions_in};
use afterlink_elf::InputAddress;
use afterlink_flow::upkeep;
use afterlink_profile::IndirectCount;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::Pass;
use crate::counts::{CountSource, Weighted};
use crate::emit::{CopiedEntry, Emitted};
use crate::remarks::Remarks;

/// Larger functions are seldom equal, and cost the most to compare.
const MAX_SIZE: u64 = 2048;

/// Which functions share a copy.
#[derive(Default)]
pub(crate) struct Folding {
    /// For each twin, the function whose copy it uses.
    keepers: FxHashMap<FunctionId, FunctionId>,
    twins: FxHashMap<FunctionId, Vec<FunctionId>>,
}

/// A function that uses another's copy.
pub(crate) struct Twin {
    address: InputAddress,
    patch: Option<InputAddress>,
}

impl Folding {
    /// Groups the identical ones among the functions that `moves` marks.
    pub fn find(program: &Program, moves: &[bool]) -> Self {
        let region = |id: FunctionId| &program.regions[program.functions[id].regions[0] as usize];
        let is_candidate = |&id: &FunctionId| {
            moves[id]
                && !program.may_be_detoured(program.functions[id].address)
                && program.functions[id].regions.len() == 1
                && program.functions[id].size <= MAX_SIZE
                // Backtraces and tracers could not tell the functions of one copy apart.
                && program.binary.symbols_at(program.functions[id].address).is_empty()
        };
        let keyed = program.par_function_ids().filter(is_candidate);
        let mut keyed: Vec<(Vec<u8>, FunctionId)> =
            keyed.filter_map(|id| Some((canonical_bytes(program, region(id))?, id))).collect();
        keyed.par_sort_unstable();
        let mut folding = Self::default();
        for group in keyed.chunk_by(|a, b| a.0 == b.0) {
            let keeper = group[0].1;
            for &(_, twin) in
                group[1..].iter().filter(|(_, twin)| unwind_alike(program, region(keeper), region(*twin)))
            {
                folding.keepers.insert(twin, keeper);
                folding.twins.entry(keeper).or_default().push(twin);
            }
        }
        folding
    }

    /// The function whose copy serves the function `id`.
    pub fn keeper(&self, id: FunctionId) -> FunctionId {
        self.keepers.get(&id).copied().unwrap_or(id)
    }

    /// The other functions that the copy of `keeper` serves.
    pub fn twins(&self, keeper: FunctionId) -> &[FunctionId] {
        self.twins.get(&keeper).map_or(&[], Vec::as_slice)
    }

    pub fn is_shared(&self, id: FunctionId) -> bool {
        self.keepers.contains_key(&id) || self.twins.contains_key(&id)
    }
}

/// The region's bytes, with each distance to something outside it replaced by that thing's address. A jump
/// table is such a thing, so functions that have one never match. Returns `None` if it must not be folded.
fn canonical_bytes(program: &Program, region: &Region) -> Option<Vec<u8>> {
    if program.binary.unwind.fdes[region.fde? as usize].exceptions.is_some() {
        return None;
    }
    let bytes = program.binary.bytes_in(region.range.clone())?;
    let (mut key, mut control) = (bytes.to_vec(), Control::Next);
    for instruction in instructions_in(program.binary, region.range.clone()) {
        let previous = std::mem::replace(&mut control, instruction.control());
        // A signal handler may tell traps apart by their addresses. One after a call is only a compiler's guard.
        if control == Control::Trap && !previous.is_call() {
            return None;
        }
        let target = match (control, instruction.encoded_address()) {
            (Control::Call(to) | Control::Jump(to) | Control::Branch(to), _)
                if !region.range.contains(&to) =>
            {
                to
            }
            (_, Some(target)) => target,
            _ if program.is_probe(instruction.address()) => return None,
            _ => continue,
        };
        let offset = (instruction.address() - region.range.start) as usize;
        program.arch.clear_distance(&instruction, &mut key[offset..][..instruction.size()]);
        key.extend(target.to_le_bytes());
    }
    key.extend(bytes.len().to_le_bytes());
    (!control.continues()).then_some(key)
}

fn unwind_alike(program: &Program, a: &Region, b: &Region) -> bool {
    let unwind = &program.binary.unwind;
    let describe = |region: &Region| {
        let fde = &unwind.fdes[region.fde? as usize];
        let rows = unwind.rows(fde)?.into_iter().map(|row| (row.start - fde.range.start, row.rule));
        let cie = unwind.cie(fde);
        Some((cie.personality.map(|field| field.target), cie.marks, rows.collect::<Vec<_>>()))
    };
    describe(a).is_some_and(|a| Some(a) == describe(b))
}

/// The counts of the function `id` together with those of its twins.
pub(crate) fn weigh_with_twins<'a>(
    folding: &Folding,
    counts: &dyn CountSource,
    id: FunctionId,
    function: Function<'a>,
) -> Option<(Weighted<'a>, Vec<Twin>)> {
    let program = function.program;
    let mut weighted = counts.weigh(id, function)?;
    let mut twins = Vec::new();
    for &twin in folding.twins(id) {
        let Ok(function) = Function::recover(program, &program.functions[twin]) else { continue };
        let (address, shift) =
            (function.address(), weighted.function.address().wrapping_sub(function.address()));
        twins.push(Twin { address: InputAddress(address), patch: function.patch_site(0).map(InputAddress) });
        let Some(own) = counts.weigh(twin, function) else { continue };
        let profile = |flow| upkeep::Profile::from_flow(&weighted.cfg, flow);
        // Labels that only one of them has can divide the two differently. The keeper's counts then stand.
        if let (Ok(mut sum), Ok(addend)) = (profile(weighted.flow.clone()), profile(own.flow))
            && sum.merge(&weighted.cfg, &addend).is_ok()
        {
            weighted.flow = sum.flow().clone();
            weighted.indirect.extend(
                own.indirect.into_iter().map(|it| IndirectCount { site: it.site.wrapping_add(shift), ..it }),
            );
        }
    }
    weighted.indirect.sort_by_key(|record| (record.site, record.target));
    weighted.indirect.dedup_by(|next, first| {
        let same = (next.site, next.target) == (first.site, first.target);
        first.count = first.count.saturating_add(if same { next.count } else { 0 });
        same
    });
    Some((weighted, twins))
}

/// Leads calls to `twins`, and their original entries, to `copy`.
pub(crate) fn admit_twins(copy: &mut Emitted, twins: &[Twin], remarks: &mut Remarks) {
    for &Twin { address, patch } in twins {
        copy.twins.push(address);
        copy.entries.push(CopiedEntry { address, ..copy.entries[0] });
        copy.patches.extend(patch.map(|site| (site, copy.entries[0].from_original)));
    }
    remarks.changes[Pass::Fold] = twins.len() as u64;
    remarks.twins = copy.twins.iter().map(|twin| twin.0).collect();
}

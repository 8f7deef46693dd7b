//! Bounds the growth of a large file, by giving up the copies that do least for their size.

use super::Plan;
use crate::emit::Emitted;

/// A file may grow by this share of its loaded size, or by this many bytes if that is more.
const MAX_GROWTH: f64 = 0.24;
const FREE_GROWTH: u64 = 8 << 20;
/// A function that executes more instructions than this, per million, is kept whatever it costs.
const INDISPENSABLE: f64 = 5.0;

/// About how many bytes the linker adds: for an unwind entry with its row in `.eh_frame_hdr`, for a call
/// site, and for a piece in the address map.
const FRAME_SIZE: usize = 32;
const CALL_SITE_SIZE: usize = 10;
const PIECE_SIZE: usize = 3;
const SEARCH_ROW_SIZE: usize = 8;

/// About how many bytes `copy` adds to the file.
fn cost(copy: &Emitted) -> u64 {
    let fragments = copy.fragments.iter().map(|fragment| {
        let frames = fragment.frames.iter().map(|frame| {
            let handlers =
                frame.lsda.as_ref().map_or(0, |it| (it.sites.len() + 1) * CALL_SITE_SIZE + it.tail.len());
            FRAME_SIZE + frame.program.len() + handlers
        });
        let padding = usize::from(fragment.alignment.max_skip.max(fragment.alignment.minimum) / 2);
        padding + fragment.bytes.len() + fragment.pieces.len() * PIECE_SIZE + frames.sum::<usize>()
    });
    fragments.sum::<usize>() as u64 + copy.tables.iter().map(|table| table.size()).sum::<u64>()
}

/// Drops copies until the rest fit. Calls to a dropped one go to the original.
pub(crate) fn trim<T>(plan: &Plan, copies: Vec<(Emitted, T)>) -> Vec<(Emitted, T)> {
    let (program, binary) = (plan.program, plan.program.binary);
    let loaded: u64 = binary.loads().iter().map(|load| load.p_filesz).sum();
    let repeated = (binary.unwind.records.len() + binary.unwind.fdes.len() * SEARCH_ROW_SIZE) as u64;
    let growth = repeated + copies.iter().map(|(copy, _)| cost(copy)).sum::<u64>();
    let mut excess = growth.saturating_sub(FREE_GROWTH.max((loaded as f64 * MAX_GROWTH) as u64));
    if excess == 0 {
        return copies;
    }
    let worth = copies.iter().enumerate().filter_map(|(position, (copy, _))| {
        let originals = copy.originals().filter_map(|address| program.function_at(address.0));
        let executed = originals.map(|index| plan.counts.executed(index)).fold(0, u64::saturating_add);
        // With no count at all, as in the stress mode, there is nothing to weigh the size against.
        (executed > 0 && !plan.is_hot(executed, INDISPENSABLE))
            .then(|| (executed as f64 / cost(copy) as f64, position))
    });
    let mut worth: Vec<(f64, usize)> = worth.collect();
    worth.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut keep = vec![true; copies.len()];
    for (_, position) in worth {
        keep[position] = excess == 0;
        excess = excess.saturating_sub(cost(&copies[position].0));
    }
    copies.into_iter().zip(keep).filter_map(|(copy, keep)| keep.then_some(copy)).collect()
}

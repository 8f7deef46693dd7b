//! Bounds the growth of the file, by giving up the copies that gain least for their size.

use super::{Plan, select};
use crate::emit::Emitted;

/// Unless the user sets a limit, a file may grow by this share of its loaded size, or by this many bytes if that is more.
const MAX_GROWTH: f64 = 0.24;
const FREE_GROWTH: u64 = 8 << 20;
/// A function that executes more instructions than this, per million, is then kept whatever it costs.
const INDISPENSABLE: f64 = 5.0;

/// About how many bytes the linker adds: for an unwind entry with its row in `.eh_frame_hdr`, for a call
/// site, and for a piece in the address map.
const FRAME_SIZE: usize = 32;
const CALL_SITE_SIZE: usize = 10;
const PIECE_SIZE: usize = 2;

/// About how many bytes `copy` adds to the file.
pub(crate) fn size(copy: &Emitted) -> u64 {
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

/// About how many bytes `copies` are over the usual limit.
pub(crate) fn usual_excess(plan: &Plan, copies: &[Emitted]) -> u64 {
    let binary = plan.program.binary;
    let loaded: u64 = binary.loads().iter().map(|load| load.p_filesz).sum();
    let repeated = crate::elf::repeated_unwind_size(plan.program);
    let growth = repeated + copies.iter().map(size).sum::<u64>();
    growth.saturating_sub(FREE_GROWTH.max((loaded as f64 * MAX_GROWTH) as u64))
}

/// Marks the `copies` to keep, so that about `excess` bytes go. `gains` has the predicted gain of each.
pub(crate) fn fitting(plan: &Plan, copies: &[Emitted], gains: &[f64], mut excess: u64) -> Vec<bool> {
    let mut worth = Vec::new();
    for (position, copy) in copies.iter().enumerate() {
        let executed = select::executed(plan, copy);
        // With no count at all, as in the stress mode, there is nothing to weigh the size against.
        if plan.options.max_growth.is_some() || executed > 0 && !plan.is_hot(executed, INDISPENSABLE) {
            worth.push((gains[position] / size(copy) as f64, position));
        }
    }
    worth.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut keep = vec![true; copies.len()];
    for (_, position) in worth {
        keep[position] = excess == 0;
        excess = excess.saturating_sub(size(&copies[position]));
    }
    keep
}

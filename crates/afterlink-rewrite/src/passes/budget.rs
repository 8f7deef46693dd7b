//! Bounds the growth of the file, by giving up the copies that gain least for their size.

use super::{Plan, select};
use crate::emit::Emitted;

/// Unless the user sets a limit, a file may grow by this share of its loaded size, or by this many bytes if that is more.
const MAX_GROWTH: f64 = 0.24;
const FREE_GROWTH: u64 = 8 << 20;
/// A function that executes more instructions than this, per million, is then kept whatever it costs.
const INDISPENSABLE: f64 = 5.0;
/// Past this share, or this many bytes if that is more, copies go that together have next to none of the gain.
const MODEST_GROWTH: f64 = 0.09;
const SMALL_GROWTH: u64 = 2 << 20;
const IDLE_SHARE: f64 = 0.001;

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

/// About how many bytes `copies` are over the usual limits. `gains` has the predicted gain of each.
pub(crate) fn usual_excess(plan: &Plan, copies: &[Emitted], gains: &[f64]) -> u64 {
    let binary = plan.program.binary;
    let loaded: u64 = binary.loads().iter().map(|load| load.p_filesz).sum();
    let repeated = crate::elf::repeated_unwind_size(plan.program);
    let growth = repeated + copies.iter().map(size).sum::<u64>();
    let over = |share: f64, bytes: u64| growth.saturating_sub(bytes.max((loaded as f64 * share) as u64));
    let idle = idle_bytes(copies.iter().map(size).zip(gains.iter().copied()).collect());
    over(MAX_GROWTH, FREE_GROWTH).max(over(MODEST_GROWTH, SMALL_GROWTH).min(idle))
}

/// The size of the worst copies that together have next to none of the gain, from the size and the gain of each.
fn idle_bytes(mut copies: Vec<(u64, f64)>) -> u64 {
    copies.sort_by(|a, b| (a.1 / a.0 as f64).total_cmp(&(b.1 / b.0 as f64)));
    let mut allowance = IDLE_SHARE * copies.iter().map(|(_, gain)| gain.max(0.0)).sum::<f64>();
    let mut bytes = 0;
    for (size, gain) in copies {
        allowance -= gain.max(0.0);
        if allowance <= 0.0 {
            break;
        }
        bytes += size;
    }
    bytes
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

#[cfg(test)]
mod tests {
    use super::idle_bytes;

    #[test]
    fn idle_copies_are_those_with_the_least_gain_for_each_byte() {
        // A thousandth of the gain is about 10. The copy of 7 bytes gains least, but is next by gain for each byte.
        assert_eq!(idle_bytes(vec![(50, 10_000.0), (7, 3.0), (400, 4.0), (30, -9.0), (1000, 5.0)]), 1430);
        assert_eq!(idle_bytes(vec![(50, 0.0)]), 0);
    }
}

//! Takes what was sampled in an optimized file back to the addresses of its input.
//!
//! A piece of new code may have lost or gained jumps and padding, so only its start maps exactly. Whenever
//! control passes from piece to piece, by a jump or by falling through, that becomes a transfer between their
//! origins. Which edge of the input it was is decided later, so the input need not be at hand.

use afterlink_arch::{Control, abi_of, instructions_at};
use afterlink_elf::Binary;
use afterlink_elf::map::{self, CODE_SECTION, MAP_SECTION};

use super::Events;
use crate::Error;
use crate::model::counts::accumulate;

/// Whether afterlink wrote `binary`.
pub fn is_output(binary: &Binary) -> bool {
    binary.section(MAP_SECTION).is_some()
}

/// What `events` in `output` mean for the file that it was made from. The source of a branch is then any
/// place in its block.
pub(crate) fn map_back(events: &Events, output: &Binary) -> Result<Events, Error> {
    let pieces = map::decode(output.section(MAP_SECTION).map_or(&[], |section| section.data))?;
    let code = output.section(CODE_SECTION).map_or(0..0, |section| section.range());
    let piece_at = |address: u64| {
        pieces
            .partition_point(|piece| piece.start.0 <= address)
            .checked_sub(1)
            .filter(|_| code.contains(&address))
    };
    let mut mapped = Events::default();

    for (&address, &count) in &events.samples {
        let origin = piece_at(address).map_or(address, |piece| pieces[piece].origin.0);
        accumulate(mapped.samples.entry(origin).or_default(), count, 1);
    }

    // Differences from the piece before, so that long ranges cost no more than short ones.
    let mut falling = vec![0i128; pieces.len()];
    for (&(first, last), &count) in &events.ranges {
        match (piece_at(first), piece_at(last)) {
            (None, None) => accumulate(mapped.ranges.entry((first, last)).or_default(), count, 1),
            (Some(first), Some(last)) if first < last => {
                falling[first] += i128::from(count);
                falling[last] -= i128::from(count);
            }
            _ => {}
        }
    }
    let mut count = 0;
    for ([piece, next], change) in pieces.array_windows().zip(falling) {
        count += change;
        if count > 0
            && piece.origin != next.origin
            && let Some(site) = site_between(piece, next)
        {
            let sum = mapped.branches.entry((Some(site), Some(next.origin.0))).or_default();
            accumulate(sum, count.try_into().unwrap_or(u64::MAX), 1);
        }
    }

    let map_branch = |from: Option<u64>, to: Option<u64>| {
        let (source, target) = (from.and_then(piece_at), to.and_then(piece_at));
        let origin = match target.map(|piece| pieces[piece]) {
            // Only a return arrives within a piece.
            Some(piece) => Some((to == Some(piece.start.0)).then_some(piece.origin.0)?),
            None => to,
        };
        let Some(from) = from else { return Some((None, origin)) };
        let control = instructions_at(output, from).next()?.control();
        let site = match source.map(|piece| pieces[piece]) {
            _ if control == Control::Return => return None,
            Some(piece) if control.is_call() => piece.origin.0.wrapping_add(from - piece.start.0),
            // A jump between a block and its copy is no edge of the input.
            Some(piece) if source != target && origin == Some(piece.origin.0) => return None,
            Some(piece) => target.map_or(Some(piece.origin.0), |to| site_between(&piece, &pieces[to]))?,
            None if target.is_some()
                && [0, abi_of(output).landing_marker_size].contains(&from.wrapping_sub(origin?)) =>
            {
                return None;
            }
            None => from,
        };
        Some((Some(site), origin))
    };
    for (&(from, to), &count) in &events.branches {
        if let Some(ends) = map_branch(from, to) {
            accumulate(mapped.branches.entry(ends).or_default(), count, 1);
        }
    }
    Ok(mapped)
}

/// The source of the input's branch that going from the piece `from` to `to` stands for. Into inlined code that is the
/// call. Out of it there is none, since returns are not kept.
fn site_between(from: &map::Piece, to: &map::Piece) -> Option<u64> {
    match (from.inlined_at, to.inlined_at) {
        (Some(_), None) => None,
        (before, Some(call)) if before != Some(call) => Some(call.0),
        _ => Some(from.origin.0),
    }
}

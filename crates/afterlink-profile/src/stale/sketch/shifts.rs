//! Moves the plain samples of a function that was edited back onto its instructions.
//!
//! Between two edits, all code has moved by the same distance. So the best guess is the one that puts the most
//! samples at the start of an instruction with the fewest changes of distance, which Viterbi's algorithm finds.

/// The farthest that code is taken to have moved, in bytes.
const REACH: i64 = 256;
/// What a change of distance costs, where a sample that meets no instruction costs 1.
const CHANGE: u32 = 3;

/// The new address of each of the rising `addresses`.
pub(crate) fn realign(addresses: &[u64], is_instruction: impl Fn(u64) -> bool) -> Vec<u64> {
    let shifts = Vec::from_iter(-REACH..=REACH);
    let misses = |address: u64, shift| u32::from(!is_instruction(address.wrapping_add_signed(shift)));
    // For each distance, the cost of the best guess that ends with it, and the sample from which it has held.
    let mut guesses: Vec<_> = shifts.iter().map(|&shift| (if shift == 0 { 0 } else { CHANGE }, 0)).collect();
    // For each sample, the distance of the best guess that ends there, and the sample from which it has held.
    let mut best = Vec::with_capacity(addresses.len());
    let mut least = 0;
    for (index, &address) in addresses.iter().enumerate() {
        for (guess, &shift) in guesses.iter_mut().zip(&shifts) {
            *guess = (*guess).min((least + CHANGE, index));
            guess.0 += misses(address, shift);
        }
        let ranked =
            guesses.iter().zip(&shifts).map(|(&(cost, since), &shift)| (cost, shift.abs(), shift, since));
        let (cost, _, shift, since) = ranked.min().unwrap_or_default();
        least = cost;
        best.push((shift, since));
    }
    let mut moved = addresses.to_vec();
    while let Some(&(shift, since)) = best.last() {
        moved[since..best.len()].iter_mut().for_each(|address| *address = address.wrapping_add_signed(shift));
        best.truncate(since);
    }
    moved
}

#[cfg(test)]
#[test]
fn samples_follow_the_code_past_an_insertion() {
    let lengths = (0..60u64).map(|index| 1 + index * index % 7);
    let old: Vec<u64> =
        lengths.scan(500, |address, length| Some(std::mem::replace(address, *address + length))).collect();
    let new: Vec<u64> =
        old.iter().map(|&address| if address < old[30] { address } else { address + 37 }).collect();
    let moved = realign(&old, |address| new.contains(&address));
    assert!(moved.iter().zip(&new).filter(|(moved, new)| moved != new).count() <= 2, "{moved:?}");
}

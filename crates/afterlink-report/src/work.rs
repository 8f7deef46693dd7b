//! How many instructions the profile's run takes in each copy, and took in the code that the copy stands for.

use afterlink_arch::Control;
use afterlink_rewrite::Remarks;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::Copies;
use crate::activity::Activity;

/// The instructions that run in one copy, and that ran in the functions that it serves. The callees that it has inlined
/// count on both sides, and only there.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    pub before: u64,
    pub after: u64,
}

impl Work {
    pub fn saved(self) -> i64 {
        (i128::from(self.before) - i128::from(self.after)).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}

/// The work of each of `copies`, in their order.
///
/// A copy's counts include the calls of it that its callers have inlined, so those are taken off in proportion.
pub(crate) fn of_copies(activity: &Activity, copies: &Copies) -> Vec<Work> {
    let mut inlined_calls = FxHashMap::<u64, f64>::default();
    for &(callee, count) in copies.all_remarks.iter().flat_map(|remarks| &remarks.inlined) {
        *inlined_calls.entry(callee).or_default() += count as f64;
    }
    let active = |address| activity.rank_at(address).map(|rank| &activity.functions[rank as usize]);
    let work = |remarks: &Remarks| {
        let (mut own, mut calls, mut inlined) = (0.0, 0.0, 0.0);
        for function in remarks.twins.iter().chain([&remarks.address]).filter_map(|&address| active(address))
        {
            own += function.executed as f64;
            calls += function.calls as f64;
            inlined += inlined_calls.get(&function.address).unwrap_or(&0.0);
        }
        for (callee, count) in
            remarks.inlined.iter().filter_map(|&(callee, count)| Some((active(callee)?, count)))
        {
            own += callee.executed as f64 * count as f64 / callee.calls.max(1) as f64;
        }
        let left = 1.0 - (inlined / calls.max(1.0)).min(1.0);
        Work { before: (own * left) as u64, after: (executed(activity, copies, remarks) * left) as u64 }
    };
    copies.all_remarks.par_iter().map(work).collect()
}

fn executed(activity: &Activity, copies: &Copies, remarks: &Remarks) -> f64 {
    let mut executed = 0.0;
    for piece in remarks.pieces.iter().filter(|piece| piece.count > 0) {
        let (bytes, mapped) = copies.code_of(piece);
        let mut last = [Control::Return; 2];
        for instruction in activity.program.arch.decode(bytes, mapped.start.0) {
            executed += piece.count as f64;
            last = [last[1], instruction.control()];
        }
        // A jump after a branch runs only when that is not taken.
        if let ([Control::Branch(_), Control::Jump(target)], [(first, one), (_, other)]) =
            (last, &piece.exits[..])
        {
            let start = |id: u32| copies.map[remarks.pieces[id as usize].in_map].start.0;
            let is_first = matches!(*first, afterlink_rewrite::Successor::Piece(id) if start(id) == target);
            executed -= *(if is_first { other } else { one }) as f64;
        }
    }
    executed
}

//! Brings landing pads within reach of the exception tables of copies.
//!
//! A table names a pad by an unsigned offset from the start of its frame, and zero means none. Its header can give
//! another base, but the runtimes of D and Crystal cannot read that. So a pad that lies in the original, or not after
//! all the code that it serves, gets a jump at the end of the copy's last fragment, which has the highest address.

use std::collections::BTreeMap;

use crate::assemble::Sequence;
use crate::draft::{Context, Draft, Exit, Target};

impl Draft<'_, '_> {
    /// Where an exception resumes that the original would take to `pad`.
    pub fn landing_pad(&self, pad: u64) -> Target {
        let block = self.function.block_at(pad);
        let found = block.and_then(|block| self.landing_pads.binary_search_by_key(&block, |it| it.0).ok());
        found.map_or(Target::Original(pad), |index| self.landing_pads[index].1)
    }

    /// The original's pad for code in `context`, if the table counts it from the start of the frame.
    fn relative_pad(&self, context: Context) -> Option<u64> {
        let table = self.function.parts[context.part as usize].exceptions.as_ref()?;
        table.sites[context.call_site? as usize].landing_pad.filter(|_| table.format.pad_base.is_none())
    }
}

/// Adds the jumps to the last of `sequences`, whose order must be final.
pub(crate) fn bring_within_reach(draft: &mut Draft, sequences: &mut [Sequence]) {
    let function = draft.function;
    if function.parts.iter().all(|part| part.exceptions.is_none()) {
        return;
    }
    let mut positions = vec![0; draft.pieces.len()];
    let mut last_users = BTreeMap::new();
    for (position, &id) in sequences.iter().flat_map(|sequence| &sequence.pieces).enumerate() {
        positions[id as usize] = position;
        let piece = &draft.pieces[id as usize];
        for context in draft.spans_of(piece).iter().map(|span| span.context).chain([piece.exit_context]) {
            last_users.extend(draft.relative_pad(context).map(|pad| (pad, position)));
        }
    }
    for (pad, last_user) in last_users {
        let target = draft.landing_pad(pad);
        if matches!(target, Target::Piece(id) if positions[id as usize] > last_user) {
            continue;
        }
        let block = function.block_at(pad).expect("recovery starts a block at each such pad");
        let jump = draft.add_piece();
        draft.open(jump, pad, 0);
        draft.stand_at(function.block(block).part, pad);
        draft.context.call_site = None;
        draft.close(Exit::Jump(target.into()));
        match draft.landing_pads.binary_search_by_key(&block, |it| it.0) {
            Ok(index) => draft.landing_pads[index].1 = Target::Piece(jump),
            Err(index) => draft.landing_pads.insert(index, (block, Target::Piece(jump))),
        }
        sequences.last_mut().expect("the pad has a user").pieces.push(jump);
    }
}

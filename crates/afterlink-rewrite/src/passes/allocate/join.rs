//! Chooses the state in which a block starts, from those in which control arrives.

use afterlink_arch::{Mask, Register};

use super::state::{FLAGS, Set, State, locations, register_at};
use super::steps::Steps;
use super::{Context, Failure, Region};
use crate::ir::{Body, Holder};

/// By position: the locations that the loop of a header writes. It gets all flags too, which marks it as a header.
pub(super) fn written_in_loops(body: &Body, region: &Region, steps: &Steps) -> Vec<Set> {
    let mut written = vec![0; region.blocks.len()];
    for (position, &id) in region.blocks.iter().enumerate() {
        let headers = body.blocks[id].edges().filter_map(|edge| region.inner(edge.target));
        for header in headers.filter(|&header| header <= position) {
            let mut is_in_loop = vec![false; position + 1];
            for member in (header..=position).rev() {
                let mut next =
                    body.blocks[region.blocks[member]].edges().filter_map(|edge| region.inner(edge.target));
                is_in_loop[member] =
                    member == position || next.any(|next| is_in_loop.get(next) == Some(&true));
                let own = steps.blocks[member].0.iter().filter(|_| is_in_loop[member]);
                written[header] |= own.fold(FLAGS, |set, step| set | step.writes | step.kills);
            }
        }
    }
    written
}

/// The state at the start of the block at `position`. `arriving` has the count and the state of each forward edge.
///
/// What all edges agree on stays. Any other live value gets a register of its own, if possible the one that the most
/// frequent edge has it in.
pub(super) fn state_at(
    body: &Body,
    context: &Context,
    position: usize,
    arriving: &[(u64, State)],
) -> Result<State, Failure> {
    let (abi, steps) = (body.function.program.abi, &context.steps);
    let (live, varying) = (context.liveness.blocks[position][0].live, context.varying[position]);
    let usual = &arriving.iter().max_by_key(|arrival| arrival.0).ok_or(Failure::Block)?.1;
    let is_agreed =
        |location: usize| arriving.iter().all(|(_, it)| it.holders[location] == usual.holders[location]);
    let mut state = usual.clone();
    state.other_flags = arriving.iter().fold(varying & FLAGS, |set, (_, it)| set | it.other_flags);
    if live & FLAGS != 0 {
        // A claim is of all flags or of none.
        state.other_flags = 0;
        if arriving.iter().any(|(_, it)| it.other_flags != 0) {
            return Err(Failure::Block);
        }
    }

    let (mut taken, mut open): (Mask, Set) = (0, 0);
    for (location, holder) in usual.holders_of(live) {
        let home = steps.place(location).home();
        let is_in_memory =
            register_at(location).is_none() && arriving.iter().any(|(_, it)| it.holders[location] == home);
        // With a frame, the registers that a callee must keep are always at home.
        let is_kept = !context.region.is_frameless && abi.kept() >> location & 1 != 0;
        if is_in_memory {
            state.holders[location] = home;
        } else if is_agreed(location) && (varying >> location & 1 == 0 || is_kept) {
            taken |= holder.register().map_or(0, Register::mask);
        } else if let Holder::StackAddress(_) = holder {
            // In a register of its own, it would be a pointer to the frame like any other.
            return Err(Failure::Block);
        } else {
            open |= 1 << location;
        }
    }
    let writable = usual.writable(abi);
    // Values that are at home choose first, then those that are in another register, and then the rest.
    for round in 0..3 {
        for location in locations(open) {
            let (holder, free) = (usual.holders[location], writable & !taken);
            let register = match holder.register().filter(|it| it.mask() & free != 0) {
                Some(register) if round > 0 || register_at(location) == Some(register) => register,
                _ if round < 2 => continue,
                _ => context.choose(abi, usual, location, free, live)?,
            };
            state.holders[location] = Holder::Register(register);
            (taken, open) = (taken | register.mask(), open & !(1 << location));
        }
    }
    for (location, holder) in usual.holders_of(!live) {
        let is_overwritten = holder
            .register()
            .is_some_and(|it| (taken | if varying == 0 { 0 } else { writable }) & it.mask() != 0);
        let is_shared = arriving.len() == 1 && varying == 0;
        if !is_shared && (is_overwritten || !is_agreed(location) || varying >> location & 1 != 0) {
            state.holders[location] = Holder::Nothing;
        }
    }
    context.forget_dead(&mut state, live);
    Ok(state)
}

//! The stress transform: moves all that can move, in a random order, with no profile.
//!
//! No order should change what a program does, so any difference in behaviour is a fault.

use afterlink_binary::{Function, Program};
use fastrand::Rng;

use crate::assemble::{self, Assembled};
use crate::link::{self, Link};
use crate::{Error, Options, Output, Summary};

/// Moves every function that can move. The same `seed` gives the same bytes.
pub fn shuffle(program: &Program, seed: u64, options: &Options) -> Result<Output, Error> {
    let mut pins = options.pins(program, |_| true)?;
    let phase = tracing::info_span!("shuffle").entered();
    let copies = crate::recover_each(
        program,
        &mut pins,
        |_| true,
        |_, function| shuffle_one(&function, seed, options),
    );
    let summary = Summary::new(program, &copies, &pins, |_| 0)?;
    let mut ranking = Vec::from_iter(0..copies.len() as u32);
    Rng::with_seed(seed).shuffle(&mut ranking);
    drop(phase);
    let order = link::by_temperature(&copies, &ranking);
    let bytes = Link { program, pins: &pins, copies: &copies, order: &order, runtime: None }.run()?;
    Ok(Output { bytes, summary })
}

fn shuffle_one(function: &Function, seed: u64, options: &Options) -> Assembled {
    use crate::assemble::Sequence;
    use crate::draft::{Draft, Edge};
    let mut random = Rng::with_seed(seed ^ function.address().rotate_left(32));
    let cfg = function.cfg();
    let mut draft = Draft::of_all(function, &cfg);
    draft.direct_calls = options.runs(crate::Pass::DirectCalls).then_some(0);
    let mut order = draft.copied_blocks();
    for &block in &order {
        let mut edges = [Edge::from(draft.target(block)); 2];
        edges
            .iter_mut()
            .zip(cfg.successors(block))
            .for_each(|(edge, &next)| *edge = draft.target(next).into());
        draft.open_block(block, 0);
        draft.copy_block(block, edges, Draft::copy_own);
    }
    draft.fill_tables(|draft, _, block| draft.target(block));
    draft.add_plain_doors();
    random.shuffle(&mut order[1..]);
    let cold = order.split_off(random.usize(1..=order.len()));
    assemble::assemble(draft, &[Sequence::unaligned(order, ""), Sequence::unaligned(cold, ".cold")])
}

//! Guesses how machine code branches, for when nothing has been measured.

use afterlink_binary::Function;
use afterlink_binary::function::{BlockId, End};
use afterlink_flow::Cfg;
use afterlink_flow::loops::LoopForest;

/// The weights of an edge, against 1 for a forward branch about which nothing is known.
const TO_FAILURE: f64 = 1.0 / 2048.0;
const OUT_OF_LOOP: f64 = 1.0 / 8.0;
/// Compilers put the side that they think likelier next.
const FALL_THROUGH: f64 = 1.5;

/// The probability of each edge of `cfg`, given that its source runs.
pub fn branch_probabilities(function: &Function, cfg: &Cfg) -> Vec<f64> {
    let mut weights = vec![1.0; cfg.edge_count()];
    if weights.is_empty() {
        return weights;
    }
    let (loops, fails) = (LoopForest::new(cfg), doomed_blocks(function, cfg));
    for block in cfg.blocks() {
        let edges = cfg.out_edges(block);
        let weights = &mut weights[edges.start as usize..edges.end as usize];
        for (weight, &next) in weights.iter_mut().zip(cfg.successors(block)) {
            let turns_cold = function.block(block).part == 0 && function.block(next).part != 0;
            if fails[next as usize] || (turns_cold && function.block(block).is_code()) {
                *weight = TO_FAILURE;
            } else if loops.depth(next) < loops.depth(block) {
                *weight = OUT_OF_LOOP;
            }
        }
        if matches!(function.block(block).end, End::Branch { .. }) && weights[0] == weights[1] {
            weights[1] *= FALL_THROUGH;
        }
        let total: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
    }
    weights
}

/// Marks the blocks from which every path ends in a call that never returns.
fn doomed_blocks(function: &Function, cfg: &Cfg) -> Vec<bool> {
    let mut doomed = vec![false; cfg.block_count()];
    let mut pending: Vec<BlockId> =
        cfg.blocks().filter(|&block| function.block(block).end == End::Abort).collect();
    let mut hopes: Vec<usize> = cfg.blocks().map(|block| cfg.successors(block).len()).collect();
    while let Some(block) = pending.pop() {
        doomed[block as usize] = true;
        for before in cfg.predecessors(block) {
            hopes[before as usize] -= 1;
            if hopes[before as usize] == 0 {
                pending.push(before);
            }
        }
    }
    doomed
}

//! Guesses how machine code branches, for when nothing has been measured.
//!
//! The weights are rounded from a logistic regression on exact profiles of Clang, GCC, Python and SQLite.
//! Only clues that pointed the same way in most of them are kept.

use afterlink_analysis::Function;
use afterlink_analysis::function::{BlockId, Terminator};
use afterlink_arch::{Condition, Instruction, Operand, Operation};
use afterlink_flow::Cfg;
use afterlink_flow::loops::LoopForest;

/// The weights of an edge, against 1 for a forward branch about which nothing is known.
const TO_FAILURE: f64 = 1.0 / 2048.0;
const OUT_OF_LOOP: f64 = 0.4;
/// Compilers put the side that they think likelier next, and the least likely far away.
const SHORT_SKIP: f64 = 0.8;
const LONG_SKIP: f64 = 0.55;
const LONGEST_SHORT_SKIP: u64 = 128;
/// To a block that runs on into the other side: an `if` without an `else`.
const TO_DETOUR: f64 = 0.5;
/// To a block that was put out of line, and jumps back.
const TO_OUT_OF_LINE: f64 = 0.5;
const TO_CALL: f64 = 0.75;
/// To a block that many tests give up to.
const TO_COMMON_EXIT: f64 = 0.65;
const MANY_PREDECESSORS: usize = 4;
/// The odds that a condition holds.
const IS_NEGATIVE: f64 = 0.4;
const IS_ABOVE_CONSTANT: f64 = 0.6;
const EQUALS_CONSTANT: f64 = 0.6;
const IS_NULL: f64 = 0.7;
const FLAG_IS_CLEAR: f64 = 1.5;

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
        if let Terminator::Branch { taken, fall } = function.block(block).terminator {
            let skipped = function.block(taken).address.checked_sub(function.block(fall).address);
            weights[0] *=
                skipped.map_or(1.0, |size| if size > LONGEST_SHORT_SKIP { LONG_SKIP } else { SHORT_SKIP });
            weights[0] *= condition_odds(function.body(function.block(block))).unwrap_or(1.0);
            weights[0] *= arm_weight(function, cfg, block, taken, fall);
            weights[1] *= arm_weight(function, cfg, block, fall, taken);
        }
        let total: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
    }
    weights
}

/// What the shape of `arm` says about going there from `block`, rather than to `other`.
fn arm_weight(function: &Function, cfg: &Cfg, block: BlockId, arm: BlockId, other: BlockId) -> f64 {
    let predecessors = cfg.in_edges(arm).len();
    let calls = || function.body(function.block(arm)).iter().any(|it| it.control().is_call());
    let clues = [
        (cfg.successors(arm) == [other], TO_DETOUR),
        (
            matches!(function.block(arm).terminator, Terminator::Jump(next) if block < next && next < arm),
            TO_OUT_OF_LINE,
        ),
        (predecessors == 1 && calls(), TO_CALL),
        (predecessors >= MANY_PREDECESSORS, TO_COMMON_EXIT),
    ];
    clues.iter().filter(|(holds, _)| *holds).map(|(_, weight)| weight).product()
}

/// The odds that the conditional jump at the end of `body` is taken, going by what it tests.
fn condition_odds(body: &[Instruction]) -> Option<f64> {
    let test = body.iter().rfind(|it| it.effect_on_flags().writes != 0)?;
    let is_wide = |operand| match operand {
        Operand::Memory => test.memory().is_some_and(|memory| memory.size == 8),
        register => register.whole_register().is_some(),
    };
    let equal = match test.operation() {
        Operation::Test(_, Operand::Constant(_)) => FLAG_IS_CLEAR,
        Operation::Test(first, _) | Operation::Compare(first, Operand::Constant(0)) if is_wide(first) => {
            IS_NULL
        }
        Operation::Test(..) | Operation::Compare(_, Operand::Constant(0)) => FLAG_IS_CLEAR,
        Operation::Compare(_, Operand::Constant(_)) => EQUALS_CONSTANT,
        _ => 1.0,
    };
    let has_constant = test.constant().is_some();
    Some(match body.last()?.condition()? {
        Condition::Equal => equal,
        Condition::NotEqual => 1.0 / equal,
        Condition::Negative => IS_NEGATIVE,
        Condition::NotNegative => 1.0 / IS_NEGATIVE,
        Condition::Above | Condition::AboveOrEqual if has_constant => IS_ABOVE_CONSTANT,
        Condition::Below | Condition::BelowOrEqual if has_constant => 1.0 / IS_ABOVE_CONSTANT,
        _ => return None,
    })
}

/// Marks the blocks from which every path ends in a call that never returns.
fn doomed_blocks(function: &Function, cfg: &Cfg) -> Vec<bool> {
    let mut doomed = vec![false; cfg.block_count()];
    let mut pending: Vec<BlockId> =
        cfg.blocks().filter(|&block| function.block(block).terminator == Terminator::Abort).collect();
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

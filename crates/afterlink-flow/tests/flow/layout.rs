use afterlink_flow::layout::{Call, ExtTsp, Jump, Node, order_blocks, order_functions};
use fastrand::Rng;

use crate::shapes::{SHAPES, call_graph, program};
use crate::{for_seeds, random_cfg, reference_layout};

fn is_permutation(order: &[u32], count: usize) -> bool {
    let mut sorted = order.to_vec();
    sorted.sort_unstable();
    sorted.into_iter().eq(0..count as u32)
}

#[test]
fn the_score_follows_the_model() {
    let nodes = [10, 512, 118].map(|size| Node { size, count: 0 });
    let score = |jumps: &[(u32, u32)]| {
        let jumps: Vec<Jump> = jumps.iter().map(|&(from, to)| Jump { from, to, count: 1000 }).collect();
        ExtTsp::default().score(&nodes, &jumps, &[0, 1, 2]).round()
    };
    assert_eq!(score(&[(0, 1)]), 1050.0);
    assert_eq!(score(&[(0, 1), (0, 2)]), 1000.0 + 50.0);
    assert_eq!(score(&[(1, 1)]), 20.0);
    assert_eq!(score(&[(2, 0), (2, 9)]), 0.0);
}

/// Counts from a wide range, so that no two merges tie.
fn random_blocks(rng: &mut Rng, max_blocks: u32) -> (Vec<Node>, Vec<Jump>) {
    let cfg = random_cfg(rng, max_blocks);
    let nodes = cfg.blocks().map(|_| Node { size: rng.u32(1..200), count: 0 }).collect();
    let mut count = || if rng.u32(..8) == 0 { 0 } else { 10f64.powf(3.0 + 2.5 * rng.f64()) as u64 };
    (
        nodes,
        cfg.edges()
            .map(|edge| Jump { from: cfg.source(edge), to: cfg.target(edge), count: count() })
            .collect(),
    )
}

#[test]
fn block_order_is_that_of_the_plain_algorithm() {
    let model = ExtTsp::default();
    for_seeds(500, |rng| {
        let (nodes, jumps) = random_blocks(rng, 25);
        assert_eq!(
            order_blocks(&nodes, &jumps, &model),
            reference_layout::order_blocks(&nodes, &jumps, &model)
        );
    });
}

/// Real flow has many ties, which rounding may break either way.
#[test]
fn block_order_scores_as_well_as_the_plain_algorithm_on_programs() {
    let (model, rng) = (ExtTsp::default(), &mut Rng::with_seed(4));
    let sizes = (5..60).chain([160]);
    let relative_score = |size| {
        let (nodes, jumps) = program(size, rng).blocks_to_order(rng);
        let score = |order: Vec<u32>| model.score(&nodes, &jumps, &order);
        score(order_blocks(&nodes, &jumps, &model))
            / score(reference_layout::order_blocks(&nodes, &jumps, &model))
    };
    let mean = sizes.clone().map(relative_score).sum::<f64>() / sizes.count() as f64;
    assert!(mean > 0.9999, "{mean}");
}

fn best_score(order: &mut [u32], fixed: usize, score: &impl Fn(&[u32]) -> f64) -> f64 {
    (fixed..order.len()).fold(score(order), |best, pick| {
        order.swap(fixed, pick);
        let best = best.max(best_score(order, fixed + 1, score));
        order.swap(fixed, pick);
        best
    })
}

#[test]
fn block_order_is_close_to_the_best_on_small_functions() {
    let (model, rng) = (ExtTsp::default(), &mut Rng::with_seed(5));
    let relative_score = |_| {
        let (nodes, jumps) = program(rng.usize(4..8), rng).blocks_to_order(rng);
        let mut order = order_blocks(&nodes, &jumps, &model);
        let score = |order: &[u32]| model.score(&nodes, &jumps, order);
        score(&order) / best_score(&mut order, 1, &score)
    };
    let mean = (0..200).map(relative_score).sum::<f64>() / 200.0;
    assert!(mean > 0.99, "{mean}");
}

#[test]
fn function_order_is_that_of_the_plain_algorithm() {
    for_seeds(60, |rng| {
        let (mut nodes, calls) = call_graph(rng.u32(2..40), rng);
        // A hot function elsewhere takes the others out of the range in which they never miss.
        nodes.push(Node { size: 100_000, count: 1 << rng.u32(..32) });
        assert_eq!(order_functions(&nodes, &calls), reference_layout::order_functions(&nodes, &calls));
    });
}

#[test]
fn large_inputs_give_permutations() {
    let rng = &mut Rng::with_seed(6);
    for (_, shape) in SHAPES {
        let (nodes, jumps) = shape(3_000, rng).blocks_to_order(rng);
        let order = order_blocks(&nodes, &jumps, &ExtTsp::default());
        assert!(order[0] == 0 && is_permutation(&order, nodes.len()));
    }
    let (nodes, calls) = call_graph(3_000, rng);
    assert!(is_permutation(&order_functions(&nodes, &calls), nodes.len()));
}

#[test]
fn absurd_inputs_give_permutations() {
    for_seeds(1000, |rng| {
        let count = |rng: &mut Rng| [0, 1, u64::MAX][rng.usize(..3)];
        let size = |rng: &mut Rng| [0, 1, u32::MAX][rng.usize(..3)];
        let nodes: Vec<Node> =
            (0..rng.u32(..9)).map(|_| Node { size: size(rng), count: count(rng) }).collect();
        let jumps: Vec<Jump> =
            (0..16).map(|_| Jump { from: rng.u32(..9), to: rng.u32(..9), count: count(rng) }).collect();
        let call =
            |jump: &Jump| Call { caller: jump.from, callee: jump.to, offset: size(rng), count: jump.count };
        let calls: Vec<Call> = jumps.iter().map(call).collect();
        let order = order_blocks(&nodes, &jumps, &ExtTsp::default());
        assert!(order.first().is_none_or(|&first| first == 0) && is_permutation(&order, nodes.len()));
        assert!(is_permutation(&order_functions(&nodes, &calls), nodes.len()));
    });
}

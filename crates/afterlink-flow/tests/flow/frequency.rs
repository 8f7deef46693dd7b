use afterlink_flow::Cfg;
use afterlink_flow::frequency::{block_frequencies, block_frequencies_from, edge_probabilities};
use fastrand::Rng;
use num_rational::BigRational as Ratio;
use num_traits::{ToPrimitive, Zero};

use crate::shapes::SHAPES;
use crate::{closure, for_seeds, is_trapped, random_cfg};

#[track_caller]
fn assert_close(actual: &[f64], expected: &[f64]) {
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= 1e-9 * expected, "{index}: {actual} should be {expected}");
    }
}

fn ratio(value: f64) -> Ratio {
    Ratio::from_float(value).unwrap()
}

/// Solves a linear system whose last column is the right-hand side.
fn gauss_jordan(mut rows: Vec<Vec<Ratio>>) -> Vec<Ratio> {
    for column in 0..rows.len() {
        let pivot = (column..rows.len()).find(|&row| !rows[row][column].is_zero()).unwrap();
        rows.swap(column, pivot);
        let unit: Vec<Ratio> = rows[column].iter().map(|value| value / &rows[column][column]).collect();
        for row in rows.iter_mut().filter(|row| !row[column].is_zero()) {
            let factor = row[column].clone();
            row.iter_mut().zip(&unit).for_each(|(value, unit)| *value -= &factor * unit);
        }
        rows[column] = unit;
    }
    rows.iter_mut().map(|row| row.pop().unwrap()).collect()
}

fn rational_frequencies(cfg: &Cfg, weights: &[f64], shares: &[f64]) -> Vec<f64> {
    let count = cfg.block_count();
    let chance = |edge: u32| {
        let siblings = cfg.out_edges(cfg.source(edge));
        let total: Ratio = siblings.clone().map(|edge| ratio(weights[edge as usize])).sum();
        if total.is_zero() {
            ratio(siblings.len() as f64).recip()
        } else {
            ratio(weights[edge as usize]) / total
        }
    };
    let chances: Vec<Ratio> = cfg.edges().map(chance).collect();
    let taken = |edge: u32| !chances[edge as usize].is_zero();
    let mut rows = vec![vec![Ratio::zero(); count + 1]; count];
    (0..count).for_each(|block| rows[block][block] = ratio(1.0));
    for edge in cfg.edges() {
        rows[cfg.target(edge) as usize][cfg.source(edge) as usize] -= &chances[edge as usize];
    }
    cfg.entries().iter().zip(shares).for_each(|(&entry, &share)| rows[entry as usize][count] += ratio(share));

    // An endless loop is stationary, and one equation gives way to: its headers total 4096 times its inflow.
    let starts: Vec<u32> =
        cfg.entries().iter().zip(shares).filter(|entry| *entry.1 > 0.0).map(|entry| *entry.0).collect();
    let live = closure(cfg, &starts, taken);
    for block in
        cfg.blocks().filter(|&block| !cfg.successors(block).is_empty() && is_trapped(cfg, block, taken))
    {
        let inside = closure(cfg, &[block], taken);
        if inside[..block as usize].contains(&true) {
            continue;
        }
        let mut row = vec![Ratio::zero(); count + 1];
        row[block as usize] = ratio(f64::from(!live[block as usize]));
        for member in (0..count).filter(|&member| inside[member]) {
            let mut is_header = !rows[member][count].is_zero();
            row[count] += &rows[member][count] * ratio(4096.0);
            for outer in (0..count).filter(|&outer| !inside[outer] && live[outer]) {
                is_header |= !rows[member][outer].is_zero();
                row[outer] += &rows[member][outer] * ratio(4096.0);
            }
            row[member] += ratio(f64::from(is_header));
            (0..=count)
                .filter(|&column| inside.get(column) != Some(&true))
                .for_each(|column| rows[member][column].set_zero());
        }
        rows[block as usize] = row;
    }
    gauss_jordan(rows).iter().map(|value| value.to_f64().unwrap()).collect()
}

#[test]
fn frequencies_match_rational_arithmetic() {
    for_seeds(600, |rng| {
        let cfg = random_cfg(rng, 12);
        let weight = |_| [0.0, 1.0, 1.0, 2.0, 3.0, 7.0, 2000.0, 4e15][rng.usize(..8)];
        let weights: Vec<f64> = cfg.edges().map(weight).collect();
        let shares: Vec<f64> = cfg.entries().iter().map(|_| f64::from(rng.u8(..4)) / 2.0).collect();
        assert_close(&block_frequencies(&cfg, &weights), &rational_frequencies(&cfg, &weights, &[1.0]));
        assert_close(
            &block_frequencies_from(&cfg, &weights, &shares),
            &rational_frequencies(&cfg, &weights, &shares),
        );
    });
}

#[test]
fn large_graphs_satisfy_the_flow_equations() {
    for (_, shape) in SHAPES {
        let graph = shape(5_000, &mut Rng::with_seed(1));
        let frequencies = block_frequencies(&graph.cfg, &graph.weights);
        let mut inflows = vec![0.0; frequencies.len()];
        inflows[0] = 1.0;
        for (edge, chance) in graph.cfg.edges().zip(edge_probabilities(&graph.cfg, &graph.weights)) {
            inflows[graph.cfg.target(edge) as usize] += frequencies[graph.cfg.source(edge) as usize] * chance;
        }
        assert_close(&frequencies, &inflows);
        assert_close(&frequencies[4_999..], &[1.0]);
    }
}

/// With equal weights on an edge and its reverse, a block's share of the time is its share of the weight.
#[test]
fn dense_tangles_joined_by_a_rare_edge_are_exact() {
    for (half, bridge) in [(300, 1.0), (150, 1e-7)] {
        let rng = &mut Rng::with_seed(2);
        let mut links = vec![(0, half, bridge)];
        for block in (0..2 * half).flat_map(|block| [block; 4]) {
            links.push((block, block / half * half + rng.u32(..half), 1.0 + rng.f64()));
        }
        let (mut successors, mut weights) =
            (vec![vec![]; 2 * half as usize], vec![vec![]; 2 * half as usize]);
        for (from, to, weight) in links.iter().flat_map(|&(a, b, weight)| [(a, b, weight), (b, a, weight)]) {
            successors[from as usize].push(to);
            weights[from as usize].push(weight);
        }
        let totals: Vec<f64> = weights.iter().map(|list| list.iter().sum()).collect();
        let expected: Vec<f64> = totals.iter().map(|total| total / totals[0] * 4096.0).collect();
        assert_close(&block_frequencies(&Cfg::from_lists(&[0], &successors), &weights.concat()), &expected);
    }
}

#[test]
fn code_after_an_astronomically_hot_nest_runs_once() {
    let depth = 3_000;
    let lists = (0..=2 * depth).map(|block| match block {
        _ if block < depth => vec![block + 1],
        _ if block < 2 * depth => vec![2 * depth - 1 - block, block + 1],
        _ => vec![],
    });
    let frequencies = block_frequencies(&Cfg::from_lists(&[0], &lists.collect::<Vec<_>>()), &[]);
    assert_eq!(frequencies[depth as usize], f64::MAX);
    assert_close(&frequencies[..3], &[2.0, 4.0, 8.0]);
    assert_close(&frequencies[2 * depth as usize - 1..], &[2.0, 1.0]);
}

#[test]
fn unusable_weights_count_as_zero() {
    let cfg = Cfg::from_lists(&[0], &[vec![1, 2, 3, 3], vec![2, 3], vec![], vec![]]);
    let weights = [f64::INFINITY, f64::INFINITY, f64::NAN, -1.0, f64::NAN];
    assert_close(&block_frequencies(&cfg, &weights), &[1.0, 0.5, 0.75, 0.25]);
    assert_eq!(block_frequencies(&Cfg::from_lists(&[], &[[0]]), &[1.0]), [0.0]);
}

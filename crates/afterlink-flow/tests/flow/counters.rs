use afterlink_flow::counters::{derive, place};
use fastrand::Rng;

use crate::for_seeds;

/// The edges of a closed random walk, with how often each was taken.
fn closed_walk(rng: &mut Rng, node_count: u32, steps: u32) -> (Vec<(u32, u32)>, Vec<u64>) {
    let stops: Vec<u32> = (0..steps).map(|_| rng.u32(..node_count)).collect();
    let mut taken: Vec<(u32, u32)> =
        stops.iter().copied().zip(stops.iter().copied().cycle().skip(1)).collect();
    taken.sort_unstable();
    taken.chunk_by(|a, b| a == b).map(|run| (run[0], run.len() as u64)).unzip()
}

fn is_forest(node_count: u32, edges: impl Iterator<Item = (u32, u32)>) -> bool {
    let mut labels: Vec<u32> = (0..node_count).collect();
    edges.into_iter().all(|(from, to)| {
        let (from, to) = (labels[from as usize], labels[to as usize]);
        labels.iter_mut().filter(|label| **label == from).for_each(|label| *label = to);
        from != to
    })
}

#[test]
fn placement_costs_the_least_and_prefers_later_edges() {
    for_seeds(200, |rng| {
        let edges: Vec<_> = (0..9).map(|_| (rng.u32(..6), rng.u32(..6))).collect();
        let cost: Vec<f64> = edges.iter().map(|_| rng.u8(..3).into()).collect();
        let chosen = |set: u32| (0..9).filter(move |edge| set >> edge & 1 == 1);
        let forests = (0..1 << 9).filter(|&set| is_forest(6, chosen(set).map(|edge| edges[edge])));
        let best =
            forests.max_by_key(|&set| (chosen(set).map(|edge| cost[edge] as u32).sum::<u32>(), set)).unwrap();
        assert_eq!(place(6, &edges, &cost), (0..9).map(|edge| best >> edge & 1 == 0).collect::<Vec<_>>());
    });
}

#[test]
fn placed_counters_determine_every_count() {
    for_seeds(300, |rng| {
        let (edges, counts) = closed_walk(rng, 12, 40);
        let cost: Vec<f64> = edges.iter().map(|_| rng.f64()).collect();
        let counted = place(12, &edges, &cost);
        let measured: Vec<_> =
            counted.iter().zip(&counts).map(|(counted, &count)| counted.then_some(count)).collect();
        assert_eq!(derive(12, &edges, &measured), counts);
    });
}

#[test]
fn a_negative_count_is_clamped_only_at_the_end() {
    let edges = [(1, 0), (0, 1), (0, 1), (1, 2), (2, 0), (0, 2), (2, 1)];
    let measured = [Some(9), Some(4), Some(0), None, None, Some(8), Some(0)];
    assert_eq!(derive(3, &edges, &measured), [9, 4, 0, 0, 3, 8, 0]);
}

#[test]
fn malformed_input_is_survived() {
    let edges = [(0, 1), (0, 1), (1, 0), (1, 7), (2, 2), (2, 3), (3, 2)];
    assert_eq!(derive(4, &edges, &[Some(u64::MAX); 2]), [u64::MAX, u64::MAX, u64::MAX, 0, 0, 0, 0]);
    assert_eq!(place(4, &edges, &[f64::NAN, 1.0, -1.0]), [true, false, true, true, true, true, false]);
}

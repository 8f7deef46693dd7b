use afterlink_flow::infer::Weight::{Known, Unknown, Unlikely};
use afterlink_flow::infer::{Costs, Error, Observed, Slopes, Weight, infer};
use afterlink_flow::{Cfg, Flow};
use fastrand::Rng;

use crate::shapes::{SHAPES, program};
use crate::{closure, for_seeds, is_trapped, random_cfg};

const PRESETS: [Costs; 3] = [Costs::COUNTERS, Costs::SAMPLES, Costs::STALE];

fn random_weights(cfg: &Cfg, rng: &mut Rng, count: impl Fn(&mut Rng) -> u64) -> Observed {
    let mut table = |length: usize| {
        let known_percent = [0, 60, 100][rng.usize(..3)];
        let weight = |_| match rng.u32(..100) {
            0..4 => Unlikely,
            _ if rng.u32(..100) < known_percent => Known(count(rng)),
            _ => Unknown,
        };
        (0..length).map(weight).collect()
    };
    Observed {
        blocks: table(cfg.block_count()),
        edges: table(cfg.edge_count()),
        entries: table(cfg.entries().len()),
    }
}

/// The output invariants, checked without the library's help.
fn assert_conserved(cfg: &Cfg, flow: &Flow) {
    let sum = |edges: &mut dyn Iterator<Item = u32>| {
        edges.map(|edge| u128::from(flow.edges[edge as usize])).sum::<u128>()
    };
    let arrivals = || cfg.entries().iter().copied().zip(flow.entries.iter().copied());
    let starts: Vec<u32> = arrivals().filter(|entry| entry.1 > 0).map(|entry| entry.0).collect();
    let reached = closure(cfg, &starts, |edge| flow.edges[edge as usize] > 0);
    for block in cfg.blocks() {
        let count = u128::from(flow.blocks[block as usize]);
        let outside: u128 =
            arrivals().filter(|entry| entry.0 == block).map(|entry| u128::from(entry.1)).sum();
        assert_eq!(outside + sum(&mut cfg.in_edges(block).iter().copied()), count);
        let outflow = sum(&mut cfg.out_edges(block));
        assert!(outflow == count || (outflow < count && is_trapped(cfg, block, |_| true)));
        assert_eq!(reached[block as usize], count > 0);
    }
}

/// A block, edge, entry or exit as an arc of the reference network.
struct Element {
    from: usize,
    to: usize,
    cost: Box<dyn Fn(i64) -> i64>,
    inferred: i64,
}

fn elements(cfg: &Cfg, observed: &Observed, costs: &Costs, flow: &Flow) -> Vec<Element> {
    let live = closure(cfg, cfg.entries(), |_| true);
    let (unlikely, erase, outside) =
        (i64::from(costs.unlikely), i64::from(costs.erase), 2 * cfg.block_count());
    let element = |(from, to), weight: Weight, known: Slopes, zero: u32, unknown: u32, inferred: u64| {
        let cost = move |x: i64| match weight {
            Unlikely => x * unlikely,
            Unknown => x * i64::from(unknown),
            Known(0) => x * i64::from(zero),
            Known(w) if x >= w as i64 => (x - w as i64) * i64::from(known.increase),
            Known(w) => (w as i64 - x) * i64::from(known.decrease) + i64::from(x == 0) * erase,
        };
        Element { from, to, cost: Box::new(cost), inferred: inferred as i64 }
    };
    let mut all = Vec::new();
    for block in cfg.blocks().filter(|&block| live[block as usize]) {
        let b = block as usize;
        let is_entry = cfg.entries().contains(&block);
        let (known, zero) =
            if is_entry { (costs.entry, costs.entry.increase) } else { (costs.block, costs.zero_block) };
        all.push(element(
            (2 * b, 2 * b + 1),
            observed.blocks[b],
            known,
            zero,
            costs.unknown_block,
            flow.blocks[b],
        ));
        for (e, to) in cfg.out_edges(block).map(|edge| (edge as usize, cfg.target(edge) as usize)) {
            let unknown = if to == b + 1 { costs.unknown_fall_through } else { costs.unknown_edge };
            all.push(element(
                (2 * b + 1, 2 * to),
                observed.edges[e],
                costs.edge,
                costs.zero_edge,
                unknown,
                flow.edges[e],
            ));
        }
        if is_trapped(cfg, block, |_| true) {
            all.push(element((2 * b + 1, outside), Unknown, costs.edge, 0, 0, flow.stops(cfg, block)));
        }
    }
    for (slot, &block) in cfg.entries().iter().enumerate() {
        let (ends, zero) = ((outside, 2 * block as usize), costs.entry.increase.max(costs.zero_edge));
        all.push(element(ends, observed.entries[slot], costs.entry, zero, 0, flow.entries[slot]));
    }
    all
}

/// Starts from no flow and sends one unit round a negative cycle for as long as there is one.
fn least_cost(elements: &[Element], node_count: usize) -> i64 {
    let mut flows = vec![0; elements.len()];
    loop {
        let mut distances = vec![0; node_count];
        let mut arrivals = vec![(0, 0, 0); node_count];
        let mut lowered = None;
        for _ in 0..=node_count {
            lowered = None;
            for (index, Element { from, to, cost, .. }) in elements.iter().enumerate() {
                for (from, to, change) in [(*from, *to, 1), (*to, *from, -1)] {
                    let distance = distances[from] + cost(flows[index] + change) - cost(flows[index]);
                    if flows[index] + change >= 0 && distance < distances[to] {
                        (distances[to], arrivals[to], lowered) = (distance, (from, index, change), Some(to));
                    }
                }
            }
        }
        let Some(lowered) = lowered else {
            return elements.iter().zip(flows).map(|(element, flow)| (element.cost)(flow)).sum();
        };
        let start = (0..node_count).fold(lowered, |node, _| arrivals[node].0);
        let cycle =
            std::iter::successors(Some(start), |&node| Some(arrivals[node].0).filter(|&next| next != start));
        cycle.for_each(|node| flows[arrivals[node].1] += arrivals[node].2);
    }
}

#[test]
fn the_cost_is_that_of_a_plain_solver() {
    for_seeds(600, |rng| {
        // An entry that must run leads to every block over an edge that must run, so there are no islands,
        // whose joining would add to the least cost.
        let inner = if rng.bool() { random_cfg(rng, 9) } else { program(12, rng).cfg };
        let mut lists: Vec<Vec<u32>> = inner.blocks().map(|block| inner.successors(block).to_vec()).collect();
        lists.push(inner.blocks().collect());
        let cfg = Cfg::from_lists(&[&[inner.blocks().end], inner.entries()].concat(), &lists);
        let mut observed = random_weights(&cfg, rng, |rng| rng.u64(..12));
        observed.edges[inner.edge_count()..].fill(Known(1));
        let costs =
            Costs { erase: u32::MAX, unlikely: 1 << 16, rebalance_unknown: false, ..PRESETS[rng.usize(..3)] };
        let flow = infer(&cfg, &observed, &costs).unwrap();
        let elements = elements(&cfg, &observed, &costs, &flow);
        let cost: i64 = elements.iter().map(|element| (element.cost)(element.inferred)).sum();
        assert_eq!(cost, least_cost(&elements, 2 * cfg.block_count() + 1));
    });
}

#[test]
fn the_presets_depart_from_the_least_cost_only_to_join_islands() {
    for_seeds(600, |rng| {
        let cfg = random_cfg(rng, 10);
        let observed = random_weights(&cfg, rng, |rng| rng.u64(..12));
        let costs = Costs { rebalance_unknown: false, ..PRESETS[rng.usize(..3)] };
        let flow = infer(&cfg, &observed, &costs).unwrap();
        let elements = elements(&cfg, &observed, &costs, &flow);
        let cost: i64 = elements.iter().map(|element| (element.cost)(element.inferred)).sum();
        let least = least_cost(&elements, 2 * cfg.block_count() + 1);
        assert!(cost == least || (cost > least && !cfg.back_edges().is_empty()), "{cost} against {least}");
    });
}

#[test]
fn any_input_comes_out_conserved_and_then_stays_as_it_is() {
    for_seeds(3000, |rng| {
        let cfg = random_cfg(rng, 20);
        let limit = [3, 1000, u64::MAX][rng.usize(..3)];
        let observed =
            random_weights(&cfg, rng, |rng| [0, limit, rng.u64(..=limit), rng.u64(..=limit)][rng.usize(..4)]);
        for costs in &PRESETS {
            let flow = infer(&cfg, &observed, costs).unwrap();
            assert_conserved(&cfg, &flow);
            let known = |counts: &[u64]| counts.iter().copied().map(Known).collect();
            let again = Observed {
                edges: known(&flow.edges),
                entries: known(&flow.entries),
                ..Observed::unknown(&cfg)
            };
            assert_eq!(infer(&cfg, &again, costs).unwrap(), flow);
        }
    });
}

#[test]
fn counters_keep_every_reachable_edge_that_ran() {
    for_seeds(1000, |rng| {
        let cfg = random_cfg(rng, 20);
        let edges = cfg.edges().map(|_| Known([0, 1, 2, 500][rng.usize(..4)])).collect();
        let observed = Observed { edges, ..Observed::unknown(&cfg) };
        let flow = infer(&cfg, &observed, &Costs::COUNTERS).unwrap();
        let live = closure(&cfg, cfg.entries(), |_| true);
        let ran = |&edge: &u32| observed.edges[edge as usize] != Known(0) && live[cfg.source(edge) as usize];
        assert!(cfg.edges().filter(ran).all(|edge| flow.edges[edge as usize] > 0));
    });
}

#[test]
fn large_graphs_come_out_conserved() {
    for (_, shape) in SHAPES {
        let rng = &mut Rng::with_seed(3);
        let graph = shape(3_000, rng);
        for (observed, costs) in
            [graph.counters(), graph.samples(rng), graph.samples(rng)].iter().zip(&PRESETS)
        {
            assert_eq!(infer(&graph.cfg, observed, costs).unwrap().check(&graph.cfg), Ok(()));
        }
    }
}

fn infer_blocks(lists: &[Vec<u32>], blocks: &[Weight], costs: &Costs) -> Vec<u64> {
    let cfg = Cfg::from_lists(&[0], lists);
    infer(&cfg, &Observed { blocks: blocks.to_vec(), ..Observed::unknown(&cfg) }, costs).unwrap().blocks
}

#[test]
fn equal_paths_share_evenly() {
    // Three arms of unequal length, the last with a branch of its own.
    let lists = [vec![1, 2, 4], vec![7], vec![3], vec![7], vec![5, 6], vec![7], vec![7], vec![]];
    let blocks = [Known(120), Unknown, Unknown, Unknown, Unknown, Unknown, Unknown, Known(120)];
    for even_distribution in [false, true] {
        let costs = Costs { even_distribution, rebalance_unknown: !even_distribution, ..Costs::SAMPLES };
        assert_eq!(infer_blocks(&lists, &blocks, &costs), [120, 40, 40, 40, 40, 20, 20, 120]);
    }
}

#[test]
fn a_correction_is_spread_over_the_arms() {
    let lists = [vec![1], vec![2, 3], vec![4], vec![4], vec![]];
    let blocks = [120, 120, 70, 30, 120].map(Known);
    assert_eq!(infer_blocks(&lists, &blocks, &Costs::SAMPLES), [120, 120, 80, 40, 120]);
}

#[test]
fn unlikely_blocks_stay_cold_and_unknown_loops_do_not_spin() {
    let lists = [vec![1, 2], vec![4], vec![3, 4], vec![2], vec![]];
    let blocks = [Known(50), Unlikely, Unknown, Unknown, Known(50)];
    assert_eq!(infer_blocks(&lists, &blocks, &Costs::SAMPLES), [50, 0, 50, 0, 50]);
}

#[test]
fn loops_in_a_row_are_joined_by_one_call_on_the_likely_path() {
    let lists = [vec![1, 2], vec![3], vec![3], vec![3, 4], vec![4, 5], vec![]];
    let blocks = [Known(0), Unlikely, Known(0), Known(900), Known(500), Known(0)];
    assert_eq!(infer_blocks(&lists, &blocks, &Costs::SAMPLES), [1, 0, 1, 901, 501, 1]);
}

#[test]
fn execution_may_end_inside_an_endless_loop() {
    let cfg = Cfg::from_lists(&[0], &[[1], [2], [1]]);
    let observed = Observed { edges: [3, 1000, 997].map(Known).to_vec(), ..Observed::unknown(&cfg) };
    let flow = infer(&cfg, &observed, &Costs::COUNTERS).unwrap();
    assert_eq!((flow.stops(&cfg, 2), flow.blocks), (3, vec![3, 1000, 1000]));
}

#[test]
fn faults_are_named() {
    let cfg = Cfg::from_lists(&[0], &[vec![1], vec![1, 2], vec![]]);
    let short = Observed { edges: vec![], ..Observed::unknown(&cfg) };
    assert_eq!(
        infer(&cfg, &short, &Costs::STALE),
        Err(Error::Length { items: "edges", expected: 3, actual: 0 })
    );
    let leak = Flow { blocks: vec![1, 1, 0], edges: vec![1, 0, 0], entries: vec![1] };
    assert_eq!(leak.check(&cfg), Err(Error::Unbalanced(1)));
    let island = Flow { blocks: vec![0, 5, 0], edges: vec![0, 5, 0], entries: vec![0] };
    assert_eq!(island.check(&cfg), Err(Error::Isolated(1)));
}

#[test]
fn wild_counts_on_large_graphs_come_out_conserved() {
    for (_, shape) in SHAPES {
        let rng = &mut Rng::with_seed(7);
        let cfg = shape(1_500, rng).cfg;
        for costs in &PRESETS {
            let observed = random_weights(&cfg, rng, |rng| rng.u64(..) >> (16 * rng.u32(..4)));
            assert_eq!(infer(&cfg, &observed, costs).unwrap().check(&cfg), Ok(()));
        }
    }
}

//! Seeded families of large graphs, and plausible profiles for them. The benchmark uses these too.

use afterlink_flow::Cfg;
use afterlink_flow::frequency::{block_frequencies, edge_probabilities};
use afterlink_flow::infer::{Observed, Weight};
use afterlink_flow::layout::{Call, Jump, Node};
use fastrand::Rng;

/// A graph with a weight for each edge.
pub struct Weighted {
    pub cfg: Cfg,
    pub weights: Vec<f64>,
}

pub type Shape = fn(usize, &mut Rng) -> Weighted;

pub const SHAPES: [(&str, Shape); 5] =
    [("chain", chain), ("switch", switch), ("nest", nest), ("tangle", tangle), ("program", program)];

fn build(lists: Vec<Vec<(u32, f64)>>) -> Weighted {
    let successors: Vec<Vec<u32>> =
        lists.iter().map(|list| list.iter().map(|edge| edge.0).collect()).collect();
    let weights = lists.iter().flatten().map(|edge| edge.1).collect();
    Weighted { cfg: Cfg::from_lists(&[0], &successors), weights }
}

/// Builds a graph of `count` blocks whose last is the exit.
fn with_exit(count: usize, edges: impl FnMut(u32) -> Vec<(u32, f64)>) -> Weighted {
    build((0..count as u32 - 1).map(edges).chain([vec![]]).collect())
}

/// One `if` after another.
fn chain(count: usize, rng: &mut Rng) -> Weighted {
    with_exit(count, |block| match block % 2 == 0 && block + 2 < count as u32 {
        true => vec![(block + 1, rng.f64()), (block + 2, rng.f64())],
        false => vec![(block + 1, 1.0)],
    })
}

/// An interpreter: a loop around one switch.
fn switch(count: usize, rng: &mut Rng) -> Weighted {
    let latch = count as u32 - 2;
    with_exit(count, |block| match block {
        0 => (1..latch).map(|case| (case, 1.0 / (0.01 + rng.f64()))).collect(),
        _ if block == latch => vec![(0, 999.0), (latch + 1, 1.0)],
        _ => vec![(latch, 1.0)],
    })
}

/// Loops nested to half the block count.
fn nest(count: usize, _: &mut Rng) -> Weighted {
    let last = count as u32 - 2;
    with_exit(count, |block| match 2 * block > last {
        true => vec![(last - block, 10.0), (block + 1, count as f64)],
        false => vec![(block + 1, 1.0)],
    })
}

/// Every block goes on or jumps anywhere at all.
fn tangle(count: usize, rng: &mut Rng) -> Weighted {
    with_exit(count, |block| vec![(block + 1, 1.0 + rng.f64()), (rng.u32(..count as u32 - 1), rng.f64())])
}

/// Nested statements: branches with short-circuit conditions, loops, switches, `break`, `return` and `goto`.
pub fn program(count: usize, rng: &mut Rng) -> Weighted {
    let mut lists = vec![Vec::new(); count];
    let exit = count as u32 - 1;
    // Each task fills the blocks `first..end`, goes on to `next`, and breaks to `out`.
    let mut tasks = vec![(0, exit, exit, exit, 0)];
    while let Some((first, limit, then, out, loops)) = tasks.pop() {
        if first == limit {
            continue;
        }
        // Most statements are short and a few are very long.
        let end = limit.min(first + (2.0 / (rng.f64() + 1e-4).powf(1.3)) as u32);
        let next = if end == limit { then } else { end };
        tasks.push((end, limit, then, out, loops));
        let (body, size, bias) = (first + 1, end - first, rng.f64().powi(2) + 0.01);
        let rare = 0.5 / count as f64;
        lists[first as usize] = match rng.u32(..20) {
            _ if size == 1 => vec![(next, 1.0)],
            0..3 if loops < 4 => {
                tasks.push((body, end, first, next, loops + 1));
                vec![(body, 1.0 + 8.0 * rng.f64()), (next, 1.0)]
            }
            3..5 => {
                let target = [out, out, exit, (end + rng.u32(..20)).min(exit)][rng.usize(..4)];
                tasks.push((body, end, target, out, loops));
                vec![(body, rare), (next, 1.0)]
            }
            5 if size > 4 => {
                let step = size.div_ceil(rng.u32(3..12));
                let cases = (body..end).step_by(step as usize);
                tasks.extend(cases.clone().map(|case| (case, end.min(case + step), next, out, loops)));
                cases.map(|case| (case, rng.f64().powi(3) + 0.01)).collect()
            }
            kind @ 6..14 if size > 3 => {
                let other = rng.u32(body + 2..end);
                let short_circuit = kind < 9;
                if short_circuit {
                    lists[body as usize] = vec![(body + 1, rng.f64() + 0.01), (other, bias)];
                }
                tasks.push((body + u32::from(short_circuit), other, next, out, loops));
                tasks.push((other, end, next, out, loops));
                vec![(body, rng.f64() + 0.01), (other, bias)]
            }
            _ => {
                tasks.push((body, end, next, out, loops));
                vec![(body, bias), (next, rng.f64() + 0.01)]
            }
        };
    }
    build(lists)
}

impl Weighted {
    /// The counts of blocks and edges in a hundred thousand calls, rounded down.
    fn counts(&self) -> (Vec<u64>, Vec<u64>) {
        let blocks: Vec<f64> =
            block_frequencies(&self.cfg, &self.weights).iter().map(|value| value * 1e5).collect();
        let shares = self.cfg.edges().zip(edge_probabilities(&self.cfg, &self.weights));
        let edges =
            shares.map(|(edge, share)| (blocks[self.cfg.source(edge) as usize] * share) as u64).collect();
        (blocks.iter().map(|&count| count as u64).collect(), edges)
    }

    /// Block counts that are up to 20% off, with one in five missing.
    pub fn samples(&self, rng: &mut Rng) -> Observed {
        let sample = |count: u64| match rng.u32(..5) {
            0 => Weight::Unknown,
            _ => Weight::Known((count as f64 * (0.8 + 0.4 * rng.f64())) as u64),
        };
        Observed { blocks: self.counts().0.into_iter().map(sample).collect(), ..Observed::unknown(&self.cfg) }
    }

    /// Edge counts that are off by their rounding.
    pub fn counters(&self) -> Observed {
        Observed {
            edges: self.counts().1.into_iter().map(Weight::Known).collect(),
            ..Observed::unknown(&self.cfg)
        }
    }

    pub fn blocks_to_order(&self, rng: &mut Rng) -> (Vec<Node>, Vec<Jump>) {
        let (blocks, edges) = self.counts();
        let jump = |(edge, count)| Jump { from: self.cfg.source(edge), to: self.cfg.target(edge), count };
        let nodes = blocks.into_iter().map(|count| Node { size: rng.u32(2..40), count }).collect();
        (nodes, self.cfg.edges().zip(edges).map(jump).collect())
    }
}

/// Functions with five calls each: half to neighbours, half to a few that are popular everywhere.
pub fn call_graph(count: u32, rng: &mut Rng) -> (Vec<Node>, Vec<Call>) {
    let node = |_| Node {
        size: 10f64.powf(1.3 + 2.0 * rng.f64()) as u32,
        count: 10f64.powf(6.0 * rng.f64().powi(2)) as u64,
    };
    let nodes: Vec<Node> = (0..count).map(node).collect();
    let call = |index: u32| {
        let caller = index / 5;
        let callee =
            if rng.bool() { caller + rng.u32(1..30) } else { (f64::from(count).powf(rng.f64())) as u32 };
        let Node { size, count: runs } = nodes[caller as usize];
        Call { caller, callee: callee % count, offset: rng.u32(..size), count: rng.u64(1..=runs) }
    };
    let calls = (0..5 * count).map(call).collect();
    (nodes, calls)
}

//! Checks each algorithm against a plain, independent oracle on seeded random graphs.

mod counters;
mod frequency;
mod infer;
mod layout;
mod queries;
mod reference_layout;
mod shapes;
mod upkeep;

use afterlink_flow::Cfg;
use fastrand::Rng;

/// Runs a check once for each seed. The last seed printed is the one that failed.
fn for_seeds(count: u64, check: impl Fn(&mut Rng)) {
    for seed in 0..count {
        println!("seed {seed}");
        check(&mut Rng::with_seed(seed));
    }
}

/// Anything goes: self-loops, parallel edges, dead blocks, repeated entries, no exit.
fn random_cfg(rng: &mut Rng, max_blocks: u32) -> Cfg {
    let count = rng.u32(1..=max_blocks);
    let forward_percent = rng.u32(..100);
    let mut successors = vec![Vec::new(); count as usize];
    for block in 0..count {
        for _ in 0..[0, 1, 1, 2, 2, 2, 2, 3][rng.usize(..8)] {
            let target =
                if rng.u32(..100) < forward_percent { block + rng.u32(1..4) } else { rng.u32(..count) };
            successors[block as usize].extend((target < count).then_some(target));
        }
    }
    let mut entries = vec![0];
    while rng.u32(..4) == 0 {
        entries.push(rng.u32(..count));
    }
    Cfg::from_lists(&entries, &successors)
}

/// The blocks that `starts` reach over the edges that `follow` accepts, by iterating to a fixed point.
fn closure(cfg: &Cfg, starts: &[u32], follow: impl Fn(u32) -> bool) -> Vec<bool> {
    let mut reached: Vec<bool> = cfg.blocks().map(|block| starts.contains(&block)).collect();
    for _ in cfg.blocks() {
        for edge in cfg.edges().filter(|&edge| follow(edge)) {
            reached[cfg.target(edge) as usize] |= reached[cfg.source(edge) as usize];
        }
    }
    reached
}

/// Whether everything that the block reaches leads back to it.
fn is_trapped(cfg: &Cfg, block: u32, follow: impl Fn(u32) -> bool) -> bool {
    let reached = closure(cfg, &[block], &follow);
    cfg.blocks().all(|other| !reached[other as usize] || closure(cfg, &[other], &follow)[block as usize])
}

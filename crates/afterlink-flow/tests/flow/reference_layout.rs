//! The two greedy layouts written plainly: every step scores every candidate from scratch.

use afterlink_flow::layout::{Call, ExtTsp, Jump, Node};

fn bytes(nodes: &[Node], chain: &[u32]) -> f64 {
    chain.iter().map(|&node| f64::from(nodes[node as usize].size)).sum()
}

fn count(nodes: &[Node], chain: &[u32]) -> f64 {
    chain.iter().map(|&node| nodes[node as usize].count as f64).sum()
}

fn density(nodes: &[Node], chain: &[u32]) -> f64 {
    count(nodes, chain) / bytes(nodes, chain)
}

/// Applies the best merge that `propose` offers for a pair of linked chains, until none gains.
fn merge_greedily(
    chains: &mut Vec<Vec<u32>>,
    links: &[(u32, u32)],
    propose: impl Fn(&[u32], &[u32]) -> Vec<(f64, Vec<u32>)>,
) {
    loop {
        chains.sort();
        let home = |node| chains.iter().position(|chain| chain.contains(&node)).unwrap();
        let mut pairs: Vec<_> =
            links.iter().flat_map(|&(a, b)| [(home(a), home(b)), (home(b), home(a))]).collect();
        pairs.sort_unstable();
        pairs.dedup();
        let (mut best_gain, mut best) = (0.0, None);
        for (x, y) in pairs.into_iter().filter(|(x, y)| x != y) {
            for (gain, merged) in propose(&chains[x], &chains[y]) {
                if gain > best_gain + 1e-8 {
                    (best_gain, best) = (gain, Some((x, y, merged)));
                }
            }
        }
        let Some((x, y, merged)) = best else { return };
        chains[x] = merged;
        chains.remove(y);
    }
}

/// Appends the chain that starts with `to` to the one that ends with `from`, if both exist and `allow` agrees.
fn concatenate(chains: &mut Vec<Vec<u32>>, from: u32, to: u32, allow: impl Fn(&[u32], &[u32]) -> bool) {
    if let Some(x) = chains.iter().position(|chain| chain.last() == Some(&from))
        && let Some(y) = chains.iter().position(|chain| chain[0] == to)
        && (x != y && to != 0 && allow(&chains[x], &chains[y]))
    {
        chains[x] = [&chains[x][..], &chains[y]].concat();
        chains.remove(y);
    }
}

pub fn order_blocks(nodes: &[Node], all_jumps: &[Jump], model: &ExtTsp) -> Vec<u32> {
    let jumps: Vec<Jump> = all_jumps.iter().copied().filter(|jump| jump.from != jump.to).collect();
    let mut nodes = nodes.to_vec();
    nodes[0].count = nodes[0].count.max(1);
    for (end, count) in jumps.iter().flat_map(|jump| [(jump.from, jump.count), (jump.to, jump.count)]) {
        nodes[end as usize].count = nodes[end as usize].count.max(count);
    }
    let mut chains: Vec<Vec<u32>> = (0..nodes.len() as u32).map(|node| vec![node]).collect();
    let is_forced = |jump: &&Jump| {
        jump.to != 0
            && jumps.iter().filter(|other| other.from == jump.from || other.to == jump.to).count() == 1
    };
    let mut forced: Vec<(u32, u32)> =
        jumps.iter().filter(is_forced).map(|jump| (jump.to, jump.from)).collect();
    forced.sort_unstable();
    forced.iter().rev().for_each(|&(to, from)| concatenate(&mut chains, from, to, |_, _| true));

    let taken: Vec<(u32, u32)> =
        jumps.iter().filter(|jump| jump.count > 0).map(|jump| (jump.from, jump.to)).collect();
    merge_greedily(&mut chains, &taken, |x, y| {
        let ratio = density(&nodes, x) / density(&nodes, y);
        if x.len() + y.len() >= 512 || !(0.01..=100.0).contains(&ratio) {
            return Vec::new();
        }
        let mut orders = vec![[x, y].concat()];
        for cut in (1..x.len()).filter(|&cut| !forced.contains(&(x[cut], x[cut - 1]))) {
            let (x1, x2) = x.split_at(cut);
            let loose = x.len() <= 128 && !taken.contains(&(x[cut - 1], x[cut]));
            let enters = loose || taken.contains(&(x[cut - 1], y[0]));
            let returns = loose || taken.contains(&(y[y.len() - 1], x[cut]));
            let shapes = [(enters || returns, [x1, y, x2]), (returns, [y, x2, x1]), (enters, [x2, x1, y])];
            orders.extend(shapes.iter().filter(|shape| shape.0).map(|shape| shape.1.concat()));
        }
        orders.retain(|order| order[0] == 0 || !order.contains(&0));
        let score = |order: &[u32]| model.score(&nodes, all_jumps, order);
        let before = score(x) + score(y);
        orders.into_iter().map(|order| (score(&order) - before, order)).collect()
    });

    for block in 0..nodes.len() as u32 {
        for jump in jumps.iter().rev().filter(|jump| jump.from == block) {
            concatenate(&mut chains, block, jump.to, |x, y| {
                (count(&nodes, x) == 0.0) == (count(&nodes, y) == 0.0)
            });
        }
    }
    chains[1..].sort_by(|x, y| density(&nodes, y).total_cmp(&density(&nodes, x)));
    chains.concat()
}

pub fn order_functions(nodes: &[Node], calls: &[Call]) -> Vec<u32> {
    let calls: Vec<Call> = calls.iter().copied().filter(|call| call.caller != call.callee).collect();
    let total: f64 = nodes.iter().map(|node| node.count as f64).sum();
    let length: f64 = nodes.iter().filter(|node| node.count > 0).map(|node| f64::from(node.size)).sum();
    let mut nodes = nodes.to_vec();
    for (node, id) in nodes.iter_mut().zip(0..) {
        let made = calls.iter().filter(|call| call.caller == id).map(|call| call.count).sum();
        let received = calls.iter().filter(|call| call.callee == id).map(|call| call.count).sum();
        node.count = node.count.max(made).max(received);
    }
    let misses = |chain: &[u32]| {
        count(&nodes, chain) * (1.0 - (2048.0 * density(&nodes, chain) / total).min(1.0)).powi(16)
    };
    let mut chains: Vec<Vec<u32>> = (0..nodes.len() as u32).map(|node| vec![node]).collect();
    let links: Vec<_> = calls.iter().map(|call| (call.caller, call.callee)).collect();
    merge_greedily(&mut chains, &links, |x, y| {
        let order = [x, y].concat();
        let start =
            |node| order.iter().position(|&other| other == node).map(|index| bytes(&nodes, &order[..index]));
        let worth = |call: &Call| {
            let distance = (start(call.caller)? + f64::from(call.offset) - start(call.callee)?).abs();
            Some(call.count as f64 * (distance.max(0.1).powf(-0.25) - length.powf(-0.25)))
        };
        let crossing = calls.iter().filter(|call| x.contains(&call.caller) != x.contains(&call.callee));
        let gain = crossing.filter_map(worth).sum::<f64>() + 0.25 * (misses(x) + misses(y) - misses(&order));
        Vec::from_iter((order.len() <= 128).then_some((gain / bytes(&nodes, x).min(bytes(&nodes, y)), order)))
    });
    chains.sort_by(|x, y| density(&nodes, y).total_cmp(&density(&nodes, x)));
    chains.concat()
}

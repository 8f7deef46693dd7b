use afterlink_flow::components::Components;
use afterlink_flow::dominators::Dominators;
use afterlink_flow::infer::{Costs, Observed, infer};
use afterlink_flow::loops::LoopForest;
use afterlink_flow::reach::{Point, Reachability};
use afterlink_flow::{Cfg, Flow, Graph, GraphError};
use fastrand::Rng;

use crate::{closure, for_seeds, random_cfg};

#[test]
fn a_successor_out_of_range_is_an_error() {
    struct Dangling;
    impl Graph for Dangling {
        fn block_count(&self) -> usize {
            2
        }
        fn entries(&self) -> impl Iterator<Item = u32> {
            0..1
        }
        fn successors(&self, block: u32) -> impl Iterator<Item = u32> {
            std::iter::once(block + 1)
        }
    }
    assert_eq!(Cfg::try_new(&Dangling), Err(GraphError { block: 2, block_count: 2 }));
}

#[test]
fn edge_queries_match_their_definitions() {
    for_seeds(300, |rng| {
        let cfg = random_cfg(rng, 8);
        for edge in cfg.edges() {
            let (from, to) = (cfg.source(edge), cfg.target(edge));
            let incoming: Vec<u32> = cfg.edges().filter(|&other| cfg.target(other) == to).collect();
            assert_eq!(cfg.in_edges(to), incoming);
            let branches = cfg.successors(from).len() > 1;
            assert_eq!(cfg.is_critical(edge), branches && incoming.len() > 1);
            let shared = incoming.iter().any(|&other| cfg.source(other) != from);
            assert_eq!(cfg.is_critical_allowing_parallel(edge), branches && shared);
        }
        for (from, to) in pairs(&cfg) {
            let first = cfg.out_edges(from).find(|&edge| cfg.target(edge) == to);
            assert_eq!(cfg.find_edge(from, to), first);
            assert_eq!(
                cfg.successor_index(from, to),
                first.map(|edge| (edge - cfg.out_edges(from).start) as usize)
            );
        }
    });
}

fn pairs(cfg: &Cfg) -> impl Iterator<Item = (u32, u32)> {
    cfg.blocks().flat_map(|from| cfg.blocks().map(move |to| (from, to)))
}

#[derive(Default)]
struct RecursiveSearch {
    preorder: Vec<u32>,
    postorder: Vec<u32>,
    back_edges: Vec<u32>,
}

impl RecursiveSearch {
    fn new(cfg: &Cfg) -> Self {
        let mut search = Self::default();
        cfg.entries().iter().for_each(|&entry| search.visit(cfg, entry));
        search
    }

    fn visit(&mut self, cfg: &Cfg, block: u32) {
        if self.preorder.contains(&block) {
            return;
        }
        self.preorder.push(block);
        for edge in cfg.out_edges(block) {
            let target = cfg.target(edge);
            if self.preorder.contains(&target) && !self.postorder.contains(&target) {
                self.back_edges.push(edge);
            }
            self.visit(cfg, target);
        }
        self.postorder.push(block);
    }
}

#[test]
fn back_edges_and_order_match_a_recursive_search() {
    for_seeds(500, |rng| {
        let cfg = random_cfg(rng, 14);
        let mut search = RecursiveSearch::new(&cfg);
        search.postorder.reverse();
        assert_eq!((cfg.back_edges(), cfg.reverse_postorder()), (search.back_edges, search.postorder));
    });
}

#[test]
fn components_are_the_classes_of_mutual_reachability() {
    for_seeds(500, |rng| {
        let cfg = random_cfg(rng, 14);
        let components = Components::new(&cfg);
        let reach: Vec<_> = cfg.blocks().map(|block| closure(&cfg, &[block], |_| true)).collect();
        for (a, b) in pairs(&cfg) {
            let (there, back) = (reach[a as usize][b as usize], reach[b as usize][a as usize]);
            assert_eq!(components.members(components.of(a)).contains(&b), there && back);
            assert!(!there || components.of(a) <= components.of(b));
        }
        for block in cfg.blocks() {
            let id = components.of(block);
            assert_eq!(
                components.is_cyclic(id),
                closure(&cfg, cfg.successors(block), |_| true)[block as usize]
            );
            assert_eq!(components.is_terminal(id), crate::is_trapped(&cfg, block, |_| true));
        }
    });
}

#[test]
fn a_dominator_is_a_block_whose_removal_cuts_every_path() {
    for_seeds(1000, |rng| {
        let cfg = random_cfg(rng, 16);
        let dominators = Dominators::new(&cfg);
        let live = closure(&cfg, cfg.entries(), |_| true);
        let without: Vec<_> = cfg
            .blocks()
            .map(|block| closure(&cfg, cfg.entries(), |edge| cfg.source(edge) != block))
            .collect();
        let dominates = |a: u32, b: u32| live[b as usize] && (a == b || !without[a as usize][b as usize]);
        let depth = |block: &u32| cfg.blocks().filter(|&above| dominates(above, *block)).count();
        for (a, b) in pairs(&cfg) {
            assert_eq!(dominators.dominates(a, b), dominates(a, b));
            let common = cfg.blocks().filter(|&above| dominates(above, a) && dominates(above, b));
            assert_eq!(dominators.nearest_common(a, b), common.max_by_key(depth));
        }
        for block in cfg.blocks() {
            let strict = cfg.blocks().filter(|&above| above != block && dominates(above, block));
            assert_eq!(dominators.immediate(block), strict.max_by_key(depth));
            assert_eq!(dominators.is_reachable(block), live[block as usize]);
        }
    });
}

/// Lists the loops among `blocks`, which are in preorder, as depth and members with the header first.
fn peel_loops(cfg: &Cfg, blocks: &[u32], depth: u32, loops: &mut Vec<(u32, Vec<u32>)>) {
    let inside = |edge| blocks.contains(&cfg.source(edge)) && blocks.contains(&cfg.target(edge));
    let reaches = |a, b: u32| closure(cfg, cfg.successors(a), inside)[b as usize];
    for &header in blocks {
        let members: Vec<u32> =
            blocks.iter().copied().filter(|&b| reaches(header, b) && reaches(b, header)).collect();
        if members.first() == Some(&header) {
            loops.push((depth, members.clone()));
            peel_loops(cfg, &members[1..], depth + 1, loops);
        }
    }
}

#[test]
fn loops_match_repeated_peeling_of_components() {
    for_seeds(1000, |rng| {
        let cfg = random_cfg(rng, 14);
        let forest = LoopForest::new(&cfg);
        let live = RecursiveSearch::new(&cfg).preorder;
        let mut expected = Vec::new();
        peel_loops(&cfg, &live, 1, &mut expected);
        assert_eq!(forest.loops().len(), expected.len());
        for ((found, (depth, members)), id) in forest.loops().iter().zip(&expected).zip(0..) {
            let from_outside = |from| live.contains(&from) && !members.contains(&from);
            let is_door =
                |&block: &u32| cfg.entries().contains(&block) || cfg.predecessors(block).any(from_outside);
            assert_eq!((found.header, found.depth), (members[0], *depth));
            assert_eq!(found.irreducible, members[1..].iter().any(is_door));
            assert_eq!(
                found.parent,
                (0..id).rfind(|&outer| expected[outer as usize].1.contains(&members[0]))
            );
            assert!(cfg.blocks().all(|block| forest.contains(id, block) == members.contains(&block)));
            assert_eq!(forest.blocks(id).count(), members.len());
            let leaves =
                |&edge: &u32| members.contains(&cfg.source(edge)) && !members.contains(&cfg.target(edge));
            let mut exits: Vec<u32> = forest.exit_edges(&cfg, id).collect();
            exits.sort_unstable();
            assert_eq!(exits, cfg.edges().filter(leaves).collect::<Vec<_>>());
        }
        for block in cfg.blocks() {
            let around = expected.iter().filter(|(_, members)| members.contains(&block));
            assert_eq!(forest.depth(block) as usize, around.count());
            assert_eq!(forest.is_header(block), expected.iter().any(|(_, members)| members[0] == block));
        }
    });
}

fn some_blocks(cfg: &Cfg, rng: &mut Rng) -> Vec<u32> {
    (0..rng.u32(..3)).map(|_| rng.u32(cfg.blocks())).collect()
}

#[test]
fn block_reachability_is_exact() {
    for_seeds(300, |rng| {
        let cfg = random_cfg(rng, 50);
        let mut reach = Reachability::new(&cfg);
        for _ in 0..20 {
            let [from, to, excluded] = [(); 3].map(|()| some_blocks(&cfg, rng));
            let reached = closure(&cfg, &from, |edge| !excluded.contains(&cfg.source(edge)));
            let expected = to.iter().any(|&block| reached[block as usize]);
            assert_eq!(reach.blocks(&from, &to, &excluded), expected);
            let is_step =
                |step: &[u32]| cfg.successors(step[0]).contains(&step[1]) && !excluded.contains(&step[0]);
            let is_proof = |path: Vec<u32>| {
                from.contains(&path[0]) && to.contains(&path[path.len() - 1]) && path.windows(2).all(is_step)
            };
            assert_eq!(reach.path(&from, &to, &excluded).map(is_proof), expected.then_some(true));
        }
    });
}

#[test]
fn instruction_reachability_matches_a_graph_of_instructions() {
    for_seeds(300, |rng| {
        let cfg = random_cfg(rng, 6);
        let mut reach = Reachability::new(&cfg);
        let excluded = some_blocks(&cfg, rng);
        // Each block has three instructions.
        let after = |id: u32| match id % 3 {
            2 if excluded.contains(&(id / 3)) => vec![],
            2 => cfg.successors(id / 3).iter().map(|block| 3 * block).collect(),
            _ => vec![id + 1],
        };
        let fine = Cfg::from_lists(&[], &(0..3 * cfg.blocks().end).map(after).collect::<Vec<_>>());
        let point = |id: u32| Point { block: id / 3, position: (id % 3).into() };
        let from = some_blocks(&fine, rng);
        let points: Vec<Point> = from.iter().map(|&id| point(id)).collect();
        let answers: Vec<bool> =
            fine.blocks().map(|id| reach.instructions(&points, point(id), &excluded)).collect();
        assert_eq!(answers, closure(&fine, &from, |_| true));
    });
}

#[test]
fn depth_is_no_limit() {
    let count = 200_000;
    let ladder: Vec<_> =
        (0..count).map(|block: u32| [(block + 1) % count, block.saturating_sub(1)]).collect();
    let cfg = Cfg::from_lists(&[0], &ladder);
    assert_eq!(cfg.back_edges().len(), count as usize + 1);
    assert_eq!(Dominators::new(&cfg).immediate(count - 1), Some(count - 2));
    assert_eq!(LoopForest::new(&cfg).depth(count - 1), count - 1);
    assert!(!Reachability::new(&cfg).blocks(&[0], &[count - 1], &[count - 2]));
}

#[test]
fn graphs_without_blocks_or_entries_are_valid() {
    for cfg in [Cfg::from_lists(&[], &[[]; 0]), Cfg::from_lists(&[], &[[0]])] {
        assert_eq!(Components::new(&cfg).count(), cfg.block_count());
        assert!(LoopForest::new(&cfg).loops().is_empty() && cfg.back_edges().is_empty());
        assert!(cfg.blocks().all(|block| !Dominators::new(&cfg).is_reachable(block)));
        assert_eq!(infer(&cfg, &Observed::unknown(&cfg), &Costs::SAMPLES), Ok(Flow::zero(&cfg)));
    }
}

//! Prints the CPU time of each algorithm on graphs of growing size. An argument selects one shape.

#[path = "../tests/flow/shapes.rs"]
mod shapes;

use std::hint::black_box;

use afterlink_flow::dominators::Dominators;
use afterlink_flow::frequency::block_frequencies;
use afterlink_flow::infer::{Costs, infer};
use afterlink_flow::layout::{ExtTsp, order_blocks, order_functions};
use afterlink_flow::loops::LoopForest;
use afterlink_flow::{Cfg, counters};
use fastrand::Rng;
use rustix::time::{ClockId, clock_gettime};
use shapes::{SHAPES, Weighted};

fn main() {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let wanted = |name: &str| filter.as_deref().is_none_or(|filter| filter == name);
    let columns = ["dominators", "loops", "frequency", "placement", "samples", "counters", "order"];
    println!("CPU milliseconds; samples and counters are inference with those costs");
    println!("{:8}{:>8}{}", "shape", "blocks", columns.map(|column| format!("{column:>12}")).concat());
    for (name, shape) in SHAPES.into_iter().filter(|&(name, _)| wanted(name)) {
        for count in [1_000, 10_000, 100_000] {
            // Small graphs differ a lot, so a row is the mean of several.
            let graphs = (100_000 / count).max(2);
            let mut sums = [0.0; 7];
            for seed in 0..graphs as u64 {
                let rng = &mut Rng::with_seed(seed);
                sums.iter_mut().zip(time_all(&shape(count, rng), rng)).for_each(|(sum, time)| *sum += time);
            }
            println!("{name:8}{count:8}{}", sums.map(|sum| format!("{:12.2}", sum / graphs as f64)).concat());
        }
    }
    if wanted("whole") {
        time_whole_program();
    }
}

fn time_all(graph: &Weighted, rng: &mut Rng) -> [f64; 7] {
    let cfg = &graph.cfg;
    let (samples, counters) = (graph.samples(rng), graph.counters());
    let (nodes, jumps) = graph.blocks_to_order(rng);
    [
        time(|| Dominators::new(cfg)),
        time(|| LoopForest::new(cfg)),
        time(|| block_frequencies(cfg, &graph.weights)),
        time(|| place_counters(cfg, &graph.weights)),
        time(|| infer(cfg, &samples, &Costs::SAMPLES)),
        time(|| infer(cfg, &counters, &Costs::COUNTERS)),
        time(|| order_blocks(&nodes, &jumps, &ExtTsp::default())),
    ]
}

/// What an optimizer asks for on a large program: many tiny functions and a few of 5,000 blocks.
fn time_whole_program() {
    let rng = &mut Rng::with_seed(1);
    let function = |_| shapes::program(((4.0 / rng.f64().powf(0.93)) as usize).min(5_000), rng);
    let functions: Vec<Weighted> = (0..150_000).map(function).collect();
    let report = |task: &str, functions: &[Weighted], time: f64| {
        let blocks: usize = functions.iter().map(|function| function.cfg.block_count()).sum();
        println!("{task}, {} functions with {blocks} blocks: {time:.0}", functions.len());
    };
    let instrument = |function: &Weighted| {
        let successors: Vec<&[u32]> =
            function.cfg.blocks().map(|block| function.cfg.successors(block)).collect();
        let cfg = Cfg::from_lists(&[0], &successors);
        black_box((block_frequencies(&cfg, &function.weights), place_counters(&cfg, &function.weights)));
    };
    println!();
    report("graph, frequency and placement", &functions, time(|| functions.iter().for_each(instrument)));

    let hot = &functions[..20_000];
    let inputs: Vec<_> = hot.iter().map(|function| function.blocks_to_order(rng)).collect();
    let model = ExtTsp::default();
    let orders =
        || inputs.iter().map(|(nodes, jumps)| order_blocks(nodes, jumps, &model)).collect::<Vec<_>>();
    report("block order", hot, time(orders));

    let (nodes, calls) = shapes::call_graph(20_000, rng);
    println!(
        "function order, 20000 functions with {} calls: {:.0}",
        calls.len(),
        time(|| order_functions(&nodes, &calls))
    );
}

fn place_counters(cfg: &Cfg, cost: &[f64]) -> Vec<bool> {
    let edges: Vec<_> = cfg.edges().map(|edge| (cfg.source(edge), cfg.target(edge))).collect();
    counters::place(cfg.block_count(), &edges, cost)
}

fn time<T>(task: impl FnOnce() -> T) -> f64 {
    let start = clock_gettime(ClockId::ThreadCPUTime);
    black_box(task());
    let elapsed = clock_gettime(ClockId::ThreadCPUTime) - start;
    elapsed.tv_sec as f64 * 1e3 + elapsed.tv_nsec as f64 / 1e6
}

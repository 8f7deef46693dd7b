//! The graphs of machine code.

use afterlink_binary::function::{self, End};
use afterlink_binary::{Function, Program};
use afterlink_flow::infer::{Observed, Weight};
use afterlink_flow::reach::Point;
use afterlink_flow::{Cfg, Flow};
use afterlink_profile::{FunctionProfile, attach, estimate};

use super::{Block, Counts, Error, FunctionGraph, Kind, Options, Skipped, Visit, Walk, select};
use crate::input::Input;
use crate::matching;

pub(super) fn inspect<T: Send>(input: &Input, walk: Walk<'_, T>) -> Result<Vec<Skipped>, crate::Error> {
    let binary = input.parse()?;
    let program = Program::scan(&binary);
    let files: Vec<_> = walk.options.profiles.iter().map(|path| (path.as_path(), 1)).collect();
    let profile =
        (!files.is_empty()).then(|| matching::sum(&files, &program, &input.path, None)).transpose()?;
    let chosen = choose(&program, walk.options)?;
    let mut records = vec![Vec::new(); program.outlines.len()];
    for record in profile.iter().flat_map(|(profile, _)| &profile.functions) {
        program.outline_at(record.address).into_iter().for_each(|index| records[index].push(record));
    }
    let skipped = walk.over(&chosen, |index, show| {
        let outline = &program.outlines[index];
        let address = outline.address;
        let name = binary.name_at(address).unwrap_or_else(|| format!("{address:#x}"));
        let function = match Function::recover(&program, outline) {
            Ok(function) => function,
            Err(reason) => {
                return Ok(Visit::Skipped(Skipped { name, address, reason: outline.pin.unwrap_or(reason) }));
            }
        };
        let cfg = function.cfg();
        let weights = estimate::branch_probabilities(&function, &cfg);
        let mut graph = FunctionGraph::new(&name, &cfg, blocks(&function), &weights);
        (graph.address, graph.pin) = (Some(address), outline.pin);
        if profile.is_some() {
            graph.attach(counts(&function, &cfg, &records[index])?);
        }
        Ok(show(graph, &|address| instruction_at(&function, address)))
    });
    Ok(skipped?)
}

/// The indices of the functions to visit.
fn choose(program: &Program<'_>, options: &Options) -> Result<Vec<usize>, Error> {
    let Some(wanted) = &options.function else {
        let target = options.reach.as_ref().and_then(|query| select::address(&query.to));
        return Ok(match target {
            Some(address) => program.outline_at(address).into_iter().collect(),
            None => (0..program.outlines.len()).collect(),
        });
    };
    if let Some(index) = select::address(wanted).and_then(|address| program.outline_at(address)) {
        return Ok(vec![index]);
    }
    let symbols = program.binary.symbols.iter();
    select::by_name(
        wanted,
        symbols.filter_map(|it| Some((it.name, program.outline_at(it.address)?))).collect(),
    )
}

fn blocks(function: &Function<'_>) -> Vec<Block<'static>> {
    let mut junctions = 0;
    let describe = |block: &function::Block| {
        let address = block.address;
        let (name, kind) = match block.end {
            End::Junction(_) => {
                junctions += 1;
                let table = Some(address).filter(|&table| table != 0);
                (format!("junction.{junctions}"), Kind::Junction { table })
            }
            End::Outside => {
                let symbol = function.program.binary.name_at(address);
                (format!("outside.{address:#x}"), Kind::Outside { address, symbol })
            }
            _ => {
                let instructions = block.instructions.len() as u32;
                (format!("{address:#x}"), Kind::Code { address, size: block.size, instructions })
            }
        };
        Block { name: name.into(), kind }
    };
    function.blocks.iter().map(describe).collect()
}

/// The instruction that holds the byte at `address`.
fn instruction_at(function: &Function<'_>, address: u64) -> Option<Point> {
    let block = function.block_containing(address)?;
    let body = function.body(function.block(block));
    Some(Point { block, position: body.iter().rfind(|instruction| instruction.ip() <= address)?.ip() })
}

fn counts(function: &Function<'_>, cfg: &Cfg, records: &[&FunctionProfile]) -> Result<Counts, Error> {
    if records.is_empty() {
        return Ok(Counts { measured: Observed::unknown(cfg), inferred: Flow::zero(cfg), calls: 0 });
    }
    let mut measured = attach::measured(function, cfg, records);
    let inferred = attach::conserved(cfg, &measured)?;
    sum_arrivals(cfg, &mut measured);
    let called = function.entries.iter().zip(&inferred.entries).filter(|(entry, _)| entry.is_called);
    let calls = called.map(|(_, &count)| count).fold(0, u64::saturating_add);
    Ok(Counts { measured, inferred, calls })
}

/// Gives a count to each block that has none, if all ways into it were measured.
fn sum_arrivals(cfg: &Cfg, measured: &mut Observed) {
    let mut sums = vec![Some(0u64); cfg.block_count()];
    let over_edges = cfg.edges().map(|edge| cfg.target(edge)).zip(&measured.edges);
    for (block, weight) in over_edges.chain(cfg.entries().iter().copied().zip(&measured.entries)) {
        let sum = &mut sums[block as usize];
        *sum = sum.zip(weight.count()).map(|(sum, count)| sum.saturating_add(count));
    }
    for (weight, sum) in measured.blocks.iter_mut().zip(sums) {
        *weight = weight.count().or(sum).map_or(Weight::Unknown, Weight::Known);
    }
}

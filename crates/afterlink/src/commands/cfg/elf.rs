//! The graphs of machine code.

use afterlink_analysis::function::{self, Terminator};
use afterlink_analysis::{Function, FunctionId, Program};
use afterlink_flow::reach::Point;
use afterlink_profile::{attach, estimate};

use super::{Block, Counts, Error, FunctionGraph, Kind, Options, Skipped, Visit, Walk, select};
use crate::fs::input::Input;
use crate::pipeline::load_profiles::Profiles;

pub(super) fn inspect<T: Send>(input: &Input, walk: Walk<'_, T>) -> Result<Vec<Skipped>, crate::Error> {
    let binary = input.parse()?;
    let program = Program::scan(&binary);
    let profiles = Profiles::unweighted(&walk.options.profiles, None);
    let profile = (!profiles.files.is_empty()).then(|| profiles.load(&program, &input.path)).transpose()?;
    let chosen = choose(&program, walk.options)?;
    let records = profile.as_ref().map(|(profile, _)| attach::by_function(profile, &program));
    let skipped = walk.over(&chosen, |index, show| {
        let extent = &program.functions[index];
        let address = extent.address;
        let name = binary.name_at(address).unwrap_or_else(|| format!("{address:#x}"));
        let function = match Function::recover(&program, extent) {
            Ok(function) => function,
            Err(reason) => {
                return Ok(Visit::Skipped(Skipped { name, address, reason: extent.pin.unwrap_or(reason) }));
            }
        };
        let cfg = function.cfg();
        let weights = estimate::branch_probabilities(&function, &cfg);
        let mut graph = FunctionGraph::new(&name, &cfg, blocks(&function), &weights);
        (graph.address, graph.pin) = (Some(address), extent.pin);
        if let Some(records) = &records {
            graph.attach(Counts::new(&function, &cfg, &records[index])?);
        }
        Ok(show(graph, &|address| instruction_at(&function, address)))
    });
    Ok(skipped?)
}

/// The indices of the functions to visit.
fn choose(program: &Program<'_>, options: &Options) -> Result<Vec<FunctionId>, Error> {
    let Some(wanted) = &options.function else {
        let target = options.reach.as_ref().and_then(|query| select::address(&query.to));
        return Ok(match target {
            Some(address) => program.function_at(address).into_iter().collect(),
            None => program.function_ids().collect(),
        });
    };
    if let Some(index) = select::address(wanted).and_then(|address| program.function_at(address)) {
        return Ok(vec![index]);
    }
    let symbols = program.binary.symbols.iter();
    select::by_name(
        wanted,
        symbols.filter_map(|it| Some((it.name, program.function_at(it.address)?))).collect(),
    )
}

fn blocks(function: &Function<'_>) -> Vec<Block<'static>> {
    let mut junctions = 0;
    let describe = |block: &function::Block| {
        let address = block.address;
        let (name, kind) = match block.terminator {
            Terminator::Junction(_) => {
                junctions += 1;
                let table = Some(address).filter(|&table| table != 0);
                (format!("junction.{junctions}"), Kind::Junction { table })
            }
            Terminator::Outside => {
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
    Some(Point {
        block,
        position: body.iter().rfind(|instruction| instruction.address() <= address)?.address(),
    })
}

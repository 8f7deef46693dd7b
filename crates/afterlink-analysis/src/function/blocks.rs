//! Divides a function's instructions into blocks, and links them by their direct branches.

use afterlink_arch::{Control, Instruction};
use rustc_hash::FxHashMap;

use super::tables::Labels;
use super::{Block, BlockId, Entry, Function, Part, Terminator};
use crate::PinReason;
use crate::program::Behaviour;

/// Why an instruction starts a block.
const FOLLOWS_BRANCH: u8 = 1;
const TARGET: u8 = 2;
const CALLED: u8 = 4;
const LANDING_PAD: u8 = 8;

/// Fills `function.blocks` and `function.entries`. Every indirect jump is left as an exit.
pub(super) fn divide(function: &mut Function, labels: &Labels) -> Result<(), PinReason> {
    let (marks, direct_targets) = mark_starts(function, labels)?;
    let mut block_of = vec![0; marks.len()];
    let (mut blocks, mut entries) = (Vec::<Block>::new(), Vec::new());
    for (part, part_index) in function.parts.iter().zip(0..) {
        let mut in_padding = false;
        for index in part.instructions.clone() {
            let (instruction, mark) = (&function.instructions[index as usize], marks[index as usize]);
            let follows_end = in_padding
                || (mark == FOLLOWS_BRANCH
                    && !function.instructions[index as usize - 1].control().continues());
            in_padding = follows_end && mark <= FOLLOWS_BRANCH && instruction.is_filler();
            if in_padding {
                continue;
            }
            if mark != 0 || follows_end {
                block_of[index as usize] = blocks.len() as BlockId;
                if mark & (CALLED | LANDING_PAD) != 0 {
                    entries.push(Entry { block: blocks.len() as BlockId, is_called: mark & CALLED != 0 });
                }
                let (address, is_target) = (instruction.address(), mark > FOLLOWS_BRANCH);
                blocks.push(Block {
                    address,
                    size: 0,
                    instructions: index..index,
                    part: part_index,
                    is_target,
                    terminator: Terminator::Exit,
                });
            }
            if let Some(block) = blocks.last_mut() {
                block.size += instruction.size() as u32;
                block.instructions.end = index + 1;
            }
        }
    }

    let mut outside = FxHashMap::default();
    let mut direct_targets = direct_targets.into_iter();
    for id in 0..blocks.len() {
        let (after, part) = (blocks[id].instructions.end, &function.parts[blocks[id].part as usize]);
        let last = &function.instructions[after as usize - 1];
        let mut block_for = |index: Option<usize>, address: u64| match index {
            Some(index) => block_of[index],
            None => *outside.entry(address).or_insert_with(|| {
                blocks.push(Block {
                    address,
                    size: 0,
                    instructions: 0..0,
                    part: 0,
                    is_target: true,
                    terminator: Terminator::Outside,
                });
                blocks.len() as BlockId - 1
            }),
        };
        let next = || {
            if after < part.instructions.end && function.instructions[after as usize].address() == last.end()
            {
                Some(after as usize)
            } else {
                function.instruction_at(last.end())
            }
        };
        let terminator = match last.control() {
            Control::Jump(target) => Terminator::Jump(block_for(direct_targets.next().flatten(), target)),
            Control::Branch(target) => Terminator::Branch {
                taken: block_for(direct_targets.next().flatten(), target),
                fall: block_for(next(), last.end()),
            },
            Control::IndirectJump | Control::Return | Control::Trap => Terminator::Exit,
            control if control.is_call() && never_returns(function, part, last) => Terminator::Abort,
            _ => Terminator::Fall(block_for(next(), last.end())),
        };
        blocks[id].terminator = terminator;
    }
    (function.blocks, function.entries) = (blocks, entries);
    Ok(())
}

/// Returns the marks of each instruction, and the instruction that each direct jump leads to, if it stays.
fn mark_starts(function: &Function, labels: &Labels) -> Result<(Vec<u8>, Vec<Option<usize>>), PinReason> {
    let targets = &function.program.targets;
    let mut marks = vec![0; function.instructions.len()];
    let mut direct_targets = Vec::new();
    let find = |address: u64| match function.instruction_at(address) {
        None if function.part_index(address).is_some() => Err(PinReason::OverlappingInstructions),
        found => Ok(found),
    };
    let mut mark = |address: u64, reason: u8| {
        find(address).inspect(|found| found.iter().for_each(|&at| marks[at] |= reason))
    };
    let mut after_branches = Vec::new();
    mark(function.parts[0].region.range.start, CALLED)?;
    for part in &function.parts {
        let range = &part.region.range;
        let is_pointed_to = (targets.taken.contains(range.start) || targets.guessed.contains(range.start))
            && part.rule_at(range.start).is_none_or(|it| it.is_frameless());
        mark(range.start, if is_pointed_to { CALLED } else { TARGET })?;
        // Data elsewhere can decode as a branch into an instruction. If it is one, the original serves it.
        targets.entered.within(range.clone()).for_each(|address| _ = mark(address, CALLED));
        let others = targets.taken.within(range.clone()).chain(function.program.probes.within(range.clone()));
        others.into_iter().try_for_each(|address| mark(address, TARGET).map(drop))?;
        part.call_sites()
            .iter()
            .filter_map(|site| site.landing_pad)
            .try_for_each(|pad| mark(pad, LANDING_PAD).map(drop))?;
        for index in part.instructions.clone() {
            let instruction = &function.instructions[index as usize];
            let ends_block = match instruction.control() {
                // An instruction without its `lock` prefix rejoins the one with it.
                Control::Next => {
                    let before = &function.instructions[index.saturating_sub(1) as usize];
                    before.end() == instruction.end() && index > 0
                }
                Control::Jump(target) | Control::Branch(target) => {
                    direct_targets.push(mark(target, TARGET)?);
                    true
                }
                Control::Call(_) | Control::IndirectCall => never_returns(function, part, instruction),
                Control::IndirectJump | Control::Return | Control::Trap => true,
                Control::Unusual | Control::Invalid => return Err(PinReason::UnusualBranch),
            };
            if ends_block && index + 1 < part.instructions.end {
                after_branches.push(index as usize + 1);
            }
        }
    }
    let in_tables = function.tables.iter().flat_map(|table| &table.targets);
    in_tables
        .chain(&labels.computed)
        .chain(&labels.stray)
        .try_for_each(|&label| mark(label, TARGET).map(drop))?;
    after_branches.into_iter().for_each(|index| marks[index] |= FOLLOWS_BRANCH);
    // A patch must not cover a landing marker, so calls through pointers enter the copy after one that has other work.
    if function.program.binary.enforces_landing_markers() {
        for (index, [first, second]) in function.instructions.array_windows().enumerate() {
            if marks[index] & CALLED != 0
                && first.doubles_as_landing_marker()
                && first.end() == second.address()
            {
                marks[index + 1] |= CALLED;
            }
        }
    }
    Ok((marks, direct_targets))
}

/// A call is taken not to return if its callee is known not to, or if what follows cannot be its sequel.
fn never_returns(function: &Function, part: &Part, call: &Instruction) -> bool {
    let program = function.program;
    let callee = program.constant_callee(call).or(call.named_callee());
    callee.is_some_and(|callee| program.behaviour(callee) == Some(Behaviour::NeverReturns))
        || call.end() == part.region.range.end
        || part.rule_at(call.address()).map(|rule| rule.cfa) != part.rule_at(call.end()).map(|rule| rule.cfa)
}

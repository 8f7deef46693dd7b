//! Ties indirect jumps to tables, and decides which of them a copy may send through a private table.
//!
//! ```text
//! lea    rcx, [table]             ; the base: here, or hoisted out of a loop
//! movsxd rax, [rcx + rdx*4]       ; the load: the one instruction that a copy changes
//! add    rax, rcx
//! jmp    rax
//! ```
//!
//! Every other jump keeps its original table and so arrives in original code, where a patch at the label
//! can lead back to the copy. Such jumps share the open junction.

use afterlink_arch::{Control, Mask, Operation, Register, TableKind, TableLoad};
use rustc_hash::FxHashMap;

use super::bases::Bases;
use super::table_writes::TableWrites;
use super::tables::Labels;
use super::{Block, BlockId, Function, Liveness, Table, Terminator};
use crate::program::calls::{Search, Subject};

/// After this many rounds that each open more tables, all are opened.
const MAX_ROUNDS: usize = 8;
/// The most entries, summed over the jumps of a function, that get private forms. The checker reads them all.
const MAX_PRIVATE_ENTRIES: usize = 1 << 22;
/// How many instructions of a callee are read to see whether it uses the target of a jump.
const HELPER_LOOK_AHEAD: usize = 16;

/// An indirect jump within a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dispatch {
    /// The junction that it leads to.
    pub junction: BlockId,
    /// How a copy can use a table of its own, if it can.
    pub private: Option<PrivateDispatch>,
}

/// A dispatch whose load is proven to read one read-only table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrivateDispatch {
    /// The index in [`Function::tables`].
    pub table: u32,
    /// The instruction that reads the table. Flags are dead before it.
    pub load: TableLoad,
    /// Whether the index is proven to lie within the table's known entries.
    pub is_bounded: bool,
}

/// An indirect jump, and the load that it seems to take its target from.
struct Jump {
    block: BlockId,
    load: Option<TableLoad>,
}

/// Turns the indirect jumps that stay in the function from exits into dispatches.
pub(super) fn resolve(function: &mut Function, labels: &Labels) {
    if function.tables.is_empty() && labels.computed.is_empty() {
        return;
    }
    let ends_in_jump = |block: &Block| function.body(block).last().is_some_and(|it| it.may_dispatch());
    let jumps = (0..).zip(&function.blocks).filter(|(_, block)| ends_in_jump(block));
    let jumps: Vec<Jump> = jumps
        .map(|(id, block)| Jump { block: id, load: function.program.arch.table_load(function.body(block)) })
        .collect();

    // Patched labels are entries where nothing is known, which may undo proofs and so open more tables.
    let first_junction = function.blocks.len();
    let mut open = vec![false; function.tables.len()];
    for round in 1.. {
        function.blocks.truncate(first_junction);
        let tables = identify(function, &jumps, &open);
        let entries: usize = tables.iter().flatten().map(|&table| function.tables[table].targets.len()).sum();
        let gives_up = round > MAX_ROUNDS || entries > MAX_PRIVATE_ENTRIES;
        let mut now_open = if gives_up { vec![true; open.len()] } else { open.clone() };
        let unknown = || jumps.iter().zip(&tables).filter(|(_, table)| table.is_none()).map(|(jump, _)| jump);
        let has_unknown = unknown().next().is_some();
        let unknown_stays = unknown().any(|jump| !may_be_tail_call(function, jump));
        let mut is_used = vec![false; open.len()];
        tables.iter().flatten().for_each(|&table| is_used[table] = true);
        for (index, table) in function.tables.iter().enumerate() {
            now_open[index] |=
                (has_unknown && !is_used[index]) || (unknown_stays && table.kind == TableKind::Absolute);
        }
        function.computes_with_labels = has_unknown && !labels.computed.is_empty();
        link(function, &jumps, &tables, &now_open, labels);
        prove(function, &jumps, &tables, &mut now_open);
        if now_open == open {
            return;
        }
        open = now_open;
    }
}

impl Function<'_> {
    /// Whether `block` ends in an indirect jump that is not tied to one table.
    pub(super) fn jumps_openly(&self, block: &Block) -> bool {
        match &block.terminator {
            Terminator::Dispatch(dispatch) => Some(dispatch.junction) == self.open_junction,
            Terminator::Exit => self.body(block).last().is_some_and(|it| it.may_dispatch()),
            _ => false,
        }
    }

    /// The blocks of code that no edge leads to, but such a jump may.
    pub(super) fn unexplained_blocks(&self) -> impl Iterator<Item = &Block> {
        let mut is_reached = vec![false; self.blocks.len()];
        let entries = self.entries.iter().map(|entry| entry.block);
        for block in self.blocks.iter().flat_map(Block::successors).chain(entries) {
            is_reached[block as usize] = true;
        }
        self.blocks
            .iter()
            .zip(is_reached)
            .filter(|(block, is_reached)| block.is_code() && !is_reached)
            .map(|it| it.0)
    }
}

fn may_be_tail_call(function: &Function, jump: &Jump) -> bool {
    let block = function.block(jump.block);
    let last_byte = block.address + u64::from(block.size) - 1;
    function.parts[block.part as usize].rule_at(last_byte).is_none_or(|rule| rule.is_frameless())
}

/// The table that each jump reads on every path, if there is one.
fn identify(function: &Function, jumps: &[Jump], open: &[bool]) -> Vec<Option<usize>> {
    let table_for = |jump: &Jump, base: Option<u64>| {
        let load = jump.load?;
        let base = if load.base.is_none() { 0 } else { base? };
        let address = base.wrapping_add(load.displacement);
        let index = function.tables.binary_search_by_key(&address, |table| table.address).ok()?;
        (function.tables[index].kind == load.kind).then_some(index)
    };
    let loads: Vec<(BlockId, TableLoad)> =
        jumps.iter().filter_map(|jump| Some((jump.block, jump.load?))).collect();
    let open_tables =
        function.tables.iter().zip(open).filter(|&(_, &is_open)| is_open).map(|(table, _)| table);
    let bases = Bases::find(function, &loads, open_tables, |block, base| {
        let jump = &jumps[jumps.binary_search_by_key(&block, |jump| jump.block).ok()?];
        table_for(jump, base).map(|index| &function.tables[index])
    });
    jumps.iter().map(|jump| table_for(jump, bases.at(jump.block))).collect()
}

/// The blocks at `addresses`, each once.
fn blocks_at<'t>(function: &Function, addresses: impl Iterator<Item = &'t u64>) -> Box<[BlockId]> {
    let mut blocks: Vec<BlockId> = addresses.filter_map(|&address| function.block_at(address)).collect();
    blocks.sort_unstable();
    blocks.dedup();
    blocks.into()
}

/// Adds the junctions, and ends each jump's block with one of them or as an exit.
fn link(function: &mut Function, jumps: &[Jump], tables: &[Option<usize>], open: &[bool], labels: &Labels) {
    let add_junction = |function: &mut Function, address: u64, targets: Box<[BlockId]>| {
        let terminator = Terminator::Junction(targets);
        function.blocks.push(Block {
            address,
            size: 0,
            instructions: 0..0,
            part: 0,
            is_target: false,
            terminator,
        });
        function.blocks.len() as BlockId - 1
    };
    let open_tables = function.tables.iter().zip(open).filter(|&(_, &is_open)| is_open);
    let computed =
        labels.computed.iter().filter(|&&label| function.computes_with_labels && label != function.address());
    let open_targets = blocks_at(function, open_tables.flat_map(|(table, _)| &table.targets).chain(computed));
    function.open_junction = (!open_targets.is_empty()).then(|| add_junction(function, 0, open_targets));

    let mut junctions = vec![None; open.len()];
    for (jump, &table) in jumps.iter().zip(tables) {
        let junction = match table {
            Some(index) if !open[index] => Some(*junctions[index].get_or_insert_with(|| {
                let Table { address, targets, .. } = &function.tables[index];
                let (address, targets) = (*address, blocks_at(function, targets.iter()));
                add_junction(function, address, targets)
            })),
            _ => function.open_junction,
        };
        let terminator = junction.map_or(Terminator::Exit, |junction| {
            Terminator::Dispatch(Box::new(Dispatch { junction, private: None }))
        });
        function.blocks[jump.block as usize].terminator = terminator;
    }
}

/// Gives each dispatch through a closed table its private form, or opens the table.
fn prove(function: &mut Function, jumps: &[Jump], tables: &[Option<usize>], open: &mut [bool]) {
    let binary = function.program.binary;
    let (mut flags, mut values, mut operands) = (None, None, None);
    let holders = jumps.iter().fold(0, |set, jump| set | holders_of(function, jump));
    let mut search = Search::new(function.program, Subject::Registers, HELPER_LOOK_AHEAD);
    let mut passed_to_helpers = FxHashMap::default();
    let is_written = written_tables(function);
    for (jump, table) in jumps.iter().zip(tables) {
        let (Some(index), Some(load)) = (*table, jump.load) else { continue };
        let table = &function.tables[index];
        let Terminator::Dispatch(dispatch) = &function.block(jump.block).terminator else { continue };
        let bytes = table.bytes();
        let is_sound = !open[index]
            && binary.is_read_only(bytes.clone())
            && !is_written[index]
            && match (load.kind, load.entry) {
                // Hand-written code may go on to compute another label from the sum.
                (TableKind::Relative | TableKind::FromLabel(_), _) => {
                    let used = operands
                        .get_or_insert_with(|| Liveness::of_operands(function, holders))
                        .at_start(dispatch.junction);
                    let own = holders_of(function, jump);
                    let passed = *passed_to_helpers
                        .entry((dispatch.junction, own))
                        .or_insert_with(|| read_by_helpers(function, &mut search, dispatch.junction, own));
                    (used | passed) & own == 0 && binary.relocations_in(bytes).is_empty()
                }
                (TableKind::Absolute, None) => binary.fixed_address,
                // A label is a value that the program can see. The copy's must not stand in for it.
                (TableKind::Absolute, Some(entry)) => {
                    let seen = values
                        .get_or_insert_with(|| Liveness::of_values(function, holders))
                        .at_start(dispatch.junction);
                    (seen | function.program.abi.callee_saved) & entry.mask() == 0
                        && (binary.fixed_address || load.displacement == 0)
                }
            }
            && !needs_flags(
                function,
                flags.get_or_insert_with(|| Liveness::of_flags(function)),
                jump.block,
                &load,
            );
        if !is_sound {
            open[index] = true;
            continue;
        }
        let is_bounded = load.limit.is_some_and(|limit| limit < table.targets.len() as u64);
        if let Terminator::Dispatch(dispatch) = &mut function.blocks[jump.block as usize].terminator {
            dispatch.private = Some(PrivateDispatch { table: index as u32, load, is_bounded });
        }
    }
}

/// For each table, whether the program may lift its protection and write to it. No language lets a program name a
/// table of offsets that the compiler has made.
fn written_tables(function: &Function) -> Vec<bool> {
    let mut writes = None;
    let is_written = |table: &Table| {
        table.kind == TableKind::Absolute
            && writes.get_or_insert_with(|| TableWrites::new(function)).reach(table.bytes())
    };
    function.tables.iter().map(is_written).collect()
}

/// The registers that a private table leaves with other values: that of the jump, and that of the entry if
/// nothing overwrites it.
fn holders_of(function: &Function, jump: &Jump) -> Mask {
    let target = match function.body(function.block(jump.block)).last().map(|it| it.operation()) {
        Some(Operation::JumpTo(operand)) => operand.mask(),
        _ => 0,
    };
    target | jump.load.map_or(0, |load| load.entry.map_or(0, Register::mask) | load.temporaries)
}

/// Those of `set` that a case of `junction` passes to the first function that it calls, and that this reads at once.
fn read_by_helpers(function: &Function, search: &mut Search, junction: BlockId, set: Mask) -> Mask {
    let mut read = 0;
    for case in function.block(junction).successors() {
        let mut intact = set;
        for instruction in function.body(function.block(case)) {
            if let Control::Call(helper) = instruction.control() {
                read |= search.in_callee(helper, intact).read;
                break;
            }
            intact &= !instruction.effect().writes;
            if intact == 0 {
                break;
            }
        }
    }
    read
}

/// Whether flags are live where a private table changes them: at the guard before `load`, or at the sum of
/// the entry and its base.
fn needs_flags(function: &Function, flags: &Liveness, block: BlockId, load: &TableLoad) -> bool {
    let start = function.block(block).instructions.start;
    let positions = [Some(load.position), load.flag_setter.map(|sum| sum + 1)];
    positions.into_iter().flatten().any(|position| flags.before(function, block, start + position) != 0)
}

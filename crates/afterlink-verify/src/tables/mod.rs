//! Private jump tables: where each lies, what its entries lead to, and what its dispatch leaves in registers.
//!
//! A table's address depends on its base register, and the proof of the base depends on the edges of all
//! tables. So each base is first guessed from one path, and all are proved once the graph is complete.

mod cases;
mod graph;

use afterlink_elf::Binary;
use afterlink_elf::map::TABLE_SECTION;
use iced_x86::Register;
use rayon::prelude::*;

pub use self::cases::{Case, Entry};
pub use self::graph::{Edge, PadEdge};
use self::graph::{Graph, Source};
use crate::fault::{Fault, Problem, require};
use crate::liveness::{Flags, KnownTables, Liveness};
use crate::original::Original;
use crate::walk::Walked;
use crate::walk_context::Context;

/// How the entries of a private table and of its original are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Both hold 32-bit offsets from the base register.
    Relative,
    /// Both hold addresses.
    Absolute,
    /// The original holds addresses, and the private table 32-bit offsets from `anchor`.
    Narrowed { anchor: u64 },
}

/// A jump of the copy through a private table.
pub struct Dispatch {
    pub form: Form,
    /// The origin of its piece.
    pub origin: u64,
    /// The addresses of the load and the jump in the copy, and of the jump in the original.
    pub load: u64,
    pub jump: u64,
    pub old_jump: u64,
    /// The load's base register, which may be `Register::None`.
    pub base: Register,
    pub old_displacement: u64,
    pub new_displacement: u64,
    /// A bound on the index.
    pub length: u64,
    /// The register that is left holding a new address, if it must be proved dead.
    pub holder: Option<Register>,
}

/// A dispatch whose tables are read.
struct Table<'a> {
    dispatch: &'a Dispatch,
    base: u64,
    /// The distinct pairs of private and original targets.
    targets: Vec<(u64, u64)>,
}

impl Dispatch {
    fn fault(&self, problem: Problem) -> Fault {
        problem.between(self.load, self.origin)
    }

    /// Reads both tables, given the value of the base register.
    fn read(&self, context: &Context, base: u64) -> Option<Table<'_>> {
        let new = base.wrapping_add(self.new_displacement);
        let bytes = self.length.checked_mul(if self.form == Form::Absolute { 8 } else { 4 })?;
        let private = new..new.checked_add(bytes)?;
        let section = context.output.section(TABLE_SECTION)?.range();
        if private.start < section.start || private.end > section.end {
            return None;
        }
        let (is_relative, size) = if self.form == Form::Relative { (true, 4) } else { (false, 8) };
        let original = |index: u64| {
            Entry { offset: self.old_displacement.wrapping_add(index * size), is_relative }
                .target(context.input, base)
        };
        let target = |index| match self.form {
            Form::Relative => offset(context.output, new, index, base),
            Form::Absolute => context.output.word(new + index * 8),
            Form::Narrowed { anchor } => offset(context.output, new, index, anchor),
        };
        let mut targets =
            (0..self.length).map(|it| target(it).zip(original(it))).collect::<Option<Vec<_>>>()?;
        targets.sort_unstable();
        targets.dedup();
        Some(Table { dispatch: self, base, targets })
    }
}

/// The target of an entry in a table of 32-bit offsets from `anchor`.
fn offset(binary: &Binary, table: u64, index: u64, anchor: u64) -> Option<u64> {
    let entry = binary.bytes_from(table + index * 4).first_chunk()?;
    Some(anchor.wrapping_add_signed(i32::from_le_bytes(*entry).into()))
}

/// Proves what the walk left open.
pub fn check(context: &Context, walked: Walked) -> Vec<Fault> {
    let _phase = tracing::info_span!("verify tables").entered();
    let mut graph = Graph::new(context, walked.edges, walked.pad_edges);
    let (tables, mut faults) = locate(context, &mut graph, &walked.dispatches);
    for Table { dispatch, base, .. } in &tables {
        if !graph.prove(dispatch.load, dispatch.base, *base) {
            faults.push(dispatch.fault(Problem::TableBase));
        }
    }
    faults.extend(walked.cases.iter().filter_map(|case| case.check(context, &mut graph).err()));

    let scratch = || (Original::new(context), Liveness::new());
    let entries = tables.par_iter().map_init(scratch, |(original, liveness), table| {
        check_entries(original, liveness, table).map_err(|problem| table.dispatch.fault(problem))
    });
    faults.par_extend(entries.filter_map(Result::err));

    let known: KnownTables =
        tables.iter().map(|it| (it.dispatch.old_jump, old_targets(context, it))).collect();
    let clobbers = walked.clobbers.par_iter().map_init(scratch, |(original, liveness), it| {
        let verdict = liveness.flags(original, &known, it.point, it.flags);
        require(verdict != Flags::Live, Problem::LiveFlags.between(it.address, it.origin))
    });
    faults.par_extend(clobbers.filter_map(Result::err));
    faults
}

/// Guesses each base, reads the tables and adds their edges. A dispatch that nothing reaches is left out.
fn locate<'a>(
    context: &Context,
    graph: &mut Graph,
    dispatches: &'a [Dispatch],
) -> (Vec<Table<'a>>, Vec<Fault>) {
    let (mut tables, mut faults) = (Vec::new(), Vec::new());
    let mut unreached: Vec<&Dispatch> = dispatches.iter().collect();
    loop {
        let before = unreached.len();
        unreached.retain(|dispatch| {
            let source = graph.guess(dispatch.load, dispatch.base);
            match source {
                Some(Source::Constant(base)) => match dispatch.read(context, base) {
                    Some(table) => {
                        table.targets.iter().for_each(|&(new, _)| graph.add_table_edge(dispatch.jump, new));
                        tables.push(table);
                    }
                    None => faults.push(dispatch.fault(Problem::TablePlace)),
                },
                Some(Source::Unknown) => faults.push(dispatch.fault(Problem::TableBase)),
                None => {}
            }
            source.is_none()
        });
        if unreached.len() == before {
            return (tables, faults);
        }
    }
}

/// The original targets that are code.
fn old_targets(context: &Context, table: &Table) -> Vec<u64> {
    table.targets.iter().map(|&(_, old)| old).filter(|&old| context.is_old_code(old)).collect()
}

fn check_entries(original: &mut Original, liveness: &mut Liveness, table: &Table) -> Result<(), Problem> {
    let context = original.context;
    for &(new, old) in &table.targets {
        let same_stray = new == old && !context.is_old_code(old);
        require(same_stray || original.is_equivalent(new, old), Problem::TableEntry)?;
    }
    // An entry that is the same as the original leaves the same value behind.
    let changed: Vec<u64> =
        table.targets.iter().filter(|(new, old)| new != old).map(|&(_, old)| old).collect();
    let holder = table.dispatch.holder;
    require(holder.is_none_or(|it| liveness.is_register_dead(original, &changed, it)), Problem::LiveEntry)
}

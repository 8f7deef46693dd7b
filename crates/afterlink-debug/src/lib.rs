//! Extends DWARF debug information to copies of code.
//!
//! Original code keeps its address, so its description stays true and nearly all of it is kept byte for byte.
//! Each unit with copied code gains a second unit, which describes the copies as compilers describe clones of
//! a function, and refers to the first for types. `docs/debugging.md` says what users get.
//!
//! ```text
//! Source ─ survey ─┬─ functions, line rows ─ describe ─ new units ─┐
//!   (each unit)    └─ edits around patches ────────────────────────┴─ link ─ sections ─ files
//! ```
//!
//! gimli reads everything. Its writer builds whole sections and cannot add to existing ones, so new units are
//! encoded here.

#![expect(non_upper_case_globals, reason = "gimli spells constants as the standard does")]

mod address_map;
mod container;
mod describe;
mod encode;
mod error;
mod files;
mod frames;
mod lines;
mod link;
mod source;
mod statements;
mod survey;
mod twins;

use std::collections::{BTreeMap, BTreeSet};

use afterlink_elf::Binary;
use afterlink_elf::file::write::Rope;
use afterlink_elf::instruction_map::InstructionMap;
use gimli::{EndianSlice, LittleEndian};
use rayon::prelude::*;

use crate::describe::Copies;
pub use crate::error::{Error, Loss};
pub use crate::files::Files;
pub use crate::source::{Found, Source};
use crate::survey::Survey;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Dwarf<'a> = gimli::Dwarf<Slice<'a>>;
type Entry<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;

/// The debug information of an output.
pub struct Extended<'a> {
    source: &'a Source,
    /// The contents of each section that changes, by name.
    changed: BTreeMap<&'static str, Rope<'a>>,
    /// Patches that the output must do without, since a breakpoint could land inside them.
    pub unsafe_patches: BTreeSet<u64>,
    /// How many copies of functions it describes.
    pub functions: usize,
    /// What could not be kept.
    pub losses: Vec<Loss>,
}

impl Source {
    /// Describes the new code of `output`, which `origins` ties to the code that this source describes.
    ///
    /// Trouble with one unit costs only that unit. An error means that the output can have no debug information.
    pub fn extend<'a>(&'a self, output: &Binary, origins: &InstructionMap) -> Result<Extended<'a>, Loss> {
        let _phase = tracing::info_span!("debug information").entered();
        let dwarf = self.container.dwarf(false)?;
        let (copies, originals) =
            rayon::join(|| Copies::new(&origins.ranges), || describe::originals(output, origins));
        let split_files = survey::SplitFiles::new(self, &dwarf)?;
        let survey = Survey::run(&dwarf, &split_files, &originals, origins)?;

        let phase = tracing::info_span!("describe copies").entered();
        let own =
            (0..survey.units.len()).into_par_iter().map(|index| describe::unit(&survey, index, &copies));
        let folded = twins::group(&survey, origins).into_par_iter();
        let folded = folded.map(|(index, ranges)| describe::unit(&survey, index, &Copies::new(&ranges)));
        let (units, losses): (Vec<_>, Vec<_>) = own.chain(folded).unzip();
        let units: Vec<_> = units.into_iter().flatten().collect();
        drop(phase);

        let functions = units.iter().map(|unit| unit.functions.len()).sum();
        let Survey { amendments, losses: survey_losses, .. } = survey;
        let unsafe_patches =
            amendments.iter().flat_map(|it| &it.unsafe_patches).copied().collect::<BTreeSet<_>>();
        let mut changed = link::sections(&self.container, units, amendments)?;
        changed.extend(frames::extend(&self.container, output, &copies)?);
        let losses = survey_losses.into_iter().chain(losses.into_iter().flatten());
        let losses = error::condense(losses.chain(files::stale_indices(&self.container)));
        Ok(Extended { source: self, changed, unsafe_patches, functions, losses })
    }
}

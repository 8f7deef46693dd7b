//! What the user asks of a rewrite, and which functions that leaves.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use afterlink_analysis::{FunctionId, PinReason, Program};
use afterlink_elf::{AddressSet, map};
use afterlink_profile::live::Access;

use crate::elf::Form;
use crate::{Error, Pass, Selection, Selector};

/// Settings that all transforms take.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Which functions may move.
    pub selection: Selection,
    /// Addresses in functions whose copies the checker has refused.
    pub rejected: Vec<u64>,
    /// Passes to leave out.
    pub disabled: Vec<Pass>,
    /// Which tails [`Pass::DuplicateTails`] copies.
    pub tail_duplication: TailDuplication,
    /// By how many percent the file may grow, before debug information is extended. With `None`, only a large file
    /// has a limit, and its hottest functions are exempt.
    pub max_growth: Option<f64>,
    /// Whether the output moves its hot code to huge pages as it starts.
    pub huge_pages: bool,
    /// Whether relative relocations are packed, which takes glibc 2.36 or musl 1.2.4 to load.
    pub pack_relocations: bool,
    /// The functions whose IR the summary is to show after each pass.
    pub print_ir: Vec<Selector>,
    /// What becomes of debug information.
    pub debug_info: DebugInfo,
    /// Whether the output will get debug information. The commands set this when they find some.
    pub is_debuggable: bool,
    /// Where the input's line tables start a statement, which is where a debugger stops. The commands set this too.
    pub statements: Option<Arc<AddressSet>>,
    /// The name of an empty section to add, by which other tools recognise the output.
    pub marker_section: Option<&'static str>,
    /// The name and the contents of a section of notes to add, for the same purpose.
    pub note_section: Option<(&'static str, Vec<u8>)>,
    /// The addresses of functions whose copies are to come first, in this order.
    pub function_order: Vec<u64>,
    /// Who can count into the live profile of an instrumented copy.
    pub profile_access: Access,
    /// A library that the output loads before all others, so that its `malloc` is used.
    pub allocator: Option<PathBuf>,
}

/// What becomes of the input's debug information.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum DebugInfo {
    /// It is extended to the copies. A detached file is looked for where debuggers look.
    #[default]
    Extend,
    /// The same, for this detached file.
    ExtendFile(PathBuf),
    /// The output has none.
    Drop,
}

/// How to choose the tails to duplicate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TailDuplication {
    /// A distant block that does not fall through.
    Moderate,
    /// A distant block, with the blocks that it falls through to.
    #[default]
    Aggressive,
    /// Any block whose copy brings frequent edges closer together.
    Cache,
}

impl FromStr for TailDuplication {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "moderate" => Ok(Self::Moderate),
            "aggressive" => Ok(Self::Aggressive),
            "cache" => Ok(Self::Cache),
            _ => Err("no such mode; choose from moderate, aggressive, cache"),
        }
    }
}

impl Options {
    pub(crate) fn form(&self) -> Form {
        let Self { is_debuggable, huge_pages, pack_relocations, .. } = *self;
        Form { is_debuggable, huge_pages, pack_relocations }
    }

    pub(crate) fn runs(&self, pass: Pass) -> bool {
        !self.disabled.contains(&pass)
    }

    /// For each function, why it stays, if it must. `wanted` says which ones the transform would move.
    pub(crate) fn pins(
        &self,
        program: &Program,
        wanted: impl Fn(FunctionId) -> bool,
    ) -> Result<Vec<Option<PinReason>>, Error> {
        if program.binary.section(map::CODE_SECTION).is_some() {
            return Err(Error::AlreadyRewritten);
        }
        let Selection { only, skip, max_functions } = &self.selection;
        let mut excluded = vec![!only.is_empty(); program.functions.len()];
        for (selector, exclude) in only.iter().map(|it| (it, false)).chain(skip.iter().map(|it| (it, true))) {
            let named = selector.resolve(program)?;
            named.into_iter().for_each(|id| excluded[id] = exclude);
        }
        let mut pins: Vec<Option<PinReason>> = program.functions.iter().map(|extent| extent.pin).collect();
        let mut room = max_functions.unwrap_or(usize::MAX);
        for (id, pin) in
            program.function_ids().zip(&mut pins).filter(|(id, pin)| pin.is_none() && wanted(*id))
        {
            if excluded[id] || room == 0 {
                *pin = Some(PinReason::Excluded);
            } else {
                room -= 1;
            }
        }
        for id in self.rejected.iter().filter_map(|&address| program.function_at(address)) {
            pins[id].get_or_insert(PinReason::Rejected);
        }
        Ok(pins)
    }
}

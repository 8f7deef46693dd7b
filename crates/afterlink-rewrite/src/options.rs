//! What the user asks of a rewrite, and which functions that leaves.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use afterlink_analysis::{Pin, Program};
use afterlink_elf::map;
use afterlink_profile::live::Access;

use crate::Error;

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
    /// What becomes of debug information.
    pub debug_info: DebugInfo,
    /// Whether to make only code that debug information can describe. The steps set this when they find some.
    pub is_debuggable: bool,
    /// The name of an empty section to add, by which other tools recognise the output.
    pub marker_section: Option<&'static str>,
    /// Who can count into the live profile of an instrumented copy.
    pub profile_access: Access,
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

/// Folding gives one copy two names, threading bypasses lines, and propagation leaves variables stale.
const UNDESCRIBABLE: [Pass; 3] = [Pass::Fold, Pass::ThreadJumps, Pass::Propagate];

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

/// Narrows the functions that move, to find the one that causes trouble.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// If not empty, no other function moves.
    pub only: Vec<Selector>,
    /// These stay.
    pub skip: Vec<Selector>,
    /// Only this many of the remaining candidates move, counting by address.
    pub max_functions: Option<usize>,
}

/// Names one function, or several that share a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    /// A symbol's name, as in the symbol table.
    Name(String),
    /// Any address within the function.
    Address(u64),
}

macro_rules! passes {
    ($($(#[$doc:meta])* $pass:ident $name:literal,)*) => {
        /// An optimization that can be turned off.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Pass {
            $($(#[$doc])* $pass,)*
        }

        impl Pass {
            /// Every pass.
            pub const ALL: &[Self] = &[$(Self::$pass),*];

            /// Its name on the command line.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$pass => $name,)*
                }
            }
        }
    };
}

passes! {
    /// Orders blocks so that frequent branches fall through.
    BlockOrder "block-order",
    /// Moves rarely run blocks away from the rest.
    Split "split",
    /// Orders functions so that callers lie near their callees.
    FunctionOrder "function-order",
    /// Aligns hot functions.
    Align "align",
    /// Turns calls through constant pointers into direct calls, and calls to linker stubs into calls
    /// through their slots.
    DirectCalls "direct-calls",
    /// Gives identical functions one copy.
    Fold "fold",
    /// Runs small callees, or their early exits, in place of hot calls.
    Inline "inline",
    /// Tests for the usual target of a hot indirect call, and calls it directly.
    PromoteCalls "promote-calls",
    /// Tests for the usual case of a hot switch, and jumps to it directly.
    PromoteCases "promote-cases",
    /// Sends branches that lead to a jump straight to its target.
    ThreadJumps "thread-jumps",
    /// Replaces a hot jump to a short block with a copy of that block.
    DuplicateTails "duplicate-tails",
    /// Carries constants and copies into duplicated tails.
    Propagate "propagate",
    /// Points virtual tables at the copies.
    RedirectPointers "redirect-pointers",
}

impl FromStr for Pass {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|pass| pass.name() == name).ok_or_else(|| {
            format!(
                "no such pass; choose from {}",
                Self::ALL.iter().map(|it| it.name()).collect::<Vec<_>>().join(", ")
            )
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => formatter.write_str(name),
            Self::Address(address) => write!(formatter, "{address:#x}"),
        }
    }
}

impl Selector {
    /// Like [`outlines`](Self::outlines), but naming nothing is an error.
    pub fn resolve(&self, program: &Program) -> Result<Vec<usize>, Error> {
        let named = self.outlines(program);
        if named.is_empty() { Err(Error::NoSuchFunction(self.to_string())) } else { Ok(named) }
    }

    /// The indices of the functions of `program` that this names.
    pub fn outlines(&self, program: &Program) -> Vec<usize> {
        match self {
            Self::Address(address) => program.outline_at(*address).into_iter().collect(),
            Self::Name(name) => {
                let symbols = program.binary.symbols.iter().filter(|symbol| symbol.name == name.as_bytes());
                symbols.filter_map(|symbol| program.outline_at(symbol.address)).collect()
            }
        }
    }
}

impl Options {
    pub(crate) fn runs(&self, pass: Pass) -> bool {
        !(self.disabled.contains(&pass) || self.is_debuggable && UNDESCRIBABLE.contains(&pass))
    }

    /// For each function, why it stays, if it must. `wanted` says which ones the transform would move.
    pub(crate) fn pins(
        &self,
        program: &Program,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<Option<Pin>>, Error> {
        if program.binary.section(map::CODE_SECTION).is_some() {
            return Err(Error::AlreadyRewritten);
        }
        let Selection { only, skip, max_functions } = &self.selection;
        let mut excluded = vec![!only.is_empty(); program.outlines.len()];
        for (selector, exclude) in only.iter().map(|it| (it, false)).chain(skip.iter().map(|it| (it, true))) {
            let named = selector.resolve(program)?;
            named.into_iter().for_each(|index| excluded[index] = exclude);
        }
        let mut pins: Vec<Option<Pin>> = program.outlines.iter().map(|outline| outline.pin).collect();
        let mut room = max_functions.unwrap_or(usize::MAX);
        for (index, pin) in pins.iter_mut().enumerate().filter(|(index, pin)| pin.is_none() && wanted(*index))
        {
            if excluded[index] || room == 0 {
                *pin = Some(Pin::Excluded);
            } else {
                room -= 1;
            }
        }
        for index in self.rejected.iter().filter_map(|&address| program.outline_at(address)) {
            pins[index].get_or_insert(Pin::Rejected);
        }
        Ok(pins)
    }
}

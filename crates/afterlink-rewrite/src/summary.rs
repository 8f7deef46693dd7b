//! An account of one rewrite.

use std::collections::BTreeMap;

use afterlink_analysis::{FunctionId, PinReason, Program};
use afterlink_profile::Uncounted;

use crate::emit::Emitted;
use crate::{EarlierLayout, Error, Pass};

/// What a rewrite did.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// How many functions the input has.
    pub functions: usize,
    /// The functions that have a copy, by address.
    pub moved: Vec<Moved>,
    /// The bytes in all the input's functions.
    pub code_bytes: u64,
    /// The share of the profile's counted instructions that lie in moved functions, or in ones that a copy would not
    /// make faster.
    pub coverage: Option<f64>,
    /// What the profile has no counts for, and `coverage` therefore leaves out.
    pub uncounted: Uncounted,
    /// Taken direct jumps in the moved functions by the profile, before and after.
    pub taken_branches: Option<(u64, u64)>,
    /// How many places each pass changed.
    pub passes: Vec<(Pass, u64)>,
    /// The functions that had to stay, by address.
    pub left_alone: Vec<LeftAlone>,
    /// What the limit on growth left out, if anything.
    pub left_out: Option<LeftOut>,
    /// The layout that the input already had from a profile, if it shows one.
    pub earlier_layout: Option<EarlierLayout>,
    /// The IR after each pass, for the functions that [`Options::print_ir`](crate::Options::print_ir) names.
    pub ir: String,
}

/// The copies that would have paid, but did not fit.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeftOut {
    /// How many functions they are of.
    pub functions: usize,
    /// About how many bytes they would have added.
    pub bytes: u64,
    /// Their share of the gain that is predicted for all copies.
    pub share_of_gain: f64,
}

/// A function that has a copy.
#[derive(Clone, Debug)]
pub struct Moved {
    /// Its original address.
    pub address: u64,
    /// Its symbol, still mangled.
    pub name: Option<String>,
}

/// A function that had to stay, or one of its parts.
#[derive(Clone, Debug)]
pub struct LeftAlone {
    /// Its address.
    pub address: u64,
    /// Its size in bytes.
    pub size: u64,
    /// Its symbol, still mangled.
    pub name: Option<String>,
    /// Why it stayed.
    pub reason: PinReason,
    /// How many instructions the profile saw it execute.
    pub executed: u64,
}

impl Summary {
    /// Fails if nothing could move. `executed` gives a function's instruction count.
    pub(crate) fn new(
        program: &Program,
        copies: &[Emitted],
        pins: &[Option<PinReason>],
        executed: impl Fn(FunctionId) -> u64,
    ) -> Result<Self, Error> {
        let name = |address| program.binary.name_at(address);
        let left_alone = program.regions.iter().filter_map(|region| {
            let (address, size) = (region.range.start, region.range.end - region.range.start);
            let id = program.function_at(address)?;
            let reason = pins[id]?;
            let executed = if address == program.functions[id].address { executed(id) } else { 0 };
            Some(LeftAlone { address, size, name: name(address), reason, executed })
        });
        let left_alone: Vec<LeftAlone> = left_alone.collect();
        let was_weighed = |it: &LeftAlone| it.reason.is_choice() && it.reason != PinReason::Excluded;
        if copies.is_empty() && !left_alone.iter().any(was_weighed) {
            let mut bytes = BTreeMap::new();
            left_alone.iter().for_each(|it| *bytes.entry(it.reason).or_insert(0) += it.size);
            return Err(Error::NothingMovable(
                bytes.into_iter().max_by_key(|&(_, size)| size).map(|(reason, _)| reason),
            ));
        }
        let mut moved: Vec<u64> =
            copies.iter().flat_map(Emitted::originals).map(|address| address.0).collect();
        moved.sort_unstable();
        Ok(Self {
            functions: program.functions.len(),
            moved: moved.into_iter().map(|address| Moved { address, name: name(address) }).collect(),
            code_bytes: program.functions.iter().map(|extent| extent.size).sum(),
            left_alone,
            ..Self::default()
        })
    }
}

//! Tells what a rewrite changes, and explains it as one HTML page.
//!
//! A [`Study`] runs the optimizer, and lays the profile over the input and over the output. The page is that
//! study as data, with the scripts in `assets`, which draw it.

mod activity;
mod footprint;
mod forecast;
mod page;
mod quality;
mod work;

use afterlink_analysis::Program;
use afterlink_elf::{Binary, map};
use afterlink_profile::Profile;
use afterlink_rewrite::{Options, Output, PlacedPiece, Remarks, Summary};
use rustc_hash::FxHashMap;

use self::activity::Activity;
use self::footprint::Footprint;
pub use self::footprint::{FOOTPRINT_PAGE, LINE};
pub use self::forecast::{Change, Forecast};
pub use self::page::{Heading, Page, Source};
pub use self::quality::Measurements;
use self::work::Work;

/// A program, its profile, and what `optimize` makes of the two.
pub struct Study<'a> {
    program: &'a Program<'a>,
    activity: Activity<'a>,
    is_estimate: bool,
    summary: Summary,
    copies: Copies,
    footprints: Change<Footprint>,
    /// For each copy, in the order of their remarks.
    work: Vec<Work>,
}

impl<'a> Study<'a> {
    /// Optimizes `program` in memory. It fails where `optimize` would.
    pub fn new(
        program: &'a Program<'a>,
        profile: &'a Profile,
        measurements: Measurements,
        options: &Options,
    ) -> Result<Self, afterlink_rewrite::Error> {
        let (Output { bytes, summary, .. }, all_remarks) =
            afterlink_rewrite::explain(program, profile, options)?;
        let _phase = tracing::info_span!("study").entered();
        let (copies, activity) = rayon::join(
            || Copies::new(&bytes, all_remarks),
            || Activity::new(program, profile, measurements),
        );
        let (before, after) =
            rayon::join(|| Footprint::before(&activity), || Footprint::after(&activity, &copies));
        Ok(Self {
            work: work::of_copies(&activity, &copies),
            program,
            activity,
            is_estimate: profile.is_estimate,
            summary,
            copies,
            footprints: Change { before, after },
        })
    }
}

/// The new code, and where each function's copy lies in it.
struct Copies {
    all_remarks: Vec<Remarks>,
    /// The position in `all_remarks` for the address of each function that has a copy, or shares one.
    by_original: FxHashMap<u64, usize>,
    map: Vec<map::Piece>,
    start: u64,
    code: Vec<u8>,
}

impl Copies {
    fn new(output: &[u8], all_remarks: Vec<Remarks>) -> Self {
        let binary = Binary::parse(output).expect("an output is as well formed as its input");
        let [code, map] = [map::CODE_SECTION, map::MAP_SECTION]
            .map(|name| binary.section(name).expect("every output has new code and a map of it"));
        let originals = all_remarks.iter().enumerate().flat_map(|(position, remarks)| {
            remarks.twins.iter().chain([&remarks.address]).map(move |&address| (address, position))
        });
        Self {
            by_original: originals.collect(),
            all_remarks,
            map: map::decode(map.data).expect("the map has just been encoded"),
            start: code.range().start,
            code: code.data.to_vec(),
        }
    }

    /// The copy that serves the function at `address`.
    fn of(&self, address: u64) -> Option<&Remarks> {
        self.by_original.get(&address).map(|&position| &self.all_remarks[position])
    }

    /// The new code of `piece`, and its place in the map.
    fn code_of(&self, piece: &PlacedPiece) -> (&[u8], map::Piece) {
        let mapped = self.map[piece.in_map];
        (&self.code[(mapped.start.0 - self.start) as usize..][..piece.size as usize], mapped)
    }

    /// An address in the function of the input whose code, or whose copy, lies at `address` in the output.
    fn origin(&self, address: u64) -> u64 {
        let Some(piece) = self.map[..self.map.partition_point(|piece| piece.start.0 <= address)].last()
        else {
            return address;
        };
        piece.frame().0
    }
}

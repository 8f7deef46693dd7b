//! The report as one HTML file.
//!
//! All that comes from the input goes in as JSON, deflated and in base 64, so no name can be taken for markup.
//! Each function's graphs are a line of their own, which the page unpacks only to show them.

mod graph;
mod heat;
mod listing;
mod names;
mod overview;
mod table;

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::DeflateEncoder;
use rayon::prelude::*;
use serde::Serialize;

use self::names::Names;
use crate::Study;

/// Graphs are added, hottest first, while the page stays below this many bytes.
const MAX_SIZE: usize = 9_500_000;
/// How many functions are drawn before the room is looked at again.
const BATCH: usize = 64;
/// The level of deflate: a quick one.
const COMPRESSION: Compression = Compression::new(3);

const TEMPLATE: &str = include_str!("../../assets/page.html");
const STYLES: &[&str] = &[
    include_str!("../../assets/page.css"),
    include_str!("../../assets/overview.css"),
    include_str!("../../assets/function.css"),
];
/// Each comes after those that it imports.
const MODULES: &[&str] = &[
    include_str!("../../assets/dom.js"),
    include_str!("../../assets/format.js"),
    include_str!("../../assets/data.js"),
    include_str!("../../assets/place.js"),
    include_str!("../../assets/lookup.js"),
    include_str!("../../assets/table.js"),
    include_str!("../../assets/summary.js"),
    include_str!("../../assets/blocks.js"),
    include_str!("../../assets/heat.js"),
    include_str!("../../assets/curve.js"),
    include_str!("../../assets/layout.js"),
    include_str!("../../assets/graph.js"),
    include_str!("../../assets/order.js"),
    include_str!("../../assets/inspector.js"),
    include_str!("../../assets/inlining.js"),
    include_str!("../../assets/function.js"),
    include_str!("../../assets/main.js"),
];

/// What the page says about how it was made.
#[derive(Serialize)]
pub struct Heading {
    /// The input's file name.
    pub binary: String,
    /// The options that differ from the defaults, as on the command line.
    pub options: Vec<String>,
    /// The profiles.
    pub sources: Vec<Source>,
}

/// One profile.
#[derive(Serialize)]
pub struct Source {
    /// Its file name.
    pub name: String,
    /// The name of its format.
    pub format: &'static str,
    /// The share of its counts that found their place.
    pub matched: f64,
}

/// A finished report.
#[non_exhaustive]
pub struct Page {
    /// The whole file.
    pub html: String,
    /// How many functions its table lists.
    pub listed: usize,
    /// How many of those have graphs.
    pub drawn: usize,
}

impl Study<'_> {
    /// Writes the report. `demangle` gives the readable form of a symbol that has one. The functions at the addresses in
    /// `favourites` get their graphs before the hottest do.
    pub fn page(&self, heading: &Heading, favourites: &[u64], demangle: fn(&str) -> Option<String>) -> Page {
        let _phase = tracing::info_span!("draw").entered();
        let names = Names { study: self, demangle };
        let ((rows, unlisted, listed), overview) =
            rayon::join(|| table::packed(self, &names), || pack(&overview::Overview::new(self, heading)));
        let mut html = TEMPLATE
            .replacen("/* style */", &STYLES.concat(), 1)
            .replacen("/* script */", &script(), 1)
            .replacen("/* overview */", &overview, 1)
            .replacen("/* rows */", &rows, 1)
            .replacen("/* unlisted */", &unlisted, 1);
        let graphs = graphs(&names, favourites, MAX_SIZE.saturating_sub(html.len()));
        html = html.replacen("/* graphs */", &graphs.join("\n"), 1);
        Page { html, listed, drawn: graphs.iter().filter(|graph| !graph.is_empty()).count() }
    }
}

/// The modules as one, since an inline module has no address by which another could import it.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    lines.filter(|line| !line.starts_with("import ")).collect()
}

/// The packed graphs of each function by rank, as far as `room` lasts. One that is too large leaves a gap.
fn graphs(names: &Names, favourites: &[u64], mut room: usize) -> Vec<String> {
    let activity = &names.study.activity;
    let favourites: Vec<u32> = favourites.iter().filter_map(|&address| activity.rank_at(address)).collect();
    let mut ranks: Vec<u32> = (0..activity.functions.len().min(table::MAX_ROWS) as u32).collect();
    ranks.sort_by_key(|rank| !favourites.contains(rank));
    let mut graphs = vec![String::new(); ranks.len()];
    room = room.saturating_sub(graphs.len());
    for batch in ranks.chunks(BATCH) {
        let packed = batch
            .par_iter()
            .filter_map(|&rank| Some((rank, pack(&graph::both(names, &activity.functions[rank as usize])?))));
        let mut misfits = 0;
        for (rank, graph) in packed.collect::<Vec<_>>() {
            match room.checked_sub(graph.len()) {
                Some(left) => (room, graphs[rank as usize]) = (left, graph),
                None => misfits += 1,
            }
        }
        if misfits > BATCH / 4 {
            break;
        }
    }
    graphs
}

/// The form that `unpack` in `data.js` reads.
fn pack(value: &impl Serialize) -> String {
    let json = serde_json::to_vec(value).expect("all keys are strings");
    let mut encoder = DeflateEncoder::new(Vec::new(), COMPRESSION);
    let deflated = encoder.write_all(&json).and_then(|()| encoder.finish());
    BASE64_STANDARD.encode(deflated.expect("writing to memory cannot fail"))
}

/// For fields that the page takes to be zero, false or empty when they are missing.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

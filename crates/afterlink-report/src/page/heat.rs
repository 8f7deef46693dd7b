//! The heat map: all code as one run of equal cells, the same for the input and the output.

use std::ops::Range;

use serde::Serialize;

use crate::footprint::{Footprint, LINE};
use crate::{Change, Study};

/// Cells grow until about this many hold all code.
const MAX_CELLS: u64 = 1 << 13;

#[derive(Serialize)]
pub(super) struct HeatMap {
    cell_size: u64,
    /// How many cells the original code takes, and how many the new code after it.
    old_cells: u64,
    new_cells: u64,
    /// The cells in which code ran.
    cells: Change<Vec<Cell>>,
}

/// The position, the address, the share of executed bytes, and the rank of the function that has most of it.
type Cell = (u64, u64, f32, u32);

impl HeatMap {
    pub fn new(study: &Study) -> Self {
        let old: Vec<_> = study.program.binary.code_sections().iter().map(|it| it.range()).collect();
        let new = study.copies.start..study.copies.start + study.copies.code.len() as u64;
        let bytes: u64 = old.iter().chain([&new]).map(|range| range.end - range.start).sum();
        let cell_size = bytes.div_ceil(MAX_CELLS).next_power_of_two().max(LINE);

        // The gaps between sections take no cells. Each span comes with the position of its first.
        let (mut spans, mut total) = (Vec::<(Range<u64>, u64)>::new(), 0);
        for range in old.iter().chain([&new]) {
            let taken = spans.last().map_or(0, |(span, _)| span.end);
            let span = (range.start / cell_size).max(taken)..range.end.div_ceil(cell_size).max(taken);
            let first = total;
            total += span.end - span.start;
            spans.push((span, first));
        }
        let cells = |footprint: &Footprint| {
            let granules = footprint.granules(cell_size);
            let executed: f64 = granules.iter().map(|granule| granule.weight).sum();
            let placed = granules.iter().filter_map(|granule| {
                let number = granule.address / cell_size;
                let (span, first) = spans.get(spans.partition_point(|(span, _)| span.end <= number))?;
                let position = first + number.checked_sub(span.start)?;
                Some((position, granule.address, (granule.weight / executed) as f32, granule.rank))
            });
            placed.collect()
        };
        let old_cells = spans[old.len()].1;
        Self { cell_size, old_cells, new_cells: total - old_cells, cells: study.footprints.map(cells) }
    }
}

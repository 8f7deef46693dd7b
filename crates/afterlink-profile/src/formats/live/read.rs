//! Turning a live file into a profile.

use std::cmp::Reverse;
use std::ops::Range;

use afterlink_flow::counters;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::format::{COUNTER_SIZE, COUNTERS_PER_STRIPE, Header, IndexEntry};
use super::{FOREIGN_TARGET, Geometry, SHARDS, STRIPE_SIZE, Source};
use crate::error::check_limit;
use crate::formats::codec::Decoder;
use crate::formats::stored;
use crate::model::merge::{sum_functions, sum_indirect};
use crate::{Error, FunctionProfile, IndirectCount, Profile};

const TARGETS_PER_SITE: usize = 8;
const WORD_SIZE: usize = COUNTER_SIZE as usize;
const INCONSISTENT: Error = Error::Damaged("its index contradicts its other parts");

pub(crate) fn read(source: &Source) -> Result<Profile, Error> {
    let (header, index) = source.header_and_index()?;
    let (counters, indirect) =
        rayon::join(|| sum_counters(source, header.geometry()), || frequent_targets(source, &header));
    let counters = counters?;
    // Collected in order, so that the error reported does not depend on timing.
    let functions: Vec<_> = functions_that_ran(&header, &index, &counters)?
        .par_iter()
        .map_init(Vec::new, |buffer, function| function.decode(source, buffer))
        .collect();
    let mut functions = functions.into_iter().collect::<Result<_, _>>()?;
    sum_functions(&mut functions);
    assign_to_functions(indirect?, &mut functions);
    Ok(Profile { binary: header.binary, processor: header.processor, is_estimate: false, functions })
}

/// Visits chunks of `range` in which the last of every `stride` words has had its baseline subtracted.
fn for_each_chunk_since_reset(
    source: &Source,
    geometry: Geometry,
    range: Range<u64>,
    stride: usize,
    mut visit: impl FnMut(u64, &[[u8; WORD_SIZE]]),
) -> Result<(), Error> {
    let mut baseline = Vec::new();
    source.for_each_chunk(range, |position, chunk| {
        let start = position + geometry.counts_size();
        source.read(start..start + chunk.len() as u64, &mut baseline)?;
        let words = chunk.as_chunks_mut().0;
        for (word, old) in words.iter_mut().zip(baseline.as_chunks().0).skip(stride - 1).step_by(stride) {
            *word = u64::from_le_bytes(*word).saturating_sub(u64::from_le_bytes(*old)).to_le_bytes();
        }
        visit(position, words);
        Ok(())
    })
}

/// Each counter's sum over the shards.
fn sum_counters(source: &Source, geometry: Geometry) -> Result<Vec<u64>, Error> {
    let per_stripe = COUNTERS_PER_STRIPE as usize;
    let mut sums = vec![0u64; (geometry.counters_size / SHARDS / COUNTER_SIZE) as usize];
    for_each_chunk_since_reset(source, geometry, geometry.counters(), 1, |position, words| {
        let first_stripe = (position - geometry.counts_position) / STRIPE_SIZE;
        for (stripe, words) in (first_stripe..).zip(words.chunks(per_stripe)) {
            for (sum, word) in sums[(stripe / SHARDS) as usize * per_stripe..].iter_mut().zip(words) {
                *sum = sum.saturating_add(u64::from_le_bytes(*word));
            }
        }
    })?;
    Ok(sums)
}

/// The most frequent targets of each site, summed over the shards.
fn frequent_targets(source: &Source, header: &Header) -> Result<Vec<IndirectCount>, Error> {
    let geometry = header.geometry();
    let mut sums = FxHashMap::<u64, u64>::default();
    for_each_chunk_since_reset(source, geometry, geometry.tables(), 2, |_, words| {
        for entry in words.as_chunks::<2>().0 {
            let [key, count] = entry.map(u64::from_le_bytes);
            if count != 0 {
                let sum = sums.entry(key).or_default();
                *sum = sum.saturating_add(count);
            }
        }
    })?;

    let address = |offset: u32| header.image_base.wrapping_add(offset.into());
    let mut counts: Vec<_> = sums
        .into_iter()
        .map(|(key, count)| {
            let target = (key as u32 != FOREIGN_TARGET).then(|| address(key as u32));
            IndirectCount { site: address((key >> 32) as u32), target, count }
        })
        .collect();
    counts.sort_unstable_by_key(|indirect| (indirect.site, Reverse(indirect.count), indirect.target));
    let sites = counts.chunk_by(|a, b| a.site == b.site);
    Ok(sites.flat_map(|targets| targets.iter().take(TARGETS_PER_SITE).copied()).collect())
}

/// Gives each count to the function whose blocks hold its site.
fn assign_to_functions(counts: Vec<IndirectCount>, functions: &mut [FunctionProfile]) {
    let mut extents = Vec::new();
    for (index, function) in functions.iter().enumerate() {
        let runs = function.blocks.chunk_by(|a, b| a.end() == b.address);
        extents.extend(runs.map(|run| (run[0].address, run[run.len() - 1].end(), index)));
    }
    extents.sort_unstable();

    // Extents may overlap. Of those that start by a site, the one that reaches furthest holds it if any does.
    let mut extents = extents.into_iter().peekable();
    let mut furthest = (0, 0);
    for count in counts {
        while let Some((_, end, index)) = extents.next_if(|&(start, ..)| start <= count.site) {
            furthest = furthest.max((end, index));
        }
        if count.site < furthest.0 {
            functions[furthest.1].indirect.push(count);
        }
    }
    functions.iter_mut().for_each(|function| sum_indirect(&mut function.indirect));
}

/// A function with a counter that is not zero.
struct CountedFunction<'a> {
    record: Range<u64>,
    checksum: u32,
    counters: &'a [u64],
}

fn functions_that_ran<'a>(
    header: &Header,
    index: &[u8],
    counters: &'a [u64],
) -> Result<Vec<CountedFunction<'a>>, Error> {
    let mut remaining = &counters[..header.counters as usize];
    let mut position = header.index().end;
    let mut functions = Vec::new();
    for entry in index.as_chunks().0.iter().map(IndexEntry::parse) {
        let counters = remaining.split_off(..entry.counters as usize).ok_or(INCONSISTENT)?;
        let record = position..position + u64::from(entry.size);
        position = record.end;
        if counters.iter().any(|&count| count != 0) {
            functions.push(CountedFunction { record, checksum: entry.checksum, counters });
        }
    }
    if !remaining.is_empty() || position != header.index().end + header.records_size {
        return Err(INCONSISTENT);
    }
    let size = functions.iter().map(|function| function.record.end - function.record.start).sum();
    check_limit(size, stored::MAX_SIZE, "bytes of functions that ran")?;
    Ok(functions)
}

impl CountedFunction<'_> {
    fn decode(&self, source: &Source, buffer: &mut Vec<u8>) -> Result<FunctionProfile, Error> {
        source.read(self.record.clone(), buffer)?;
        if IndexEntry::checksum_of(buffer) != self.checksum {
            return Err(Error::Damaged("the checksum of a function is wrong"));
        }
        let mut input = Decoder(buffer);
        let mut function = input.function(0)?;
        input.finish()?;

        if function.edges.iter().filter(|edge| edge.count != 0).count() != self.counters.len() {
            return Err(INCONSISTENT);
        }
        let outside = function.blocks.len() as u32;
        let mut values = self.counters.iter().copied();
        let (ends, measured): (Vec<_>, Vec<_>) = (function.edges.iter())
            .map(|edge| {
                let ends = (edge.from.unwrap_or(outside), edge.to.unwrap_or(outside));
                (ends, if edge.count == 0 { None } else { values.next() })
            })
            .unzip();
        let counts = counters::derive(function.blocks.len() + 1, &ends, &measured);
        for (edge, count) in function.edges.iter_mut().zip(counts) {
            edge.count = count;
        }
        Ok(function)
    }
}

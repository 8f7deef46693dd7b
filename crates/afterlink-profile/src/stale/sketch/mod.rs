//! Fits what BOLT's formats say about functions to a build that may be another.
//!
//! They hold no instructions. What is left of a function is a [`Sketch`]: the blocks that ran, with their lengths, their
//! callees and the edges between them. [`pairing`] finds those in the [`outline`] of the function of the same name,
//! [`observe`] carries the counts over, and inference does the rest.

mod observe;
pub(crate) mod outline;
mod pairing;
pub(crate) mod shifts;

use afterlink_analysis::{Function, FunctionId, Program};
use afterlink_flow::infer::{Observed, Weight};
use rayon::prelude::*;

use self::outline::Outline;
use super::{add_new_callees, counts, recover};
use crate::matching::static_flow;
use crate::model::counts::{Share, accumulate};
use crate::model::merge::sum_indirect;
use crate::samples::Events;
use crate::{FunctionProfile, Profile, attach};

/// What a profile says about the code of one symbol.
pub(crate) struct Sketch {
    /// The address that the symbol has in the build at hand.
    pub start: u64,
    /// How often it was called.
    pub entries: u64,
    /// The entry comes first.
    pub nodes: Vec<Node>,
    /// Whether blocks of padding are among the nodes.
    pub has_padding: bool,
}

/// A block of the build that was profiled. Each format knows other things about it.
#[derive(Default)]
pub(crate) struct Node {
    /// Its distance from the symbol, and its position among all blocks by address.
    pub offset: Option<u64>,
    pub position: Option<usize>,
    /// As in a [stretch](outline::Stretch).
    pub span: Option<u64>,
    pub size: Option<u64>,
    pub instructions: Option<u64>,
    /// The number of its successors, whether they ran or not.
    pub fanout: Option<usize>,
    /// By rising offset.
    pub calls: Vec<Call>,
    /// Those that ran.
    pub exits: Vec<Exit>,
    pub samples: u64,
}

pub(crate) struct Call {
    /// The distance from the start of its block.
    pub offset: u64,
    /// The address in the build at hand, if the callee is in the file.
    pub callee: Option<u64>,
    pub count: u64,
}

pub(crate) struct Exit {
    pub to: usize,
    pub count: u64,
    pub falls: Option<bool>,
}

impl Sketch {
    /// How often each node was entered, and how often it was left by an edge.
    fn traffic(&self) -> Vec<[u64; 2]> {
        let mut traffic = vec![[0; 2]; self.nodes.len()];
        traffic.first_mut().into_iter().for_each(|entry| entry[0] = self.entries);
        for (from, node) in self.nodes.iter().enumerate() {
            for exit in &node.exits {
                accumulate(&mut traffic[exit.to][0], exit.count, 1);
                accumulate(&mut traffic[from][1], exit.count, 1);
            }
        }
        traffic
    }

    /// The outline of the same symbol in `function`, and which of its stretches each node has become.
    fn paired(&self, function: &Function, cfg: &afterlink_flow::Cfg) -> Option<(Outline, pairing::Pairing)> {
        let mut outline = Outline::new(function, cfg, self.start)?;
        if !self.has_padding {
            outline.skip_padding();
        }
        let pairing = pairing::Pairing::new(self, &outline);
        Some((outline, pairing))
    }

    /// Its part of the whole profile.
    fn weight(&self) -> u64 {
        let blocks = self.traffic().into_iter().map(|[into, out]| into.max(out));
        blocks.chain(self.nodes.iter().map(|node| node.samples)).fold(0, u64::saturating_add)
    }
}

/// What some sketches come to.
#[derive(Default)]
pub(crate) struct Carried {
    pub functions: Vec<FunctionProfile>,
    /// The plain samples, each at the start of its block.
    pub events: Events,
    /// How much of the counts lies in blocks that were recognised.
    pub matched: Share,
    /// How much inference changed the counts.
    pub corrected: Share,
    /// Whether any function is not as it was.
    pub is_stale: bool,
}

impl Carried {
    pub fn new(mut sketches: Vec<Sketch>, program: &Program) -> Self {
        let owner = |sketch: &Sketch| program.function_at(sketch.start);
        sketches.sort_by_key(|sketch| (owner(sketch), sketch.start));
        let by_function = sketches.par_chunk_by(|a, b| owner(a) == owner(b));
        let each = by_function.map(|own| Self::of_function(own, owner(&own[0]), program));
        let mut all = Self::default();
        for carried in each.collect::<Vec<_>>() {
            all.functions.extend(carried.functions);
            all.events.merge(carried.events);
            all.matched += carried.matched;
            all.corrected += carried.corrected;
            all.is_stale |= carried.is_stale;
        }
        all
    }

    /// Puts the functions into `profile`, in place of what that has for them.
    pub fn add_to(self, profile: &mut Profile, program: &Program) {
        let mut functions = self.functions;
        // Of two records of one function, the first stays.
        functions.append(&mut profile.functions);
        functions.sort_by_key(|function| function.address);
        functions.dedup_by_key(|function| function.address);
        if self.is_stale {
            add_new_callees(&mut functions, program);
            functions.sort_by_key(|function| function.address);
            profile.is_estimate = true;
        }
        profile.functions = functions;
    }

    /// `sketches` are those of the parts of one function.
    fn of_function(sketches: &[Sketch], index: Option<FunctionId>, program: &Program) -> Self {
        let mut carried = Self::default();
        let Some(function) = index.and_then(|index| recover(program, index)) else { return carried };
        let cfg = function.cfg();
        let (mut observed, mut indirect) = (Observed::unknown(&cfg), Vec::new());
        observed.entries.fill(Weight::Known(0));
        for sketch in sketches {
            let Some((outline, pairing)) = sketch.paired(&function, &cfg) else {
                carried.matched.add(sketch.weight(), false);
                continue;
            };
            carried.is_stale |= !pairing.is_exact;
            for (index, (node, [into, out])) in sketch.nodes.iter().zip(sketch.traffic()).enumerate() {
                carried.matched.add(into.max(out).saturating_add(node.samples), pairing.is_recognised(index));
                if let Some(stretch) = pairing.stretch_of(index).filter(|_| node.samples > 0) {
                    carried.events.samples.insert(outline.stretches[stretch].address, node.samples);
                }
            }
            observe::counts(sketch, &outline, &pairing, &mut observed);
            indirect.extend(observe::indirect_calls(sketch, &outline, &pairing));
        }
        if !carried.events.is_empty() {
            return carried;
        }

        let own = sketches.iter().find(|sketch| sketch.start == function.address());
        let entries = own.map_or(0, |sketch| sketch.entries);
        let flow = if sketches.iter().flat_map(|it| &it.nodes).all(|node| node.exits.is_empty()) {
            // BOLT counts only the calls of a function that it does not understand.
            let calls = sketches.iter().flat_map(|it| &it.nodes).flat_map(|node| &node.calls);
            static_flow::statically(&function, &cfg, calls.map(|call| call.count).fold(entries, u64::max))
        } else {
            // Callers in other files may have gone uncounted. In code that is unchanged, the edges tell.
            let least = own.filter(|_| carried.is_stale).and_then(|it| it.traffic().first().copied());
            observed.entries[0] = least.map_or(Weight::Unknown, |[into, out]| {
                Weight::Known(entries.saturating_add(out.saturating_sub(into)))
            });
            let flow = if carried.is_stale {
                counts::infer(&function, &cfg, &observed)
            } else {
                attach::conserved(&cfg, &observed).unwrap_or_default()
            };
            for (weight, &inferred) in observed.edges.iter().zip(&flow.edges) {
                carried.corrected.add(weight.count().map_or(0, |count| count.abs_diff(inferred)), true);
                carried.corrected.add(weight.count().unwrap_or(0), false);
            }
            flow
        };
        if flow.blocks.iter().any(|&count| count > 0) {
            sum_indirect(&mut indirect);
            let profile = FunctionProfile::shape_of(&function, &cfg).with_flow(&cfg, &flow);
            carried.functions.push(FunctionProfile { indirect, ..profile });
        }
        carried
    }
}

//! From `.fdata` to a profile of a binary.

use afterlink_analysis::function::Terminator;
use afterlink_analysis::{Function, Program};
use afterlink_elf::Binary;
use afterlink_flow::Cfg;
use afterlink_flow::infer::{Observed, Weight};
use rustc_hash::FxHashMap;

use super::{Fdata, Location, is_second_jump, symbols};
use crate::matching::static_flow;
use crate::model::counts::Share;
use crate::model::counts::accumulate;
use crate::model::merge::sum_indirect;
use crate::samples::Events;
use crate::samples::edge_matching::{self, EdgeMatch, Sources, Transfer};
use crate::{Fitted, FunctionProfile, IndirectCount, Profile, attach};

/// Counters balance all but exactly. Branch records that are further off than this were sampled.
const COUNTED_IMBALANCE: f64 = 0.01;

impl Fdata {
    /// The records by their addresses in `binary`, and the share of counts whose symbols it has.
    pub(crate) fn events(&self, binary: &Binary) -> (Events, f64) {
        let mut addresses = vec![None; self.names.len()];
        for alias in symbols::aliases(binary) {
            if let Some(&id) = self.name_ids.get(alias.name.as_slice()) {
                addresses[id as usize].get_or_insert(alias.address);
            }
        }
        let address =
            |it: Location| addresses[it.name as usize].filter(|_| it.is_symbol)?.checked_add(it.offset);
        let (mut events, mut known) = (Events::default(), Share::default());
        for (record, count) in self.code_records().filter(|(it, _)| it.from.is_symbol || it.to.is_symbol) {
            let (from, to) = (address(record.from), address(record.to));
            let own = if record.from.is_symbol { record.from } else { record.to };
            // BOLT makes up names for linker stubs, which never move.
            if !self.name(own).ends_with(b"@PLT") && !self.name(own).starts_with(b"__BOLT_") {
                known.add(count, address(own).is_some());
            }
            match (from, to) {
                (None, None) => {}
                (Some(at), _) if self.holds_samples() => {
                    accumulate(events.samples.entry(at).or_default(), count, 1);
                }
                _ => accumulate(events.branches.entry((from, to)).or_default(), count, 1),
            }
        }
        (events, known.ratio())
    }

    pub(crate) fn fit(&self, program: &Program) -> Fitted {
        let (events, known) = self.events(program.binary);
        let sources = if self.is_mapped { Sources::Blocks } else { Sources::Instructions };
        let fitted = counted(program, &events, sources)
            .unwrap_or_else(|| edge_matching::fit(program, events, sources));
        Fitted { matched: fitted.matched * known, ..fitted }
    }
}

/// Takes the branches of `events` as complete, so that what they omit never ran, unless they look sampled.
fn counted(program: &Program, events: &Events, sources: Sources) -> Option<Fitted> {
    if sources == Sources::Blocks || events.branches.is_empty() {
        return None;
    }
    let (mut matched, mut unbalanced, mut functions) = (Share::default(), Share::default(), Vec::new());
    let (results, strays) = edge_matching::by_function(program, &events.branches, Counted::new);
    matched += strays;
    for result in results {
        matched += result.matched;
        unbalanced += result.unbalanced;
        functions.extend(result.profile);
    }
    functions.sort_by_key(|function| function.address);
    let profile = Profile { functions, ..Profile::empty(program.binary) };
    (unbalanced.ratio() <= COUNTED_IMBALANCE).then(|| Fitted { profile, matched: matched.ratio() })
}

/// What the records say about one function.
struct Counted {
    profile: Option<FunctionProfile>,
    matched: Share,
    /// How much the counts had to change to balance.
    unbalanced: Share,
}

impl Counted {
    fn new(function: &Function, cfg: &Cfg, leaving: &[Transfer], arriving: &[Transfer]) -> Self {
        let (mut edges, mut indirect) = (vec![0; cfg.edge_count()], Vec::new());
        let mut calls = FxHashMap::<u64, u64>::default();
        let mut entries = 0;
        let mut matched = Share::default();
        for transfer @ &Transfer { to, count, .. } in leaving {
            let edge_match = EdgeMatch::of(function, cfg, transfer, Sources::Instructions);
            matched.add(count, edge_match.is_some());
            match edge_match {
                Some(EdgeMatch::Edges(route)) => {
                    route.iter().for_each(|&it| accumulate(&mut edges[it as usize], count, 1))
                }
                Some(EdgeMatch::Call { site, is_indirect }) => {
                    accumulate(calls.entry(site).or_default(), count, 1);
                    indirect.extend(is_indirect.then_some(IndirectCount { site, target: to, count }));
                }
                Some(EdgeMatch::Plain) | None => {}
            }
        }
        for transfer in arriving.iter().filter(|transfer| transfer.to == Some(function.address())) {
            accumulate(&mut entries, transfer.count, 1);
        }

        for block in cfg.blocks().filter(|&block| is_second_jump(function, block)) {
            let [fall, jump] =
                [cfg.out_edges(block - 1).end - 1, cfg.out_edges(block).start].map(|it| it as usize);
            edges[fall] = edges[fall].max(edges[jump]);
        }

        let mut observed = Observed::unknown(cfg);
        let choices =
            || cfg.edges().filter(|&edge| is_counted_choice(function, cfg, edge)).map(|edge| edge as usize);
        let mut unbalanced = Share::default();
        let calls = calls.into_values().fold(entries, u64::max);
        // With misfits, the records are of other code. With no edge counted, BOLT did not understand it.
        let flow = if matched.ratio() < 0.5 || edges.iter().all(|&count| count == 0) {
            static_flow::statically(function, cfg, calls)
        } else {
            choices().for_each(|edge| observed.edges[edge] = Weight::Known(edges[edge]));
            if choices().all(|edge| edges[edge] == 0) {
                observed.entries[0] = Weight::Known(calls);
            }
            let flow = attach::conserved(cfg, &observed).unwrap_or_default();
            for (&recorded, &balanced) in choices().filter_map(|it| Some((&edges[it], flow.edges.get(it)?))) {
                unbalanced.add(recorded.abs_diff(balanced), true);
                unbalanced.add(recorded, false);
            }
            flow
        };
        sum_indirect(&mut indirect);
        let profile = (flow.blocks.iter().any(|&count| count > 0)).then(|| FunctionProfile {
            indirect,
            ..FunctionProfile::shape_of(function, cfg).with_flow(cfg, &flow)
        });
        Self { profile, matched, unbalanced }
    }
}

/// Whether `edge` is one of several out of its block, and would have a record if it had run. BOLT keeps none for
/// the fall-through of a branch to another symbol.
fn is_counted_choice(function: &Function, cfg: &Cfg, edge: u32) -> bool {
    let source = function.block(cfg.source(edge));
    match source.terminator {
        Terminator::Branch { taken, .. } => {
            let stays = function.block(taken).is_code() && function.block(taken).part == source.part;
            stays || cfg.target(edge) == taken
        }
        Terminator::Junction(_) => true,
        _ => false,
    }
}

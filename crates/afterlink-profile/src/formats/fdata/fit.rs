//! From `.fdata` to a profile of a binary.

use afterlink_analysis::function::Terminator;
use afterlink_analysis::{Function, Program};
use afterlink_elf::Binary;
use afterlink_flow::Cfg;
use afterlink_flow::infer::{Observed, Weight};
use rustc_hash::FxHashMap;

use super::{COUNTED_IMBALANCE, Fdata, Location};
use crate::formats::symbols;
use crate::matching::static_flow;
use crate::model::counts::Share;
use crate::model::counts::accumulate;
use crate::model::merge::sum_indirect;
use crate::samples::Events;
use crate::samples::edge_matching::{self, EdgeMatch, Sources, Transfer};
use crate::stale::sketch::Carried;
use crate::stale::sketch::outline::is_second_jump;
use crate::{Fitted, FunctionProfile, IndirectCount, Profile, attach};

impl Fdata {
    /// The records by their addresses in `binary`, and the share of counts whose symbols it has.
    pub(crate) fn events(&self, binary: &Binary) -> (Events, f64) {
        let addresses = self.addresses(binary);
        (self.events_except(&[], &addresses), self.share_known(&addresses))
    }

    pub(crate) fn fit(&self, program: &Program) -> Fitted {
        let addresses = self.addresses(program.binary);
        let sources = if self.is_mapped { Sources::Blocks } else { Sources::Instructions };
        let stale = self.stale_names(program, &addresses, sources);
        let mut events = self.events_except(&stale, &addresses);
        let mut carried = Carried::default();
        if self.holds_samples() {
            self.realign(&stale, program, &addresses, &mut events);
        } else {
            carried = Carried::new(self.sketches(&stale, &addresses), program);
        }
        let own = events.branches.iter().filter(|((from, _), _)| from.is_some()).map(|(_, count)| count);
        let fresh = own.chain(events.samples.values()).fold(0u64, |sum, &count| sum.saturating_add(count));
        let Fitted { mut profile, matched } = counted(program, &events, sources)
            .unwrap_or_else(|| edge_matching::fit(program, events, sources));

        let matched = carried.matched.joined(fresh, matched) * self.share_known(&addresses);
        carried.add_to(&mut profile, program);
        Fitted { profile, matched }
    }

    /// The address in `binary` of each name.
    fn addresses(&self, binary: &Binary) -> Vec<Option<u64>> {
        symbols::resolve(binary, &Vec::from_iter(self.names.iter().map(|name| &*name.text)))
    }

    fn share_known(&self, addresses: &[Option<u64>]) -> f64 {
        let mut known = Share::default();
        for (record, count) in self.code_records() {
            let own = if record.from.is_symbol { record.from } else { record.to };
            if own.is_symbol && !symbols::is_made_up(self.name(own)) {
                known.add(count, own.address(addresses).is_some());
            }
        }
        known.ratio()
    }

    /// The records by their addresses. Of those in the sorted `stale` names, only the calls of others are left.
    fn events_except(&self, stale: &[u32], addresses: &[Option<u64>]) -> Events {
        let mut events = Events::default();
        let address = |it: Location| it.address(addresses).filter(|_| stale.binary_search(&it.name).is_err());
        for (record, count) in self.code_records() {
            let entry = record.to.address(addresses).filter(|_| record.to.offset == 0);
            match (address(record.from), address(record.to)) {
                (None, None) => {}
                (Some(at), _) if self.holds_samples() => {
                    accumulate(events.samples.entry(at).or_default(), count, 1);
                }
                (from, to) => accumulate(events.branches.entry((from, to.or(entry))).or_default(), count, 1),
            }
        }
        events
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

//! What merging two chains of blocks adds to the ext-TSP score.
//!
//! Scoring the jumps between the chains is cheap, since there are few. What a cut does to the jumps inside
//! a chain is worked out once for all cuts, by prefix sums: exactly if the parts change places, and as a
//! bound, which rules most cuts out, if the other chain comes between them.

use super::ExtTsp;
use super::chains::{Chains, Member, Shape};
use super::model::Scorer;
use super::pairs::{LEAST_GAIN, Merge, Pair, Pairs};
use crate::NONE;

/// Chains stay shorter than this, apart from runs of forced pairs.
const CHAIN_LEN_LIMIT: u32 = 512;
/// A longer chain is cut only where that makes a fall-through to or from the other chain.
const MAX_LEN_FOR_ALL_CUTS: u32 = 128;
/// Chains whose densities differ by more than this factor stay apart.
const MAX_DENSITY_RATIO: f64 = 100.0;

/// Up to this many inserted bytes, `Cut::loss_per_byte` holds.
const LINEAR_BYTES: i64 = 96;

/// A jump that was taken, between two different blocks.
pub(super) struct Link {
    pub(super) from: u32,
    pub(super) to: u32,
    pub(super) count: f64,
    pub(super) fall_through: f64,
}

/// The place after a block, where its chain might be cut.
#[derive(Clone, Default)]
struct Cut {
    /// What the chain's own jumps gain if the two parts change places.
    rotation_gain: f64,
    /// What a fall-through here loses if something comes between the parts.
    insertion_loss: f64,
    /// The least that the jumps across the cut lose besides, for each byte inserted.
    loss_per_byte: f64,
    /// The chain's next cut that severs no fall-through.
    next_loose: u32,
    forbidden: bool,
    falls_through: bool,
}

/// A summary of the cuts of one chain.
#[derive(Clone)]
struct Survey {
    best_rotation: f64,
    first_loose: u32,
}

pub(super) struct Gains<'a> {
    links: &'a [Link],
    scorer: Scorer,
    forward: f64,
    best_jump: f64,
    cuts: Vec<Cut>,
    surveys: Vec<Survey>,
}

impl<'a> Gains<'a> {
    /// The blocks that `chains` has already joined will never be parted.
    pub(super) fn new(chains: &Chains, links: &'a [Link], model: &ExtTsp) -> Self {
        let cut = |member: &Member| Cut { forbidden: member.next != NONE, ..Cut::default() };
        Gains {
            links,
            scorer: Scorer::new(model),
            forward: model.forward,
            best_jump: model.forward.max(model.backward),
            cuts: chains.members.iter().map(cut).collect(),
            surveys: vec![Survey { best_rotation: 0.0, first_loose: NONE }; chains.chains.len()],
        }
    }

    pub(super) fn best_worth(&self, link: &Link) -> f64 {
        link.count * link.fall_through.max(self.best_jump)
    }

    #[inline]
    fn worth(&self, link: &Link, gap: i64) -> f64 {
        link.count * self.scorer.worth(gap, link.fall_through)
    }

    /// Works out the cuts of a chain that has changed.
    pub(super) fn survey(&mut self, chains: &Chains, pairs: &Pairs, id: u32) {
        let chain = chains.chain(id);
        for block in chains.nodes_from(chain.head) {
            let cut = &mut self.cuts[block as usize];
            *cut = Cut { forbidden: cut.forbidden, ..Cut::default() };
        }
        // A jump counts at every cut that it spans: add it at one end and take it off at the other.
        for link in pairs.inner_edges(id).map(|edge| &self.links[edge as usize]) {
            let gap = chains.member(link.to).start - chains.member(link.from).end();
            let direction = if gap < 0 { -1 } else { 1 };
            let worth = self.worth(link, gap);
            // Wherever the cut is, rotation moves the ends of a jump across it by the chain's size.
            let rotation_gain = direction as f64 * (self.worth(link, gap - direction * chain.bytes) - worth);
            let loss_per_byte = -link.count * self.scorer.slope_up_to(gap + direction * LINEAR_BYTES);
            let target = &mut self.cuts[link.to as usize];
            target.rotation_gain -= rotation_gain;
            target.loss_per_byte -= loss_per_byte;
            let cut = &mut self.cuts[link.from as usize];
            cut.rotation_gain += rotation_gain;
            cut.loss_per_byte += loss_per_byte;
            if gap == 0 {
                cut.falls_through = true;
                cut.insertion_loss += worth - link.count * self.forward;
            }
        }
        let mut survey = Survey { best_rotation: 0.0, first_loose: NONE };
        let mut last_loose = NONE;
        let (mut rotation_gain, mut loss_per_byte) = (0.0, 0.0);
        for block in chains.nodes_from(chain.head).take_while(|&block| block != chain.tail) {
            let cut = &mut self.cuts[block as usize];
            rotation_gain += cut.rotation_gain;
            loss_per_byte += cut.loss_per_byte;
            (cut.rotation_gain, cut.loss_per_byte, cut.next_loose) = (rotation_gain, loss_per_byte, NONE);
            if cut.forbidden {
                continue;
            }
            if rotation_gain > survey.best_rotation && chain.head != 0 {
                survey.best_rotation = rotation_gain;
            }
            if !cut.falls_through && chain.len <= MAX_LEN_FOR_ALL_CUTS {
                let before = self.cuts.get_mut(last_loose as usize);
                *before.map_or(&mut survey.first_loose, |cut| &mut cut.next_loose) = block;
                last_loose = block;
            }
        }
        self.surveys[id as usize] = survey;
    }

    /// An upper bound on the pair's gain, or `None` if it can never merge.
    #[inline]
    pub(super) fn bound(&self, chains: &Chains, pair: &Pair) -> Option<f64> {
        let [x, y] = pair.chains.map(|chain| chains.chain(chain));
        if x.len + y.len >= CHAIN_LEN_LIMIT {
            return None;
        }
        let densities = [x.count * y.bytes as f64, y.count * x.bytes as f64];
        if densities[0] > MAX_DENSITY_RATIO * densities[1] || densities[1] > MAX_DENSITY_RATIO * densities[0]
        {
            return Some(0.0);
        }
        let [x, y] = pair.chains.map(|chain| self.surveys[chain as usize].best_rotation);
        Some(pair.worth + x.max(y))
    }

    /// The best way to merge the pair, as the chain that may be cut, the other chain and the shape.
    pub(super) fn best_merge(
        &self,
        chains: &Chains,
        pairs: &mut Pairs,
        pair: u32,
    ) -> Option<Merge<(u32, u32, Shape)>> {
        self.bound(chains, pairs.get(pair)).filter(|&bound| bound > 0.0)?;
        let mut ids = pairs.get(pair).chains;
        ids.sort_unstable_by_key(|&chain| chains.chain(chain).head);
        let mut trial = Trial { gains: self, chains, pairs, pair, best_gain: 0.0, best: None };
        let ways = [ids, [ids[1], ids[0]]];
        ways.into_iter().for_each(|way| trial.try_shape(way, Shape::Append, f64::INFINITY));
        ways.into_iter().filter(|way| chains.chain(way[0]).len > 1).for_each(|way| trial.try_cuts(way));
        let (x, y, shape) = trial.best?;
        Some(Merge {
            gain: trial.best_gain,
            ids: [x, y].map(|chain| chains.chain(chain).head),
            plan: (x, y, shape),
        })
    }
}

/// The search for the best shape of one pair.
struct Trial<'a> {
    gains: &'a Gains<'a>,
    chains: &'a Chains,
    pairs: &'a Pairs,
    pair: u32,
    best_gain: f64,
    best: Option<(u32, u32, Shape)>,
}

impl<'a> Trial<'a> {
    fn links(&self) -> impl Iterator<Item = &'a Link> + use<'a> {
        let links = self.gains.links;
        self.pairs.edges(self.pair).map(|edge| &links[edge as usize])
    }

    /// Tries the shapes that cut the first of the two chains.
    fn try_cuts(&mut self, ids: [u32; 2]) {
        let [x, y] = ids.map(|chain| self.chains.chain(chain));
        let worth = self.pairs.worth(self.pair);
        for link in self.links().filter(|link| link.to == y.head && link.from != x.tail) {
            self.try_shape(ids, Shape::Insert(link.from), worth);
            self.try_shape(ids, Shape::RotateThenAppend(link.from), worth);
        }
        for link in self.links().filter(|link| link.from == y.tail && link.to != x.head) {
            let cut = self.chains.member(link.to).previous;
            self.try_shape(ids, Shape::Insert(cut), worth);
            self.try_shape(ids, Shape::RotateThenPrepend(cut), worth);
        }
        // No shape that is left makes a fall-through between the chains.
        let worth = self.links().map(|link| link.count).sum::<f64>() * self.gains.best_jump;
        let Survey { best_rotation, first_loose: mut cut } = self.gains.surveys[ids[0] as usize];
        while cut != NONE && worth + best_rotation > self.best_gain {
            self.try_shape(ids, Shape::Insert(cut), worth);
            self.try_shape(ids, Shape::RotateThenPrepend(cut), worth);
            self.try_shape(ids, Shape::RotateThenAppend(cut), worth);
            cut = self.gains.cuts[cut as usize].next_loose;
        }
    }

    /// `most_worth` bounds what the jumps between the chains are worth in this shape.
    #[inline(always)]
    fn try_shape(&mut self, ids: [u32; 2], shape: Shape, most_worth: f64) {
        let Trial { gains, chains, .. } = *self;
        let [x, y] = ids.map(|chain| chains.chain(chain));
        let (block, keeps_entry_first) = match shape {
            Shape::Append => (x.tail, y.head != 0),
            Shape::Insert(block) => (block, y.head != 0),
            Shape::RotateThenAppend(block) => (block, x.head != 0 && y.head != 0),
            Shape::RotateThenPrepend(block) => (block, x.head != 0),
        };
        let cut = &gains.cuts[block as usize];
        if cut.forbidden || !keeps_entry_first {
            return;
        }
        // How far X1, X2 and Y move, and the most that X's own jumps gain by it.
        let at = chains.member(block).end();
        let (shifts, inner_bound) = match shape {
            Shape::Append => ([0, 0, at], 0.0),
            Shape::Insert(_) => {
                ([0, y.bytes, at], -cut.insertion_loss - cut.loss_per_byte * y.bytes.min(LINEAR_BYTES) as f64)
            }
            Shape::RotateThenAppend(_) => ([x.bytes - at, -at, x.bytes], cut.rotation_gain),
            Shape::RotateThenPrepend(_) => ([y.bytes + x.bytes - at, y.bytes - at, 0], cut.rotation_gain),
        };
        let to_beat = self.best_gain + LEAST_GAIN;
        if most_worth + inner_bound <= to_beat {
            return;
        }
        let shift = |member: &Member| {
            shifts[if member.chain == ids[1] { 2 } else { usize::from(member.start >= at) }]
        };
        let gap_and_change = |link: &Link| {
            let (from, to) = (chains.member(link.from), chains.member(link.to));
            (to.start - from.end(), shift(to) - shift(from))
        };
        let mut gain = 0.0;
        for link in self.links() {
            let (gap, change) = gap_and_change(link);
            gain += gains.worth(link, gap + change);
        }
        if gain + inner_bound <= to_beat {
            return;
        }
        if let Shape::Insert(_) = shape {
            for link in self.pairs.inner_edges(ids[0]).map(|edge| &gains.links[edge as usize]) {
                let (gap, change) = gap_and_change(link);
                if change != 0 {
                    gain += gains.worth(link, gap + change) - gains.worth(link, gap);
                }
            }
        } else {
            gain += inner_bound;
        }
        if gain > to_beat {
            (self.best_gain, self.best) = (gain, Some((ids[0], ids[1], shape)));
        }
    }
}

//! The bookkeeping of greedy merging: which chains are linked, by which edges, and which pair is next.
//!
//! Scoring a pair is costly, and most scores would go out of date unused. So a pair waits in the queue
//! under a cheap upper bound and is scored only when it comes to the front. The merges are the same as
//! if every pair were scored after every change.

use super::queue::Queue;
use crate::NONE;

/// Gains up to this are rounding errors.
pub(super) const LEAST_GAIN: f64 = 1e-8;

/// The ends of a linked list whose links are kept elsewhere.
#[derive(Clone, Copy)]
struct List {
    first: u32,
    last: u32,
}

impl List {
    const EMPTY: List = List { first: NONE, last: NONE };

    fn of(item: u32) -> List {
        List { first: item, last: item }
    }

    fn append(&mut self, other: List, next: &mut [u32]) {
        if other.first != NONE {
            *next.get_mut(self.last as usize).unwrap_or(&mut self.first) = other.first;
            self.last = other.last;
        }
    }

    fn iter(self, next: &[u32]) -> impl Iterator<Item = u32> + Clone {
        let present = |item: u32| (item != NONE).then_some(item);
        std::iter::successors(present(self.first), move |&item| present(next[item as usize]))
    }
}

/// Two chains and the edges between them. A pair has the id of its first edge.
pub(super) struct Pair {
    pub(super) chains: [u32; 2],
    /// An upper bound on what the edges can be worth. It adds up when pairs become one.
    pub(super) worth: f64,
    /// Empty once the pair is gone.
    edges: List,
    /// The pair's current place in the queue. Its other places there are out of date.
    queued: Priority,
}

impl Pair {
    pub(super) fn is_queued(&self) -> bool {
        self.queued != Priority::default()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    /// The bits of a positive float, which sort as the float does.
    gain: u64,
    tie: u64,
}

/// The best way to merge a pair.
pub(super) struct Merge<Plan> {
    pub(super) gain: f64,
    /// Of two merges with the same gain, the one with the lower ids comes first.
    pub(super) ids: [u32; 2],
    pub(super) plan: Plan,
}

#[derive(Clone)]
struct Chain {
    /// Sides of pairs: twice the pair's id, plus the chain's position in `Pair::chains`.
    sides: List,
    inner_edges: List,
    /// The pair that links this chain to the one that was tidied in the given round.
    partner: u32,
    partner_round: u32,
}

pub(super) struct Pairs {
    pairs: Vec<Pair>,
    chains: Vec<Chain>,
    next_edge: Vec<u32>,
    next_side: Vec<u32>,
    queue: Queue<(Priority, u32)>,
    round: u32,
}

impl Pairs {
    /// Takes the chains at the ends of each edge and the most that the edge can be worth.
    pub(super) fn new(chain_count: usize, edges: impl ExactSizeIterator<Item = ([u32; 2], f64)>) -> Pairs {
        let mut this = Pairs {
            pairs: Vec::with_capacity(edges.len()),
            chains: vec![
                Chain {
                    sides: List::EMPTY,
                    inner_edges: List::EMPTY,
                    partner: NONE,
                    partner_round: 0
                };
                chain_count
            ],
            next_edge: vec![NONE; edges.len()],
            next_side: vec![NONE; 2 * edges.len()],
            queue: Queue::with_capacity(edges.len()),
            round: 0,
        };
        for ((chains, worth), id) in edges.zip(0..) {
            this.pairs.push(Pair { chains, worth, edges: List::of(id), queued: Priority::default() });
            for (chain, side) in chains.into_iter().zip(2 * id..) {
                this.chains[chain as usize].sides.append(List::of(side), &mut this.next_side);
            }
        }
        (0..chain_count as u32).for_each(|chain| this.tidy(chain));
        this
    }

    pub(super) fn get(&mut self, pair: u32) -> &mut Pair {
        &mut self.pairs[pair as usize]
    }

    pub(super) fn worth(&self, pair: u32) -> f64 {
        self.pairs[pair as usize].worth
    }

    pub(super) fn has_more_neighbours_than(&self, chain: u32, count: usize) -> bool {
        self.chains[chain as usize].sides.iter(&self.next_side).nth(count).is_some()
    }

    pub(super) fn edges(&self, pair: u32) -> impl Iterator<Item = u32> + Clone {
        self.pairs[pair as usize].edges.iter(&self.next_edge)
    }

    pub(super) fn inner_edges(&self, chain: u32) -> impl Iterator<Item = u32> {
        self.chains[chain as usize].inner_edges.iter(&self.next_edge)
    }

    /// Hands the edges of `absorbed` to `kept`.
    pub(super) fn merge(&mut self, kept: u32, absorbed: u32) {
        let Chain { sides, inner_edges, .. } = self.chains[absorbed as usize];
        for side in sides.iter(&self.next_side) {
            self.pairs[side as usize / 2].chains[side as usize % 2] = kept;
        }
        self.chains[kept as usize].sides.append(sides, &mut self.next_side);
        self.chains[kept as usize].inner_edges.append(inner_edges, &mut self.next_edge);
        self.tidy(kept);
    }

    /// Leaves the chain with one pair for each neighbour and none with itself.
    fn tidy(&mut self, chain: u32) {
        self.round += 1;
        let mut kept = List::EMPTY;
        let mut side = self.chains[chain as usize].sides.first;
        while side != NONE {
            let next = std::mem::replace(&mut self.next_side[side as usize], NONE);
            let id = side / 2;
            let Pair { chains, worth, edges, .. } = self.pairs[id as usize];
            if edges.first != NONE {
                let other = chains[!side as usize & 1];
                let Chain { partner, partner_round, .. } = self.chains[other as usize];
                if other == chain {
                    self.chains[chain as usize].inner_edges.append(edges, &mut self.next_edge);
                    self.remove(id);
                } else if partner_round == self.round {
                    let twin = &mut self.pairs[partner as usize];
                    twin.edges.append(edges, &mut self.next_edge);
                    twin.worth += worth;
                    twin.queued = Priority::default();
                    self.remove(id);
                } else {
                    let other = &mut self.chains[other as usize];
                    (other.partner, other.partner_round) = (id, self.round);
                    kept.append(List::of(side), &mut self.next_side);
                }
            }
            side = next;
        }
        self.chains[chain as usize].sides = kept;
    }

    fn remove(&mut self, pair: u32) {
        let pair = self.get(pair);
        (pair.edges, pair.queued) = (List::EMPTY, Priority::default());
    }

    /// Queues the chain's pairs at no less than `bound`. `None` means that a pair can never merge.
    #[inline]
    pub(super) fn requeue(&mut self, chain: u32, mut bound: impl FnMut(&Pair) -> Option<f64>) {
        let mut side = self.chains[chain as usize].sides.first;
        while side != NONE {
            let id = side / 2;
            side = self.next_side[side as usize];
            if self.get(id).edges.first != NONE {
                match bound(self.get(id)) {
                    None => self.remove(id),
                    Some(gain) if gain > LEAST_GAIN => {
                        self.raise(id, Priority { gain: gain.to_bits(), tie: u64::MAX })
                    }
                    Some(_) => {}
                }
            }
        }
    }

    fn raise(&mut self, pair: u32, priority: Priority) {
        if priority > self.get(pair).queued {
            self.get(pair).queued = priority;
            self.queue.push((priority, pair));
        }
    }

    /// The merge with the highest gain, as long as one has a positive gain.
    #[inline]
    pub(super) fn best<Plan>(
        &mut self,
        score: impl Fn(&mut Self, u32) -> Option<Merge<Plan>>,
    ) -> Option<Plan> {
        loop {
            let (_, id) = self.front()?;
            self.queue.remove_peeked();
            self.get(id).queued = Priority::default();
            if let Some(Merge { gain, ids, plan }) = score(self, id).filter(|merge| merge.gain > LEAST_GAIN) {
                let tie = !(u64::from(ids[0]) << 32 | u64::from(ids[1]));
                let priority = Priority { gain: gain.to_bits(), tie };
                if self.front().is_none_or(|(next, _)| priority >= next) {
                    return Some(plan);
                }
                self.raise(id, priority);
            }
        }
    }

    fn front(&mut self) -> Option<(Priority, u32)> {
        self.queue.peek(|&(priority, id)| self.pairs[id as usize].queued == priority)
    }
}

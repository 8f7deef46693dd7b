//! Sequences of nodes that will be placed together.

use super::Node;
use crate::NONE;

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub(super) chain: u32,
    pub(super) next: u32,
    pub(super) previous: u32,
    pub(super) size: u32,
    /// The distance from the start of the chain.
    pub(super) start: i64,
}

impl Member {
    pub(super) fn end(&self) -> i64 {
        self.start + i64::from(self.size)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Chain {
    pub(super) head: u32,
    pub(super) tail: u32,
    /// 0 once the chain has been absorbed.
    pub(super) len: u32,
    pub(super) bytes: i64,
    pub(super) count: f64,
}

impl Chain {
    pub(super) fn density(&self) -> f64 {
        self.count / self.bytes as f64
    }
}

/// How chains X and Y become one. A cut, after the given node, parts X into X1 and X2.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// X Y
    Append,
    /// X1 Y X2
    Insert(u32),
    /// X2 X1 Y
    RotateThenAppend(u32),
    /// Y X2 X1
    RotateThenPrepend(u32),
}

/// At first each node is a chain with the node's own id.
pub(super) struct Chains {
    pub(super) members: Vec<Member>,
    pub(super) chains: Vec<Chain>,
}

impl Chains {
    pub(super) fn new(nodes: &[Node]) -> Chains {
        let member = |(node, chain): (&Node, u32)| Member {
            chain,
            next: NONE,
            previous: NONE,
            size: node.size.max(1),
            start: 0,
        };
        let chain = |(node, id): (&Node, u32)| Chain {
            head: id,
            tail: id,
            len: 1,
            bytes: node.bytes(),
            count: node.count as f64,
        };
        Chains {
            members: nodes.iter().zip(0..).map(member).collect(),
            chains: nodes.iter().zip(0..).map(chain).collect(),
        }
    }

    #[inline]
    pub(super) fn member(&self, node: u32) -> &Member {
        &self.members[node as usize]
    }

    #[inline]
    pub(super) fn chain(&self, chain: u32) -> &Chain {
        &self.chains[chain as usize]
    }

    /// The node and those after it in its chain.
    pub(super) fn nodes_from(&self, node: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(node), |&node| Some(self.member(node).next).filter(|&next| next != NONE))
    }

    /// Puts chain `y` into chain `x`, and renumbers the nodes that moved.
    pub(super) fn merge(&mut self, x: u32, y: u32, shape: Shape) {
        let (old, other) = (*self.chain(x), *self.chain(y));
        let whole_y = (other.head, other.tail);
        let parts = |cut: u32| ((old.head, cut), (self.member(cut).next, old.tail));
        let runs = match shape {
            Shape::Append => return self.append(x, y, true),
            Shape::Insert(cut) => [parts(cut).0, whole_y, parts(cut).1],
            Shape::RotateThenAppend(cut) => [parts(cut).1, parts(cut).0, whole_y],
            Shape::RotateThenPrepend(cut) => [whole_y, parts(cut).1, parts(cut).0],
        };
        self.link(runs[0].1, runs[1].0);
        self.link(runs[1].1, runs[2].0);
        self.absorb(x, y, runs[0].0, runs[2].1);
        self.renumber(x, runs[0].0, 0);
    }

    /// Puts chain `y` after chain `x`. Without `renumber` this takes constant time, but from then on
    /// no start is right, and only the ends of a chain know which one they are in.
    pub(super) fn append(&mut self, x: u32, y: u32, renumber: bool) {
        let (old, other) = (*self.chain(x), *self.chain(y));
        self.link(old.tail, other.head);
        self.absorb(x, y, old.head, other.tail);
        self.renumber(x, if renumber { other.head } else { other.tail }, old.bytes);
    }

    fn link(&mut self, first: u32, second: u32) {
        self.members[first as usize].next = second;
        self.members[second as usize].previous = first;
    }

    fn absorb(&mut self, x: u32, y: u32, head: u32, tail: u32) {
        let (old, other) = (*self.chain(x), *self.chain(y));
        self.chains[x as usize] = Chain {
            head,
            tail,
            len: old.len + other.len,
            bytes: old.bytes + other.bytes,
            count: old.count + other.count,
        };
        self.chains[y as usize].len = 0;
        self.members[head as usize].previous = NONE;
        self.members[tail as usize].next = NONE;
    }

    fn renumber(&mut self, chain: u32, mut node: u32, mut start: i64) {
        while let Some(member) = self.members.get_mut(node as usize) {
            (member.chain, member.start) = (chain, start);
            (node, start) = (member.next, member.end());
        }
    }

    /// All nodes: the chain that starts with `first`, then the others by falling density and by first node.
    pub(super) fn into_order(mut self, first: Option<u32>) -> Vec<u32> {
        self.chains.retain(|chain| chain.len > 0);
        // Densities are not negative, so their bits sort as they do.
        self.chains.sort_unstable_by_key(|chain| {
            (Some(chain.head) != first, !chain.density().to_bits(), chain.head)
        });
        let mut order = Vec::with_capacity(self.members.len());
        self.chains.iter().for_each(|chain| order.extend(self.nodes_from(chain.head)));
        order
    }
}

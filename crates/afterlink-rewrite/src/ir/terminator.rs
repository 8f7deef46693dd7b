//! How a block ends.

use afterlink_arch::Condition;

use super::{FrameState, Origin, TableId, Target};

/// A way out of a block, and how often it is taken.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Edge {
    pub target: Target,
    pub count: u64,
}

impl From<Target> for Edge {
    fn from(target: Target) -> Self {
        Self { target, count: 0 }
    }
}

/// Where control goes after a block's nodes. Direct jumps are no nodes, since the layout decides which are needed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Terminator {
    /// The block is not part of the copy.
    #[default]
    Unreachable,
    Jump(Edge),
    Branch {
        condition: Condition,
        taken: Edge,
        fall: Edge,
    },
    /// The last node jumps to an entry of this table.
    Switch(TableId),
    /// The last node returns.
    Return,
    /// The last node jumps to another function, or to a label of the original.
    Leave,
}

impl Terminator {
    pub fn edges(&self) -> impl Iterator<Item = Edge> + use<> {
        let edges = match *self {
            Self::Jump(edge) => [Some(edge), None],
            Self::Branch { taken, fall, .. } => [Some(taken), Some(fall)],
            _ => [None, None],
        };
        edges.into_iter().flatten()
    }

    pub fn edges_mut(&mut self) -> impl Iterator<Item = &mut Edge> {
        let edges = match self {
            Self::Jump(edge) => [Some(edge), None],
            Self::Branch { taken, fall, .. } => [Some(taken), Some(fall)],
            _ => [None, None],
        };
        edges.into_iter().flatten()
    }
}

/// A terminator, with the origin and the frame state of its jumps.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Exit {
    pub terminator: Terminator,
    pub origin: Origin,
    pub frame: FrameState,
}

impl Exit {
    /// A jump that the original does not have.
    pub fn added_jump(edge: Edge, origin: Origin, frame: FrameState) -> Self {
        Self { terminator: Terminator::Jump(edge), origin: origin.synthetic(), frame }
    }
}

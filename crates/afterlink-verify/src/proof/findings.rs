//! What the proofs of single pieces leave to be settled over all of them.

use crate::fault::Fault;
use crate::processor::{Register, RegisterSet};

/// A way from one piece to another, by their indices. They are narrow since there may be millions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Edge {
    pub from: u32,
    pub to: u32,
}

/// A way from a piece to an output address, on which the original does no work.
pub struct IdleEdge {
    pub piece: usize,
    pub target: u64,
}

/// At `address`, some flags differ that are dead at the original's `position`, unless they are read behind a jump
/// table.
pub struct Clobber {
    pub piece: usize,
    pub address: u64,
    pub position: u64,
    pub flags: RegisterSet,
}

/// A jump through a private table.
pub struct Dispatch {
    pub jump: u64,
    pub old_jump: u64,
    pub old_targets: Vec<u64>,
}

/// A piece that could not be proved.
pub struct Failure {
    pub piece: usize,
    pub fault: Fault,
    /// The register that the original took as the base of a table, if the proof failed for want of its value.
    pub unknown_base: Option<Register>,
}

#[derive(Default)]
pub struct Findings {
    pub instructions: usize,
    pub edges: Vec<Edge>,
    pub idle_edges: Vec<IdleEdge>,
    pub clobbers: Vec<Clobber>,
    pub dispatches: Vec<Dispatch>,
    pub failures: Vec<Failure>,
}

impl Findings {
    pub fn append(&mut self, mut later: Self) {
        self.instructions += later.instructions;
        self.edges.append(&mut later.edges);
        self.idle_edges.append(&mut later.idle_edges);
        self.clobbers.append(&mut later.clobbers);
        self.dispatches.append(&mut later.dispatches);
        self.failures.append(&mut later.failures);
    }

    /// Drops what is left to be proved for `piece`, which must be the latest.
    pub fn retract(&mut self, piece: usize) {
        while self.idle_edges.pop_if(|edge| edge.piece == piece).is_some() {}
        while self.clobbers.pop_if(|clobber| clobber.piece == piece).is_some() {}
    }
}

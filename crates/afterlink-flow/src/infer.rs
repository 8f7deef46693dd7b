//! Flow inference.

mod costs;
mod network;
mod solver;

pub use crate::FlowError as Error;
use crate::{Cfg, Flow};
pub use costs::{Costs, Slopes};
use network::Network;

/// What is known about the count of a block, an edge or an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    /// It was measured, perhaps with error. The count may be 0.
    Known(u64),
    /// It was not measured.
    Unknown,
    /// It was not measured and should stay at 0 if possible, like a path to `abort`.
    Unlikely,
}

/// The input of [`infer`]: one weight for each block, edge and entry of a [`Cfg`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observed {
    /// The weight of each block.
    pub blocks: Vec<Weight>,
    /// The weight of each edge.
    pub edges: Vec<Weight>,
    /// Arrivals from outside, parallel to [`Cfg::entries`].
    pub entries: Vec<Weight>,
}

/// The conserved flow that departs from the observed counts at least cost.
pub fn infer(cfg: &Cfg, observed: &Observed, costs: &Costs) -> Result<Flow, Error> {
    Error::check_shape(cfg, &observed.blocks, &observed.edges, &observed.entries)?;
    let mut network = Network::new(cfg, observed, costs);
    solver::solve(&mut network);
    Ok(network.to_flow(cfg))
}

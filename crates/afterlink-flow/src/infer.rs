//! Turning counts that are noisy or incomplete into a conserved [`Flow`].
//!
//! This is the method known as profi: the flow that departs from the observed counts at least cost.
//!
//! ```
//! use afterlink_flow::Cfg;
//! use afterlink_flow::infer::{Costs, Observed, Weight::{Known, Unknown}, infer};
//!
//! // Samples of a diamond: one arm has none, and the join has too few.
//! let cfg = Cfg::from_lists(&[0], &[vec![1, 2], vec![3], vec![3], vec![]]);
//! let blocks = vec![Known(100), Known(70), Unknown, Known(96)];
//! let flow = infer(&cfg, &Observed { blocks, ..Observed::unknown(&cfg) }, &Costs::STALE)?;
//! assert_eq!(flow.blocks, [96, 70, 26, 96]);
//! assert_eq!(flow.edges, [70, 26, 70, 26]);
//! # Ok::<(), afterlink_flow::infer::Error>(())
//! ```

mod costs;
mod islands;
mod network;
mod node_order;
mod regions;
mod solver;
mod tie_break;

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

impl Weight {
    /// The count, if it is known.
    pub fn count(self) -> Option<u64> {
        match self {
            Weight::Known(count) => Some(count),
            Weight::Unknown | Weight::Unlikely => None,
        }
    }

    fn admits(self, count: u64) -> bool {
        self == Weight::Unknown || self.count().unwrap_or(0) == count
    }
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

impl Observed {
    /// Weights that say nothing, to be filled in.
    pub fn unknown(cfg: &Cfg) -> Observed {
        Observed {
            blocks: vec![Weight::Unknown; cfg.block_count()],
            edges: vec![Weight::Unknown; cfg.edge_count()],
            entries: vec![Weight::Unknown; cfg.entries().len()],
        }
    }
}

/// The conserved flow that departs from the observed counts at least cost.
///
/// The result passes [`Flow::check`]. To that end a hot cycle that nothing enters gets one unit of flow
/// from an entry, and blocks that no entry can reach get 0. If no edge is unknown and the counts balance,
/// they come back unchanged in linear time.
///
/// # Errors
/// If a table of `observed` does not have the length that the graph calls for.
pub fn infer(cfg: &Cfg, observed: &Observed, costs: &Costs) -> Result<Flow, Error> {
    Error::check_shape(cfg, &observed.blocks, &observed.edges, &observed.entries)?;
    Ok(infer_fitting(cfg, observed, costs))
}

/// [`infer`] for tables that are known to have the right lengths.
pub(crate) fn infer_fitting(cfg: &Cfg, observed: &Observed, costs: &Costs) -> Flow {
    if let Some(flow) = already_conserved(cfg, observed) {
        return flow;
    }
    let mut network = Network::new(cfg, observed, costs);
    network.solve_shortened(solver::solve);
    tie_break::cancel_idle_cycles(&mut network);
    if costs.even_distribution {
        tie_break::distribute(&mut network, cfg);
    }
    debug_assert!(network.is_optimal());
    let mut flow = network.to_flow(cfg);
    islands::join(cfg, observed, &mut flow);
    if costs.rebalance_unknown {
        regions::rebalance(cfg, observed, &mut flow);
        // Emptying an edge can cut off a cycle that it fed.
        islands::join(cfg, observed, &mut flow);
    }
    debug_assert_eq!(flow.check(cfg), Ok(()));
    flow
}

/// The flow that the edges spell out, if it is conserved and agrees with everything else that is known.
fn already_conserved(cfg: &Cfg, observed: &Observed) -> Option<Flow> {
    if observed.edges.contains(&Weight::Unknown) {
        return None;
    }
    let counts = |weights: &[Weight]| weights.iter().map(|weight| weight.count().unwrap_or(0)).collect();
    let mut flow =
        Flow { blocks: Vec::new(), edges: counts(&observed.edges), entries: counts(&observed.entries) };
    let mut inflows = flow.inflows(cfg);
    for (slot, &block) in cfg.entries().iter().enumerate() {
        if observed.entries[slot] == Weight::Unknown {
            let inflow = &mut inflows[block as usize];
            let count =
                observed.blocks[block as usize].count().map_or_else(|| flow.outflow(cfg, block), u128::from);
            flow.entries[slot] = count.saturating_sub(*inflow).try_into().ok()?;
            *inflow = count.max(*inflow);
        }
    }
    flow.blocks = inflows.into_iter().map(|count| count.try_into().ok()).collect::<Option<_>>()?;
    let agrees = observed.blocks.iter().zip(&flow.blocks).all(|(weight, &count)| weight.admits(count));
    (agrees && flow.check(cfg).is_ok()).then_some(flow)
}

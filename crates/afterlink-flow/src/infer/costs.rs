//! What it costs to depart from an observed count.

/// The cost of raising a count by one, and of lowering it by one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slopes {
    /// The cost of each unit above the observed count.
    pub increase: u32,
    /// The cost of each unit below it.
    pub decrease: u32,
}

/// The cost model of [`infer`](super::infer), and the steps that follow the solver.
///
/// Start from a preset and change fields to suit: `Costs { unknown_edge: 5, ..Costs::SAMPLES }`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Costs {
    /// A block with a positive known count.
    pub block: Slopes,
    /// A known count of an entry block, or of arrivals from outside. Unknown arrivals are free.
    pub entry: Slopes,
    /// An edge with a positive known count.
    pub edge: Slopes,
    /// Each unit on a block whose known count is 0.
    pub zero_block: u32,
    /// Each unit on an edge whose known count is 0.
    pub zero_edge: u32,
    /// Each unit on a block with no known count.
    pub unknown_block: u32,
    /// Each unit on an edge with no known count that leads to the block numbered next.
    pub unknown_fall_through: u32,
    /// Each unit on any other edge with no known count.
    pub unknown_edge: u32,
    /// Each unit on anything unlikely.
    pub unlikely: u32,
    /// Added once for taking a positive known count down to 0.
    pub erase: u32,
    /// Share changes evenly among a branch's edges where that costs nothing.
    pub even_distribution: bool,
    /// Split flow evenly through acyclic regions in which nothing is known.
    pub rebalance_unknown: bool,
}

impl Costs {
    /// For measured edge counts that exceptions, `longjmp`, `exit` or lost updates left slightly unbalanced.
    ///
    /// Counters miss events but do not invent them, so raising a count is cheaper than lowering one. What
    /// ran keeps a positive count, and what did not run stays at 0 unless there is no other way.
    pub const COUNTERS: Costs = Costs {
        block: Slopes { increase: 10, decrease: 20 },
        entry: Slopes { increase: 10, decrease: 20 },
        edge: Slopes { increase: 10, decrease: 20 },
        zero_block: 1 << 12,
        zero_edge: 1 << 12,
        unknown_block: 0,
        unknown_fall_through: 0,
        unknown_edge: 0,
        unlikely: 1 << 20,
        erase: u32::MAX,
        even_distribution: true,
        rebalance_unknown: false,
    };

    /// For sampled block counts: the costs of LLVM's profi. Edges are free to change, known or not.
    pub const SAMPLES: Costs = Costs {
        block: Slopes { increase: 10, decrease: 20 },
        entry: Slopes { increase: 40, decrease: 10 },
        edge: Slopes { increase: 0, decrease: 0 },
        zero_block: 11,
        zero_edge: 0,
        unknown_block: 0,
        unknown_fall_through: 0,
        unknown_edge: 0,
        unlikely: 1 << 30,
        erase: 0,
        even_distribution: true,
        rebalance_unknown: true,
    };

    /// For a profile of another build that matched only in part: the costs that BOLT uses.
    pub const STALE: Costs = Costs {
        block: Slopes { increase: 150, decrease: 150 },
        entry: Slopes { increase: 150, decrease: 150 },
        edge: Slopes { increase: 150, decrease: 150 },
        zero_block: 0,
        zero_edge: 150,
        unknown_block: 1,
        unknown_fall_through: 3,
        unknown_edge: 140,
        unlikely: 1 << 30,
        erase: 0,
        even_distribution: true,
        rebalance_unknown: false,
    };
}

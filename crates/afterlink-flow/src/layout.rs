//! The order of the blocks in a function, and of the functions in a program.
//!
//! ```
//! use afterlink_flow::layout::{ExtTsp, Jump, Node, order_blocks};
//!
//! // A diamond whose second arm is the hot one.
//! let nodes = [100, 1, 99, 100].map(|count| Node { size: 16, count });
//! let jumps = [(0, 1, 1), (0, 2, 99), (1, 3, 1), (2, 3, 99)];
//! let jumps = jumps.map(|(from, to, count)| Jump { from, to, count });
//! let model = ExtTsp::default();
//! let order = order_blocks(&nodes, &jumps, &model);
//! assert_eq!(order, [0, 2, 3, 1]);
//! assert!(model.score(&nodes, &jumps, &order) > model.score(&nodes, &jumps, &[0, 1, 2, 3]));
//! ```

mod blocks;
mod chains;
mod functions;
mod gain;
mod model;
mod pairs;
mod queue;

pub use blocks::order_blocks;
pub use functions::order_functions;
pub use model::ExtTsp;

/// A block or a function to be placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its size in bytes. 0 counts as 1.
    pub size: u32,
    /// How often it ran.
    pub count: u64,
}

impl Node {
    fn bytes(&self) -> i64 {
        self.size.max(1).into()
    }
}

/// An edge between two blocks, which are indices of nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Jump {
    /// The block that it leaves.
    pub from: u32,
    /// The block that it leads to.
    pub to: u32,
    /// How often it was taken.
    pub count: u64,
}

impl Jump {
    fn fits(&self, nodes: &[Node]) -> bool {
        (self.from.max(self.to) as usize) < nodes.len()
    }
}

/// A call site. Its functions are indices of nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// The function that makes the call.
    pub caller: u32,
    /// The function that is called.
    pub callee: u32,
    /// The call's distance from the start of the caller, in bytes.
    pub offset: u32,
    /// How often it was made.
    pub count: u64,
}

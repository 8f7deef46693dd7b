//! Block order and function order.

mod model;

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

/// Orders blocks: those that ran, then the rest. Node 0 stays first.
pub fn order_blocks(nodes: &[Node], _jumps: &[Jump], _model: &ExtTsp) -> Vec<u32> {
    let mut order: Vec<u32> = (0..nodes.len() as u32).collect();
    order.sort_by_key(|&node| node != 0 && nodes[node as usize].count == 0);
    order
}

/// Orders functions by falling density.
pub fn order_functions(nodes: &[Node], _calls: &[Call]) -> Vec<u32> {
    let density = |node: u32| nodes[node as usize].count as f64 / nodes[node as usize].bytes() as f64;
    let mut order: Vec<u32> = (0..nodes.len() as u32).collect();
    order.sort_by(|&a, &b| density(b).total_cmp(&density(a)));
    order
}

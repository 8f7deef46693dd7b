//! Disjoint sets in which the caller chooses each set's representative.

pub(crate) struct UnionFind(Vec<u32>);

impl UnionFind {
    pub(crate) fn new(count: usize) -> Self {
        Self((0..count as u32).collect())
    }

    pub(crate) fn find(&mut self, mut item: u32) -> u32 {
        while self.0[item as usize] != item {
            let grandparent = self.0[self.0[item as usize] as usize];
            self.0[item as usize] = grandparent;
            item = grandparent;
        }
        item
    }

    /// Puts the set that `root` represents into the set of `parent`.
    pub(crate) fn attach(&mut self, root: u32, parent: u32) {
        self.0[root as usize] = parent;
    }
}

//! Lists of numbers, one for each key, stored in two flat vectors.

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Groups {
    starts: Vec<u32>,
    items: Vec<u32>,
}

impl Groups {
    /// Groups `(key, item)` pairs by key. Each group keeps the order of its items.
    pub(crate) fn new(key_count: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        // Shifted by one slot, the fill cursors end up as the starts.
        let mut starts = vec![0; key_count + 2];
        pairs.clone().for_each(|(key, _)| starts[key as usize + 2] += 1);
        for key in 2..starts.len() {
            starts[key] += starts[key - 1];
        }
        let mut items = vec![0; starts[key_count + 1] as usize];
        pairs.for_each(|(key, item)| {
            let cursor = &mut starts[key as usize + 1];
            items[*cursor as usize] = item;
            *cursor += 1;
        });
        Self { starts, items }
    }

    #[inline]
    pub(crate) fn get(&self, key: u32) -> &[u32] {
        &self.items[self.starts[key as usize] as usize..self.starts[key as usize + 1] as usize]
    }
}

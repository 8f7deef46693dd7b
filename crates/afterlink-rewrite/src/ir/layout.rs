//! The order of a body's blocks, which is kept apart from the blocks.

use super::BlockId;

/// A wish for an address to lie `offset` past a multiple of `boundary`, if that takes at most `max_skip` bytes.
/// Failing that, it must be a multiple of `minimum`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Alignment {
    pub boundary: u8,
    pub offset: u8,
    pub max_skip: u8,
    pub minimum: u8,
}

impl Alignment {
    pub const NONE: Self = Self { boundary: 1, offset: 0, max_skip: 0, minimum: 1 };

    pub fn padding(self, address: u64) -> u32 {
        let to =
            |boundary: u8| (u64::from(self.offset).wrapping_sub(address) & (u64::from(boundary) - 1)) as u32;
        let wished = to(self.boundary.max(self.minimum));
        if wished <= self.max_skip.into() { wished } else { to(self.minimum) }
    }
}

/// The blocks of one fragment, in order.
#[derive(Clone, Debug)]
pub(crate) struct Sequence {
    pub blocks: Vec<BlockId>,
    pub alignment: Alignment,
}

impl Sequence {
    pub fn unaligned(blocks: impl IntoIterator<Item = BlockId>) -> Self {
        Self { blocks: blocks.into_iter().collect(), alignment: Alignment::NONE }
    }
}

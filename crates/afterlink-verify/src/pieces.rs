//! The address map, indexed for look-ups by output address.

use std::ops::Range;

use afterlink_binary::Binary;
use afterlink_binary::map::{self, CODE_SECTION, MAP_SECTION, Piece};

use crate::fault::{Fault, Problem, require};

/// The bytes of new code for each entry of the index.
const BUCKET: u64 = 64;

/// All pieces of new code.
pub struct Pieces {
    /// The addresses of the new code.
    pub code: Range<u64>,
    list: Vec<Piece>,
    /// For each bucket, and one more, how many pieces start before it.
    before: Vec<u32>,
}

impl Pieces {
    pub fn read(output: &Binary) -> Result<Self, Fault> {
        let section = output.section(MAP_SECTION).ok_or(Problem::Map.in_file())?;
        let list = map::decode(section.data).map_err(|_| Problem::Map.in_file())?;
        let code = output.section(CODE_SECTION).filter(|it| it.is_code()).map_or(0..0, |it| it.range());
        let inside = list.first().into_iter().chain(list.last()).all(|piece| code.contains(&piece.start));
        require(inside, Problem::Map.in_file())?;
        let mut count = 0;
        let before = (0..=(code.end - code.start).div_ceil(BUCKET)).map(|bucket| {
            count += list[count..].iter().take_while(|it| it.start < code.start + bucket * BUCKET).count();
            count as u32
        });
        Ok(Self { before: before.collect(), code, list })
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn get(&self, index: usize) -> Piece {
        self.list[index]
    }

    /// Where the piece with this index ends.
    pub fn end(&self, index: usize) -> u64 {
        self.list.get(index + 1).map_or(self.code.end, |next| next.start)
    }

    /// The index of the piece that holds `address`.
    pub fn containing(&self, address: u64) -> Option<usize> {
        let bucket = self.code.contains(&address).then(|| ((address - self.code.start) / BUCKET) as usize)?;
        let near = self.before[bucket] as usize..self.before[bucket + 1] as usize;
        (near.start + self.list[near].partition_point(|piece| piece.start <= address)).checked_sub(1)
    }

    /// The index of the piece that starts at `address`.
    pub fn starting_at(&self, address: u64) -> Option<usize> {
        self.containing(address).filter(|&index| self.list[index].start == address)
    }
}

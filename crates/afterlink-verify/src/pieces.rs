//! The address map and the claims, indexed for look-ups by output address.

use std::num::{NonZeroU32, NonZeroU64};
use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::claims::{self, CLAIMS_SECTION, Record};
use afterlink_elf::map::{self, CODE_SECTION, MAP_SECTION};
use rustc_hash::FxHashMap;

use crate::fault::{Fault, Problem, require};

/// The bytes of new code that one bucket of the index covers.
const BUCKET: u64 = u64::BITS as u64;

#[derive(Clone, Copy, Default)]
struct Bucket {
    /// One bit for each address, set where a piece starts.
    starts: u64,
    /// How many pieces start before it.
    before: usize,
}

/// A [`map::Piece`] in plain numbers, as the proofs take addresses: they run both files' code in one address space.
#[derive(Clone, Copy)]
pub struct Piece {
    pub start: u64,
    pub origin: u64,
    pub inlined_at: Option<NonZeroU64>,
}

impl Piece {
    /// `None` if it is inlined at address zero, where there is no code.
    fn new(piece: map::Piece) -> Option<Self> {
        let inlined_at = match piece.inlined_at {
            Some(call) => Some(NonZeroU64::new(call.0)?),
            None => None,
        };
        Some(Self { start: piece.start.0, origin: piece.origin.0, inlined_at })
    }

    /// The original code whose stack frame this runs in.
    pub fn frame(&self) -> u64 {
        self.inlined_at.map_or(self.origin, NonZeroU64::get)
    }
}

/// A [`Piece`] in half the memory. Its addresses count from 2 GiB below the middle of the file, since a branch may
/// lead out of the file, as to the address zero of a missing weak function.
#[derive(Clone, Copy)]
struct Packed {
    start: u32,
    origin: u32,
    inlined_at: Option<NonZeroU32>,
}

/// Pieces by rising start.
pub struct PieceList {
    base: u64,
    packed: Vec<Packed>,
}

impl PieceList {
    pub fn of(output: &Binary) -> Self {
        let image = output.image();
        Self { base: image.start.midpoint(image.end).wrapping_sub(1 << 31), packed: Vec::new() }
    }

    /// Returns `None` if the piece names an address that is out of the file's reach.
    pub fn push(&mut self, piece: Piece) -> Option<()> {
        let offset = |address: u64| NonZeroU32::new(address.wrapping_sub(self.base).try_into().ok()?);
        let inlined_at = match piece.inlined_at {
            Some(call) => Some(offset(call.get())?),
            None => None,
        };
        let (start, origin) = (offset(piece.start)?.get(), offset(piece.origin)?.get());
        self.packed.push(Packed { start, origin, inlined_at });
        Some(())
    }

    #[inline]
    fn unpack(&self, packed: &Packed) -> Piece {
        let address = |offset: u32| self.base.wrapping_add(offset.into());
        let inlined_at = packed.inlined_at.and_then(|call| NonZeroU64::new(address(call.get())));
        Piece { start: address(packed.start), origin: address(packed.origin), inlined_at }
    }

    fn iter(&self) -> impl Iterator<Item = Piece> {
        self.packed.iter().map(|packed| self.unpack(packed))
    }
}

/// All pieces of new code.
pub struct Pieces {
    /// The addresses of the new code.
    pub code: Range<u64>,
    list: PieceList,
    index: Vec<Bucket>,
    /// By the index of the piece.
    records: FxHashMap<usize, Record>,
}

impl Pieces {
    pub fn read(output: &Binary) -> Result<Self, Fault> {
        let section = output.section(MAP_SECTION).ok_or(Problem::Map.in_file())?;
        let (mut list, mut is_whole) = (PieceList::of(output), true);
        let read = map::for_each(section.data, |piece| {
            is_whole &= Piece::new(piece).and_then(|piece| list.push(piece)).is_some();
        });
        require(read.is_ok() && is_whole, Problem::Map.in_file())?;
        let code = output.section(CODE_SECTION).filter(|it| it.is_code()).map_or(0..0, |it| it.range());
        let claims =
            output.section(CLAIMS_SECTION).map_or(Ok(Vec::new()), |section| claims::decode(section.data));
        Self::new(code, list, claims.map_err(|_| Problem::Claim.in_file())?)
    }

    /// The starts in `list` must rise.
    pub fn new(code: Range<u64>, list: PieceList, records: Vec<Record>) -> Result<Self, Fault> {
        require(list.iter().all(|piece| code.contains(&piece.start)), Problem::Map.in_file())?;
        let mut index = vec![Bucket::default(); (code.end - code.start).div_ceil(BUCKET) as usize];
        for offset in list.iter().map(|piece| piece.start - code.start) {
            index[(offset / BUCKET) as usize].starts |= 1 << (offset % BUCKET);
        }
        let mut count = 0;
        for bucket in &mut index {
            bucket.before = count;
            count += bucket.starts.count_ones() as usize;
        }
        let mut pieces = Self { code, list, index, records: FxHashMap::default() };
        for record in records {
            let index = pieces.starting_at(record.start).ok_or(Problem::Claim.at(record.start))?;
            let outermost = record.calls.first().map(|call| call.address);
            require(
                outermost == pieces.get(index).inlined_at.map(Into::into),
                Problem::Claim.at(record.start),
            )?;
            pieces.records.insert(index, record);
        }
        Ok(pieces)
    }

    #[inline]
    pub fn record(&self, index: usize) -> Option<&Record> {
        self.records.get(&index)
    }

    /// The input address to blame for a fault in this piece: one in the function whose copy holds it.
    pub fn culprit(&self, index: usize) -> u64 {
        self.get(index).frame()
    }

    pub fn len(&self) -> usize {
        self.list.packed.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Piece {
        self.list.unpack(&self.list.packed[index])
    }

    /// Where the piece with this index ends.
    pub fn end(&self, index: usize) -> u64 {
        self.list.packed.get(index + 1).map_or(self.code.end, |next| self.list.unpack(next).start)
    }

    /// The index of the piece that holds `address`.
    pub fn containing(&self, address: u64) -> Option<usize> {
        let offset = self.code.contains(&address).then(|| address - self.code.start)?;
        let bucket = self.index[(offset / BUCKET) as usize];
        let up_to_address = bucket.starts << (BUCKET - 1 - offset % BUCKET);
        (bucket.before + up_to_address.count_ones() as usize).checked_sub(1)
    }

    /// The index of the piece that starts at `address`.
    pub fn starting_at(&self, address: u64) -> Option<usize> {
        let offset = self.code.contains(&address).then(|| address - self.code.start)?;
        let is_start = self.index[(offset / BUCKET) as usize].starts >> (offset % BUCKET) & 1 != 0;
        self.containing(address).filter(|_| is_start)
    }
}

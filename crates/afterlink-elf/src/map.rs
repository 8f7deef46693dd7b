//! The address map, which ties each piece of new code to the original code that it stands for.
//!
//! It lists pieces by rising address. Each is two or three LEB128 numbers, which count from the previous piece, or
//! from zero for the first:
//!
//! 1. Twice the distance from its start, plus one if the piece is inlined.
//! 2. The signed distance from its origin.
//! 3. If inlined, the signed distance of the call from the piece's own origin.
//!
//! Version 1 is just those numbers. Version 2 starts with the bytes 0 and 2, with which version 1 cannot. It has a column
//! for each of the three numbers, since like numbers compress best together. Each column is its size, the size of its
//! deflate stream, and that stream. There an origin counts from where the previous piece would end if it were a plain
//! copy. Zeros may follow.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;
use gimli::leb128::write::Leb128;
use gimli::{EndianSlice, LittleEndian, Reader};

use crate::{Error, InputAddress, OutputAddress};

/// The section that holds the map.
pub const MAP_SECTION: &str = ".afterlink.map";
/// The section that holds copied code.
pub const CODE_SECTION: &str = ".afterlink.text";
/// The section that holds the copies' private jump tables.
pub const TABLE_SECTION: &str = ".afterlink.tables";
/// The section that holds the copies' exception tables.
pub const EXCEPTION_SECTION: &str = ".afterlink.except";
/// The section that holds the loader's dynamic symbols: the input's, then aliases that name copies.
pub const LOADER_SYMBOL_SECTION: &str = ".afterlink.dynsym";
/// The section that holds the GNU hash table for those.
pub const LOADER_GNU_HASH_SECTION: &str = ".afterlink.gnu.hash";
/// The section that holds the System V hash table for those.
pub const LOADER_HASH_SECTION: &str = ".afterlink.hash";
/// The section that holds the code which moves the hot copies to huge pages.
pub const HUGE_PAGE_SECTION: &str = ".afterlink.huge";
/// In an instrumented file, the section that holds the runtime's code.
pub const RUNTIME_SECTION: &str = ".afterlink.runtime";
/// In an instrumented file, the zero-filled section that holds the counters.
pub const COUNTER_SECTION: &str = ".afterlink.counters";

/// What goes before the name of a section that no longer serves. Sections are never removed, so that their
/// indices stay.
pub const RETIRED_PREFIX: &[u8] = b".afterlink.old";

const PACKED: [u8; 2] = [0, 2];
/// The columns are at most this many times as long as the section, which bounds the work that a small file can ask for.
const MAX_EXPANSION: usize = 32;
/// Higher levels search longer for repetitions, of which there are few.
const LEVEL: Compression = Compression::new(2);

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// A run of new code, which lasts until the next piece starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Piece {
    /// Where it starts.
    pub start: OutputAddress,
    /// Arriving at `start` means the same as arriving here in the input.
    pub origin: InputAddress,
    /// The call instruction in whose place this code of the callee runs. The return address of that call is not on
    /// the stack.
    pub inlined_at: Option<InputAddress>,
}

impl Piece {
    /// The original code whose stack frame this runs in.
    pub fn frame(&self) -> InputAddress {
        self.inlined_at.unwrap_or(self.origin)
    }

    fn numbers_after(self, previous: Self) -> (u64, i64, Option<i64>) {
        let step = (self.start.0 - previous.start.0) << 1 | u64::from(self.inlined_at.is_some());
        (
            step,
            previous.origin.distance_to(self.origin),
            self.inlined_at.map(|it| self.origin.distance_to(it)),
        )
    }

    /// The next piece. `call` is asked only if that is inlined.
    fn followed_by(self, step: u64, origin: i64, call: impl FnOnce() -> Option<i64>) -> Option<Self> {
        let origin = self.origin.shifted(origin);
        let inlined_at = if step & 1 == 0 { None } else { Some(origin.shifted(call()?)) };
        Some(Self { start: OutputAddress(self.start.0.checked_add(step >> 1)?), origin, inlined_at })
    }
}

/// Pieces by rising start, in a tenth of the memory that a vector of them takes.
#[derive(Clone, Default)]
pub struct PieceList {
    bytes: Box<[u8]>,
    len: usize,
}

impl PieceList {
    /// How many pieces it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The pieces.
    pub fn iter(&self) -> impl Iterator<Item = Piece> {
        let mut reader = EndianSlice::new(&self.bytes, LittleEndian);
        let mut previous = Piece::default();
        std::iter::from_fn(move || {
            previous = read_piece(&mut reader, previous)?;
            Some(previous)
        })
    }
}

impl From<Vec<Piece>> for PieceList {
    fn from(pieces: Vec<Piece>) -> Self {
        let (mut bytes, mut previous) = (Vec::with_capacity(4 * pieces.len() + 8), Piece::default());
        for &piece in &pieces {
            let (step, origin, call) = piece.numbers_after(previous);
            push(&mut bytes, Leb128::unsigned(step));
            push(&mut bytes, Leb128::signed(origin));
            call.into_iter().for_each(|call| push(&mut bytes, Leb128::signed(call)));
            previous = piece;
        }
        Self { len: pieces.len(), bytes: bytes.as_slice().into() }
    }
}

fn push(bytes: &mut Vec<u8>, number: Leb128) {
    match *number.bytes() {
        [only] => bytes.push(only),
        ref all => bytes.extend_from_slice(all),
    }
}

/// The contents of [`MAP_SECTION`] for `pieces`, which must come by rising `start`.
pub fn encode(pieces: impl IntoIterator<Item = Piece>) -> Vec<u8> {
    let ([mut steps, mut origins, mut calls], mut previous) = <([Vec<u8>; 3], Piece)>::default();
    for piece in pieces {
        let (step, origin, call) = piece.numbers_after(previous);
        push(&mut steps, Leb128::unsigned(step));
        push(&mut origins, Leb128::signed(origin.wrapping_sub((step >> 1) as i64)));
        call.into_iter().for_each(|call| push(&mut calls, Leb128::signed(call)));
        previous = piece;
    }
    let (mut bytes, size) = (PACKED.to_vec(), steps.len() + origins.len() + calls.len());
    for column in [steps, origins, calls] {
        let mut encoder = DeflateEncoder::new(Vec::new(), LEVEL);
        let stream =
            encoder.write_all(&column).and_then(|()| encoder.finish()).expect("a vector takes every write");
        push(&mut bytes, Leb128::unsigned(column.len() as u64));
        push(&mut bytes, Leb128::unsigned(stream.len() as u64));
        bytes.extend(stream);
    }
    bytes.resize(bytes.len().max(size.div_ceil(MAX_EXPANSION)), 0);
    bytes
}

/// Decodes the contents of [`MAP_SECTION`], of either version. Starts rise strictly.
pub fn decode(bytes: &[u8]) -> Result<Vec<Piece>, Error> {
    let mut pieces = Vec::new();
    for_each(bytes, |piece| pieces.push(piece))?;
    Ok(pieces)
}

/// Like [`decode`], for a reader that keeps the pieces in a form of its own.
pub fn for_each(bytes: &[u8], mut visit: impl FnMut(Piece)) -> Result<(), Error> {
    let damaged = || Error::damaged("unreadable address map");
    let columns = match bytes.strip_prefix(&PACKED) {
        Some(rest) => Some(unpack(rest, MAX_EXPANSION * bytes.len()).ok_or_else(damaged)?),
        None => None,
    };
    let readers = columns.as_ref().map_or([bytes, &[], &[]], |it| it.each_ref().map(Vec::as_slice));
    let [mut steps, mut origins, mut calls] = readers.map(|it| Slice::new(it, LittleEndian));
    let mut previous = Piece::default();
    while !steps.is_empty() {
        let mut read_packed = || {
            let step = steps.read_uleb128().ok()?;
            let origin = origins.read_sleb128().ok()?.wrapping_add((step >> 1) as i64);
            previous.followed_by(step, origin, || calls.read_sleb128().ok())
        };
        let piece = if columns.is_some() { read_packed() } else { read_piece(&mut steps, previous) };
        previous = piece.filter(|piece| piece.start > previous.start).ok_or_else(damaged)?;
        visit(previous);
    }
    if origins.is_empty() && calls.is_empty() { Ok(()) } else { Err(damaged()) }
}

/// The three columns, if they hold no more than `room` bytes.
fn unpack(bytes: &[u8], mut room: usize) -> Option<[Vec<u8>; 3]> {
    let (mut reader, mut columns) = (Slice::new(bytes, LittleEndian), <[Vec<u8>; 3]>::default());
    for column in &mut columns {
        let [size, packed] = [reader.read_uleb128().ok()?, reader.read_uleb128().ok()?].map(|it| it as usize);
        room = room.checked_sub(size)?;
        column.resize(size, 0);
        DeflateDecoder::new(reader.split(packed).ok()?.slice()).read_exact(column).ok()?;
    }
    Some(columns)
}

/// Reads a piece whose numbers lie together.
fn read_piece(reader: &mut Slice, previous: Piece) -> Option<Piece> {
    let (step, origin) = (reader.read_uleb128().ok()?, reader.read_sleb128().ok()?);
    previous.followed_by(step, origin, || reader.read_sleb128().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(count: u64) -> Vec<Piece> {
        let piece = |index: u64| Piece {
            start: OutputAddress(0x5000 + 7 * index),
            origin: InputAddress(5000 + 7 * (index ^ 1)),
            inlined_at: index.is_multiple_of(5).then_some(InputAddress(0x2000 + 7 * index)),
        };
        (0..count).map(piece).collect()
    }

    #[test]
    fn both_versions_give_their_pieces_back() {
        for pieces in [0, 1, 50, 100_000].map(pieces) {
            assert_eq!(decode(&encode(pieces.clone())).unwrap(), pieces);
            let list = PieceList::from(pieces.clone());
            assert_eq!(decode(&list.bytes).unwrap(), pieces);
            assert!(list.iter().eq(pieces));
        }
    }

    #[test]
    fn a_cut_map_is_refused_and_so_is_one_that_expands_too_far() {
        let bytes = encode(pieces(50));
        assert!((1..bytes.len()).all(|length| decode(&bytes[..length]).is_err()));
        let regular = encode(pieces(100_000));
        assert!(regular.ends_with(&[0; 64]) && decode(&regular[..regular.len() - 64]).is_err());
    }
}

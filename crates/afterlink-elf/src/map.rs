//! The address map, which ties each piece of new code to the original code that it stands for.
//!
//! It is a sequence of pieces by rising address. Each is two or three LEB128 numbers, all relative to the
//! previous piece, or to zero for the first:
//!
//! 1. Twice the distance from its start, plus one if the piece is inlined.
//! 2. The signed distance from its origin.
//! 3. If inlined, the signed distance of the call from the piece's own origin.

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
/// In an instrumented file, the section that holds the runtime's code.
pub const RUNTIME_SECTION: &str = ".afterlink.runtime";
/// In an instrumented file, the zero-filled section that holds the counters.
pub const COUNTER_SECTION: &str = ".afterlink.counters";

/// What goes before the name of a section that no longer serves. Sections are never removed, so that their
/// indices stay.
pub const RETIRED_PREFIX: &[u8] = b".afterlink.old";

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
        Self { len: pieces.len(), bytes: encode(pieces).into() }
    }
}

/// Encodes pieces, which must come by rising `start`.
pub fn encode(pieces: impl IntoIterator<Item = Piece>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut previous = Piece::default();
    for piece in pieces {
        let step = (piece.start.0 - previous.start.0) << 1 | u64::from(piece.inlined_at.is_some());
        bytes.extend(Leb128::unsigned(step).bytes());
        bytes.extend(Leb128::signed(previous.origin.distance_to(piece.origin)).bytes());
        if let Some(call) = piece.inlined_at {
            bytes.extend(Leb128::signed(piece.origin.distance_to(call)).bytes());
        }
        previous = piece;
    }
    bytes
}

/// Decodes the contents of [`MAP_SECTION`]. Starts rise strictly.
pub fn decode(bytes: &[u8]) -> Result<Vec<Piece>, Error> {
    let mut reader = EndianSlice::new(bytes, LittleEndian);
    let mut pieces = Vec::new();
    let mut previous = Piece::default();
    while !reader.is_empty() {
        let piece = read_piece(&mut reader, previous).filter(|piece| piece.start > previous.start);
        previous = piece.ok_or_else(|| Error::damaged("unreadable address map"))?;
        pieces.push(previous);
    }
    Ok(pieces)
}

fn read_piece(reader: &mut EndianSlice<LittleEndian>, previous: Piece) -> Option<Piece> {
    let step = reader.read_uleb128().ok()?;
    let origin = previous.origin.shifted(reader.read_sleb128().ok()?);
    let inlined_at = match step & 1 {
        0 => None,
        _ => Some(origin.shifted(reader.read_sleb128().ok()?)),
    };
    Some(Piece { start: OutputAddress(previous.start.0.checked_add(step >> 1)?), origin, inlined_at })
}

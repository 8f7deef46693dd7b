//! Claims: how the machine state at the start of a piece differs from the original's at the piece's origin.
//!
//! Whatever no claim names is equal in both. The checker trusts no claim: it assumes them within the piece, and
//! proves them on every edge that leads there. A piece that is reached from old code, through a pointer or by the
//! unwinder has no record here.
//!
//! A piece without a record has equal states, unless the address map says that it is inlined. It then has one
//! pending call, and the callee has not touched the stack yet.
//!
//! The section is a deflate stream. It holds records by rising start, and all their numbers are signed LEB128:
//!
//! ```text
//! record: distance from the previous start, count, that many calls, count, that many claims
//! call:   address less that of the previous call, caller's stack pointer, place of the return address
//! claim:  0 for a fact, 1 for a difference or 2 for a value that is held, then a place and a value
//!         | 3 and a register of garbage | 4 and the end of the private stack
//! place:  0 and a register | 1 and a slot | 2 for the flags
//! value:  0 for unknown | 1 and a constant | 2 and an address | 3, a place and an addend
//!         | 4, a place of the original and a width | 5, a place of the copy and a width
//! ```

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use gimli::leb128::write::Leb128;
use gimli::{EndianSlice, LittleEndian, Reader};

use crate::Error;

/// The section that holds the claims. It is optional.
pub const CLAIMS_SECTION: &str = ".afterlink.claims";

/// The most bytes that the records may take. Those of a 100 MB compiler take about 3 MB.
const MAX_SIZE: u64 = 1 << 28;

/// Something that holds a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// A general register, by its DWARF number.
    Register(u16),
    /// The eight bytes at this distance from the original's stack pointer, which is a multiple of eight.
    Slot(i32),
    /// All status flags. Their value can only be [`Value::Unknown`].
    Flags,
}

/// What a place holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// Anything: the copy has not written the place yet, or uses it for something that is dead by now.
    Unknown,
    /// A number.
    Constant(u64),
    /// An address in the file, which moves with the file if that is position-independent.
    Address(u64),
    /// What a place of the original holds, plus an addend.
    Original(Place, i64),
    /// This many low bits of what a place of the original holds, extended with zeros.
    Low(Place, u8),
    /// This many low bits of what a place of the copy holds, extended with zeros. Only [`Claim::Held`] has it.
    Copy(Place, u8),
}

/// One equation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// A fact about the original. It holds for the copy too, unless another claim names the copy's place. A fact
    /// must come before those whose values name its place.
    Original(Place, Value),
    /// A difference: what the copy's place holds. The copy's stack pointer may differ only by an addend.
    Copy(Place, Value),
    /// A difference, seen from the original: what its place holds, while the copy's holds anything.
    Held(Place, Value),
    /// The original's register with this number holds only garbage that a callee has returned.
    Garbage(u16),
    /// No pointer reaches the stack below this distance from the original's stack pointer.
    Private(i32),
}

/// A call that the original has made and the copy has not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingCall {
    /// The call instruction in the input.
    pub address: u64,
    /// What the stack pointer was before the call, as a distance from the original's stack pointer now.
    pub caller_stack: i32,
    /// Where the original has the return address. The copy's place is unknown, unless a claim names it.
    pub return_address: Place,
}

/// All that is claimed of one piece.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// Where the piece starts in the output.
    pub start: u64,
    /// The pending calls, outermost first. The first is the one that the address map names.
    pub calls: Vec<PendingCall>,
    /// The equations. Even the stack pointers are equal unless one says otherwise.
    pub claims: Vec<Claim>,
}

/// Encodes records, which must come by rising `start`.
pub fn encode(records: impl IntoIterator<Item = impl std::borrow::Borrow<Record>>) -> Vec<u8> {
    let mut writer = Writer(Vec::new());
    let (mut previous, mut previous_call) = (0, 0);
    for record in records {
        let record = record.borrow();
        writer.numbers(&[(record.start - previous) as i64, record.calls.len() as i64]);
        for call in &record.calls {
            let distance = call.address.wrapping_sub(std::mem::replace(&mut previous_call, call.address));
            writer.numbers(&[distance as i64, call.caller_stack.into()]);
            writer.place(call.return_address);
        }
        writer.numbers(&[record.claims.len() as i64]);
        record.claims.iter().for_each(|&claim| writer.claim(claim));
        previous = record.start;
    }
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(3));
    encoder.write_all(&writer.0).and_then(|()| encoder.finish()).expect("a vector takes any bytes")
}

/// Decodes the contents of [`CLAIMS_SECTION`]. Starts rise strictly.
pub fn decode(packed: &[u8]) -> Result<Vec<Record>, Error> {
    let (mut bytes, damaged) = (Vec::new(), || Error::damaged("unreadable claims"));
    DeflateDecoder::new(packed).take(MAX_SIZE).read_to_end(&mut bytes).map_err(|_| damaged())?;
    let mut parser = Parser { rest: EndianSlice::new(&bytes, LittleEndian), previous_call: 0 };
    let mut records: Vec<Record> = Vec::new();
    while !parser.rest.is_empty() {
        let previous = records.last().map_or(0, |record| record.start);
        records.push(parser.record(previous).ok_or_else(damaged)?);
    }
    Ok(records)
}

struct Writer(Vec<u8>);

impl Writer {
    fn numbers(&mut self, numbers: &[i64]) {
        for &number in numbers {
            self.0.extend(Leb128::signed(number).bytes());
        }
    }

    fn claim(&mut self, claim: Claim) {
        let (tag, place, value) = match claim {
            Claim::Original(place, value) => (0, place, value),
            Claim::Copy(place, value) => (1, place, value),
            Claim::Held(place, value) => (2, place, value),
            Claim::Garbage(register) => return self.numbers(&[3, register.into()]),
            Claim::Private(end) => return self.numbers(&[4, end.into()]),
        };
        self.numbers(&[tag]);
        self.place(place);
        self.value(value);
    }

    fn place(&mut self, place: Place) {
        match place {
            Place::Register(number) => self.numbers(&[0, number.into()]),
            Place::Slot(offset) => self.numbers(&[1, offset.into()]),
            Place::Flags => self.numbers(&[2]),
        }
    }

    fn value(&mut self, value: Value) {
        let (tag, place, number) = match value {
            Value::Unknown => return self.numbers(&[0]),
            Value::Constant(number) => return self.numbers(&[1, number as i64]),
            Value::Address(address) => return self.numbers(&[2, address as i64]),
            Value::Original(place, addend) => (3, place, addend),
            Value::Low(place, bits) => (4, place, bits.into()),
            Value::Copy(place, bits) => (5, place, bits.into()),
        };
        self.numbers(&[tag]);
        self.place(place);
        self.numbers(&[number]);
    }
}

struct Parser<'a> {
    rest: EndianSlice<'a, LittleEndian>,
    previous_call: u64,
}

impl Parser<'_> {
    fn number<T: TryFrom<i64>>(&mut self) -> Option<T> {
        self.rest.read_sleb128().ok()?.try_into().ok()
    }

    fn record(&mut self, previous: u64) -> Option<Record> {
        let start = previous.checked_add(self.number().filter(|&step| step > 0)?)?;
        let mut record = Record { start, ..Record::default() };
        for _ in 0..self.number::<usize>()? {
            self.previous_call = self.previous_call.wrapping_add_signed(self.number()?);
            let (address, caller_stack) = (self.previous_call, self.number()?);
            record.calls.push(PendingCall { address, caller_stack, return_address: self.place()? });
        }
        for _ in 0..self.number::<usize>()? {
            record.claims.push(match self.number::<u8>()? {
                0 => Claim::Original(self.place()?, self.value()?),
                1 => Claim::Copy(self.place()?, self.value()?),
                2 => Claim::Held(self.place()?, self.value()?),
                3 => Claim::Garbage(self.number()?),
                4 => Claim::Private(self.number()?),
                _ => return None,
            });
        }
        Some(record)
    }

    fn place(&mut self) -> Option<Place> {
        match self.number::<u8>()? {
            0 => self.number().map(Place::Register),
            1 => self.number().filter(|offset| offset % 8 == 0).map(Place::Slot),
            2 => Some(Place::Flags),
            _ => None,
        }
    }

    fn value(&mut self) -> Option<Value> {
        Some(match self.number::<u8>()? {
            0 => Value::Unknown,
            1 => Value::Constant(self.number::<i64>()? as u64),
            2 => Value::Address(self.number()?),
            3 => Value::Original(self.place()?, self.number()?),
            4 => Value::Low(self.place()?, self.number().filter(|bits| (1..64).contains(bits))?),
            5 => Value::Copy(self.place()?, self.number().filter(|bits| (1..=64).contains(bits))?),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_survive_encoding_and_a_cut_one_is_refused() {
        let call = PendingCall { address: 0x1234, caller_stack: 24, return_address: Place::Slot(16) };
        let claims = vec![
            Claim::Original(Place::Register(0), Value::Constant(u64::MAX)),
            Claim::Original(Place::Register(1), Value::Address(0x2000)),
            Claim::Copy(Place::Register(7), Value::Original(Place::Register(7), 24)),
            Claim::Copy(Place::Register(3), Value::Low(Place::Slot(-8), 32)),
            Claim::Copy(Place::Flags, Value::Unknown),
            Claim::Held(Place::Slot(8), Value::Copy(Place::Register(11), 64)),
            Claim::Garbage(9),
            Claim::Private(-8),
        ];
        let records =
            [Record { start: 5, ..Record::default() }, Record { start: 1 << 33, calls: vec![call], claims }];
        let bytes = encode(&records);
        assert_eq!(decode(&bytes).unwrap(), records);
        for length in 4..bytes.len() {
            assert!(decode(&bytes[..length]).is_err(), "{length}");
        }
    }
}

//! Encodes entries and lists whose final offsets are not known yet.

use std::ops::Range;

use gimli::constants::*;
use gimli::leb128::write::Leb128;
use rustc_hash::FxHashMap;

/// The sections that a new unit adds to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Info,
    Abbreviations,
    Lines,
    Ranges,
    Locations,
}

/// An entry of the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    /// The index of the surveyed unit that refers to it.
    pub unit: u32,
    /// Its offset in its section.
    pub offset: usize,
}

/// What a field of four bytes leads to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Link {
    /// The offset that it holds, within this part of the new unit.
    Own(Part),
    /// The copy of the function at this new address, if it has an entry. Otherwise the field stays.
    Function(u64),
    /// An entry, or what stands for it in the function that is being described.
    Entry(Key),
    /// An entry as it is.
    Origin(Key),
    /// An entry that names a function and has none of its code.
    Abstract(Key),
    /// A base type, as a padded LEB128 offset within the new unit.
    BaseType(Key),
}

/// Bytes with links in them.
#[derive(Clone, Default)]
pub(crate) struct Buffer {
    pub bytes: Vec<u8>,
    pub links: Vec<(usize, Link)>,
}

impl Buffer {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn unsigned(&mut self, value: u64) {
        self.push(Leb128::unsigned(value).bytes());
    }

    pub fn signed(&mut self, value: i64) {
        self.push(Leb128::signed(value).bytes());
    }

    pub fn string(&mut self, text: &[u8]) {
        self.push(text);
        self.bytes.push(0);
    }

    pub fn link(&mut self, link: Link, value: usize) {
        self.links.push((self.len(), link));
        self.push(&(value as u32).to_le_bytes());
    }

    pub fn append(&mut self, other: &Self) {
        let start = self.len();
        self.links.extend(other.links.iter().map(|&(at, link)| (start + at, link)));
        self.push(&other.bytes);
    }

    /// Appends `other` after its length.
    pub fn block(&mut self, other: &Self) {
        self.unsigned(other.len() as u64);
        self.append(other);
    }

    pub fn set(&mut self, at: usize, value: u32) {
        self.bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
    }

    /// Fills in the length field at `at`, for what has been added since.
    pub fn close_length(&mut self, at: usize) {
        self.set(at, (self.len() - at - 4) as u32);
    }
}

/// The tree of entries of a new unit, and its abbreviations.
#[derive(Default)]
pub(crate) struct Entries {
    pub info: Buffer,
    pub abbreviations: Buffer,
    codes: FxHashMap<Vec<u8>, u64>,
    /// The names and forms, and the values, of the next entry's attributes.
    shape: Buffer,
    values: Buffer,
    /// The start and the end of each entry that may yet get children.
    open: Vec<Range<usize>>,
}

impl Entries {
    /// Adds an attribute to the next entry, and returns where its value goes.
    pub fn attribute(&mut self, name: DwAt, form: DwForm) -> &mut Buffer {
        self.shape.unsigned(name.0.into());
        self.shape.unsigned(form.0.into());
        &mut self.values
    }

    /// Writes an entry with the attributes added since the last, and returns its offset in the unit. Entries
    /// are its children until [`close`](Self::close).
    pub fn open(&mut self, tag: DwTag) -> usize {
        let attributes = self.shape.len();
        self.shape.unsigned(tag.0.into());
        if self.codes.is_empty() {
            // No entry has code 1, but a Crystal program finds an abbreviation by its place in the table.
            self.abbreviations.push(&[1, gimli::DW_TAG_lexical_block.0 as u8, 0, 0, 0]);
        }
        // Each shape has two codes, which differ in the lowest bit: without children and with.
        let code = self.codes.get(&self.shape.bytes).copied().unwrap_or_else(|| {
            let code = 2 * (self.codes.len() as u64 + 1);
            for has_children in [0, 1] {
                self.abbreviations.unsigned(code + u64::from(has_children));
                self.abbreviations.unsigned(tag.0.into());
                self.abbreviations.push(&[has_children]);
                self.abbreviations.push(&self.shape.bytes[..attributes]);
                self.abbreviations.push(&[0, 0]);
            }
            self.codes.insert(self.shape.bytes.clone(), code);
            code
        });
        let start = self.info.len();
        self.info.unsigned(code);
        self.info.append(&self.values);
        self.shape.bytes.clear();
        self.values.bytes.clear();
        self.values.links.clear();
        self.open.push(start..self.info.len());
        start
    }

    pub fn close(&mut self) {
        if let Some(entry) = self.open.pop().filter(|entry| entry.end < self.info.len()) {
            self.info.bytes[entry.start] |= 1;
            self.info.push(&[0]);
        }
    }
}

/// Range lists or location lists, for units whose base address is zero.
pub(crate) struct Lists {
    buffer: Buffer,
    version: u16,
}

impl Lists {
    pub fn new(version: u16) -> Self {
        Self { buffer: Buffer::default(), version }
    }

    pub fn buffer(&mut self) -> &mut Buffer {
        &mut self.buffer
    }

    /// Adds a range list and returns its offset.
    pub fn ranges(&mut self, ranges: &[Range<u64>]) -> usize {
        self.list(
            ranges.iter().map(|range| (range.clone(), None)),
            [DW_RLE_base_address.0, DW_RLE_offset_pair.0],
        )
    }

    /// Adds a location list and returns its offset.
    pub fn locations<'e>(
        &mut self,
        entries: impl Iterator<Item = (Range<u64>, &'e Buffer)> + Clone,
    ) -> usize {
        let entries = entries.map(|(range, expression)| (range, Some(expression)));
        self.list(entries, [DW_LLE_base_address.0, DW_LLE_offset_pair.0])
    }

    /// Makes the next list of version 4 independent of its unit's base address, as those of version 5 always are.
    pub fn reset_base(&mut self) -> Option<usize> {
        (self.version < 5).then(|| {
            self.buffer.push([u64::MAX, 0].map(u64::to_le_bytes).as_flattened());
            self.buffer.len() - 16
        })
    }

    fn list<'e>(
        &mut self,
        entries: impl Iterator<Item = (Range<u64>, Option<&'e Buffer>)> + Clone,
        [base_address, offset_pair]: [u8; 2],
    ) -> usize {
        let (buffer, is_modern) = (&mut self.buffer, self.version >= 5);
        if is_modern && buffer.len() == 0 {
            // The length, the version, the sizes of an address and a segment, and no table of offsets.
            buffer.push(&[0, 0, 0, 0, 5, 0, 8, 0, 0, 0, 0, 0]);
        }
        let start = buffer.len();
        let base = entries.clone().map(|entry| entry.0.start).min().unwrap_or(0);
        if is_modern {
            buffer.push(&[base_address]);
            buffer.push(&base.to_le_bytes());
        }
        for (range, expression) in entries {
            if is_modern {
                buffer.push(&[offset_pair]);
                buffer.unsigned(range.start - base);
                buffer.unsigned(range.end - base);
                expression.into_iter().for_each(|it| buffer.block(it));
            } else if expression.is_none_or(|it| it.len() <= u16::MAX.into()) {
                buffer.push([range.start, range.end].map(u64::to_le_bytes).as_flattened());
                if let Some(expression) = expression {
                    buffer.push(&(expression.len() as u16).to_le_bytes());
                    buffer.append(expression);
                }
            }
        }
        buffer.push(if is_modern { &[0] } else { &[0; 16] });
        start
    }

    pub fn finish(mut self) -> Buffer {
        if self.version >= 5 && self.buffer.len() > 0 {
            self.buffer.close_length(0);
        }
        self.buffer
    }
}

//! The encoding of one function, which the stored format and the live file share.
//!
//! Numbers are LEB128. Addresses and block indices are signed, wrapping differences from the
//! likeliest value, so any order can be written and the usual one takes a byte.

use crate::error::check_limit;
use crate::{BlockShape, EdgeCount, Error, FunctionProfile, IndirectCount, Reference, Referent};
use afterlink_elf::Processor;

/// The length of a list is checked against both bounds before anything is allocated for it.
pub(crate) struct ListBounds {
    pub what: &'static str,
    pub max_length: u64,
    pub min_item_size: usize,
}

pub(crate) const FUNCTIONS: ListBounds =
    ListBounds { what: "functions", max_length: 1 << 21, min_item_size: 6 };
const BLOCKS: ListBounds = ListBounds { what: "blocks in a function", max_length: 1 << 20, min_item_size: 7 };
const EDGES: ListBounds = ListBounds { what: "edges in a function", max_length: 1 << 22, min_item_size: 3 };
const TARGETS: ListBounds =
    ListBounds { what: "indirect targets in a function", max_length: 1 << 22, min_item_size: 3 };
const REFERENCES: ListBounds =
    ListBounds { what: "references in a function", max_length: 1 << 22, min_item_size: 2 };

/// Appends values to a buffer.
#[derive(Default)]
pub(crate) struct Encoder(pub Vec<u8>);

impl Encoder {
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub fn number(&mut self, value: u64) {
        leb128::write::unsigned(&mut self.0, value).expect("a vector takes every write");
    }

    fn difference(&mut self, value: u64, base: u64) {
        leb128::write::signed(&mut self.0, value.wrapping_sub(base) as i64)
            .expect("a vector takes every write");
    }

    /// Writes `function`, with its address relative to `base`.
    pub fn function(&mut self, function: &FunctionProfile, base: u64) {
        self.difference(function.address, base);
        self.number(function.name.as_ref().map_or(0, |name| name.len() as u64 + 1));
        self.bytes(function.name.as_deref().unwrap_or_default().as_bytes());

        self.number(function.blocks.len() as u64);
        let mut end = function.address;
        for block in &function.blocks {
            self.difference(block.address, end);
            self.number(block.size.into());
            self.number(block.instructions.into());
            self.bytes(&block.hash.to_le_bytes());
            end = block.end();
        }

        self.number(function.edges.len() as u64);
        let node = |block: Option<u32>| block.map_or(0, |index| u64::from(index) + 1);
        let mut source = 0;
        for edge in &function.edges {
            self.difference(node(edge.from), source);
            source = node(edge.from);
            self.difference(node(edge.to), source);
            self.number(edge.count);
        }

        self.number(function.indirect.len() as u64);
        let mut site = function.address;
        for indirect in &function.indirect {
            self.difference(indirect.site, site);
            site = indirect.site;
            self.number(indirect.target.is_some().into());
            if let Some(target) = indirect.target {
                self.difference(target, site);
            }
            self.number(indirect.count);
        }

        self.number(function.references.len() as u64);
        let mut site = function.address;
        for reference in &function.references {
            self.difference(reference.site, site);
            site = reference.site;
            match reference.to {
                Referent::Computed => self.number(0),
                Referent::Code(target) => {
                    self.number(1);
                    self.difference(target, site);
                }
                Referent::Name(hash) => {
                    self.number(2);
                    self.bytes(&hash.to_le_bytes());
                }
            }
        }
    }
}

/// Takes values from the front of untrusted bytes.
pub(crate) struct Decoder<'a>(pub &'a [u8]);

const BAD_NUMBER: Error = Error::Damaged("a number is cut short or out of range");

impl Decoder<'_> {
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Error::TRUNCATED)?;
        self.0 = rest;
        Ok(*array)
    }

    /// Reads the format's version, and refuses all but `known`.
    pub fn version(&mut self, known: u32) -> Result<(), Error> {
        let version = u32::from_le_bytes(self.array()?);
        if version == known { Ok(()) } else { Err(Error::Version(version)) }
    }

    /// Reads what [`version_for`] gives.
    pub fn processor(&mut self) -> Result<Processor, Error> {
        let version = u32::from_le_bytes(self.array()?);
        let mut known = [Processor::X86_64, Processor::AArch64].into_iter();
        known.find(|&it| version_for(it) == version).ok_or(Error::Version(version))
    }

    pub fn finish(self) -> Result<(), Error> {
        if self.0.is_empty() { Ok(()) } else { Err(Error::Damaged("bytes follow the last function")) }
    }

    fn number<T: TryFrom<u64>>(&mut self) -> Result<T, Error> {
        let value = leb128::read::unsigned(&mut self.0).map_err(|_| BAD_NUMBER)?;
        T::try_from(value).map_err(|_| BAD_NUMBER)
    }

    fn difference(&mut self, base: u64) -> Result<u64, Error> {
        Ok(base.wrapping_add_signed(leb128::read::signed(&mut self.0).map_err(|_| BAD_NUMBER)?))
    }

    pub fn list<T>(
        &mut self,
        bounds: &ListBounds,
        mut item: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let length: usize = self.number()?;
        check_limit(length as u64, bounds.max_length, bounds.what)?;
        if length > self.0.len() / bounds.min_item_size {
            return Err(Error::Damaged("a list is longer than the file"));
        }
        let mut items = Vec::with_capacity(length);
        for _ in 0..length {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Reads what [`Encoder::function`] wrote with the same `base`.
    pub fn function(&mut self, base: u64) -> Result<FunctionProfile, Error> {
        let address = self.difference(base)?;
        let name = self.name()?;
        let blocks = self.blocks(address)?;
        let edges = self.edges(blocks.len())?;
        let indirect = self.indirect(address)?;
        let references = self.references(address)?;
        Ok(FunctionProfile { address, name, blocks, edges, indirect, references })
    }

    fn references(&mut self, mut site: u64) -> Result<Vec<Reference>, Error> {
        // A live file gives the size of each record, which may thus end before this list.
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        self.list(&REFERENCES, |input| {
            site = input.difference(site)?;
            let to = match input.number::<u8>()? {
                0 => Referent::Computed,
                1 => Referent::Code(input.difference(site)?),
                2 => Referent::Name(u32::from_le_bytes(input.array()?)),
                _ => return Err(BAD_NUMBER),
            };
            Ok(Reference { site, to })
        })
    }

    fn name(&mut self) -> Result<Option<String>, Error> {
        let Some(length) = self.number::<usize>()?.checked_sub(1) else { return Ok(None) };
        let bytes = self.0.split_off(..length).ok_or(Error::Damaged("a name is longer than the file"))?;
        let name = str::from_utf8(bytes).map_err(|_| Error::Damaged("a name is not UTF-8"))?;
        Ok(Some(name.to_owned()))
    }

    fn blocks(&mut self, mut end: u64) -> Result<Vec<BlockShape>, Error> {
        self.list(&BLOCKS, |input| {
            let address = input.difference(end)?;
            let size: u32 = input.number()?;
            end = address
                .checked_add(size.into())
                .ok_or(Error::Damaged("a block ends beyond all addresses"))?;
            let instructions = input.number()?;
            Ok(BlockShape { address, size, instructions, hash: u32::from_le_bytes(input.array()?) })
        })
    }

    fn edges(&mut self, block_count: usize) -> Result<Vec<EdgeCount>, Error> {
        let block = |node: u64| {
            if node > block_count as u64 {
                return Err(Error::Damaged("an edge names a block that does not exist"));
            }
            Ok((node as u32).checked_sub(1))
        };
        let mut source = 0;
        self.list(&EDGES, |input| {
            source = input.difference(source)?;
            Ok(EdgeCount {
                from: block(source)?,
                to: block(input.difference(source)?)?,
                count: input.number()?,
            })
        })
    }

    fn indirect(&mut self, mut site: u64) -> Result<Vec<IndirectCount>, Error> {
        self.list(&TARGETS, |input| {
            site = input.difference(site)?;
            let target = match input.number::<u8>()? {
                0 => None,
                1 => Some(input.difference(site)?),
                _ => return Err(BAD_NUMBER),
            };
            Ok(IndirectCount { site, target, count: input.number()? })
        })
    }
}

/// The version of a stored profile or a live file, which also says its processor. The formats are otherwise the same.
pub(crate) fn version_for(processor: Processor) -> u32 {
    match processor {
        Processor::X86_64 => 1,
        Processor::AArch64 => 2,
    }
}

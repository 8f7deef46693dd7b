//! Writes the LSDAs, `.eh_frame` and `.eh_frame_hdr`.
//!
//! Debuggers find `.eh_frame` by name, so one section describes both bodies: the original records at their
//! old offsets, then the copies'. The old section stays only where the program may name it, as static ones do to
//! register it.

use afterlink_elf::map;
use afterlink_elf::unwind::{Encoding, PointerField};
use gimli::leb128::write::Leb128;

use super::Link;
use super::addresses::Addresses;
use crate::Error;
use crate::elf::Image;
use crate::emit::Lsda;
use crate::ir::Target;

/// The version of `.eh_frame_hdr`, then the encodings of its section pointer, count and entries.
const EH_FRAME_HDR_START: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

/// A section whose address is known while it is filled.
struct Section {
    address: u64,
    bytes: Vec<u8>,
}

impl Section {
    fn end(&self) -> u64 {
        self.address + self.bytes.len() as u64
    }

    fn push_pointer(&mut self, encoding: Encoding, target: u64) -> Result<(), Error> {
        let offset = self.bytes.len() as u32;
        self.bytes.resize(self.bytes.len() + encoding.size(), 0);
        self.set_pointer(0, PointerField { offset, encoding, target })
    }

    /// Stores a pointer of a table that starts at `table` within the section.
    fn set_pointer(&mut self, table: usize, field: PointerField) -> Result<(), Error> {
        let offset = table + field.offset as usize;
        field
            .encoding
            .write(&mut self.bytes[offset..], self.address + offset as u64, field.target)
            .ok_or(Error::OutOfReach)
    }
}

pub(super) fn write(link: &Link, addresses: &Addresses, image: &mut Image) -> Result<(), Error> {
    let original = &link.program.binary.unwind;
    let frames = || {
        let fragments = link.fragments(addresses);
        fragments.flat_map(|(copy, fragment, address)| {
            fragment.frames.iter().map(move |frame| (copy, frame, address.0))
        })
    };

    // An offset of zero means no landing pad, so a base that is stated lies below all code.
    let below_code = link.program.regions.first().map_or(0, |region| region.range.start).saturating_sub(1);
    let mut exceptions = Section { address: image.next_address(4), bytes: Vec::new() };
    let mut tables = Vec::new();
    for (copy, frame, fragment) in frames() {
        let resolve = |target| addresses.resolve(copy, target).0;
        let table = frame.lsda.as_ref().map(|lsda| {
            let start = fragment + u64::from(frame.code.start);
            let pad_base = if lsda.format.pad_base.is_some() { below_code } else { start };
            push_lsda(&mut exceptions, lsda, pad_base, resolve)
        });
        tables.push(table.transpose()?.unwrap_or(0));
    }
    image.add(map::EXCEPTION_SECTION, 4, &exceptions.bytes);

    let mut records = Section { address: image.next_address(8), bytes: original.records.to_vec() };
    original.pointers().try_for_each(|field| records.set_pointer(0, field))?;
    let searchable = original.fdes.iter().filter(|fde| !fde.range.is_empty());
    let mut index: Vec<(u64, u64)> =
        searchable.map(|fde| (fde.range.start, records.address + u64::from(fde.offset))).collect();
    for ((_, frame, fragment), table) in frames().zip(tables) {
        let (cie, start, offset) =
            (&original.cies[frame.cie as usize], fragment + u64::from(frame.code.start), records.bytes.len());
        index.push((start, records.end()));
        records.bytes.extend([0; 4]);
        records.bytes.extend((offset as u32 + 4 - cie.offset).to_le_bytes());
        records.push_pointer(cie.address_encoding, start)?;
        records.bytes.extend(&(frame.code.len() as u64).to_le_bytes()[..cie.address_encoding.size()]);
        if cie.entry.augmentation().is_some() {
            records.bytes.push(cie.exception_encoding.map_or(0, Encoding::size) as u8);
            cie.exception_encoding.map(|encoding| records.push_pointer(encoding, table)).transpose()?;
        }
        records.bytes.extend(&frame.program);
        records
            .bytes
            .resize(offset + (records.bytes.len() - offset).next_multiple_of(4), gimli::DW_CFA_nop.0);
        let length = (records.bytes.len() - offset - 4) as u32;
        records.bytes[offset..][..4].copy_from_slice(&length.to_le_bytes());
    }
    records.bytes.extend([0; 4]);
    image.add(".eh_frame", 8, &records.bytes);

    let address = image.next_address(4);
    let mut search = Vec::new();
    search.extend(EH_FRAME_HDR_START);
    search.extend(distance(address + 4, records.address)?);
    search.extend((index.len() as u32).to_le_bytes());
    for (start, record) in index {
        search.extend([distance(address, start)?, distance(address, record)?].as_flattened());
    }
    image.add_search_table(&search);
    Ok(())
}

/// Returns the table's address.
fn push_lsda(
    section: &mut Section,
    lsda: &Lsda,
    pad_base: u64,
    resolve: impl Fn(Target) -> u64,
) -> Result<u64, Error> {
    let format = lsda.format;
    let mut sites = Vec::<u8>::new();
    for site in &lsda.sites {
        let pad = site.landing_pad.map_or(0, |pad| resolve(pad).wrapping_sub(pad_base));
        for offset in [site.code.start.into(), site.code.len() as u64, pad] {
            format.sites.write(&mut sites, offset).ok_or(Error::OutOfReach)?;
        }
        sites.extend(Leb128::unsigned(site.action).bytes());
    }
    let sites_length = Leb128::unsigned(sites.len() as u64);

    let address = section.end();
    section.bytes.push(format.pad_base.map_or(gimli::DW_EH_PE_omit.0, Encoding::byte));
    if let Some(encoding) = format.pad_base {
        section.push_pointer(encoding, pad_base)?;
    }
    section.bytes.push(format.types.map_or(gimli::DW_EH_PE_omit.0, Encoding::byte));
    if format.types.is_some() {
        let distance = 1 + sites_length.len() + sites.len() + lsda.type_base;
        section.bytes.extend(Leb128::unsigned(distance as u64).bytes());
    }
    section.bytes.push(format.sites.byte());
    section.bytes.extend(sites_length.bytes());
    section.bytes.extend(sites);
    let tail = section.bytes.len();
    section.bytes.extend(&lsda.tail);
    lsda.pointers.iter().try_for_each(|&field| section.set_pointer(tail, field))?;
    Ok(address)
}

/// The 32-bit field that leads from `from` to `to`.
fn distance(from: u64, to: u64) -> Result<[u8; 4], Error> {
    i32::try_from(to.wrapping_sub(from) as i64).map(i32::to_le_bytes).map_err(|_| Error::OutOfReach)
}

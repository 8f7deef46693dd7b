//! Unwind tables: the records of `.eh_frame`, the CFI rows that they give, and exception tables.

mod augmentations;
mod call_sites;
mod cfi_writer;
mod exceptions;
mod pointer;
mod rules;
mod runtimes;

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, Reader, UnwindSection};
use object::elf;

pub use self::call_sites::{CallSite, SiteEncoding};
pub use self::cfi_writer::CfiWriter;
pub use self::exceptions::{Action, ExceptionTable, TableFormat, TypeTable};
pub use self::pointer::{Encoding, PointerField};
pub use self::rules::{Cfa, FrameRule, Row, Saved};
use crate::address_index::AddressIndex;
use crate::limits::Budget;
use crate::{Binary, Error, Machine};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// The length and id fields that open each record.
pub const RECORD_HEADER_SIZE: usize = 8;

/// The start-up files that come before `crtbegin.o`, which marks its place among the records, have fewer.
const MAX_LANDMARKS: usize = 10;

/// A common information entry: what a group of [`Fde`]s shares.
pub struct Cie<'a> {
    /// Its offset in the section.
    pub offset: u32,
    /// The routine that interprets its functions' exception tables.
    pub personality: Option<PointerField>,
    /// How its FDEs store code addresses.
    pub address_encoding: Encoding,
    /// How its FDEs point to exception tables, if they have that field.
    pub exception_encoding: Option<Encoding>,
    /// One bit for each letter of its augmentation that says something of the frame, and has no data.
    pub marks: u8,
    /// The entry as gimli reads it.
    pub entry: gimli::CommonInformationEntry<Slice<'a>, usize>,
}

/// A frame description entry: the unwind record of one range of code.
#[derive(Clone, Debug)]
pub struct Fde {
    /// The code that it covers.
    pub range: Range<u64>,
    /// Its offset in the section.
    pub offset: u32,
    /// Its index in [`UnwindTable::cies`].
    pub cie: u32,
    /// Its exception table, unless that is absent or null.
    pub exceptions: Option<PointerField>,
}

/// The contents of `.eh_frame`; empty if there is none.
pub struct UnwindTable<'a> {
    /// The section's address.
    pub address: u64,
    /// All records, without the terminator.
    pub records: &'a [u8],
    /// The same as gimli can read them.
    readable: &'a [u8],
    /// The CIEs, by rising offset.
    pub cies: Vec<Cie<'a>>,
    /// The FDEs, by rising address. Empty and overlapping ones are kept.
    pub fdes: Vec<Fde>,
    /// Where they start.
    starts: AddressIndex,
    /// Where exception tables start, by rising address.
    tables: Vec<u64>,
    /// See [`Self::is_landmark`].
    landmarks: Vec<u64>,
    /// The addresses of `.eh_frame_hdr`.
    search_table: Range<u64>,
    evidence: runtimes::Evidence,
    machine: &'static Machine,
}

impl<'a> UnwindTable<'a> {
    pub(crate) fn empty(machine: &'static Machine) -> Self {
        let (cies, fdes, starts, tables, landmarks, search_table, evidence) = Default::default();
        Self {
            address: 0,
            records: &[],
            readable: &[],
            cies,
            fdes,
            starts,
            tables,
            landmarks,
            search_table,
            evidence,
            machine,
        }
    }

    pub(crate) fn read(binary: &Binary<'a>) -> Result<Self, Error> {
        let found = binary
            .sections
            .iter()
            .find(|it| it.name == b".eh_frame" && it.is_loaded() && !it.data.is_empty());
        let mut table = Self::empty(binary.machine);
        if let Some(section) = found {
            (table.address, table.records) = (section.header.sh_addr, section.data);
            table.readable = augmentations::without_marks(section.data, binary.machine);
        }
        let (section, bases) = table.section();
        let mut entries = section.entries(&bases);
        let mut end = 0;
        if let Some(section) = binary.section(".eh_frame_hdr") {
            table.landmarks.push(section.header.sh_addr);
            table.search_table = section.range();
        }
        while let Some(entry) = entries.next()? {
            if table.landmarks.len() < MAX_LANDMARKS {
                table.landmarks.push(table.address + end as u64);
            }
            end = match entry {
                CieOrFde::Cie(entry) => {
                    let end = entry.offset() + 4 + entry.entry_len();
                    table.cies.push(table.read_cie(entry).ok_or_else(odd_record)?);
                    end
                }
                CieOrFde::Fde(entry) => {
                    table
                        .fdes
                        .push(table.read_fde(entry.offset(), entry.cie_offset().0).ok_or_else(odd_record)?);
                    entry.offset() + 4 + entry.entry_len()
                }
            };
        }
        table.records = &table.records[..end];
        table.fdes.sort_by_key(|fde| (fde.range.start, fde.range.end));
        table.starts = AddressIndex::new(table.fdes.iter().map(|fde| fde.range.start).collect());
        table.tables = table.fdes.iter().filter_map(|fde| Some(fde.exceptions?.target)).collect();
        table.tables.sort_unstable();
        // Records of discarded code are left to overlap at address zero.
        let code =
            binary.code_sections().first().map_or(0, |section| section.header.sh_addr)..binary.contents().end;
        let live = table.fdes.iter().filter(|fde| code.contains(&fde.range.start));
        let mut budget = Budget::new(0, 4, binary.bytes.len());
        live.map(|fde| ((fde.range.end - fde.range.start) as usize).min(binary.bytes.len()))
            .try_for_each(|size| budget.spend(size))
            .ok_or_else(|| Error::damaged("its unwind records cover the same code many times over"))?;
        // Such a record would come to describe a copy.
        if table.fdes.iter().any(|fde| !fde.range.is_empty() && fde.range.start >= binary.image().end) {
            return Err(Error::damaged("an unwind record describes code that is not in the file"));
        }
        if searchable_count(binary) > table.fdes.len() {
            return Err(Error::Unsupported(
                "some unwind records lie outside .eh_frame; link the program again with another linker"
                    .into(),
            ));
        }
        Ok(table)
    }

    fn section(&self) -> (EhFrame<Slice<'a>>, BaseAddresses) {
        let mut section = EhFrame::new(self.readable, LittleEndian);
        section.set_address_size(8);
        section.set_vendor(self.machine.vendor);
        (section, BaseAddresses::default().set_eh_frame(self.address))
    }

    /// What follows the header of the record at `offset`. The 64-bit format gives `None`.
    fn body(&self, offset: usize) -> Option<Slice<'a>> {
        let length = u32::from_le_bytes(*self.records.get(offset..)?.first_chunk()?) as usize;
        Some(Slice::new(self.records.get(offset + RECORD_HEADER_SIZE..offset + 4 + length)?, LittleEndian))
    }

    fn read_field(&self, reader: &mut Slice<'a>, encoding: Encoding) -> Option<PointerField> {
        let offset = reader.offset_from(Slice::new(self.records, LittleEndian));
        let target =
            encoding.read(reader.split(encoding.size()).ok()?.slice(), self.address + offset as u64)?;
        Some(PointerField { offset: offset as u32, encoding, target })
    }

    /// Moving the table takes the position of each pointer, which gimli does not report.
    fn read_cie(&self, entry: gimli::CommonInformationEntry<Slice<'a>, usize>) -> Option<Cie<'a>> {
        let mut reader = self.body(entry.offset())?;
        reader.skip(1).ok()?;
        let augmentation = reader.read_null_terminated_slice().ok()?;
        let mut personality = None;
        if let Some((encoding, _)) = entry.personality_with_encoding() {
            // The two alignment factors, the return column and the augmentation's length.
            (0..4).try_for_each(|_| reader.skip_leb128()).ok()?;
            let before = augmentation.iter().take_while(|&&letter| letter != b'P');
            reader.skip(before.filter(|letter| b"LR".contains(letter)).count() + 1).ok()?;
            personality = Some(self.read_field(&mut reader, Encoding::new(encoding)?)?);
        }
        Some(Cie {
            offset: entry.offset() as u32,
            marks: augmentations::marks(&augmentation),
            personality,
            address_encoding: Encoding::new(entry.fde_address_encoding().unwrap_or(gimli::DW_EH_PE_absptr))?,
            exception_encoding: match entry.lsda_encoding() {
                Some(gimli::DW_EH_PE_omit) | None => None,
                Some(encoding) => Some(Encoding::new(encoding)?),
            },
            entry,
        })
    }

    fn read_fde(&self, offset: usize, cie_offset: usize) -> Option<Fde> {
        let index = self.cies.binary_search_by_key(&cie_offset, |cie| cie.offset as usize).ok()?;
        let cie = &self.cies[index];
        let mut reader = self.body(offset)?;
        let start = self.read_field(&mut reader, cie.address_encoding)?.target;
        let length = reader.read_uint(cie.address_encoding.size().min(reader.len()).max(1)).ok()?;
        let mut exceptions = None;
        if let Some(encoding) = cie.exception_encoding {
            reader.skip_leb128().ok()?;
            exceptions = Some(self.read_field(&mut reader, encoding)?).filter(|field| field.target != 0);
        }
        Some(Fde {
            range: start..start.saturating_add(length),
            offset: offset as u32,
            cie: index as u32,
            exceptions,
        })
    }

    /// Where the next exception table after the one at `address` starts.
    fn table_after(&self, address: u64) -> u64 {
        self.tables.get(self.tables.partition_point(|&start| start <= address)).copied().unwrap_or(u64::MAX)
    }

    /// Whether a linker may give a program `address` to find its unwind tables by: it is the start of the search table,
    /// or of one of the first records. Any other number that lies within the tables does so by chance.
    #[inline]
    pub fn is_landmark(&self, address: u64) -> bool {
        self.landmarks.contains(&address)
    }

    /// Whether `number` lies within the tables, far from any address that a program may find them by.
    #[inline]
    pub fn holds_by_chance(&self, number: u64) -> bool {
        const NEAR: u64 = 64;
        let is_inside = self.search_table.contains(&number)
            || number.wrapping_sub(self.address) < self.records.len() as u64;
        is_inside && self.landmarks.iter().all(|landmark| landmark.abs_diff(number) > NEAR)
    }

    /// The CIE that `fde` belongs to.
    pub fn cie(&self, fde: &Fde) -> &Cie<'a> {
        &self.cies[fde.cie as usize]
    }

    /// The FDE that an unwinder would pick for `address`.
    pub fn fde_at(&self, address: u64) -> Option<&Fde> {
        self.fdes[..self.starts.count_up_to(address)].last().filter(|fde| fde.range.contains(&address))
    }

    /// Whether an FDE starts within `range`.
    #[inline]
    pub fn has_start_in(&self, range: Range<u64>) -> bool {
        range
            .end
            .checked_sub(1)
            .and_then(|last| self.starts.last_up_to(last))
            .is_some_and(|it| it >= range.start)
    }

    /// Whether an FDE starts at `address`.
    #[inline]
    pub fn has_start_at(&self, address: u64) -> bool {
        self.starts.last_up_to(address) == Some(address)
    }

    /// Every pointer in the records.
    pub fn pointers(&self) -> impl Iterator<Item = PointerField> {
        let in_fdes = self.fdes.iter().flat_map(|fde| {
            let offset = fde.offset + RECORD_HEADER_SIZE as u32;
            let start =
                PointerField { offset, encoding: self.cie(fde).address_encoding, target: fde.range.start };
            [Some(start), fde.exceptions]
        });
        self.cies.iter().map(|cie| cie.personality).chain(in_fdes).flatten()
    }
}

fn odd_record() -> Error {
    Error::Unsupported("an unwind record has a form that no compiler writes; build the file again".into())
}

/// How many FDEs the search table lists.
fn searchable_count(binary: &Binary) -> usize {
    let count = |segment: &crate::file::ProgramHeader| {
        let bases = BaseAddresses::default().set_eh_frame_hdr(segment.p_vaddr);
        let header =
            EhFrameHdr::new(binary.bytes_from(segment.p_vaddr), LittleEndian).parse(&bases, 8).ok()?;
        Some(header.table()?.iter(&bases).size_hint().0)
    };
    binary.segments.iter().find(|segment| segment.p_type == elf::PT_GNU_EH_FRAME).and_then(count).unwrap_or(0)
}

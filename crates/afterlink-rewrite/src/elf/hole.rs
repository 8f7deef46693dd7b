//! Takes tables of the input out of the file where the output's repeat all that they say: the unwind tables, and
//! relocations that are packed.
//!
//! Their addresses are left unmapped, and what follows them in the file moves up by whole pages.
//!
//! ```text
//! input    | .rodata  .eh_frame_hdr  .eh_frame  .gcc_except_table | .data |
//! output   | .rodata | .gcc_except_table | .data | copies | .eh_frame  .eh_frame_hdr |
//! ```

use std::ops::Range;

use afterlink_analysis::Program;
use afterlink_elf::Binary;
use afterlink_elf::file::{ProgramHeader, Section};
use object::{LittleEndian as LE, elf, pod};

use super::{Image, huge_pages, interpreter};

/// Fewer pages are not worth one more mapping.
const MIN_PAGES: u64 = 4;

/// Addresses that the output does not map.
#[derive(Clone, Debug)]
pub(super) struct Hole {
    pub addresses: Range<u64>,
    /// The index of the loaded segment that holds them.
    load: usize,
    /// The file offsets that are left out.
    pub offsets: Range<u64>,
}

impl Hole {
    /// The place of the unwind tables, if they can go.
    pub fn of_unwind_tables(program: &Program) -> Option<Self> {
        Self::around(
            program,
            program.binary.section(".eh_frame").filter(|it| it.is_loaded())?,
            is_unwind_table,
        )
    }

    /// The place of `table` and of its neighbours that `go`, if only headers lead there, and nothing depends on offsets
    /// in the file.
    pub fn around(program: &Program, table: &Section, go: impl Fn(&Section) -> bool) -> Option<Self> {
        let binary = program.binary;
        let (addresses, page) = (free_space(binary, table, go)?, binary.machine.page_size);
        let (load, segment) = binary.loads().iter().enumerate().rfind(|it| it.1.p_vaddr < addresses.start)?;
        let start = segment.p_offset + (addresses.start - segment.p_vaddr);
        // What moves keeps its offset modulo its alignment.
        let moving = binary.loads()[load..].iter().skip(usize::from(addresses.end == end_of(segment)));
        let alignment = moving.map(|it| it.p_align.max(huge_pages::stride(binary, it))).fold(page, u64::max);
        let size = (addresses.end - addresses.start) / alignment * alignment;

        let is_plain = size >= MIN_PAGES * page
            && alignment.is_power_of_two()
            && addresses.end <= end_of(segment)
            && segment.p_filesz == segment.p_memsz
            && segment.p_flags.0 & elf::PF_W.0 == 0
            && binary.loads().is_sorted_by(|a, b| a.p_offset + a.p_filesz <= b.p_offset)
            && binary.unexplained_end().is_none()
            && binary.is_described(start..binary.bytes.len() as u64)
            && !interpreter::may_be_interpreter(binary);
        (is_plain && !is_named(program, &addresses)).then_some(Self {
            addresses,
            load,
            offsets: start..start + size,
        })
    }

    /// Whether its segment goes on behind it, and so becomes two.
    pub fn splits(&self, binary: &Binary) -> bool {
        self.addresses.end < end_of(&binary.loads()[self.load])
    }
}

/// About how many bytes an output spends on repeating the unwind tables of its input.
pub(crate) fn repeated_unwind_size(program: &Program) -> u64 {
    let sections = program.binary.sections.iter().filter(|it| is_unwind_table(it));
    let size: u64 = sections.map(|it| it.data.len() as u64).sum();
    size.saturating_sub(
        Hole::of_unwind_tables(program).map_or(0, |hole| hole.offsets.end - hole.offsets.start),
    )
}

fn end_of(segment: &ProgramHeader) -> u64 {
    segment.p_vaddr + segment.p_filesz
}

fn is_unwind_table(section: &Section) -> bool {
    section.name == b".eh_frame" || section.name == b".eh_frame_hdr"
}

/// The addresses around `table` in its segment that no section needs but those that `go`.
fn free_space(binary: &Binary, table: &Section, go: impl Fn(&Section) -> bool) -> Option<Range<u64>> {
    let records = table.range();
    let segment = binary.loads().iter().rfind(|it| it.p_vaddr <= records.start)?;
    let (mut start, mut end) = (segment.p_vaddr, end_of(segment));
    for section in binary.sections.iter().filter(|it| it.is_loaded() && !go(it)) {
        let range = section.range();
        if range.start <= records.start {
            start = start.max(range.end);
        } else if !section.data.is_empty() {
            end = end.min(range.start);
        }
    }
    (start < end).then_some(start..end)
}

/// Whether anything but the header of the search table may lead into `addresses`.
fn is_named(program: &Program, addresses: &Range<u64>) -> bool {
    let binary = program.binary;
    let overlaps = |it: &ProgramHeader| {
        it.p_vaddr < addresses.end && addresses.start < it.p_vaddr.saturating_add(it.p_memsz)
    };
    let tables = binary.sections.iter().filter(|it| it.header.sh_type == elf::SHT_DYNSYM);
    let mut symbols =
        tables.filter_map(|it| pod::slice_from_all_bytes::<elf::Sym64<LE>>(it.data).ok()).flatten();
    // A static program at a fixed address registers its records.
    binary.fixed_address && binary.segments.iter().all(|it| it.p_type != elf::PT_INTERP)
        || binary
            .segments
            .iter()
            .any(|it| ![elf::PT_LOAD, elf::PT_GNU_EH_FRAME].contains(&it.p_type) && overlaps(it))
        || binary.unwind.pointers().any(|field| addresses.contains(&field.target))
        || symbols.any(|it| it.st_type() != elf::STT_TLS && addresses.contains(&it.st_value.get(LE)))
        || !binary.relocations_in(addresses.clone()).is_empty()
        || program.refers_to_data(addresses.clone())
        || program.points_to_tables(addresses.clone())
}

impl Image<'_> {
    /// Makes the headers describe a file without `hole`. The new unwind tables will get the old ones' section headers.
    /// Of several holes, the highest must come first.
    pub(super) fn close(&mut self, hole: &Hole) {
        let Hole { addresses, offsets, .. } = hole;
        let whole = self.loads[hole.load].clone();
        let size = addresses.start - whole.p_vaddr;
        (self.loads[hole.load].p_filesz, self.loads[hole.load].p_memsz) = (size, size);
        if addresses.end < end_of(&whole) {
            let skipped = addresses.end - whole.p_vaddr;
            let rest = ProgramHeader {
                p_offset: whole.p_offset + skipped,
                p_vaddr: addresses.end,
                p_paddr: whole.p_paddr.wrapping_add(skipped),
                p_filesz: whole.p_filesz - skipped,
                p_memsz: whole.p_memsz - skipped,
                ..whole
            };
            self.loads.insert(hole.load + 1, rest);
        }
        let segments = self.loads.iter_mut().chain(&mut self.others).map(|it| &mut it.p_offset);
        for offset in segments.chain(self.sections.iter_mut().map(|it| &mut it.header.sh_offset)) {
            *offset -= (*offset).clamp(offsets.start, offsets.end) - offsets.start;
        }
        for (index, section) in self.binary.sections.iter().enumerate() {
            if is_unwind_table(section) && addresses.contains(&section.header.sh_addr) {
                self.sections[index].name = section.name.into();
                self.vacant.push(index);
            }
        }
    }
}

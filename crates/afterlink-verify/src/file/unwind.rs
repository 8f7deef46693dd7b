//! The unwind table as a whole: the old records, the extent of the new ones, and the search table.
//!
//! What the new records say is checked with the pieces that they cover.

use afterlink_elf::Binary;
use afterlink_elf::unwind::{Encoding, ExceptionTable, Fde, PointerField};
use gimli::{DW_EH_PE_datarel, DW_EH_PE_pcrel, DW_EH_PE_sdata4, DW_EH_PE_udata4};
use object::elf;

use crate::fault::{Fault, Problem, require};
use crate::isa::Isa;
use crate::pieces::Pieces;
use crate::processor::{Instruction, Processor};

/// The version and the three encodings that open a search table: the only form that every unwinder searches.
const SEARCH_FORMAT: [u8; 4] =
    [1, DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0, DW_EH_PE_udata4.0, DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0];

pub fn check(input: &Binary, output: &Binary) -> Result<(), Fault> {
    keeps_old_records(input, output).ok_or(Problem::OldRecords.in_file())?;
    require(output.fixed_address || output.unwind.pointers().all(is_movable), Problem::Absolute.in_file())?;
    let mut floor = input.image().end;
    for fde in output.unwind.fdes.iter().filter(|fde| fde.offset as usize >= input.unwind.records.len()) {
        require(fde.range.start >= floor, Problem::NewRecord.at(fde.range.start))?;
        // The input's CIEs hold the only encodings that its unwinder is known to read.
        let cie = output.unwind.cie(fde).offset as usize;
        require(cie < input.unwind.records.len(), Problem::NewCie.at(fde.range.start))?;
        require(
            output.fixed_address || has_movable_table(output, fde),
            Problem::Absolute.at(fde.range.start),
        )?;
        floor = fde.range.end;
    }
    let nothing_to_find = output.unwind.fdes.iter().all(|fde| fde.range.is_empty());
    require(nothing_to_find || lists_every_record(output).is_some(), Problem::SearchTable.in_file())
}

/// The unwinder enters a landing pad by an indirect jump, for which a file may demand a marker.
pub fn check_landing_pads<I: Isa>(output: &Binary, pieces: &Pieces) -> Vec<Fault> {
    let (mut code, mut faults) = (I::Processor::new(output), Vec::new());
    let new = output
        .unwind
        .fdes
        .iter()
        .filter(|fde| output.enforces_landing_markers() && pieces.code.contains(&fde.range.start));
    for table in new.filter_map(|fde| ExceptionTable::read(output, fde)) {
        for pad in table.sites.iter().filter_map(|site| site.landing_pad) {
            if let Some(piece) = pieces.containing(pad).filter(|_| !code.decode(pad).admits_indirect_jumps())
            {
                faults.push(Problem::Unmarked.between(pad, pieces.culprit(piece)));
            }
        }
    }
    faults
}

/// Whether the pointer is right at any load address. Nothing relocates the new tables.
fn is_movable(field: PointerField) -> bool {
    field.target == 0 || field.encoding.is_relative()
}

fn has_movable_table(output: &Binary, fde: &Fde) -> bool {
    ExceptionTable::read(output, fde).is_none_or(|table| {
        table.format.pad_base.is_none_or(Encoding::is_relative) && table.pointers().all(is_movable)
    })
}

fn keeps_old_records(input: &Binary, output: &Binary) -> Option<()> {
    let mut wanted = input.unwind.records.to_vec();
    for field in input.unwind.pointers() {
        let address = output.unwind.address + u64::from(field.offset);
        field.encoding.write(wanted.get_mut(field.offset as usize..)?, address, field.target)?;
    }
    output.unwind.records.starts_with(&wanted).then_some(())
}

fn lists_every_record(output: &Binary) -> Option<()> {
    let mut segments = output.segments.iter().filter(|segment| segment.p_type == elf::PT_GNU_EH_FRAME);
    let segment = segments.next().filter(|_| segments.next().is_none())?;
    let base = segment.p_vaddr;
    let bytes = output.bytes_in(base..base.checked_add(segment.p_memsz)?)?;
    let ([format, records, count], rest) = bytes.as_chunks::<4>().0.split_first_chunk()?;
    let resolve = |field: &[u8; 4]| base.wrapping_add_signed(i32::from_le_bytes(*field).into());
    if *format != SEARCH_FORMAT || resolve(records).wrapping_add(4) != output.unwind.address {
        return None;
    }
    let mut entries = rest.as_chunks::<2>().0.get(..u32::from_le_bytes(*count) as usize)?.iter().peekable();
    let filled: Vec<&Fde> = output.unwind.fdes.iter().filter(|fde| !fde.range.is_empty()).collect();
    for group in filled.chunk_by(|a, b| a.range.start == b.range.start) {
        let is_in_group = |[start, record]: &&[[u8; 4]; 2]| {
            resolve(start) == group[0].range.start
                && group.iter().any(|fde| resolve(record) == output.unwind.address + u64::from(fde.offset))
        };
        entries.next_if(is_in_group)?;
        while entries.next_if(is_in_group).is_some() {}
    }
    entries.next().is_none().then_some(())
}

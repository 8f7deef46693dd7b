//! Bytes of the input that no header accounts for, and that the program may read from its own file.

use std::borrow::Cow;
use std::ops::Range;

use afterlink_elf::Binary;
use object::{LittleEndian as LE, elf};

use super::headers::table_size;
use crate::fault::{Fault, Problem, require};

/// Linkers and `patchelf` pad with these, or with traps.
const PADDING: [u8; 3] = [0, b'X', b'Z'];
const SECTION_TABLE_ALIGNMENT: u64 = 8;

/// `overwritten` holds the addresses that the output's headers take.
pub fn check(input: &Binary, output: &Binary, overwritten: &Range<u64>) -> Result<(), Fault> {
    let is_kept = |gap: &Range<u64>| bytes(input, gap) == bytes(output, gap);
    let is_padding = |gap: &Range<u64>| {
        bytes(input, gap).iter().all(|byte| PADDING.contains(byte) || *byte == input.machine.code_filler)
    };
    let (between, payload) = gaps(input, true);
    require(between.iter().all(|gap| is_padding(gap) || is_kept(gap)), Problem::Unexplained.in_file())?;

    // Loaded bytes are compared by address, but for those under the new headers.
    let first = &input.loads()[0];
    let offset = |address: u64| address.saturating_sub(first.p_vaddr).min(first.p_filesz) + first.p_offset;
    let (start, end) = (offset(overwritten.start), offset(overwritten.end));
    let all_padding =
        gaps(input, false).0.iter().all(|gap| is_padding(&(gap.start.max(start)..gap.end.min(end))));
    require(all_padding, Problem::Unexplained.in_file())?;

    if payload.is_empty() {
        return require(gaps(output, true).1.is_empty(), Problem::Payload.in_file());
    }
    // A reader may come by an offset, from the end of the file, or from the end of the section headers.
    let copy = (output.bytes.len() as u64).saturating_sub(payload.end - payload.start);
    let follows_table =
        section_table(input).end == payload.start && payload.start.is_multiple_of(SECTION_TABLE_ALIGNMENT);
    let is_found = is_kept(&payload)
        && output.bytes.ends_with(&moved(bytes(input, &payload), payload.start, copy))
        && copy % input.machine.page_size == payload.start % input.machine.page_size
        && (!follows_table || section_table(output).end == copy);
    require(is_found, Problem::Payload.in_file())
}

/// `payload` as it must read at offset `to`. A ZIP archive whose end record finds its directory by an offset from the
/// start of the file must still find it directly before that record.
fn moved(payload: &[u8], from: u64, to: u64) -> Cow<'_, [u8]> {
    for (comment, record) in payload.array_windows::<22>().rev().take(1 << 16).enumerate() {
        let number = |at: Range<usize>| record[at].iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
        if !record.starts_with(b"PK\x05\x06") || number(20..22) != comment as u64 {
            continue;
        }
        let place = payload.len() - comment - record.len();
        if let Some(directory) = (place as u64).checked_sub(number(12..16))
            && number(16..20) == from + directory
            && let Ok(offset) = u32::try_from(to + directory)
        {
            return [&payload[..place + 16], &offset.to_le_bytes(), &payload[place + 20..]].concat().into();
        }
        break;
    }
    payload.into()
}

fn bytes<'a>(binary: &Binary<'a>, offsets: &Range<u64>) -> &'a [u8] {
    binary.bytes.get(offsets.start as usize..offsets.end as usize).unwrap_or_default()
}

fn section_table(binary: &Binary) -> Range<u64> {
    let start = binary.header.e_shoff.get(LE);
    start..start + (binary.sections.len() * size_of::<elf::SectionHeader64<LE>>()) as u64
}

/// The file offsets between the headers, the sections and perhaps the loaded segments, and those after them all.
fn gaps(binary: &Binary, with_loads: bool) -> (Vec<Range<u64>>, Range<u64>) {
    let mut taken = vec![(binary.header.e_phoff.get(LE), table_size(binary))];
    taken.push((section_table(binary).start, section_table(binary).end - section_table(binary).start));
    taken.extend(binary.sections.iter().map(|it| (it.header.sh_offset, it.data.len() as u64)));
    taken.extend(binary.loads().iter().filter(|_| with_loads).map(|it| (it.p_offset, it.p_filesz)));
    taken.sort_unstable();
    let (mut between, mut end) = (Vec::new(), size_of::<elf::FileHeader64<LE>>() as u64);
    for (offset, size) in taken.into_iter().filter(|&(_, size)| size > 0) {
        if end < offset {
            between.push(end..offset);
        }
        end = end.max(offset + size);
    }
    (between, end..binary.bytes.len() as u64)
}

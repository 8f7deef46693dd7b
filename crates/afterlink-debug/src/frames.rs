//! Extends `.debug_frame` to the copies of functions that have no other unwind information.

use std::ops::Range;

use afterlink_elf::file::write::Rope;
use afterlink_elf::unwind::{CfiWriter, FrameRule};
use afterlink_elf::{Binary, Machine};
use gimli::{BaseAddresses, CieOrFde, DW_CFA_nop, DebugFrame, SectionId, UnwindContext, UnwindSection};

use crate::Slice;
use crate::container::Container;
use crate::describe::Copies;
use crate::encode::Buffer;
use crate::error::Result;

/// The data alignment factor of the new CIE. It divides the offsets of every old one.
const DATA_FACTOR: i64 = -1;

/// New code that has one rule.
struct Span<'a> {
    code: Range<u64>,
    /// The offset of the original's FDE.
    fde: usize,
    rule: FrameRule<'a>,
}

/// The section's name and new contents, if it changes.
pub(crate) fn extend<'a>(
    container: &'a Container,
    output: &Binary,
    copies: &Copies,
) -> Result<Option<(&'static str, Rope<'a>)>> {
    let old = container.slice(SectionId::DebugFrame, false)?;
    let spans = spans(old, output, copies)?;
    if spans.is_empty() {
        return Ok(None);
    }
    let mut new = Buffer::default();
    add_cie(&mut new, output.machine);
    for run in spans.chunk_by(|a, b| a.code.end == b.code.start && a.fde == b.fde) {
        add_fde(&mut new, old.len(), run);
    }
    Ok(Some((SectionId::DebugFrame.name(), vec![old.slice().into(), new.bytes.into()])))
}

/// The rules that the section `old` gives to new code, by rising address.
fn spans<'a>(old: Slice<'a>, output: &Binary, copies: &Copies) -> Result<Vec<Span<'a>>> {
    let (mut section, bases, mut context) =
        (DebugFrame::from(old), BaseAddresses::default(), UnwindContext::new());
    section.set_vendor(output.machine.vendor);
    let uncovered = |range| {
        let code = copies.mappings.within(range).map(|mapping| mapping.new);
        code.filter(|code| !code.is_empty() && output.unwind.fde_at(code.start).is_none())
    };
    let (mut records, mut spans) = (section.entries(&bases), Vec::new());
    while let Some(record) = records.next()? {
        let CieOrFde::Fde(record) = record else { continue };
        let fde = record.parse(DebugFrame::cie_from_offset)?;
        if fde.initial_address() <= 1 || uncovered(fde.initial_address()..fde.end_address()).next().is_none()
        {
            continue;
        }
        let mut rows = fde.rows(&section, &bases, &mut context)?;
        while let Some(row) = rows.next_row()? {
            // No rule is better than a wrong one.
            let Some(rule) = FrameRule::from_row(row, old.slice(), output.machine) else { continue };
            for code in uncovered(row.start_address()..row.end_address()) {
                spans.push(Span { code, fde: fde.offset(), rule: rule.clone() });
            }
        }
    }
    spans.sort_by_key(|span| span.code.start);
    Ok(spans)
}

/// Appends a CIE that has no rules.
fn add_cie(out: &mut Buffer, machine: &Machine) {
    add_record(out, u32::MAX, |out| {
        // The version, no augmentation, and the code alignment factor.
        out.push(&[1, 0, 1]);
        out.signed(DATA_FACTOR);
        out.push(&[machine.return_address as u8]);
    });
}

/// Appends the FDE for a `run` of adjacent spans, whose CIE has the offset `cie`.
fn add_fde(out: &mut Buffer, cie: usize, run: &[Span]) {
    let (start, end) = (run[0].code.start, run[run.len() - 1].code.end);
    let mut writer = CfiWriter::new(0, 1, DATA_FACTOR);
    for span in run {
        writer.set_rule((span.code.start - start) as u32, span.rule.cfa, &span.rule);
    }
    add_record(out, cie as u32, |out| {
        out.push([start, end - start].map(u64::to_le_bytes).as_flattened());
        out.push(&writer.finish());
    });
}

/// Appends a record: its length, `id`, what `fill` adds, and padding to the size of an address.
fn add_record(out: &mut Buffer, id: u32, fill: impl FnOnce(&mut Buffer)) {
    let start = out.len();
    out.push([0, id].map(u32::to_le_bytes).as_flattened());
    fill(out);
    out.bytes.resize(out.len().next_multiple_of(size_of::<u64>()), DW_CFA_nop.0);
    out.close_length(start);
}

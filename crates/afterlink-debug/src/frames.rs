//! Extends `.debug_frame` to the copies of functions that have no other unwind information.

use afterlink_elf::Binary;
use afterlink_elf::file::write::Rope;
use gimli::write::{self, Address, CallFrameInstruction as Instruction, EndianVec, Expression, Writer};
use gimli::{BaseAddresses, CfaRule, CieOrFde, DebugFrame, LittleEndian, RegisterRule, SectionId};
use gimli::{UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow, X86_64};

use crate::Slice;
use crate::container::Container;
use crate::describe::Copies;
use crate::error::{Result, Trouble};

/// The section's name and new contents, if it changes.
pub(crate) fn extend(
    container: &Container,
    output: &Binary,
    copies: &Copies,
) -> Result<Option<(&'static str, Rope<'static>)>> {
    let old = container.slice(SectionId::DebugFrame, false)?;
    let (section, bases, mut context) =
        (DebugFrame::from(old), BaseAddresses::default(), UnwindContext::new());
    let (mut records, mut rules) = (section.entries(&bases), Vec::new());
    while let Some(record) = records.next()? {
        let CieOrFde::Fde(record) = record else { continue };
        let fde = record.parse(DebugFrame::cie_from_offset)?;
        let images =
            |range| copies.images.within(range).filter(|it| output.unwind.fde_at(it.new.start).is_none());
        if fde.initial_address() <= 1 || images(fde.initial_address()..fde.end_address()).next().is_none() {
            continue;
        }
        let mut rows = fde.rows(&section, &bases, &mut context)?;
        while let Some(row) = rows.next_row()? {
            let rule = restate(row, &section)?;
            let placed = images(row.start_address()..row.end_address()).filter(|it| !it.new.is_empty());
            rules.extend(placed.map(|image| (image.new, fde.offset(), rule.clone())));
        }
    }
    if rules.is_empty() {
        return Ok(None);
    }
    rules.sort_by_key(|rule| rule.0.start);

    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 1 };
    let mut table = write::FrameTable::default();
    let cie = table.add_cie(write::CommonInformationEntry::new(encoding, 1, -1, X86_64::RA));
    for run in rules.chunk_by(|a, b| a.0.end == b.0.start && a.1 == b.1) {
        let (start, end) = (run[0].0.start, run[run.len() - 1].0.end);
        let mut fde = write::FrameDescriptionEntry::new(Address::Constant(start), (end - start) as u32);
        for (same, index) in run.chunk_by(|a, b| a.2 == b.2).zip(0..) {
            // Each row is stated in full, on top of the empty one.
            let reset = (index > 0)
                .then_some(Instruction::RestoreState)
                .into_iter()
                .chain([Instruction::RememberState]);
            let offset = (same[0].0.start - start) as u32;
            reset
                .chain(same[0].2.iter().cloned())
                .for_each(|instruction| fde.add_instruction(offset, instruction));
        }
        table.add_fde(cie, fde);
    }
    // The old records come first, so that the new ones get the right offsets.
    let mut new = write::DebugFrame(EndianVec::new(LittleEndian));
    let written = new.write(&old).and_then(|()| table.write_debug_frame(&mut new));
    written.map_err(|_| Trouble::Unsupported("a frame rule cannot be written"))?;
    Ok(Some((SectionId::DebugFrame.name(), vec![new.0.into_vec().into()])))
}

/// The instructions that lead from the empty row to `row`.
fn restate(row: &UnwindTableRow<usize>, section: &DebugFrame<Slice>) -> Result<Vec<Instruction>> {
    let expression = |it: &UnwindExpression<usize>| it.get(section).map(|it| Expression::raw(it.0.to_vec()));
    let mut instructions = vec![match row.cfa() {
        &CfaRule::RegisterAndOffset { register, offset } => Instruction::Cfa(register, offset as i32),
        CfaRule::Expression(it) => Instruction::CfaExpression(expression(it)?),
    }];
    for &(register, ref rule) in row.registers() {
        instructions.push(match *rule {
            RegisterRule::SameValue => Instruction::SameValue(register),
            RegisterRule::Offset(offset) => Instruction::Offset(register, offset as i32),
            RegisterRule::ValOffset(offset) => Instruction::ValOffset(register, offset as i32),
            RegisterRule::Register(other) => Instruction::Register(register, other),
            RegisterRule::Expression(ref it) => Instruction::Expression(register, expression(it)?),
            RegisterRule::ValExpression(ref it) => Instruction::ValExpression(register, expression(it)?),
            _ => Instruction::Undefined(register),
        });
    }
    Ok(instructions)
}

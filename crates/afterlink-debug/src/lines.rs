//! Line programs: their rows, and how to write rows out again.

use gimli::constants::*;
use gimli::{ColumnType, IncompleteLineProgram, LineEncoding};

use crate::Slice;
use crate::encode::Buffer;
use crate::error::Result;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Row {
    pub address: u64,
    pub file: u32,
    pub line: u32,
    pub column: u32,
    pub discriminator: u32,
    pub is_statement: bool,
    pub ends_prologue: bool,
    pub begins_epilogue: bool,
    pub ends_sequence: bool,
}

impl Row {
    /// The same place in the source, with none of the marks that hold only for the row's first instruction.
    pub fn continued(self) -> Self {
        Self { is_statement: false, ends_prologue: false, begins_epilogue: false, ..self }
    }
}

pub(crate) fn read(program: IncompleteLineProgram<Slice>) -> Result<Vec<Row>> {
    let (mut reader, mut rows) = (program.rows(), Vec::new());
    while let Some((_, row)) = reader.next_row()? {
        rows.push(Row {
            address: row.address(),
            file: row.file_index() as u32,
            line: row.line().map_or(0, |line| line.get() as u32),
            column: if let ColumnType::Column(column) = row.column() { column.get() as u32 } else { 0 },
            discriminator: row.discriminator() as u32,
            is_statement: row.is_stmt(),
            ends_prologue: row.prologue_end(),
            begins_epilogue: row.epilogue_begin(),
            ends_sequence: row.end_sequence(),
        });
    }
    Ok(rows)
}

/// Appends the instructions for `rows` to a program whose header has this `encoding` and `opcode_base`.
pub(crate) fn write(out: &mut Buffer, rows: &[Row], encoding: LineEncoding, opcode_base: u8) {
    let mut previous = None;
    for row in rows {
        let last = previous.unwrap_or_else(|| {
            extended(out, DW_LNE_set_address, &row.address.to_le_bytes());
            Row {
                address: row.address,
                file: 1,
                line: 1,
                is_statement: encoding.default_is_stmt,
                ..Row::default()
            }
        });
        let mut standard = |opcode: DwLns, is_needed: bool, operand: Option<u64>| {
            if is_needed {
                out.push(&[opcode.0]);
                operand.into_iter().for_each(|operand| out.unsigned(operand));
            }
        };
        let mut advance = row.address.saturating_sub(last.address);
        if row.ends_sequence {
            standard(DW_LNS_advance_pc, advance > 0, Some(advance));
            extended(out, DW_LNE_end_sequence, &[]);
            previous = None;
            continue;
        }
        standard(DW_LNS_set_file, row.file != last.file, Some(row.file.into()));
        standard(DW_LNS_set_column, row.column != last.column, Some(row.column.into()));
        standard(DW_LNS_negate_stmt, row.is_statement != last.is_statement, None);
        standard(DW_LNS_set_prologue_end, row.ends_prologue, None);
        standard(DW_LNS_set_epilogue_begin, row.begins_epilogue, None);
        let special = |lines: i64, advance: u64| {
            let lines = u8::try_from(lines - i64::from(encoding.line_base))
                .ok()
                .filter(|&it| it < encoding.line_range)?;
            u8::try_from(advance)
                .ok()?
                .checked_mul(encoding.line_range)?
                .checked_add(lines)?
                .checked_add(opcode_base)
        };
        let mut lines = i64::from(row.line) - i64::from(last.line);
        if special(lines, 0).is_none() {
            out.push(&[DW_LNS_advance_line.0]);
            out.signed(std::mem::take(&mut lines));
        }
        if special(lines, advance).is_none() {
            out.push(&[DW_LNS_advance_pc.0]);
            out.unsigned(std::mem::take(&mut advance));
        }
        if row.discriminator != 0 {
            let operand = gimli::leb128::write::Leb128::unsigned(row.discriminator.into());
            extended(out, DW_LNE_set_discriminator, operand.bytes());
        }
        out.push(&[special(lines, advance).unwrap_or(DW_LNS_copy.0)]);
        previous = Some(*row);
    }
}

fn extended(out: &mut Buffer, opcode: DwLne, operand: &[u8]) {
    out.push(&[0, operand.len() as u8 + 1, opcode.0]);
    out.push(operand);
}

/// A whole line program. Its first directory and its first file are the unit's own, which version 4 leaves unsaid.
pub(crate) fn program(version: u16, directories: &[Vec<u8>], files: &[(u64, &[u8])], rows: &[Row]) -> Buffer {
    const OPERAND_COUNTS: [u8; 12] = [0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1];
    const OPCODE_BASE: u8 = OPERAND_COUNTS.len() as u8 + 1;
    let (encoding, is_modern, mut out) = (LineEncoding::default(), version >= 5, Buffer::default());
    out.push(&[0, 0, 0, 0, version as u8, 0]);
    // The sizes of an address and a segment.
    out.push(if is_modern { &[8, 0] } else { &[] });
    let header_length = out.len();
    out.push(&[0; 4]);
    out.push(&[encoding.minimum_instruction_length, encoding.maximum_operations_per_instruction]);
    out.push(&[encoding.default_is_stmt.into(), encoding.line_base as u8, encoding.line_range, OPCODE_BASE]);
    out.push(&OPERAND_COUNTS);
    if is_modern {
        let (path, index) = (DW_LNCT_path.0 as u8, DW_LNCT_directory_index.0 as u8);
        out.push(&[1, path, DW_FORM_string.0 as u8]);
        out.unsigned(directories.len() as u64);
        directories.iter().for_each(|directory| out.string(directory));
        out.push(&[2, path, DW_FORM_string.0 as u8, index, DW_FORM_udata.0 as u8]);
        out.unsigned(files.len() as u64);
    } else {
        directories[1..].iter().for_each(|directory| out.string(directory));
        out.push(&[0]);
    }
    for &(directory, name) in &files[usize::from(!is_modern)..] {
        out.string(name);
        out.unsigned(directory);
        // No time and no size.
        out.push(if is_modern { &[] } else { &[0, 0] });
    }
    out.push(if is_modern { &[] } else { &[0] });
    out.close_length(header_length);
    write(&mut out, rows, encoding, OPCODE_BASE);
    out.close_length(0);
    out
}

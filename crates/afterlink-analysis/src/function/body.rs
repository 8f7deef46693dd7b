//! Decodes a function's regions, with their CFI rows and exception tables.

use std::ops::Range;

use afterlink_arch::Instruction;

use super::Function;
use crate::program::{FunctionExtent, Region};
use crate::{PinReason, Program};
use afterlink_elf::Binary;
use afterlink_elf::limits::MAX_FUNCTION_SIZE;
use afterlink_elf::unwind::{CallSite, ExceptionTable, Fde, FrameRule, Row};

/// How much of an exception table's tail any function may have, however small it is.
const FREE_TAIL_BYTES: u64 = 4096;

/// One region of a function.
pub struct Part<'a> {
    /// The region.
    pub region: &'a Region,
    /// Its bytes.
    pub bytes: &'a [u8],
    /// Its instructions in [`Function::instructions`].
    pub instructions: Range<u32>,
    /// Its unwind entry.
    pub fde: Option<&'a Fde>,
    /// Its CFI rows; none without an unwind entry.
    pub rows: Vec<Row<'a>>,
    /// Its exception table.
    pub exceptions: Option<ExceptionTable<'a>>,
    /// For each 32 bytes: a bit where an instruction starts, and the index of the first such.
    starts: Vec<(u32, u32)>,
}

impl<'a> Part<'a> {
    /// The index of the row that covers `address`; zero if there are none.
    pub fn row_at(&self, address: u64) -> usize {
        self.rows.partition_point(|row| row.start <= address).saturating_sub(1)
    }

    /// The CFI row at `address`.
    pub fn rule_at(&self, address: u64) -> Option<&FrameRule<'a>> {
        self.rows.get(self.row_at(address)).map(|row| &row.rule)
    }

    /// The call sites of its exception table.
    pub fn call_sites(&self) -> &[CallSite] {
        self.exceptions.as_ref().map_or(&[], |table| &table.sites)
    }

    /// The bytes of one of its instructions.
    pub fn bytes_of(&self, instruction: &Instruction) -> &'a [u8] {
        &self.bytes[(instruction.address() - self.region.range.start) as usize..][..instruction.size()]
    }
}

/// Returns the function with its parts and instructions, but no blocks yet.
pub(super) fn decode<'a>(
    program: &'a Program<'a>,
    extent: &FunctionExtent,
) -> Result<Function<'a>, PinReason> {
    if extent.size > MAX_FUNCTION_SIZE {
        return Err(PinReason::TooLarge);
    }
    let binary = program.binary;
    let mut instructions: Vec<Instruction> = Vec::new();
    let mut parts = Vec::with_capacity(extent.regions.len());
    for region in extent.regions.iter().map(|&index| &program.regions[index as usize]) {
        let bytes = binary.bytes_in(region.range.clone()).ok_or(PinReason::Undecodable)?;
        let first = instructions.len();
        instructions.reserve(bytes.len() / 3);
        program.arch.decode(bytes, region.range.start).append_to(&mut instructions);
        add_second_readings(program, bytes, &mut instructions, first);
        if !instructions[first..].iter().all(|it| it.is_movable()) {
            return Err(PinReason::Undecodable);
        }
        let fde = region.fde.map(|index| &binary.unwind.fdes[index as usize]);
        let rows =
            fde.map_or(Some(Vec::new()), |fde| binary.unwind.rows(fde)).ok_or(PinReason::OddUnwindEntry)?;
        let step = fde.map_or(1, |fde| binary.unwind.cie(fde).entry.code_alignment_factor());
        if !program.abi.instruction_alignment.is_multiple_of(step)
            || rows.iter().any(|row| row.rule.depends_on_address())
        {
            return Err(PinReason::OddUnwindEntry);
        }
        let exceptions = match fde {
            Some(fde) if fde.exceptions.is_some() => Some(movable_table(binary, fde)?),
            _ => None,
        };
        parts.push(Part {
            region,
            bytes,
            instructions: first as u32..instructions.len() as u32,
            fde,
            rows,
            exceptions,
            starts: index_starts(region, &instructions, first),
        });
    }
    let function = Function {
        program,
        parts,
        instructions,
        blocks: Vec::new(),
        tables: Vec::new(),
        entries: Vec::new(),
        open_junction: None,
        computes_with_labels: false,
    };
    function.check_unwind_boundaries()?;
    Ok(function)
}

/// Puts its second reading after each instruction from `first` on whose prefix a branch skips. They lie in `bytes`.
fn add_second_readings(program: &Program, bytes: &[u8], instructions: &mut Vec<Instruction>, first: usize) {
    let (mut readings, mut offset) = (Vec::new(), 0);
    for ([branch, next], index) in instructions[first..].array_windows().zip(first + 1..) {
        offset += branch.size();
        if branch.branch_target().is_some_and(|target| next.address() < target && target < next.end()) {
            readings
                .extend(program.arch.without_prefix(branch, next, &bytes[offset..]).map(|it| (index, it)));
        }
    }
    if !readings.is_empty() {
        let (all, mut readings) = (instructions.split_off(first), readings.into_iter().peekable());
        for (instruction, index) in all.into_iter().zip(first..) {
            instructions.push(instruction);
            instructions.extend(readings.next_if(|it| it.0 == index).map(|it| it.1));
        }
    }
}

/// [`Part::starts`] for `region`, which has the `instructions` from `first` on.
fn index_starts(region: &Region, instructions: &[Instruction], first: usize) -> Vec<(u32, u32)> {
    let mut starts = vec![(0, 0); (region.range.end - region.range.start).div_ceil(32) as usize];
    for index in (first..instructions.len()).rev() {
        let offset = (instructions[index].address() - region.range.start) as usize;
        starts[offset / 32] = (starts[offset / 32].0 | 1 << (offset % 32), index as u32);
    }
    starts
}

/// The exception table of `fde`, if a copy can have one that means the same.
fn movable_table<'a>(binary: &Binary<'a>, fde: &Fde) -> Result<ExceptionTable<'a>, PinReason> {
    let table = ExceptionTable::read(binary, fde).ok_or(PinReason::OddExceptionTable)?;
    // Each copy repeats the tail, which many functions may share.
    let is_modest = table.tail.len() as u64 <= FREE_TAIL_BYTES + 16 * (fde.range.end - fde.range.start);
    let mut pads = table.sites.iter().filter_map(|site| site.landing_pad);
    if !is_modest || (table.format.pad_base.is_none() && pads.any(|pad| !fde.range.contains(&pad))) {
        return Err(PinReason::OddExceptionTable);
    }
    if binary.compares_exception_tables(fde) && table.may_catch() {
        return Err(PinReason::ComparedExceptionTable);
    }
    Ok(table)
}

impl Function<'_> {
    /// The index of the part that holds `address`.
    pub fn part_index(&self, address: u64) -> Option<usize> {
        if self.parts[0].region.range.contains(&address) {
            return Some(0);
        }
        // All parts but the first are in address order.
        let index = self.parts[1..].partition_point(|part| part.region.range.start <= address);
        self.parts[index].region.range.contains(&address).then_some(index)
    }

    /// The index of the instruction that starts at `address`.
    pub fn instruction_at(&self, address: u64) -> Option<usize> {
        let part = &self.parts[self.part_index(address)?];
        let offset = (address - part.region.range.start) as usize;
        let ((bits, first), bit) = (part.starts[offset / 32], 1 << (offset % 32));
        (bits & bit != 0).then(|| (first + (bits & (bit - 1)).count_ones()) as usize)
    }

    /// Unwinders look a call up by its last byte. A copy gives each instruction the rule and handler of its
    /// first, so the two must agree.
    fn check_unwind_boundaries(&self) -> Result<(), PinReason> {
        for part in &self.parts {
            let body = &self.instructions[part.instructions.start as usize..part.instructions.end as usize];
            let splits_call = |address: u64| {
                if self.instruction_at(address).is_some() {
                    return false;
                }
                let instruction = &body[body.partition_point(|it| it.address() <= address).saturating_sub(1)];
                instruction.address() < address
                    && address < instruction.end()
                    && instruction.control().is_call()
            };
            if part.rows.iter().any(|row| splits_call(row.start)) {
                return Err(PinReason::OddUnwindEntry);
            }
            if part
                .call_sites()
                .iter()
                .any(|site| splits_call(site.range.start) || splits_call(site.range.end))
            {
                return Err(PinReason::OddExceptionTable);
            }
        }
        Ok(())
    }
}

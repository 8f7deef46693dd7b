//! CFI rows: how to find the caller's registers from one instruction.

use std::cell::RefCell;

use gimli::{CfaRule, EhFrameOffset, RegisterRule, UnwindContext, UnwindExpression, UnwindSection};
use smallvec::SmallVec;

use super::{Fde, UnwindTable};
use crate::Machine;
use crate::limits::Budget;

/// The most registers that one rule may describe, and its longest expression. Each row repeats them.
const MAX_REGISTERS: usize = 40;
const MAX_EXPRESSION: usize = 64;
/// The most instructions that may come before a program's first row. That row is looked up for each jump.
const MAX_PRELUDE: usize = 256;
/// The longest CIE whose program is run, since that happens again for each of its FDEs. Zig pads with longer ones.
const MAX_CIE_SIZE: usize = 260;
/// The most memory that the rows of one FDE may take.
const MAX_ROW_BYTES: usize = 128 << 20;

/// How to compute the canonical frame address: the caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cfa<'a> {
    /// A DWARF register plus an offset.
    Register(u16, i64),
    /// A DWARF expression.
    Expression(&'a [u8]),
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved<'a> {
    /// Lost.
    Undefined,
    /// Still in the register.
    Unchanged,
    /// In memory at this offset from the frame address.
    At(i64),
    /// Equal to the frame address plus this offset.
    Offset(i64),
    /// In another register.
    InRegister(u16),
    /// In memory at the address that this expression computes.
    AtExpression(&'a [u8]),
    /// Equal to this expression.
    Expression(&'a [u8]),
    /// The register is none, and the rule says that the return address is signed.
    Signed,
}

/// All that an unwinder knows about one instruction's frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameRule<'a> {
    /// The frame address.
    pub cfa: Cfa<'a>,
    /// The registers that have a rule, by rising DWARF number.
    pub registers: SmallVec<[(u16, Saved<'a>); 7]>,
    /// Bytes of outgoing arguments that the unwinder pops before it enters a landing pad.
    pub args_size: u64,
    /// What the register numbers mean.
    pub machine: &'static Machine,
}

impl<'a> FrameRule<'a> {
    /// The rule of `row`, whose expressions lie in `section`. Returns `None` if it is too large, or of an unknown kind.
    pub fn from_row(
        row: &gimli::UnwindTableRow<usize>,
        section: &'a [u8],
        machine: &'static Machine,
    ) -> Option<Self> {
        let bytes = |it: UnwindExpression<usize>| {
            section.get(it.offset..it.offset + it.length).filter(|_| it.length <= MAX_EXPRESSION)
        };
        let mut registers = SmallVec::new();
        for (register, rule) in row.registers() {
            let saved = match *rule {
                RegisterRule::Undefined => Saved::Undefined,
                RegisterRule::SameValue => Saved::Unchanged,
                RegisterRule::Offset(offset) => Saved::At(offset),
                RegisterRule::ValOffset(offset) => Saved::Offset(offset),
                RegisterRule::Register(other) => Saved::InRegister(other.0),
                RegisterRule::Expression(expression) => Saved::AtExpression(bytes(expression)?),
                RegisterRule::ValExpression(expression) => Saved::Expression(bytes(expression)?),
                // Only the instruction that toggles the signing state makes a constant.
                RegisterRule::Constant(0) => continue,
                RegisterRule::Constant(_) => Saved::Signed,
                RegisterRule::Architectural => return None,
            };
            registers.push((register.0, saved));
        }
        registers.sort_unstable_by_key(|&(number, _)| number);
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Cfa::Register(register.0, offset),
            CfaRule::Expression(expression) => Cfa::Expression(bytes(expression)?),
        };
        (registers.len() <= MAX_REGISTERS).then(|| Self {
            cfa,
            registers,
            args_size: row.saved_args_size(),
            machine,
        })
    }

    /// The rule for `register`, if it has one.
    pub fn saved(&self, register: u16) -> Option<Saved<'a>> {
        self.registers.iter().find(|(number, _)| *number == register).map(|&(_, saved)| saved)
    }

    /// Whether an unwinder takes the return address from the register where a call leaves it.
    pub fn reads_link_register(&self) -> bool {
        self.machine.call_depth == 0
            && matches!(self.saved(self.machine.return_address), None | Some(Saved::Unchanged))
    }

    /// Gives `register` this rule.
    pub fn set(&mut self, register: u16, saved: Saved<'a>) {
        match self.registers.binary_search_by_key(&register, |&(number, _)| number) {
            Ok(index) => self.registers[index].1 = saved,
            Err(index) => self.registers.insert(index, (register, saved)),
        }
    }

    /// Whether the stack is as a call leaves it, with nothing pushed since.
    pub fn is_frameless(&self) -> bool {
        self.cfa == Cfa::Register(self.machine.stack_pointer, self.machine.call_depth)
    }

    /// Whether an expression may read the program counter, and so means something else in a copy.
    pub fn depends_on_address(&self) -> bool {
        self.expressions_may_read(self.machine.program_counter)
    }

    /// Whether a larger offset in the CFA is all that it takes to describe a lowered stack pointer.
    ///
    /// A CFA below the stack pointer is a slip in hand-written CFI: it names memory that added code would overwrite.
    pub fn can_follow_stack_pointer(&self) -> bool {
        let stack_pointer = self.machine.stack_pointer;
        !matches!(self.cfa, Cfa::Register(register, ..0) if register == stack_pointer)
            && !self.expressions_may_read(stack_pointer)
    }

    fn expressions_may_read(&self, wanted: u16) -> bool {
        let in_registers = self.registers.iter().filter_map(|(_, saved)| match *saved {
            Saved::AtExpression(bytes) | Saved::Expression(bytes) => Some(bytes),
            _ => None,
        });
        let in_cfa = if let Cfa::Expression(bytes) = self.cfa { Some(bytes) } else { None };
        in_registers.chain(in_cfa).any(|bytes| {
            let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
            let mut operations =
                gimli::Expression(super::Slice::new(bytes, gimli::LittleEndian)).operations(encoding);
            std::iter::from_fn(|| operations.next().transpose()).any(|operation| match operation {
                Ok(gimli::Operation::RegisterOffset { register, .. }) => register.0 == wanted,
                // GCC's encoded address is among the operations that gimli refuses.
                other => other.is_err(),
            })
        })
    }
}

/// A rule, in force from `start` until the next row.
#[derive(Clone, Debug)]
pub struct Row<'a> {
    /// The first address that it covers.
    pub start: u64,
    /// The rule.
    pub rule: FrameRule<'a>,
}

thread_local! {
    /// Tens of kilobytes: too much to allocate for each function.
    static CONTEXT: RefCell<UnwindContext<usize>> = RefCell::default();
}

impl<'a> UnwindTable<'a> {
    /// Runs the program of `fde`. The first row starts at the FDE's start. Returns `None` if it is malformed.
    pub fn rows(&self, fde: &Fde) -> Option<Vec<Row<'a>>> {
        self.leading_rows(fde, usize::MAX)
    }

    /// The rule at the first address of `fde`.
    pub fn first_rule(&self, fde: &Fde) -> Option<FrameRule<'a>> {
        self.leading_rows(fde, 1)?.pop().map(|row| row.rule)
    }

    /// Whether `fde` starts as a call leaves the stack, and saves no register but the return address and those of
    /// `set`, which has a bit for each DWARF number.
    pub fn is_function_saving_only(&self, fde: &Fde, set: u128) -> bool {
        let set = set | 1 << self.machine.return_address;
        let is_listed = |&(number, saved): &(u16, Saved)| {
            saved == Saved::Signed || set.checked_shr(number.into()).is_some_and(|it| it & 1 != 0)
        };
        self.rows(fde).is_some_and(|rows| {
            rows[0].rule.is_frameless() && rows.iter().flat_map(|row| &row.rule.registers).all(is_listed)
        })
    }

    fn leading_rows(&self, fde: &Fde, limit: usize) -> Option<Vec<Row<'a>>> {
        if self.cie(fde).entry.entry_len() > MAX_CIE_SIZE {
            return None;
        }
        let (section, bases) = self.section();
        let offset = EhFrameOffset(fde.offset as usize);
        let entry =
            section.fde_from_offset(&bases, offset, |_, _, _| Ok(self.cie(fde).entry.clone())).ok()?;
        if entry.entry_len() > MAX_PRELUDE {
            let mut program = entry.instructions(&section, &bases);
            let mut prelude = std::iter::from_fn(|| program.next().transpose()).take(MAX_PRELUDE);
            let advances = |it| matches!(it, Ok(gimli::CallFrameInstruction::AdvanceLoc { delta: 1.. }));
            prelude.any(advances).then_some(())?;
        }
        let mut memory = Budget::new(MAX_ROW_BYTES, 0, 0);
        CONTEXT.with_borrow_mut(|context| {
            let mut table = entry.rows(&section, &bases, context).ok()?;
            let mut rows = Vec::with_capacity((entry.entry_len() / 3).min(limit).min(1024));
            while rows.len() < limit
                && let Some(row) = table.next_row().ok()?
            {
                if row.start_address() < row.end_address().min(fde.range.end) {
                    let rule = FrameRule::from_row(row, self.records, self.machine)?;
                    memory.spend(size_of::<Row>() + size_of_val(&rule.registers[..]))?;
                    rows.push(Row { start: row.start_address(), rule });
                }
            }
            if rows.iter().any(|row| row.rule.args_size != 0) {
                set_args_sizes(&mut rows, entry.instructions(&section, &bases), &self.cie(fde).entry)?;
            }
            (rows.first()?.start == fde.range.start).then_some(rows)
        })
    }
}

/// gimli restores the argument size along with a remembered state. libgcc does not, and GCC relies on that.
fn set_args_sizes(
    rows: &mut [Row],
    mut program: gimli::CallFrameInstructionIter<super::Slice>,
    cie: &gimli::CommonInformationEntry<super::Slice, usize>,
) -> Option<()> {
    let (mut address, mut args_size) = (rows.first()?.start, 0);
    for row in rows {
        while address <= row.start
            && let Some(instruction) = program.next().ok()?
        {
            match instruction {
                gimli::CallFrameInstruction::ArgsSize { size } => args_size = size,
                gimli::CallFrameInstruction::AdvanceLoc { delta } => {
                    address = address.checked_add(cie.code_alignment_factor().checked_mul(delta.into())?)?;
                }
                gimli::CallFrameInstruction::SetLoc { address: next } => address = next,
                _ => {}
            }
        }
        row.rule.args_size = args_size;
    }
    Some(())
}

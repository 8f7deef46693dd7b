//! Every way in which the input may refer to an address.

use afterlink_elf::file::{Section, Stored};
use afterlink_elf::unwind::ExceptionTable;
use afterlink_elf::{AddressSet, Binary};
use iced_x86::{Code, Instruction, Mnemonic, Register};
use object::{LittleEndian as LE, elf};
use rayon::prelude::*;

use crate::context::Context;
use crate::decode::Shape;

/// The registers in which a function is mostly given a buffer.
pub const POINTER_ARGUMENTS: [Register; 3] = [Register::RDI, Register::RSI, Register::RDX];

/// Sets of input addresses.
pub struct References {
    /// Where control may arrive: branch targets, taken addresses, symbols and landing pads. It is complete only
    /// within patches.
    pub reached: AddressSet,
    /// Values that look like addresses, and may be anything.
    pub guessed: AddressSet,
    /// The bytes of code that RIP-relative operands read or write.
    pub read: AddressSet,
    /// The targets of all RIP-relative operands, and the absolute addresses of notes.
    pub named: AddressSet,
    /// Static probes.
    pub probes: AddressSet,
    /// The targets of `lea`, where a table of offsets may start.
    pub taken: AddressSet,
    /// The targets of direct calls.
    pub called: AddressSet,
    /// The instructions that make an address of code one of [`POINTER_ARGUMENTS`].
    pub passes_code: AddressSet,
    /// The instructions that make `PROT_READ | PROT_EXEC`, with or without `PROT_WRITE`, a third argument.
    pub asks_execution: AddressSet,
    /// From the first byte of code to the last.
    code: std::ops::Range<u64>,
    /// The notes that the program headers may have displaced.
    notes: std::ops::Range<u64>,
    fixed_address: bool,
}

impl References {
    pub fn new(input: &Binary) -> Self {
        let sections = input.code_sections();
        let code =
            sections.first().zip(sections.last()).map_or(0..0, |(a, z)| a.range().start..z.range().end);
        Self {
            reached: AddressSet::new(code.clone()),
            guessed: AddressSet::new(code.clone()),
            read: AddressSet::new(code.clone()),
            probes: AddressSet::new(code.clone()),
            called: AddressSet::new(code.clone()),
            passes_code: AddressSet::new(code.clone()),
            asks_execution: AddressSet::new(code.clone()),
            named: AddressSet::new(input.contents()),
            taken: AddressSet::new(input.contents()),
            code,
            notes: input.first_notes(),
            fixed_address: input.fixed_address,
        }
    }

    /// Adds what one instruction refers to.
    #[inline]
    pub fn add_instruction(&self, instruction: &Instruction) {
        if let Some(target) = instruction.direct_target() {
            self.reached.insert(target);
            if instruction.is_near_call() {
                self.called.insert(target);
            }
        } else if instruction.code() == Code::Mov_r32_imm32 {
            if instruction.op0_register() == Register::EDX && matches!(instruction.immediate32(), 5 | 7) {
                self.asks_execution.insert(instruction.ip());
            }
        } else if instruction.is_ip_rel_memory_operand() {
            let target = instruction.ip_rel_memory_address();
            self.named.insert(target);
            if instruction.mnemonic() == Mnemonic::Lea {
                self.reached.insert(target);
                self.taken.insert(target);
                if POINTER_ARGUMENTS.contains(&instruction.op0_register()) && self.code.contains(&target) {
                    self.passes_code.insert(instruction.ip());
                }
            } else if self.code.contains(&target) && !instruction.is_idle() {
                let size = instruction.memory_size().size().max(1) as u64;
                (target..target + size).for_each(|address| self.read.insert(address));
            }
        }
        if self.fixed_address {
            let immediate = match instruction.code() {
                Code::Mov_r32_imm32 | Code::Mov_rm32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r64_imm64 => {
                    Some(instruction.immediate(1))
                }
                Code::Pushq_imm32 => Some(instruction.immediate(0)),
                _ => None,
            };
            immediate.into_iter().for_each(|address| self.guessed.insert(address));
            let displacement =
                (instruction.memory_displ_size() >= 4).then(|| instruction.memory_displacement64());
            for address in immediate.into_iter().chain(displacement).filter(|it| self.notes.contains(it)) {
                self.named.insert(address);
            }
        }
    }

    /// Adds what the headers and the data refer to. All instructions must have been added.
    pub fn add_data(&self, context: &Context) {
        let input = context.input;
        self.reached.insert(input.header.e_entry.get(LE));
        input.symbols.iter().for_each(|symbol| self.reached.insert(symbol.address));
        input.probes().for_each(|(address, _)| self.probes.insert(address));
        input.relocations.par_iter().for_each(|relocation| match relocation.value {
            Stored::Address(target) | Stored::Resolved(target) | Stored::Symbol { own: target, .. } => {
                self.reached.insert(target);
            }
            Stored::Other => {}
        });
        let tables = input.unwind.fdes.par_iter().filter_map(|fde| ExceptionTable::read(input, fde));
        tables.for_each(|table| {
            table.sites.iter().filter_map(|site| site.landing_pad).for_each(|pad| self.reached.insert(pad));
        });
        for section in
            input.sections.iter().filter(|it| it.is_loaded() && !it.is_code() && !it.data.is_empty())
        {
            self.add_offset_tables(context, section);
            if input.fixed_address && may_hold_pointers(section) {
                let skipped = (section.header.sh_addr.wrapping_neg() % 8) as usize;
                let words = section.data.get(skipped..).unwrap_or_default().as_chunks().0;
                words.iter().for_each(|&word| self.guessed.insert(u64::from_le_bytes(word)));
            }
        }
    }

    fn add_offset_tables(&self, context: &Context, section: &Section) {
        let range = section.range();
        for base in self.taken.within(range.clone()).filter(|base| base.is_multiple_of(4)) {
            let end = self.named.first_in(base + 1..range.end).unwrap_or(range.end);
            let bytes = &section.data[(base - range.start) as usize..(end - range.start) as usize];
            (bytes.as_chunks().0.iter())
                .map(|&entry| base.wrapping_add_signed(i32::from_le_bytes(entry).into()))
                .take_while(|&target| context.is_old_code(target))
                .for_each(|target| self.guessed.insert(target));
        }
    }
}

fn may_hold_pointers(section: &Section) -> bool {
    let kinds = [elf::SHT_PROGBITS, elf::SHT_INIT_ARRAY, elf::SHT_FINI_ARRAY, elf::SHT_PREINIT_ARRAY];
    let is_unwind =
        [&b".eh_frame"[..], b".gcc_except_table", b".sframe"].iter().any(|it| section.name.starts_with(it));
    kinds.contains(&section.header.sh_type) && !is_unwind
}

//! Every way in which the input may refer to an address.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use afterlink_elf::file::{Section, Stored};
use afterlink_elf::unwind::ExceptionTable;
use afterlink_elf::{AddressSet, Binary};
use object::{LittleEndian as LE, elf};
use rayon::prelude::*;

use crate::isa::{Isa, Reference};
use crate::processor::Instruction;

/// `PROT_READ` with `PROT_WRITE`, `PROT_EXEC` or both.
const PROTECTIONS: [u64; 3] = [3, 5, 7];

/// An instruction that makes an address of code an argument.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PassedCode {
    /// The address of the instruction after it.
    pub next: u64,
    /// An index into [`Isa::ARGUMENTS`].
    pub argument: usize,
    pub address: u64,
}

/// Sets of input addresses.
pub struct References<'a> {
    pub input: &'a Binary<'a>,
    /// Where control may arrive: branch targets, taken addresses, symbols and landing pads. It is complete only
    /// within patches.
    pub reached: AddressSet,
    /// Values that look like addresses, and may be anything.
    pub guessed: AddressSet,
    /// The bytes of code that PC-relative operands read or write.
    pub read: AddressSet,
    /// The targets of all PC-relative operands, and the absolute addresses of notes and unwind tables.
    pub named: AddressSet,
    /// Static probes.
    pub probes: AddressSet,
    /// The addresses that code takes, where a table of offsets may start.
    pub taken: AddressSet,
    /// The starts of the pages that code takes.
    pub pages: AddressSet,
    /// The labels that their own function adds something to, in a file with a fixed address.
    pub bases: AddressSet,
    /// The targets of direct calls.
    pub called: AddressSet,
    /// The instructions that make one of [`PROTECTIONS`] a third argument.
    pub asks_protection: AddressSet,
    passed_code: Mutex<Vec<PassedCode>>,
    /// The notes that the program headers may have displaced.
    notes: Range<u64>,
}

impl<'a> References<'a> {
    pub fn new(input: &'a Binary<'a>) -> Self {
        let code = &input.code.span;
        Self {
            input,
            reached: AddressSet::new(code.clone()),
            guessed: AddressSet::new(code.clone()),
            read: AddressSet::new(code.clone()),
            probes: AddressSet::new(code.clone()),
            bases: AddressSet::new(code.clone()),
            called: AddressSet::new(code.clone()),
            passed_code: Mutex::default(),
            asks_protection: AddressSet::new(code.clone()),
            named: AddressSet::new(input.contents()),
            taken: AddressSet::new(input.contents()),
            pages: AddressSet::new(input.contents()),
            notes: input.first_notes(),
        }
    }

    /// By rising address.
    pub fn passed_code(&self) -> Vec<PassedCode> {
        let mut list = self.passed_code.lock().unwrap_or_else(PoisonError::into_inner).clone();
        list.sort_unstable();
        list
    }

    /// Adds a reference that `instruction` makes.
    #[inline]
    pub fn add<I: Isa>(&self, instruction: &I::Instruction, reference: Reference) {
        match reference {
            Reference::Taken { address, into } => {
                self.named.insert(address);
                self.reached.insert(address);
                self.taken.insert(address);
                if self.input.code.span.contains(&address)
                    && let Some(argument) = I::ARGUMENTS.iter().position(|&it| Some(it) == into)
                {
                    let passed = PassedCode { next: instruction.end(), argument, address };
                    self.passed_code.lock().unwrap_or_else(PoisonError::into_inner).push(passed);
                }
            }
            Reference::Page(start) => self.pages.insert(start),
            Reference::Accessed { address, size } => {
                self.named.insert(address);
                if self.input.code.span.contains(&address) {
                    for byte in address..address + size {
                        self.read.insert(byte);
                    }
                }
            }
            Reference::Constant { value, into } => {
                if PROTECTIONS.contains(&value) && into == Some(I::ARGUMENTS[2]) {
                    self.asks_protection.insert(instruction.address());
                }
                if self.input.fixed_address {
                    self.guessed.insert(value);
                }
                self.add_absolute(value);
            }
            Reference::Summand(value) => {
                if self.input.fixed_address
                    && let Some(fde) = self.input.unwind.fde_at(value)
                    && fde.range.contains(&instruction.address())
                    && value != fde.range.start
                {
                    self.bases.insert(value);
                }
            }
            Reference::Offset(value) => self.add_absolute(value),
        }
    }

    #[inline]
    fn add_absolute(&self, value: u64) {
        if self.input.fixed_address && (self.notes.contains(&value) || self.input.unwind.is_landmark(value)) {
            self.named.insert(value);
        }
    }

    /// Adds what the headers and the data refer to. All instructions must have been added.
    pub fn add_data(&self) {
        let input = self.input;
        self.called.within(input.code.span.clone()).for_each(|callee| self.reached.insert(callee));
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
            self.add_offset_tables(section);
            if input.fixed_address && may_hold_pointers(section) {
                let skipped = (section.header.sh_addr.wrapping_neg() % 8) as usize;
                let words = section.data.get(skipped..).unwrap_or_default().as_chunks().0;
                words.iter().for_each(|&word| self.guessed.insert(u64::from_le_bytes(word)));
            }
        }
    }

    fn add_offset_tables(&self, section: &Section) {
        let range = section.range();
        for base in self.taken.within(range.clone()).filter(|base| base.is_multiple_of(4)) {
            let end = self.named.first_in(base + 1..range.end).unwrap_or(range.end);
            let bytes = &section.data[(base - range.start) as usize..(end - range.start) as usize];
            (bytes.as_chunks().0.iter())
                .map(|&entry| base.wrapping_add_signed(i32::from_le_bytes(entry).into()))
                .take_while(|&target| self.input.code.contains(target))
                .for_each(|target| self.guessed.insert(target));
        }
    }
}

pub fn may_hold_pointers(section: &Section) -> bool {
    let kinds = [elf::SHT_PROGBITS, elf::SHT_INIT_ARRAY, elf::SHT_FINI_ARRAY, elf::SHT_PREINIT_ARRAY];
    let is_unwind =
        [&b".eh_frame"[..], b".gcc_except_table", b".sframe"].iter().any(|it| section.name.starts_with(it));
    kinds.contains(&section.header.sh_type) && !is_unwind
}

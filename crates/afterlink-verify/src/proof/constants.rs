//! The memory that never changes.
//!
//! Both sides read the output's data. It differs from the input's only in redirected pointers, which have a proof of
//! their own.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::map::{COUNTER_SECTION, RUNTIME_SECTION, TABLE_SECTION};
use object::elf;

use crate::context::Context;
use crate::symbolic::{Constant, Image, WORD};

pub struct Constants<'a> {
    context: &'a Context<'a>,
    tables: Range<u64>,
    counters: Range<u64>,
    /// The code of an instrumented file's runtime.
    pub runtime: Range<u64>,
}

impl<'a> Constants<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        let range = |name| context.output.section(name).map_or(0..0, |section| section.range());
        let (tables, counters, runtime) =
            (range(TABLE_SECTION), range(COUNTER_SECTION), range(RUNTIME_SECTION));
        Self { context, tables, counters, runtime }
    }
}

impl Image for Constants<'_> {
    fn is_fixed(&self) -> bool {
        self.context.input.fixed_address
    }

    fn constant(&self, address: u64, size: u8) -> Option<Constant> {
        let (output, range) = (self.context.output, address..address.checked_add(size.into())?);
        if !self.is_read_only(range.clone()) {
            return None;
        }
        if !is_ever_writable(output, address) && output.relocations_in(range.clone()).is_empty() {
            let mut bytes = [0; WORD as usize];
            bytes[..size.into()].copy_from_slice(output.bytes_in(range)?);
            return Some(Constant::Number(u64::from_le_bytes(bytes)));
        }
        // Before RELRO is protected, start-up code and copy relocations write words that the file does not show.
        let pointer = output.constant_pointer(address).filter(|_| i64::from(size) == WORD)?;
        (!self.is_fixed() || self.context.is_old_code(pointer)).then_some(Constant::Address(pointer))
    }

    fn is_read_only(&self, range: Range<u64>) -> bool {
        let is_private = self.tables.start <= range.start && range.end <= self.tables.end;
        self.context.changeable_tables.binary_search(&range.start).is_err()
            && if is_private { self.context.output } else { self.context.input }.is_read_only(range)
    }

    fn is_linker_slot(&self, address: u64) -> bool {
        self.context.input.constant_slot(address).is_some()
    }

    fn is_counter(&self, address: u64) -> bool {
        address.is_multiple_of(WORD as u64)
            && self.counters.contains(&address)
            && self.counters.end - address >= WORD as u64
    }
}

fn is_ever_writable(binary: &Binary, address: u64) -> bool {
    let load = binary.loads().iter().find(|load| address.wrapping_sub(load.p_vaddr) < load.p_memsz);
    load.is_none_or(|load| load.p_flags.0 & elf::PF_W.0 != 0)
}

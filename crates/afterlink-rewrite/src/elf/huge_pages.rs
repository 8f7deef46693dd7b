//! Lays the copies out for huge pages, and has the file move them there as it starts.
//!
//! Kernels seldom give huge pages to a mapping of a file, so the hot copies are moved to anonymous memory.

use afterlink_elf::file::ProgramHeader;
use afterlink_elf::map::HUGE_PAGE_SECTION;
use afterlink_elf::{Binary, HugePages};
use object::{LittleEndian as LE, elf};

use super::{Image, PADDING_SECTION};
use crate::Error;

pub(super) fn of(binary: &Binary) -> Result<HugePages, Error> {
    binary.machine.huge_pages.ok_or(Error::NoHugePages("they are not supported on this processor"))
}

/// How far `load` may move within the file: by any multiple of this. Linux maps a file with huge pages only where the
/// offset and the address agree modulo their size, and a segment that could have one must not lose it.
pub(super) fn stride(binary: &Binary, load: &ProgramHeader) -> u64 {
    let holds_one = |&size: &u64| {
        load.p_offset % size == load.p_vaddr % size
            && load.p_offset.next_multiple_of(size) + size <= load.p_offset + load.p_filesz
    };
    binary.machine.huge_pages.map(|huge| huge.size).filter(holds_one).unwrap_or(binary.machine.page_size)
}

/// Whether the file is entered by its initializer, and not at its entry point.
pub(super) fn is_library(binary: &Binary) -> bool {
    let is_executable = binary.fixed_address
        || binary.dynamic_value(elf::DT_FLAGS_1).is_some_and(|flags| flags & elf::DF_1_PIE.0 != 0)
        || binary.dynamic_value(elf::DT_SONAME).is_none()
            && binary.segments.iter().any(|it| it.p_type == elf::PT_INTERP);
    !is_executable
}

impl Image<'_> {
    /// Makes the new code start on a huge page.
    pub(super) fn align_to(&mut self, huge: HugePages) {
        self.floor = self.floor.next_multiple_of(huge.size);
        // Loaders align the whole file as its most demanding segment. The first needs no padding for that.
        let first = &mut self.loads[0];
        if !self.binary.fixed_address && first.p_vaddr.is_multiple_of(huge.size) {
            first.p_align = first.p_align.max(huge.size);
        }
    }

    /// Ends the current segment with the code that moves its first `hot` bytes.
    pub fn move_to_huge_pages(&mut self, hot: u64) -> Result<(), Error> {
        let (binary, huge, start) = (self.binary, of(self.binary)?, self.last_load().p_vaddr);
        let (end, used) = (start + hot.max(1).next_multiple_of(huge.size), self.next_address(1));
        if used < end {
            self.grow(1, end - used, true);
            self.cover(PADDING_SECTION, elf::SHT_PROGBITS, used..end);
        }
        let initializer =
            binary.dynamic_entries().find(|entry| entry.1 == elf::DT_INIT).filter(|_| is_library(binary));
        let next = match initializer {
            Some((.., address)) => address,
            None if is_library(binary) => {
                return Err(Error::NoHugePages("the library has no DT_INIT to start from"));
            }
            None => binary.header.e_entry.get(LE),
        };
        let address = self.next_address(16);
        self.add(HUGE_PAGE_SECTION, 16, &(huge.stub)(address, start..end, next).ok_or(Error::OutOfReach)?);
        match initializer {
            Some((site, ..)) => self.bytes_at(site, 8).copy_from_slice(&address.to_le_bytes()),
            None => self.entry = address,
        }
        Ok(())
    }
}

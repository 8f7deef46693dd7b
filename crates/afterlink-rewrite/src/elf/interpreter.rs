//! Keeps a dynamic loader fit to be loaded as one.
//!
//! Before 6.7, Linux zero-fills only after the last segment of a program's interpreter. It clears the rest of that
//! segment's last page in any case, and fails if the page is read-only.

use afterlink_elf::Binary;
use object::{LittleEndian as LE, elf};

use super::Image;
use crate::Error;

/// A static position-independent executable seldom serves as an interpreter. It is worth this many zeros in the file.
const MAX_ZEROS_OF_EXECUTABLE: u64 = 1 << 20;

/// Whether the file has an entry point, and needs no other to be loaded.
pub(super) fn may_be_interpreter(binary: &Binary) -> bool {
    let is_executable = binary
        .dynamic_entries()
        .any(|(_, tag, flags)| tag == elf::DT_FLAGS_1 && flags & elf::DF_1_PIE.0 != 0);
    let zeros = binary.loads().last().map_or(0, |last| last.p_memsz - last.p_filesz);
    !binary.fixed_address
        && binary.header.e_entry.get(LE) != 0
        && binary.segments.iter().all(|segment| segment.p_type != elf::PT_INTERP)
        && binary.dynamic_entries().all(|(_, tag, _)| tag != elf::DT_NEEDED)
        && (!is_executable || zeros <= MAX_ZEROS_OF_EXECUTABLE)
}

impl Image<'_> {
    /// Puts the zero-filled end of the input's last segment into the file, since others will follow it.
    pub(super) fn store_zeros(&mut self) -> Result<(), Error> {
        let old = self.last_load().clone();
        if old.p_memsz == old.p_filesz {
            return Ok(());
        }
        // What follows the segment in the file keeps its offset, and the segment moves behind that.
        let end = self.bytes.len() as u64;
        let offset = if old.p_offset.checked_add(old.p_filesz) == Some(end) {
            old.p_offset
        } else {
            end + old.p_vaddr.wrapping_sub(end) % old.p_align.max(self.page)
        };
        if old.p_memsz.max(offset.saturating_sub(end)) > super::MAX_NEEDED_GAP {
            return Err(Error::TooManyZeros);
        }
        // glibc's loader allocates from the rest of its last page, and takes that to be zeroed too.
        self.bytes.resize((offset + old.p_memsz).next_multiple_of(self.page) as usize, 0);
        if offset != old.p_offset && old.p_filesz > 0 {
            let contents = old.p_offset as usize..(old.p_offset + old.p_filesz) as usize;
            self.bytes.copy_within(contents, offset as usize);
        }
        let last = self.last_load();
        (last.p_offset, last.p_filesz) = (offset, old.p_memsz);

        let offset_of = |address: u64| {
            address.checked_sub(old.p_vaddr).filter(|&within| within < old.p_memsz).map(|it| offset + it)
        };
        for segment in &mut self.others {
            segment.p_offset = offset_of(segment.p_vaddr).unwrap_or(segment.p_offset);
        }
        for header in self.sections.iter_mut().filter(|it| it.contents.is_none()).map(|it| &mut it.header) {
            let Some(new) = offset_of(header.sh_addr) else { continue };
            header.sh_offset = new;
            // `strip` goes by sections, and would take the zeros out again.
            let is_inside = header.sh_size <= offset + old.p_memsz - new;
            if header.sh_type == elf::SHT_NOBITS && header.sh_flags.0 & elf::SHF_TLS.0 == 0 && is_inside {
                header.sh_type = elf::SHT_PROGBITS;
            }
        }
        Ok(())
    }

    /// Leaves the kernel nothing to clear after a last segment that is read-only.
    pub(super) fn leave_nothing_to_clear(&mut self) {
        if self.last_load().p_flags.0 & elf::PF_W.0 == 0 {
            self.end_on_page();
        }
    }
}

//! Makes a program load one more library, before all others, so that its `malloc` is the one that every file binds to.
//!
//! The loader searches the program and then its `DT_NEEDED` entries in order, so the new entry goes first. The dynamic
//! section keeps its place and size, since code names it. The table of strings moves to a new segment, with the library's
//! path at its end.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use afterlink_elf::Binary;
use object::{LittleEndian as LE, elf, pod};

use super::Image;
use crate::Error;

type Entry = elf::Dyn64<LE>;

/// The entries that may give up their slot if the linker left none spare, as lld does. The first only lets the loader
/// take a short cut, and the second is the size of a symbol, which loaders know.
const DISPENSABLE: [elf::DynamicTag; 2] = [elf::DT_RELACOUNT, elf::DT_SYMENT];

/// Fails unless loading an allocator first would make `binary` use it.
pub fn check_takes_allocator(binary: &Binary) -> Result<(), Error> {
    let has_interpreter = binary.segments.iter().any(|segment| segment.p_type == elf::PT_INTERP);
    if !has_interpreter || binary.dynamic_value(elf::DT_NEEDED).is_none() {
        Err(Error::NoAllocator(
            "it is a library or is linked statically; give --allocator for a program that loads libc",
        ))
    } else if binary.defines_allocator() {
        Err(Error::NoAllocator("it has a malloc of its own, which would come first; leave --allocator out"))
    } else {
        Ok(())
    }
}

impl Image<'_> {
    /// Adds `library` as the first that the program needs. No dynamic entry may be changed after this.
    pub fn load_first(&mut self, library: &Path) -> Result<(), Error> {
        let binary = self.binary;
        check_takes_allocator(binary)?;
        let odd = || Error::NoAllocator("its dynamic section is not as linkers write it; use LD_PRELOAD");
        let old = binary.dynamic_strings().ok_or_else(odd)?;
        let is_table = |it: &afterlink_elf::file::Section| it.is_loaded() && std::ptr::eq(it.data, old);
        let section = binary.sections.iter().position(is_table).ok_or_else(odd)?;

        let strings = [old, library.as_os_str().as_bytes(), &[0]].concat();
        let size = strings.len() as u64;
        let address = self.replace_section(section, &strings);

        let dynamic = binary.segments.iter().find(|it| it.p_type == elf::PT_DYNAMIC).ok_or_else(odd)?;
        let bytes = self.bytes_at(dynamic.p_vaddr, binary.dynamic_entries().count() * size_of::<Entry>());
        let entries: &mut [Entry] = pod::slice_from_all_bytes_mut(bytes).map_err(|()| odd())?;
        let slot = free_slot(entries).ok_or_else(odd)?;
        entries[..=slot].rotate_right(1);
        entries[0].d_tag.set(LE, elf::DT_NEEDED);
        entries[0].d_val.set(LE, old.len() as u64);
        for entry in entries {
            match entry.d_tag.get(LE) {
                elf::DT_STRTAB => entry.d_val.set(LE, address),
                elf::DT_STRSZ => entry.d_val.set(LE, size),
                _ => {}
            }
        }
        Ok(())
    }
}

/// The index of an entry that the section can do without.
fn free_slot(entries: &[Entry]) -> Option<usize> {
    let position = |entries: &[Entry], tag| entries.iter().position(|entry| entry.d_tag.get(LE) == tag);
    let end = position(entries, elf::DT_NULL)?;
    if position(&entries[end + 1..], elf::DT_NULL) == Some(0) {
        return Some(end);
    }
    DISPENSABLE.into_iter().find_map(|tag| position(&entries[..end], tag))
}

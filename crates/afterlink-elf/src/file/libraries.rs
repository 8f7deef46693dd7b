//! What a file's dynamic section says of libraries, and what the file offers to others.

use object::elf;

use super::Binary;

impl<'a> Binary<'a> {
    /// The value of the first dynamic entry with this tag.
    pub fn dynamic_value(&self, tag: elf::DynamicTag) -> Option<u64> {
        self.dynamic_entries().find(|entry| entry.1 == tag).map(|entry| entry.2)
    }

    /// The loader's table of strings.
    pub fn dynamic_strings(&self) -> Option<&'a [u8]> {
        let (start, size) = (self.dynamic_value(elf::DT_STRTAB)?, self.dynamic_value(elf::DT_STRSZ)?);
        self.bytes_in(start..start.checked_add(size)?)
    }

    /// The index of the section at the address that the dynamic entry `tag` holds.
    pub fn dynamic_section(&self, tag: elf::DynamicTag) -> Option<usize> {
        let address = self.dynamic_value(tag)?;
        self.sections
            .iter()
            .position(|it| it.is_loaded() && !it.data.is_empty() && it.header.sh_addr == address)
    }

    /// The string of each dynamic entry with this tag, such as `DT_NEEDED`.
    pub fn dynamic_names(&self, tag: elf::DynamicTag) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let strings = self.dynamic_strings().unwrap_or_default();
        let entries = self.dynamic_entries().take_while(|entry| entry.1 != elf::DT_NULL);
        entries.filter(move |entry| entry.1 == tag).filter_map(move |(.., offset)| {
            let rest = strings.get(offset as usize..)?;
            Some(&rest[..memchr::memchr(0, rest)?])
        })
    }

    /// Whether it exports `malloc` and `free`.
    pub fn defines_allocator(&self) -> bool {
        let exports =
            |name: &[u8]| self.symbols.iter().any(|symbol| symbol.is_exported && symbol.name == name);
        exports(b"malloc") && exports(b"free")
    }
}

//! Bytes of a file that no header accounts for. A program may read them from its own file.

use std::ops::Range;

use object::read::elf::FileHeader as _;
use object::{LittleEndian as LE, elf};

use super::Binary;

/// What tools pad with, besides the machine's filler for code: zeros, and the letters with which `patchelf` wipes what it moves.
const FILLERS: [u8; 3] = [0, b'X', b'Z'];

impl<'a> Binary<'a> {
    /// The file offsets of the headers, and of the contents of each section.
    fn described(&self) -> Vec<Range<u64>> {
        let table =
            |offset: u64, count: usize, size: usize| offset..offset.saturating_add((count * size) as u64);
        let mut ranges = vec![
            table(0, 1, size_of::<elf::FileHeader64<LE>>()),
            table(self.header.e_phoff(LE), self.segments.len(), size_of::<elf::ProgramHeader64<LE>>()),
            table(self.header.e_shoff(LE), self.sections.len(), size_of::<elf::SectionHeader64<LE>>()),
        ];
        let filled = self.sections.iter().filter(|it| !it.data.is_empty());
        ranges.extend(filled.map(|it| it.header.sh_offset..it.header.sh_offset + it.header.sh_size));
        ranges
    }

    /// The same, and the offsets of what is loaded.
    fn described_or_loaded(&self) -> Vec<Range<u64>> {
        let loads = self.loads().iter().filter(|it| it.p_filesz > 0);
        self.described().into_iter().chain(loads.map(|it| it.p_offset..it.p_offset + it.p_filesz)).collect()
    }

    /// The end of the last stretch within `window` that lies in none of `known` and holds more than padding.
    fn last_stray_end(&self, mut known: Vec<Range<u64>>, window: Range<u64>) -> Option<u64> {
        known.push(window.end..window.end);
        known.sort_unstable_by_key(|range| range.start);
        let (mut start, mut found) = (window.start, None);
        for range in known {
            let end = range.start.min(window.end).min(self.bytes.len() as u64);
            let gap = self.bytes.get(start as usize..end as usize).unwrap_or_default();
            if gap.iter().any(|byte| !FILLERS.contains(byte) && *byte != self.machine.code_filler) {
                found = Some(end);
            }
            start = start.max(range.end);
        }
        found
    }

    /// Whether there is nothing at these file offsets but headers, sections and padding.
    pub fn is_described(&self, offsets: Range<u64>) -> bool {
        self.last_stray_end(self.described(), offsets).is_none()
    }

    /// Bytes that were appended to the file, after all that its headers account for.
    pub fn payload(&self) -> &'a [u8] {
        let end = self.described_or_loaded().iter().map(|range| range.end).max().unwrap_or(0);
        self.bytes.get(end as usize..).unwrap_or_default()
    }

    /// The file offset after the last byte that is neither loaded, nor described, nor padding, if there is one.
    pub fn unexplained_end(&self) -> Option<u64> {
        let size = self.bytes.len() as u64;
        if self.payload().is_empty() {
            self.last_stray_end(self.described_or_loaded(), 0..size)
        } else {
            Some(size)
        }
    }
}

//! Where a file's code lies.

use std::ops::Range;

use super::Binary;

/// The addresses of the code sections.
#[derive(Clone, Default)]
pub struct CodeRanges {
    sections: Vec<Range<u64>>,
    /// From the first byte of code to the last.
    pub span: Range<u64>,
}

impl CodeRanges {
    pub(super) fn new(binary: &Binary) -> Self {
        let sections: Vec<_> = binary.code_sections().iter().map(|section| section.range()).collect();
        let span = sections.first().zip(sections.last()).map_or(0..0, |(first, last)| first.start..last.end);
        Self { sections, span }
    }

    /// Whether `address` is in a code section.
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        self.span.contains(&address)
            && self.sections[self.sections.partition_point(|section| section.end <= address)].start <= address
    }

    /// Whether `address` is in a code section or at the end of one.
    #[inline]
    pub fn touches(&self, address: u64) -> bool {
        self.contains(address) || self.contains(address.wrapping_sub(1))
    }
}

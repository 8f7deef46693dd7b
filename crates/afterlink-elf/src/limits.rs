//! Bounds that keep time and memory in proportion to the size of a file, however it was made.
//!
//! Tables in an ELF file point into one another, so a small file can name the same bytes any number of times.
//! Each bound lies far beyond what compilers and linkers write.

/// The most address space that a file's contents may span: the reach of a 32-bit displacement.
pub const MAX_SPAN: u64 = 1 << 31;
/// The most program headers that a file may have.
pub const MAX_SEGMENTS: usize = 256;
/// The most sections that a file may have.
pub const MAX_SECTIONS: usize = 1 << 13;

/// The most address space that may lie between the code sections of an input. Each address costs a few bits.
pub(crate) const MAX_CODE_GAPS: u64 = 1 << 28;
/// The largest function that is analysed.
pub const MAX_FUNCTION_SIZE: u64 = 4 << 20;
/// The most entries that are read from one jump table.
pub const MAX_TABLE: u64 = 1 << 16;

/// An allowance of work.
pub struct Budget(usize);

impl Budget {
    /// Allows `base`, and `factor` more for each of `units`.
    pub fn new(base: usize, factor: usize, units: usize) -> Self {
        Self(units.saturating_mul(factor).saturating_add(base))
    }

    /// Takes `amount`, or returns `None` if less is left.
    #[must_use]
    pub fn spend(&mut self, amount: usize) -> Option<()> {
        self.0 = self.0.checked_sub(amount)?;
        Some(())
    }
}

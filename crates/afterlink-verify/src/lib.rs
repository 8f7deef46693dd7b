//! Checks that a rewritten ELF file means the same as its input.

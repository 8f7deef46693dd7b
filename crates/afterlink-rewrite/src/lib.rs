//! Copies, transforms and links the code of an ELF file.

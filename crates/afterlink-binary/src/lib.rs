//! Reads x86-64 ELF files and recovers their functions.

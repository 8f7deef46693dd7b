//! Execution profiles: formats, merging and matching to a binary.

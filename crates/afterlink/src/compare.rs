//! Timing a program beside its optimized copy.

//! Tests of the runtime as compiled for x86-64.
//!
//! A thread's offset is its `gs` base, so instrumented code counts with `inc qword ptr gs:[rip + counter]`. The
//! hooks are called from below the red zone, at any stack alignment. The caller of `record` pushes the target, then
//! the site, and pops both afterwards.

mod tests;

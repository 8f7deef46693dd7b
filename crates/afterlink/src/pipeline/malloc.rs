//! How much of a file's time goes to allocating memory.
//!
//! The C library is stripped, so its `_int_malloc` has no name. The allocator is therefore taken to be its exported entry
//! points, and the unnamed functions near them that they reach: a linker keeps one source file's functions together.

use std::collections::BTreeSet;

use afterlink_analysis::Program;
use afterlink_elf::Binary;

const ENTRY_POINTS: [&str; 8] = [
    "malloc",
    "free",
    "calloc",
    "realloc",
    "memalign",
    "posix_memalign",
    "aligned_alloc",
    "malloc_usable_size",
];
/// glibc's allocator has about 20 KiB of code.
const NEAR: u64 = 32 << 10;

pub(crate) fn is_defined_in(binary: &Binary<'_>) -> bool {
    binary.symbols.iter().any(|symbol| symbol.name == b"malloc")
}

/// The share of `weights`, each at an address of `program`, that lies in its allocator.
pub(crate) fn share(program: &Program<'_>, weights: impl Iterator<Item = (u64, u64)>) -> f64 {
    let functions = functions(program);
    let (mut inside, mut all) = (0.0, 0.0);
    for (address, weight) in weights {
        all += weight as f64;
        if program.function_at(address).is_some_and(|id| functions.contains(&program.functions[id].address)) {
            inside += weight as f64;
        }
    }
    inside / f64::max(all, 1.0)
}

/// The addresses of the allocator's functions.
fn functions(program: &Program<'_>) -> BTreeSet<u64> {
    let binary = program.binary;
    let named =
        binary.symbols.iter().filter(|symbol| ENTRY_POINTS.iter().any(|it| it.as_bytes() == symbol.name));
    let entries: Vec<u64> = named.map(|symbol| symbol.address).collect();
    let is_near = |address: u64| entries.iter().any(|entry| entry.abs_diff(address) <= NEAR);
    let start_of = |address| program.function_at(address).map(|id| program.functions[id].address);
    let mut calls = Vec::new();
    for branch in program.branches.iter().filter(|it| is_near(it.site) && is_near(it.target)) {
        if !binary.symbols_at(branch.target).iter().any(|symbol| symbol.is_exported) {
            calls.extend(start_of(branch.site).zip(start_of(branch.target)));
        }
    }
    let (mut found, mut pending) = (BTreeSet::new(), entries.clone());
    while let Some(function) = pending.pop() {
        if found.insert(function) {
            pending.extend(calls.iter().filter(|(caller, _)| *caller == function).map(|(_, callee)| callee));
        }
    }
    found
}

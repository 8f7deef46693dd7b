//! A subject that panics in hot code when it gets an argument.

use std::hint::black_box;

#[inline(always)]
fn pick(table: &[u64], index: usize) -> u64 {
    table[index]
}

#[inline(never)]
fn fold(table: &[u64], reach: usize) -> u64 {
    (0..reach).fold(0, |sum, index| sum ^ pick(table, black_box(index)))
}

fn main() {
    let (table, extra) = (black_box([3; 16]), std::env::args().count() - 1);
    let total: u64 = (0..20_000).map(|round| fold(&table, 16 + extra * (round / 19_999))).sum();
    println!("{total}");
}

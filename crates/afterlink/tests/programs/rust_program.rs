//! A `match` with no range check, and a panic that runs a destructor before it is caught.
//@ build pie: rustc
//@ build fixed-stripped: rustc -C relocation-model=static => strip
//@ code interpret: jmp \*
//@ code guarded: _Unwind_Resume
//@ hot: interpret
//@ moved: guarded

use std::arch::naked_asm;
use std::hint::black_box;
use std::panic;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy)]
enum Op {
    Add,
    Multiply,
    Shift,
    Invert,
    Divide,
    Mark,
}

static DROPPED: AtomicU64 = AtomicU64::new(0);

struct Guard(u64);

impl Drop for Guard {
    fn drop(&mut self) {
        DROPPED.fetch_add(self.0, Relaxed);
    }
}

unsafe extern "C" {
    /// The copies lie past everything that the linker laid out.
    static _end: u8;
}

/// Says on standard error whether its caller runs in the copy.
#[unsafe(naked)]
extern "C" fn hot() {
    naked_asm!(".cfi_startproc", "mov rdi, [rsp]", "jmp {}", ".cfi_endproc", sym report_site)
}

extern "C" fn report_site(address: usize) {
    let place = if address >= (&raw const _end).addr() { "copy" } else { "original" };
    eprintln!("interpret: {place}");
}

#[unsafe(no_mangle)]
#[inline(never)]
fn interpret(code: &[Op], mut x: u64) -> u64 {
    for op in code {
        match op {
            Op::Add => x = x.wrapping_add(11),
            Op::Multiply => x = x.wrapping_mul(7),
            Op::Shift => x ^= x >> 3,
            Op::Invert => x = !x,
            Op::Divide => x /= 3,
            Op::Mark => hot(),
        }
    }
    x
}

#[unsafe(no_mangle)]
#[inline(never)]
fn guarded(values: &[u64], index: usize) -> u64 {
    let _guard = Guard(index as u64);
    values[index]
}

fn main() {
    let all = std::env::args().any(|argument| argument == "all");
    panic::set_hook(Box::new(|_| ()));
    let ops = [Op::Add, Op::Multiply, Op::Shift, Op::Invert, Op::Divide];
    let mut sum = 0u64;
    for i in 0..20 {
        let code = [Op::Mark, ops[i % if all { 5 } else { 2 }], Op::Mark, Op::Add].repeat(16);
        let values = [interpret(black_box(&code), i as u64), 2, 3];
        let index = i % if all { 5 } else { 3 };
        let result = panic::catch_unwind(|| guarded(black_box(&values), index));
        sum = sum.wrapping_mul(31).wrapping_add(result.unwrap_or(99));
    }
    println!("{sum} {}", DROPPED.load(Relaxed));
}

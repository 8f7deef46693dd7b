// `Backtrace` starts after the frame whose function starts at the address of `force_capture`, and prints symbols.
//@ build dynamic: rustc
//@ build fixed-lto: rustc -C relocation-model=static -C lto
//@ build stripped: rustc => strip
//@ moved: capture

use std::backtrace::Backtrace;
use std::hint::black_box;

#[unsafe(no_mangle)]
#[inline(never)]
fn capture() -> String {
    Backtrace::force_capture().to_string()
}

#[inline(never)]
fn untrained() -> String {
    black_box(capture())
}

fn main() {
    let trace = if std::env::args().any(|argument| argument == "all") { untrained() } else { capture() };
    let frames: Vec<&str> = trace.lines().filter(|line| !line.trim_start().starts_with("at ")).collect();
    println!("{}", frames[..3].join("\n"));
    println!("{} frames", frames.len());
}

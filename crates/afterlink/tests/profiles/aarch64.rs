//! perf.data of an AArch64 program. No such hardware is at hand, so QEMU's trace of a real run supplies the samples.

#[expect(dead_code, reason = "the sampler's own tests use the rest")]
#[path = "../../../afterlink-sample/tests/sample/writer.rs"]
mod writer;

use afterlink_needs::needs;
use perf_event_open_sys::bindings::{PERF_SAMPLE_BRANCH_ANY, PERF_SAMPLE_BRANCH_USER};

use self::writer::Writer;
use crate::support::Sandbox;
use crate::{assert_overlap, report};

const ROUNDS: u32 = 20_000;
/// Where the linker puts a static program.
const BASE: u64 = 0x40_0000;
/// The entries in a branch stack, and a prime number of instructions between two samples.
const DEPTH: usize = 32;
const PERIOD: usize = 101;

/// The address of each instruction that `program` executes.
fn trace(sandbox: &Sandbox, program: &str) -> Vec<u64> {
    let log =
        sandbox.run(&format!("qemu-aarch64-static -singlestep -d exec,nochain {program} {ROUNDS} 2>&1"));
    log.lines().filter_map(|line| u64::from_str_radix(line.split('/').nth(1)?, 16).ok()).collect()
}

fn recording(path: &str, trace: &[u64], depth: usize) -> Vec<u8> {
    let (mut writer, mut taken) = (Writer::new(PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_ANY), Vec::new());
    writer.map(1, [BASE, 1 << 20, 0], path, &[]);
    for (index, &[from, to]) in trace.array_windows().enumerate() {
        taken.extend((to != from + 4).then_some((from, to)));
        if index % PERIOD == 0 {
            writer.sample(1, to, &taken[taken.len().saturating_sub(depth)..]);
        }
    }
    writer.finish()
}

#[test]
#[needs("qemu-aarch64-static", "aarch64-linux-gnu-gcc")]
fn branch_stacks_and_plain_samples_give_the_profile_of_every_instruction() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("machine.c"), include_str!("../support/machine.c")).unwrap();
    sandbox.run("aarch64-linux-gnu-gcc -O2 -static machine.c -o machine");
    let (path, trace) = (sandbox.path("machine").display().to_string(), trace(&sandbox, "machine"));
    // BOLT's pre-aggregated format can list each taken branch of the run, and the straight code before it.
    let (mut exact, mut start) = (String::new(), trace[0]);
    for &[from, to] in trace.array_windows().filter(|[from, to]| *to != from + 4) {
        exact += &format!("F {start:x} {from:x} 1\nB {from:x} {to:x} 1 0\n");
        start = to;
    }
    std::fs::write(sandbox.path("exact"), exact).unwrap();
    for (depth, overlap) in [(DEPTH, 0.95), (0, 0.8)] {
        std::fs::write(sandbox.path("perf.data"), recording(&path, &trace, depth)).unwrap();
        assert_overlap(&sandbox, "perf.data exact --binary machine", overlap);
        let optimized = report(&sandbox, "optimize machine --profile perf.data -o fast --disable select");
        assert!(optimized["functions_moved"].as_u64() > Some(0), "{optimized}");
        sandbox.run("test $(qemu-aarch64-static fast 5000) = $(qemu-aarch64-static machine 5000)");
    }
}

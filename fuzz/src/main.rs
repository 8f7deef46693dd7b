//! Feeds libFuzzer's inputs to the target that `FUZZ_TARGET` names. The script `run` drives it.

#![no_main]

mod perf_data;
mod subject;
mod targets;

use std::sync::LazyLock;

use targets::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

fn prepare() {
    // Coverage must not depend on how threads share the work.
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
    if let Some(corpus) = std::env::var_os("FUZZ_SEEDS_TO") {
        for (index, seed) in (TARGET.seeds)().iter().enumerate() {
            std::fs::write(std::path::Path::new(&corpus).join(format!("seed-{index}")), seed).unwrap();
        }
    }
}

libfuzzer_sys::fuzz_target!(init: prepare(), |bytes: &[u8]| {
    (TARGET.run)(bytes);
});

//! Profiles from anywhere, through the command line: other formats, other builds, and samples.

mod aarch64;
mod bolt;
mod commands;
mod sampled;
mod stale;
#[expect(dead_code, reason = "each test program uses a part")]
#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;
use support::Sandbox;

/// Holds `machine`, linked as BOLT needs it, and its exact profile as `live` and `exact`.
fn trained() -> Sandbox {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("machine.c"), include_str!("../support/machine.c")).unwrap();
    sandbox.run("cc -O2 machine.c -o machine -Wl,--emit-relocs,--build-id");
    train(&sandbox, "machine", "exact");
    sandbox
}

fn train(sandbox: &Sandbox, binary: &str, profile: &str) {
    sandbox.run(&format!(
        "rm -f live; afterlink instrument {binary} -o counting --profile live; ./counting
         afterlink profile save live -o {profile}"
    ));
}

#[track_caller]
fn report(sandbox: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("afterlink --json {arguments}"))).unwrap()
}

#[track_caller]
fn assert_at_least(report: &Value, key: &str, least: f64) {
    assert!(report[key].as_f64().unwrap() >= least, "{key} is below {least}: {report}");
}

#[track_caller]
fn assert_overlap(sandbox: &Sandbox, arguments: &str, least: f64) {
    assert_at_least(&report(sandbox, &format!("profile diff {arguments}")), "overlap", least);
}

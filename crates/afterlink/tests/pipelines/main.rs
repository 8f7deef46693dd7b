//! afterlink inside other builds: under BOLT's names, under Cargo, and in a shell. `acceptance/run` has the
//! slow counterparts.

mod bolt_builds;
mod bolt_flags;
mod cargo;
mod shell;
#[expect(dead_code, reason = "each test program uses a part")]
#[path = "../support/mod.rs"]
mod support;

use support::Sandbox;

/// Holds `machine` too, and has afterlink on its `PATH` under BOLT's names.
fn with_links() -> Sandbox {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("machine.c"), include_str!("../support/machine.c")).unwrap();
    sandbox.run("cc -O2 -g machine.c -o machine -Wl,--build-id; afterlink bolt-links . --llvm-version 22");
    sandbox
}

/// Runs a command line that must be refused as such, with a message holding `expected`.
#[track_caller]
fn assert_misuse(sandbox: &Sandbox, script: &str, expected: &str) {
    let output = sandbox.shell(script).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{script}: {message}");
    assert!(message.contains(expected), "{script}: expected {expected:?} in {message:?}");
}

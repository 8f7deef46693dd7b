//! `cargo afterlink`, through the real Cargo.

use afterlink_needs::needs;

use crate::support::Sandbox;

/// Holds a workspace: `tools` has the binaries `first` and `second`, and `plugin` is a cdylib.
fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_cargo-afterlink"), sandbox.path("cargo-afterlink"))
        .unwrap();
    sandbox.run(
        r#"mkdir -p tools/src/bin plugin/src
           package() { printf '[package]\nname = "%s"\nedition = "2024"\n%b\n' "$1" "$2" > "$1/Cargo.toml"; }
           package tools '[features]\nloud = []'
           package plugin '[lib]\ncrate-type = ["cdylib"]'
           printf '[workspace]\nresolver = "3"\nmembers = ["tools", "plugin"]
                   [profile.release]\nstrip = true
                   [profile.dist]\ninherits = "release"\nlto = true\npanic = "abort"\n' > Cargo.toml
           echo 'fn main() { println!("{} {}", std::env::args().count(), cfg!(feature = "loud")) }' |
             tee tools/src/bin/first.rs > tools/src/bin/second.rs
           echo '#[unsafe(no_mangle)] extern "C" fn greet() { println!("hello") }' > plugin/src/lib.rs"#,
    );
    sandbox
}

/// The sandbox's own target directory, and none of the programs in Cargo's home before ours.
const CARGO: &str = "CARGO_TARGET_DIR=target CARGO_HOME=$PWD/tmp cargo";

#[test]
fn the_tuned_file_lies_apart_from_what_cargo_owns() {
    let sandbox = project();
    sandbox.run(&format!(
        "{CARGO} build --release --bin first; cp target/release/first original
         {CARGO} afterlink --bin first --save-profile kept -- {{}} a b
         test -s kept; cmp original target/release/first; cmp original target/release/deps/first-*[0-9a-f][0-9a-f]
         {CARGO} build --release --bin first --features loud
         afterlink verify original target/release.tuned/first"
    ));
    assert_eq!(sandbox.run("target/release.tuned/first"), "1 false\n");
}

#[test]
fn options_reach_cargo_and_tune() {
    let sandbox = project();
    let report = sandbox.run(&format!(
        "{CARGO} afterlink -p tools --bin second -F loud --profile dist --target x86_64-unknown-linux-gnu \
           --json --max-functions 3 -- {{}}"
    ));
    assert_eq!(serde_json::from_str::<serde_json::Value>(&report).unwrap()["functions_moved"], 3);
    assert_eq!(sandbox.run("target/x86_64-unknown-linux-gnu/dist.tuned/second x"), "2 true\n");
    sandbox.run(&format!("{CARGO} afterlink --bin first -o chosen -- {{}}; ./chosen"));
}

#[test]
#[needs(namespaces)]
fn several_binaries_are_tuned_together() {
    let sandbox = project();
    sandbox.run(&format!("{CARGO} build --release -p tools"));
    sandbox.refuses(&format!("{CARGO} afterlink -p tools -- {{}}"), "could stand for any of first, second");
    sandbox.refuses(&format!("{CARGO} afterlink -p tools third -- {{}}"), "but no third");
    sandbox.run(&format!("{CARGO} afterlink -p tools second -- {{}}"));
    assert_eq!(sandbox.run("ls target/release.tuned/rootfs$PWD/target/release"), "second\n");
    sandbox.run(&format!("{CARGO} afterlink -p tools -- sh -c 'cd target/release; ./first; ./second'"));
    assert_eq!(sandbox.run("cd target/release.tuned; ls first second"), "first\nsecond\n");
}

#[test]
#[needs(namespaces)]
fn training_through_cargo_is_explained_and_harms_nothing() {
    let sandbox = project();
    sandbox.run(&format!("{CARGO} build --release --bin first; cp target/release/first original"));
    sandbox.refuses(&format!("{CARGO} afterlink --bin first -- cargo run -r --bin first"), "`{} ARGUMENTS`");
    sandbox.run("cmp original target/release/first");
}

#[test]
fn a_cdylib_is_tuned() {
    let greeting = project().run(&format!(
        "echo 'void greet(void); int main() {{ greet(); }}' > host.c
         {CARGO} build --release -p plugin; cc host.c -o host -Ltarget/release -lplugin
         {CARGO} afterlink -p plugin -- sh -c 'LD_LIBRARY_PATH=$(dirname {{}}) ./host' > log
         LD_LIBRARY_PATH=target/release.tuned ./host"
    ));
    assert_eq!(greeting, "hello\n");
}

#[test]
fn a_build_with_nothing_to_tune_is_refused() {
    let sandbox = project();
    sandbox.run(&format!("sed -i s/cdylib/rlib/ plugin/Cargo.toml; {CARGO} build --release -p plugin"));
    sandbox.refuses(&format!("{CARGO} afterlink -p plugin -- {{}}"), "built no binary");
    sandbox.run("echo broken > tools/src/bin/first.rs");
    sandbox.refuses(&format!("{CARGO} afterlink --bin first -- {{}}"), "cargo build failed");
}

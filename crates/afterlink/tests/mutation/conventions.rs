//! Outputs that are right only as long as callees and callers keep to the ABI.
//!
//! The subject is instrumented in its harmless form. Then one place in code that was left alone is changed, in
//! the input and the output alike, so that a counter or a private table destroys something that is read.

use std::fs;
use std::path::Path;
use std::process::Command;

use afterlink_binary::Binary;

use crate::run;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mutation/conventions.s");

/// What crosses in each case of the source, from 1 on, and a part of the fault that it must cause.
const CASES: [(&str, &str); 8] = [
    ("flags into a call", "flags"),
    ("flags over two returns and a jump", "flags"),
    ("flags out of a call through a pointer", "flags"),
    ("flags into a call through a pointer", "flags"),
    ("a label into a call", "more than the jump"),
    ("a label to the caller", "more than the jump"),
    ("a label across a callee that saves it", "more than the jump"),
    ("a new table base out of a call", "base of a private table"),
];

fn build(case: usize, path: &Path) -> Vec<u8> {
    let flags = ["-pie", "-Wl,--build-id=none", &format!("-Wa,--defsym,CASE={case}"), SOURCE];
    run(Command::new("cc").args(flags).arg("-o").arg(path));
    fs::read(path).unwrap()
}

#[test]
fn what_crosses_a_call_must_not_be_changed() {
    let directory = tempfile::tempdir().unwrap();
    let [input, output, profile, variant] =
        ["input", "output", "profile", "variant"].map(|it| directory.path().join(it));
    let harmless = build(0, &input);
    let binary = Binary::parse(&harmless).unwrap();
    let mut instrument = Command::new(env!("CARGO_BIN_EXE_afterlink"));
    instrument.arg("instrument").arg(&input).arg("-o").arg(&output).arg("--profile").arg(&profile);
    for symbol in binary.symbols.iter().filter(|symbol| symbol.name.starts_with(b"fixed_")) {
        instrument.args(["--skip", &format!("{:#x}", symbol.address)]);
    }
    run(&mut instrument);
    let good = fs::read(&output).unwrap();
    let rewritten = Binary::parse(&good).unwrap();
    afterlink_verify::verify(&binary, &rewritten).unwrap();

    let text = binary.section(".text").unwrap().range();
    for ((what, expected), case) in CASES.into_iter().zip(1..) {
        let harmful = build(case, &variant);
        let (mut old, mut new) = (harmless.clone(), good.clone());
        for address in text.clone() {
            let offset = binary.file_offset(address).unwrap();
            if harmful[offset] != harmless[offset] {
                old[offset] = harmful[offset];
                new[rewritten.file_offset(address).unwrap()] = harmful[offset];
            }
        }
        let verdict = afterlink_verify::verify(&Binary::parse(&old).unwrap(), &Binary::parse(&new).unwrap());
        let faults: Vec<String> = verdict.err().unwrap_or_default().iter().map(ToString::to_string).collect();
        assert!(faults.iter().any(|fault| fault.contains(expected)), "{what}: {faults:?}");
    }
}

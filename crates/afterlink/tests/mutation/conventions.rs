//! Outputs that are right only as long as callees and callers keep to the ABI.
//!
//! The subject is instrumented in its harmless form. Then one place in code that was left alone is changed, in
//! the input and the output alike, so that a counter or a private table destroys something that is read.

use std::fs;
use std::path::Path;
use std::process::Command;

use afterlink_elf::Binary;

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

fn build(case: usize, linking: &str, path: &Path) -> Vec<u8> {
    let flags = [linking, "-Wl,--build-id=none", &format!("-Wa,--defsym,CASE={case}"), SOURCE];
    run(Command::new("cc").args(flags).arg("-o").arg(path));
    fs::read(path).unwrap()
}

/// The harmless subject and its instrumented form, which passes the checker.
fn good_pair(linking: &str, directory: &Path) -> (Vec<u8>, Vec<u8>) {
    let [input, output, profile] = ["input", "output", "profile"].map(|it| directory.join(it));
    let harmless = build(0, linking, &input);
    let mut instrument = Command::new(env!("CARGO_BIN_EXE_afterlink"));
    instrument.arg("instrument").arg(&input).arg("-o").arg(&output).arg("--profile").arg(&profile);
    for symbol in Binary::parse(&harmless).unwrap().symbols.iter().filter(|it| it.name.starts_with(b"fixed_"))
    {
        instrument.args(["--skip", &format!("{:#x}", symbol.address)]);
    }
    run(&mut instrument);
    let good = fs::read(&output).unwrap();
    assert_eq!(faults(&harmless, &good), "");
    (harmless, good)
}

fn faults(input: &[u8], output: &[u8]) -> String {
    let verdict = afterlink_verify::verify(&Binary::parse(input).unwrap(), &Binary::parse(output).unwrap());
    verdict.err().unwrap_or_default().iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

#[test]
fn code_that_depends_on_its_place_must_not_be_copied() {
    let directory = tempfile::tempdir().unwrap();
    let (harmless, good) = good_pair("-no-pie", directory.path());
    let binary = Binary::parse(&harmless).unwrap();
    let returned_to = binary.symbols.iter().find(|it| it.name == b"returned_to").unwrap().address as u32;
    // Each has a constant to look for, and what to write at which distance from it. 0xf4 is `hlt`.
    let cases: [(u32, usize, &[u8], &str); 2] =
        [(0x7bad_c0de, 0, &returned_to.to_le_bytes(), "return address"), (0x7bad_f00d, 4, &[0xf4], "trap")];
    for (constant, distance, bytes, expected) in cases {
        let [old, new] = [&harmless, &good].map(|file| {
            let mut changed = file.clone();
            for offset in memchr::memmem::find_iter(file, &constant.to_le_bytes()) {
                changed[offset + distance..][..bytes.len()].copy_from_slice(bytes);
            }
            changed
        });
        let faults = faults(&old, &new);
        assert!(faults.contains(expected), "{expected}: {faults}");
    }
}

#[test]
fn what_crosses_a_call_must_not_be_changed() {
    let directory = tempfile::tempdir().unwrap();
    let (harmless, good) = good_pair("-pie", directory.path());
    let (binary, rewritten) = (Binary::parse(&harmless).unwrap(), Binary::parse(&good).unwrap());
    let text = binary.section(".text").unwrap().range();
    for ((what, expected), case) in CASES.into_iter().zip(1..) {
        let harmful = build(case, "-pie", &directory.path().join("variant"));
        let (mut old, mut new) = (harmless.clone(), good.clone());
        for address in text.clone() {
            let offset = binary.file_offset(address).unwrap();
            if harmful[offset] != harmless[offset] {
                old[offset] = harmful[offset];
                new[rewritten.file_offset(address).unwrap()] = harmful[offset];
            }
        }
        let faults = faults(&old, &new);
        assert!(faults.contains(expected), "{what}: {faults}");
    }
}

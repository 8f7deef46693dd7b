//! Outputs of a rewriter that is blind to the evidence in a file. The checker must find that evidence by itself.

use std::fs;
use std::process::Command;

use afterlink_analysis::{Pin, Program};
use afterlink_elf::Binary;

use crate::run;

/// Compiles one of the fixtures.
fn compile(program: &str, flags: &[&str]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let (source, path) =
        (format!("{}/tests/programs/{program}", env!("CARGO_MANIFEST_DIR")), directory.path().join("a"));
    run(Command::new("cc").args(["-O2", "-s", &source]).args(flags).arg("-o").arg(&path));
    fs::read(path).unwrap()
}

/// Shuffles `input` as if nothing were pinned for `reason`.
fn shuffle(input: &[u8], reason: Option<Pin>) -> Vec<u8> {
    let binary = Binary::parse(input).unwrap();
    let mut program = Program::scan(&binary);
    for outline in &mut program.outlines {
        outline.pin.take_if(|pin| Some(*pin) == reason);
    }
    afterlink_rewrite::shuffle(&program, 1, &Default::default()).unwrap().bytes
}

fn assert_refused(input: &[u8], output: &[u8], complaint: &str) {
    let verdict = afterlink_verify::verify(&Binary::parse(input).unwrap(), &Binary::parse(output).unwrap());
    let faults = verdict.expect_err("the checker accepted a wrong output");
    assert!(faults.iter().any(|fault| fault.to_string().contains(complaint)), "{faults:?}");
}

#[test]
fn copies_of_code_that_depends_on_its_address_are_refused() {
    let in_order = ["-fno-toplevel-reorder", "-fno-reorder-functions"];
    let runtime = ["-DSTATE=\"8(%r13)\"", "-fno-asynchronous-unwind-tables"];
    for (program, flags, reason, complaint) in [
        ("return_address_label.c", &[][..], Pin::InteriorAddress, "a return address that data names"),
        ("static_keys.c", &["-DTABLE=\"keys\""], Pin::ListedInstruction, "an instruction that a table names"),
        ("hashed_range.c", &in_order, Pin::ReadAsData, "is read as data"),
        ("embedded_runtime.c", &runtime, Pin::ManagedRuntime, "a runtime's state in registers"),
    ] {
        let input = compile(program, flags);
        assert_refused(&input, &shuffle(&input, Some(reason)), complaint);
    }
}

#[test]
fn calls_that_bypass_a_possible_detour_are_refused() {
    let rename = |bytes: &[u8], from: &[u8], to: &[u8]| {
        let mut renamed = bytes.to_vec();
        for at in memchr::memmem::find_iter(bytes, from) {
            renamed[at..][..to.len()].copy_from_slice(to);
        }
        renamed
    };
    let input = compile("detours.c", &[]);
    let blind = shuffle(&rename(&input, b"mprotect", b"harmless"), None);
    assert_refused(&input, &rename(&blind, b"harmless", b"mprotect"), "does not pass the old entry");
}

//! Outputs of a rewriter that is blind to the evidence in a file. The checker must find that evidence by itself.

use std::fs;
use std::process::Command;

use afterlink_analysis::{PinReason, Program};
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
fn shuffle(input: &[u8], reason: Option<PinReason>) -> Vec<u8> {
    let binary = Binary::parse(input).unwrap();
    let mut program = Program::scan(&binary);
    for extent in &mut program.functions {
        extent.pin.take_if(|pin| Some(*pin) == reason);
    }
    afterlink_rewrite::stress(&program, 1, &Default::default()).unwrap().bytes
}

/// Shuffles `input` as if it held `disguise` in place of `evidence`.
fn shuffle_disguised(input: &[u8], evidence: &[u8], disguise: &[u8]) -> Vec<u8> {
    let replace = |bytes: &[u8], from: &[u8], to: &[u8]| {
        let mut replaced = bytes.to_vec();
        for at in memchr::memmem::find_iter(bytes, from) {
            replaced[at..][..to.len()].copy_from_slice(to);
        }
        assert!(replaced != bytes, "{from:x?} does not occur");
        replaced
    };
    replace(&shuffle(&replace(input, evidence, disguise), None), disguise, evidence)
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
        ("return_address_label.c", &[][..], PinReason::InteriorAddress, "a return address that data names"),
        (
            "static_keys.c",
            &["-DTABLE=\"keys\""],
            PinReason::ListedInstruction,
            "an instruction that a table names",
        ),
        ("hashed_range.c", &in_order, PinReason::ReadAsData, "is read as data"),
        ("runtime_entries.c", &[], PinReason::EntersRuntime, "calls code that keeps a runtime's state"),
        ("inline_data.c", &[], PinReason::UsesReturnAddress, "reads through its return address"),
        ("embedded_runtime.c", &runtime, PinReason::ManagedRuntime, "a runtime's state in registers"),
    ] {
        let input = compile(program, flags);
        assert_refused(&input, &shuffle(&input, Some(reason)), complaint);
    }
}

#[test]
fn calls_that_bypass_a_possible_detour_are_refused() {
    let input = compile("detours.c", &[]);
    assert_refused(
        &input,
        &shuffle_disguised(&input, b"mprotect", b"harmless"),
        "does not pass the old entry",
    );
}

#[test]
fn patches_that_a_hidden_or_computed_jump_may_enter_are_refused() {
    // The hidden jump becomes a move, and the addition of a label a subtraction.
    let input = compile("hidden_branch.c", &[]);
    let output = shuffle_disguised(&input, b"\x48\xff\xc7\xe9", b"\x48\xff\xc7\xb8");
    assert_refused(&input, &output, "may be the target");
    let input = compile("label_sums.c", &["-fno-pie", "-no-pie"]);
    let output = shuffle_disguised(&input, b"\x48\x81\xc2", b"\x48\x81\xea");
    assert_refused(&input, &output, "a label that offsets are added to");
}

#[test]
fn direct_calls_in_place_of_a_table_that_may_change_are_refused() {
    let input = compile("changed_constants.c", &[]);
    assert_refused(&input, &shuffle_disguised(&input, b".data.rel.ro", b".got\0.rel.ro"), "not equivalent");
}

#[test]
fn a_private_table_in_place_of_labels_that_may_change_is_refused() {
    for flags in [&[][..], &["-fno-pie", "-no-pie"]] {
        let input = compile("changed_labels.c", flags);
        assert_refused(
            &input,
            &shuffle_disguised(&input, b"mprotect", b"harmless"),
            "an instruction differs from the original",
        );
    }
}

#[test]
fn frames_in_glibcs_loader_keep_their_file() {
    let input = fs::read("/lib64/ld-linux-x86-64.so.2").unwrap();
    assert_refused(&input, &shuffle(&input, Some(PinReason::LoaderFrame)), "glibc's loader");

    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("bytes"), shuffle(&input, None)).unwrap();
    let script =
        "install bytes loader; cc -shared -fPIC $0 -o library.so; ./loader --preload ./library.so /bin/true";
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/support/frame_files.c");
    let files = run(Command::new("sh").args(["-ec", script, source]).current_dir(&directory));
    let files = String::from_utf8(files).unwrap();
    assert!(files.contains("loader") && !files.contains("unknown"), "{files}");
}

#[test]
fn a_table_entry_that_was_taken_for_a_call_is_refused() {
    let fixed = ["-fno-pie", "-no-pie", "-Wl,--section-start=.placed=0x500000"];
    let relative = ["-DOFFSETS", "-Wl,--section-start=.placed=0x500000"];
    for (flags, entry) in [(&fixed[..], 0x50_0100), (&relative, 0x51_0101)] {
        let input = compile("table_reads_as_call.c", flags);
        let binary = Binary::parse(&input).unwrap();
        let mut program = Program::scan(&binary);
        program.branches.iter_mut().for_each(|branch| branch.may_be_data = false);
        // The table's last bytes are no instruction.
        program
            .functions
            .iter_mut()
            .for_each(|extent| _ = extent.pin.take_if(|it| *it == PinReason::Undecodable));
        let mut options = afterlink_rewrite::Options::default();
        options.selection.skip.push(afterlink_rewrite::Selector::Address(0x50_0000));
        let output = afterlink_rewrite::stress(&program, 1, &options).unwrap().bytes;
        assert_refused(&input, &output, &format!("a byte of the input changed at {entry:#x}"));
    }
}

//! `info` and `retune`.

use super::support::Sandbox;
use super::{column, json, service};

#[test]
fn a_single_output_knows_its_original() {
    let sandbox = Sandbox::new();
    sandbox.run("mkdir out; afterlink tune ./subject -o out/fast -- {}; afterlink instrument subject -o counting --profile live");
    let info = |file: &str| json(&sandbox, &format!("cd tmp; afterlink info --json ../{file}"));
    assert_eq!(column(&info("out/fast"), "original"), [sandbox.path("subject").to_str().unwrap()]);
    assert_eq!(column(&info("counting"), "kind"), ["instrumented"]);
    sandbox.run("strip out/fast; afterlink info --check out/fast");
    sandbox.run("echo >> subject; if afterlink info --check out/fast; then exit 1; fi");
    assert_eq!(column(&info("out/fast"), "state"), ["changed"]);
    assert_eq!(info("subject")["made_by_afterlink"], false);
    sandbox.run("rm subject");
    assert!(sandbox.run("afterlink info out/fast").contains("the original is not found"));
    sandbox.refuses("afterlink info subject.c", "not an ELF file");
    sandbox.refuses("afterlink info out", "not a tuned directory");
}

#[test]
fn the_build_directory_does_not_show_in_an_output() {
    Sandbox::new().run(
        "mkdir a b; cp subject a; cp subject b
        (cd a; afterlink stress subject -o out); (cd b; afterlink stress ./subject -o out); cmp a/out b/out",
    );
}

#[test]
fn a_renamed_library_is_followed_with_the_same_flags() {
    let sandbox = service();
    sandbox.run(
        "afterlink tune opt/bin/app opt/lib/libcore.so.1.0 -o tuned --only step -- {}
        afterlink install tuned
        mv update opt/lib/libcore.so.1.1; ln -sf libcore.so.1.1 opt/lib/libcore.so.1; rm opt/lib/libcore.so.1.0",
    );
    assert_eq!(column(&json(&sandbox, "afterlink info tuned --json"), "state"), ["installed", "changed"]);
    let report = json(&sandbox, "afterlink retune tuned --json");
    assert_eq!(column(&report, "output"), ["-", "tuned/libcore.so.1.1"]);
    assert!(report["files"][1]["left_alone_by_reason"]["excluded"].is_object(), "{report}");
    assert_eq!(
        sandbox.run("find tuned -name 'libcore.so.1.0*'; readlink tuned/libcore.so.1"),
        "libcore.so.1.1\n"
    );
    assert_eq!(sandbox.run("afterlink install tuned >&2; opt/bin/app"), "version 2, 2 tuned\n");
    assert_eq!(
        sandbox.run("afterlink uninstall tuned >&2; opt/bin/app; ls -A opt/lib"),
        "version 2, 0 tuned\nlibcore.so.1\nlibcore.so.1.1\n"
    );
}

#[test]
fn a_build_that_the_profile_or_a_flag_does_not_fit_stays_outdated() {
    let sandbox = service();
    sandbox
        .run("afterlink tune opt/bin/app --directory -o few --max-functions 1000 -- {}; echo >> opt/bin/app");
    assert!(sandbox.run("! afterlink retune few").contains("--max-functions 1000, which means nothing"));
    sandbox.run("echo 'void other(void) { __builtin_trap(); }' | cc -shared -nostdlib -xc - -o opt/lib/libcore.so.1.0");
    assert!(sandbox.run("! afterlink retune tuned").contains("a profile of another program"));
    assert_eq!(column(&json(&sandbox, "afterlink info tuned --json"), "state"), ["changed", "current"]);
}

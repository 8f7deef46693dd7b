//! `tune` with several files: one training run, and a directory that gets all results or none.

#[expect(dead_code, reason = "each test program uses a part of it")]
mod support;

use afterlink_needs::needs;
use afterlink_profile::Profile;
use serde_json::Value;
use support::Sandbox;

/// `bin/app` calls `one` 300 times and `two` 500 times, each in a library of its own. It never loads
/// `libidle.so`, and `libdata.so` has no function that could move.
fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"mkdir bin lib
        library() { echo "int $1(int x) { return x % 7 ? x * 3 + 1 : x / 5; }" | cc -O2 -fPIC -shared -xc - "${@:2}"; }
        library one -o lib/libone.so.1.4 -Wl,-soname,libone.so.1; ln -s libone.so.1.4 lib/libone.so.1
        library two -o lib/libtwo.so -Wl,-soname,libtwo.so
        library idle -o lib/libidle.so
        printf '.text\n.byte 6\n' | cc -shared -nostdlib -xassembler - -o lib/libdata.so -Wl,-z,noexecstack
        cc -O2 -xc - -o bin/app -Llib -l:libone.so.1 -ltwo -Wl,--no-as-needed,--enable-new-dtags,-rpath,"$PWD/lib" -ldata <<END
#include <stdio.h>
int one(int), two(int);
int main(void) {
  long sum = 0;
  for (int i = 0; i < 300; i++) sum += one(i);
  for (int i = 0; i < 500; i++) sum += two(i);
  printf("%ld\n", sum);
}
END"#,
    );
    sandbox
}

const FILES: &str = "bin/app lib/libone.so.1.4 lib/libtwo.so";

fn calls(sandbox: &Sandbox, profile: &str, name: &str) -> u64 {
    let profile = Profile::read(&sandbox.path(profile)).unwrap();
    let function = profile.functions.iter().find(|function| function.name.as_deref() == Some(name)).unwrap();
    function.edges.iter().filter(|edge| edge.from.is_none()).map(|edge| edge.count).sum()
}

fn tune(sandbox: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("afterlink tune --json {arguments}"))).unwrap()
}

fn column<'a>(report: &'a Value, list: &str, key: &str) -> Vec<&'a str> {
    report[list].as_array().unwrap().iter().map(|file| file[key].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_all_were_trained_once(sandbox: &Sandbox) {
    assert_eq!(calls(sandbox, "saved/app.profile", "main"), 1);
    assert_eq!(calls(sandbox, "saved/libone.so.1.4.profile", "one"), 300);
    assert_eq!(calls(sandbox, "saved/libtwo.so.profile", "two"), 500);
    let listed = "afterlink.json app libone.so.1 libone.so.1.4 libtwo.so originals.sha256 profiles rootfs";
    assert_eq!(sandbox.run("ls -A fast tmp | xargs"), format!("fast: {listed} tmp:\n"));
}

#[test]
#[needs(namespaces)]
fn a_program_and_its_libraries_are_trained_in_one_run() {
    let sandbox = project();
    for command in ["{}", "bin/app", "env -i {}"] {
        let report = tune(&sandbox, &format!("{FILES} -o fast --save-profile saved -- {command}"));
        assert_eq!(column(&report, "files", "output"), ["fast/app", "fast/libone.so.1.4", "fast/libtwo.so"]);
        assert!(report["files"][1]["coverage"].as_f64().unwrap() > 0.9, "{report}");
        assert_all_were_trained_once(&sandbox);
    }
    assert_eq!(sandbox.run("LD_LIBRARY_PATH=fast fast/app"), sandbox.run("bin/app"));
    assert_eq!(sandbox.run("LD_LIBRARY_PATH=fast ldd fast/app | grep -c '=> fast/'"), "2\n");
    sandbox.run("afterlink verify lib/libone.so.1 fast/libone.so.1");
}

#[test]
#[needs(namespaces)]
fn a_placeholder_needs_no_namespace() {
    let sandbox = project();
    // This limit belongs to the new user namespace, and ends with it.
    let limit = "echo 0 > /proc/sys/user/max_mnt_namespaces";
    let tune = format!("afterlink tune {FILES} -o fast/ --save-profile saved -- {{}}");
    sandbox.run(&format!("unshare --map-root-user sh -ec '{limit}; {tune}'"));
    assert_all_were_trained_once(&sandbox);
}

#[test]
#[needs(namespaces)]
fn the_c_library_can_be_among_libraries_alone() {
    let sandbox = project();
    let report = tune(&sandbox, "lib/libtwo.so $(cc -print-file-name=libc.so.6) -o fast -- bin/app");
    assert_eq!(column(&report, "files", "output"), ["fast/libtwo.so", "fast/libc.so.6"]);
    assert_eq!(sandbox.run("LD_LIBRARY_PATH=fast bin/app"), sandbox.run("bin/app"));
}

#[test]
fn idle_and_immovable_files_are_skipped_unless_all_are() {
    let sandbox = project();
    let report = tune(&sandbox, "bin/app lib/libidle.so lib/libdata.so -o fast -- {}");
    assert_eq!(column(&report, "skipped", "input"), ["lib/libidle.so", "lib/libdata.so"]);
    let reasons = column(&report, "skipped", "reason");
    assert!(reasons[0].contains("never ran") && reasons[1].contains("can be moved"), "{report}");
    assert_eq!(sandbox.run("find fast -name 'app' -printf 'app '; find fast -name 'lib*'"), "app app ");
    let printed = sandbox.run("afterlink tune bin/app lib/libidle.so -o fast -- {}");
    assert!(printed.contains("Skipped lib/libidle.so: the training command never ran it"), "{printed}");
    sandbox.refuses("afterlink tune lib/libidle.so lib/libdata.so -o out -- true {}", "none of the files");
}

#[test]
fn a_selector_applies_to_the_files_that_have_it() {
    let sandbox = project();
    let report = tune(&sandbox, &format!("{FILES} -o fast --only two --skip one -- {{}}"));
    assert_eq!(column(&report, "files", "input"), ["lib/libtwo.so"]);
    sandbox.refuses(&format!("afterlink tune {FILES} -o out --skip three -- {{}}"), "no function matches");
}

#[test]
fn a_failure_leaves_the_directory_as_it_was() {
    let sandbox = project();
    sandbox.run("mkdir fast other; echo old > fast/app");
    for (arguments, expected) in [
        ("-o new -- sh -c '{}; false'", "training command failed"),
        ("-o subject -- {}", "not a directory"),
        ("-o missing/new -- {}", "cannot write missing/new"),
        ("-o lib -- {}", "same file as the input"),
        ("lib/libone.so.1 -o fast -- {}", "list it once"),
        ("subject.c -o fast -- {}", "not an ELF file"),
    ] {
        sandbox.refuses(&format!("afterlink tune {FILES} {arguments}"), expected);
    }
    // The last file fails when the others have been optimized already.
    let spoil = "sh -c '{}; touch -d yesterday other/same'";
    sandbox.run("ln lib/libtwo.so other/same");
    sandbox.refuses(&format!("afterlink tune {FILES} -o fast -- {spoil}"), "changed during training");
    assert_eq!(sandbox.run("ls -A fast; cat fast/app"), "app\nold\n");
}

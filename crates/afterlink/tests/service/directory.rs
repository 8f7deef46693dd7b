//! What `tune` writes into a directory.

use afterlink_needs::needs;

use super::support::Sandbox;
use super::{column, json, service, snapshot};

#[test]
fn the_tree_can_be_copied_over_the_root_and_the_top_serves_the_loader() {
    let sandbox = service();
    assert_eq!(sandbox.run("LD_LIBRARY_PATH=tuned tuned/app"), "version 1, 2 tuned\n");
    assert_eq!(sandbox.run("find tuned/rootfs ! -type d | wc -l"), "2\n");
    // A copy of the tree must not change the modes of directories such as /tmp.
    sandbox.run(
        r#"chmod 750 opt/bin; afterlink tune opt/bin/app --directory -o other -- {}
        for directory in "$PWD/opt/bin" "$PWD" "$(dirname "$PWD")"; do
          test "$(stat -c '%a' "$directory")" = "$(stat -c '%a' "other/rootfs$directory")"
        done
        sha256sum --check tuned/originals.sha256
        cp -r "tuned/rootfs$PWD/." .
        if sha256sum --check tuned/originals.sha256; then exit 1; fi"#,
    );
    assert_eq!(sandbox.run("opt/bin/app"), "version 1, 2 tuned\n");
}

#[test]
#[needs(namespaces)]
fn plug_ins_may_share_a_name_and_paths_may_hold_any_bytes() {
    let sandbox = Sandbox::new();
    let report = json(
        &sandbox,
        r#"odd=$'b \n\\\xff'; mkdir a "$odd"
        plug() { echo "int work(int n) { return n % 7 ? n * $1 : n / 5; }" | cc -O2 -shared -fPIC -xc - -o "$2/mod.so"; }
        plug 3 a; plug 5 "$odd"
        cc -O2 -xc - -o rootfs <<END
#include <dlfcn.h>
#include <stdio.h>
int main(int c, char **v) { while (*++v) printf("%d ", ((int (*)(int))dlsym(dlopen(*v, RTLD_NOW), "work"))(1)); }
END
        afterlink tune rootfs a/mod.so "$odd/mod.so" -o tuned --save-profile saved -- ./rootfs a/mod.so "$odd/mod.so" >&2
        test "$(ls tuned | xargs)" = "afterlink.json originals.sha256 profiles rootfs"
        test "$(find saved -name mod.so.profile -printf .)" = ..
        sha256sum --check --quiet tuned/originals.sha256
        test "$(afterlink run tuned -- ./rootfs a/mod.so "$odd/mod.so")" = "3 5 "
        afterlink install tuned >&2
        cmp "$odd/mod.so" "tuned/rootfs$PWD/$odd/mod.so"
        afterlink uninstall tuned --json
        sha256sum --check --quiet tuned/originals.sha256"#,
    );
    assert_eq!(column(&report, "action"), ["restored"; 3]);
}

#[test]
fn a_second_run_adds_to_the_directory() {
    let sandbox = service();
    sandbox.run("afterlink tune subject --directory -o tuned -- {}; afterlink tune opt/bin/app --directory -o tuned -- {} ");
    let report = json(&sandbox, "afterlink info tuned --json --check");
    assert_eq!(column(&report, "state"), ["current"; 3]);
}

#[test]
fn a_damaged_directory_is_refused_and_changes_nothing() {
    let sandbox = service();
    let before = snapshot(&sandbox);
    sandbox.run("cp -a tuned good");
    for (damage, expected) in [
        ("rm tuned/afterlink.json", "not a tuned directory"),
        ("echo '{' > tuned/afterlink.json", "cannot use the manifest"),
        ("sed -i 's/\"format\": 1/\"format\": 2/' tuned/afterlink.json", "takes a later afterlink"),
        ("sed -i 's,/opt/bin/,/opt/../opt/bin/,' tuned/afterlink.json", "writes no such path"),
        ("echo >> tuned/libcore.so.1.0", "has changed since it was tuned"),
        ("rm tuned/rootfs$PWD/opt/lib/*", "is missing"),
    ] {
        sandbox.run(&format!("rm -r tuned; cp -a good tuned; {damage}"));
        sandbox.refuses("afterlink install tuned", expected);
        sandbox.refuses("afterlink run tuned -- touch ran", expected);
        assert_eq!(snapshot(&sandbox), before, "{damage}");
    }
    sandbox.run(r"sed -i '1s/^/\xef\xbb\xbf/; s/$/\r\n/' good/afterlink.json; afterlink info good --check");
}

#[test]
fn training_in_place_reaches_any_process_and_puts_the_originals_back() {
    let sandbox = service();
    let before = snapshot(&sandbox);
    let tune = "afterlink tune opt/bin/app opt/lib/libcore.so.1 -o again --in-place";
    // The program is started by a process that is no descendant of afterlink, as a service is.
    let printed = sandbox.run(&format!(
        "mkfifo start done; (read -r _ < start; opt/bin/app > done) &
        {tune} --json -- sh -c 'echo > start; cat done' 2>&1 > report"
    ));
    assert_eq!(printed, "version 1, 2 tuned\n");
    assert_eq!(column(&json(&sandbox, "cat report"), "output"), ["again/app", "again/libcore.so.1"]);
    assert_eq!(snapshot(&sandbox), before);

    for ending in ["false", "kill -TERM $PPID; sleep 60"] {
        sandbox.run(&format!("if {tune} -- sh -c '{ending}'; then exit 1; fi"));
        assert_eq!(snapshot(&sandbox), before, "{ending}");
    }
    sandbox.run(&format!("{tune} -- sh -c 'kill -KILL $PPID' || true"));
    sandbox.run("opt/bin/app; afterlink uninstall opt/bin/app; afterlink uninstall opt/lib/libcore.so.1");
    assert_eq!(snapshot(&sandbox), before);
}

#[test]
fn every_check_notices_that_a_link_has_moved() {
    let sandbox = service();
    let fails = |check: &str| !sandbox.shell(check).output().unwrap().status.success();
    sandbox
        .run("ln -s opt current; afterlink tune current/bin/app --directory -o other -- {}; cp -a opt next");
    sandbox.run(
        "cp update opt/lib/libcore.so.1.1; ln -sf libcore.so.1.1 opt/lib/libcore.so.1; ln -sfn next current",
    );
    assert!(
        fails("sha256sum --check tuned/originals.sha256")
            && fails("afterlink info --check tuned/libcore.so.1")
    );
    assert!(fails("afterlink info --check other"));
}

#[test]
fn a_name_that_two_runs_want_goes_to_neither_and_a_damaged_file_is_tuned_again() {
    let sandbox = service();
    sandbox.run("cp -a opt next; afterlink tune next/bin/app --directory -o tuned -- {}");
    sandbox.run("test ! -e tuned/app; test -e tuned/libcore.so.1; afterlink info --check tuned");
    sandbox.run("echo >> tuned/libcore.so.1; afterlink retune tuned; afterlink info --check tuned");
}

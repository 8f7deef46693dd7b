//! `install` and `uninstall`, with kills, failures and updates at every step.

use std::collections::BTreeMap;

use afterlink_needs::needs;

use super::support::{AS_NOBODY, Sandbox};
use super::{column, json, service, snapshot};

/// The system calls that change a file or a name.
const STEPS: &str =
    "?mkdir,mkdirat,?rename,?renameat,renameat2,linkat,?unlink,unlinkat,?rmdir,fchown,fchmod,fsync";

/// Each step that `command` takes, as `strace` names it: a system call, and how many of those came up to it.
fn steps(sandbox: &Sandbox, command: &str) -> Vec<(String, usize)> {
    let log = sandbox.run(&format!("strace -qq -o log -e trace={STEPS} {command} >&2; cat log"));
    let mut counts = BTreeMap::<&str, usize>::new();
    let mut steps = Vec::new();
    for (call, _) in log.lines().filter_map(|line| line.split_once('(')) {
        let count = counts.entry(call).or_default();
        *count += 1;
        steps.push((call.into(), *count));
    }
    assert!(steps.len() > 15, "{log}");
    steps
}

fn steps_of_both(sandbox: &Sandbox) -> [(&'static str, Vec<(String, usize)>); 2] {
    ["install", "uninstall"].map(|verb| (verb, steps(sandbox, &format!("afterlink {verb} tuned"))))
}

/// Has `verb` do its work with `fault` at one step, and tells whether it succeeded.
fn run_with(sandbox: &Sandbox, (call, count): &(String, usize), fault: &str, verb: &str) -> bool {
    if verb == "uninstall" {
        sandbox.run("afterlink install tuned");
    }
    let script = format!(
        "strace -qq -o log -e trace={call} -e inject={call}:{fault}:when={count} afterlink {verb} tuned"
    );
    sandbox.shell(&script).output().unwrap().status.success()
}

#[test]
fn files_are_swapped_in_and_the_same_inodes_come_back() {
    let sandbox = service();
    sandbox.run("chmod 751 opt/bin/app; ln opt/bin/app opt/bin/twin; touch -d 2001-02-03 opt/bin/app");
    let before = snapshot(&sandbox);
    let report = json(&sandbox, "afterlink install tuned --json");
    assert_eq!(
        (column(&report, "action"), &report["files"][0]["other_links"]),
        (vec!["installed"; 2], &1.into())
    );
    assert_eq!(sandbox.run("opt/bin/app; opt/bin/twin"), "version 1, 2 tuned\nversion 1, 1 tuned\n");
    assert_eq!(
        sandbox.run("stat -c '%a %.10y' opt/bin/app; stat -c %a opt/bin/.app.afterlink"),
        "751 2001-02-03\n700\n"
    );
    assert_eq!(column(&json(&sandbox, "afterlink install tuned --json"), "state"), ["installed"; 2]);
    assert_eq!(column(&json(&sandbox, "afterlink info opt/bin/app --json"), "state"), ["installed"]);
    sandbox.run("mv tuned moved; afterlink uninstall moved");
    assert_eq!(snapshot(&sandbox), before);
    assert_eq!(column(&json(&sandbox, "afterlink uninstall moved --json"), "state"), ["current"; 2]);

    sandbox.run("afterlink install moved; rm -r moved; strip opt/bin/app");
    sandbox.run("afterlink uninstall opt/bin/app; afterlink uninstall opt/lib/libcore.so.1");
    assert_eq!(snapshot(&sandbox), before);
    sandbox.refuses("afterlink uninstall opt/bin/app", "no original is kept");
}

#[test]
fn a_running_program_goes_on_and_still_knows_its_directory() {
    let script = "coproc opt/bin/app wait; exec 3<&${COPROC[0]}; read -r _ <&3
        afterlink install tuned >&2; echo >&${COPROC[1]}; cat <&3";
    assert_eq!(service().run(script), "bin\n");
}

#[test]
#[needs("strace")]
fn a_kill_at_any_step_loses_nothing_and_either_command_carries_on() {
    let sandbox = service();
    let before = snapshot(&sandbox);
    for (verb, steps) in steps_of_both(&sandbox) {
        for step in &steps {
            for next in ["", "afterlink install tuned; test \"$(opt/bin/app)\" = 'version 1, 2 tuned'"] {
                assert!(!run_with(&sandbox, step, "signal=KILL", verb));
                sandbox.run(&format!("opt/bin/app\n{next}\nafterlink uninstall tuned"));
                assert_eq!(snapshot(&sandbox), before, "{verb} killed at {step:?}");
            }
        }
    }
}

#[test]
#[needs("strace")]
fn a_failure_or_a_signal_at_any_step_leaves_all_or_none() {
    let sandbox = service();
    let before = snapshot(&sandbox);
    for (verb, steps) in steps_of_both(&sandbox) {
        for step in &steps {
            for fault in ["error=EIO", "signal=TERM"] {
                let succeeded = run_with(&sandbox, step, fault, verb);
                let tuned = sandbox.run("opt/bin/app; afterlink uninstall tuned >&2");
                let is_all = tuned == "version 1, 2 tuned\n";
                assert!(is_all || tuned == "version 1, 0 tuned\n", "{verb}, {fault} at {step:?}");
                if succeeded || (verb, fault) == ("install", "error=EIO") {
                    assert_eq!(is_all, succeeded && verb == "install", "{verb}, {fault} at {step:?}");
                }
                assert_eq!(snapshot(&sandbox), before, "{verb}, {fault} at {step:?}");
            }
        }
    }
}

#[test]
#[needs("strace")]
fn an_update_at_any_step_is_never_undone() {
    let sandbox = service();
    sandbox.run("cp opt/lib/libcore.so.1.0 old");
    for (verb, steps) in steps_of_both(&sandbox) {
        for (call, count) in &steps {
            let prepare = if verb == "uninstall" { "afterlink install tuned >&2" } else { "" };
            // The command is stopped after the step, while the library is replaced as a package manager does it.
            let printed = sandbox.run(&format!(
                "cp old opt/lib/libcore.so.1.0; : > log; {prepare}
                strace -qq -o log -e trace={call} -e inject={call}:signal=STOP:when={count} afterlink {verb} tuned >&2 &
                until grep -q 'stopped by' log; do sleep 0.005; done
                cp update new; mv new opt/lib/libcore.so.1.0
                kill -CONT $(cat /proc/$!/task/$!/children); wait
                opt/bin/app | cut -d, -f1; afterlink uninstall tuned >&2; opt/bin/app; find opt -name '.*'"
            ));
            assert_eq!(printed, "version 2\nversion 2, 0 tuned\n", "{verb} after {call} {count}");
        }
    }
}

#[test]
#[needs("strace")]
fn a_file_system_that_cannot_exchange_will_do() {
    let sandbox = service();
    let before = snapshot(&sandbox);
    let afterlink = "strace -qq -o log -e trace=renameat2 -e inject=renameat2:error=EINVAL afterlink";
    let printed =
        sandbox.run(&format!("{afterlink} install tuned >&2; opt/bin/app; {afterlink} uninstall tuned >&2"));
    assert_eq!((printed.as_str(), snapshot(&sandbox)), ("version 1, 2 tuned\n", before));
}

#[test]
fn outdated_files_are_passed_over() {
    let sandbox = service();
    sandbox.run("mv update opt/lib/libcore.so.1.0");
    let printed = sandbox.run("afterlink install tuned; opt/bin/app");
    assert!(printed.contains("Passed over") && printed.ends_with("version 2, 1 tuned\n"), "{printed}");
    sandbox.run("afterlink uninstall tuned; echo >> opt/bin/app");
    assert_eq!(column(&json(&sandbox, "afterlink install tuned --json"), "state"), ["changed"; 2]);
}

#[test]
fn an_update_through_another_hard_link_is_brought_to_light() {
    let sandbox = service();
    sandbox.run("ln opt/lib/libcore.so.1.0 twin; afterlink install tuned; cp update twin");
    assert_eq!(column(&json(&sandbox, "afterlink info tuned --json"), "state"), ["installed", "changed"]);
    assert_eq!(sandbox.run("afterlink install tuned >&2; opt/bin/app"), "version 2, 1 tuned\n");
}

#[test]
fn the_original_of_a_removed_or_damaged_file_is_kept() {
    let sandbox = service();
    sandbox.run("sha256sum opt/bin/app opt/lib/libcore.so.1.0 > sums; afterlink install tuned");
    sandbox.run("rm opt/bin/app; : > opt/lib/libcore.so.1.0");
    let report = json(&sandbox, "afterlink uninstall tuned --json");
    for (kept, path) in column(&report, "kept").into_iter().zip(column(&report, "path")) {
        sandbox.run(&format!("mv {kept} {path}"));
    }
    sandbox.run("sha256sum --check sums");
}

#[test]
fn two_directories_do_not_mix() {
    let sandbox = service();
    let before = snapshot(&sandbox);
    sandbox.run("afterlink tune opt/lib/libcore.so.1 opt/bin/app -o other --skip step --skip main -- env LD_PRELOAD={} opt/bin/app");
    sandbox.run("afterlink install tuned");
    sandbox.refuses("afterlink install other", "take it back first");
    assert_eq!(sandbox.run("afterlink uninstall other >&2; opt/bin/app"), "version 1, 2 tuned\n");
    sandbox.run("for _ in 1 2 3 4; do afterlink install tuned & afterlink uninstall tuned & done; wait; afterlink uninstall tuned");
    assert_eq!(snapshot(&sandbox), before);
}

#[test]
#[needs(root, "setcap")]
fn owners_and_privileges_are_those_of_the_present_original() {
    let sandbox = service();
    sandbox.run("chown 12:34 opt/bin/app; chmod 4755 opt/bin/app; setcap cap_net_raw=p opt/bin/app; cp afterlink reachable");
    let look = "stat -c '%u:%g %a' opt/bin/app; getcap opt/bin/app";
    let (before, privileges) = (snapshot(&sandbox), sandbox.run(look));
    sandbox.refuses(&format!("{AS_NOBODY} ./reachable install tuned"), "run as its owner or as root");
    sandbox.run("chmod 777 opt/bin");
    sandbox.refuses(&format!("{AS_NOBODY} ./reachable install tuned"), "the same owner and group");
    sandbox.run("chmod 755 opt/bin; afterlink install tuned");
    assert_eq!(sandbox.run(look), privileges);
    sandbox.run("afterlink uninstall tuned");
    assert_eq!((snapshot(&sandbox), sandbox.run(look)), (before, privileges));
}

#[test]
fn a_link_in_the_place_of_an_installed_file_is_no_update() {
    let sandbox = service();
    sandbox.run("cp opt/bin/app before; afterlink install tuned; mv opt/bin/app opt/bin/app-1; ln -s app-1 opt/bin/app");
    assert_eq!(column(&json(&sandbox, "afterlink uninstall tuned --json"), "action"), ["kept", "restored"]);
    sandbox.run("cmp before opt/bin/.app.afterlink/original");
}

#[test]
fn training_in_place_says_where_an_original_is_left() {
    let sandbox = service();
    let said = sandbox
        .run("afterlink tune opt/bin/app -o fast --in-place -- sh -c 'opt/bin/app; mv opt/bin/app old' 2>&1");
    assert!(said.contains("opt/bin/.app.afterlink/original"), "{said}");
}

#[test]
fn a_privilege_that_was_taken_away_does_not_come_back() {
    let script =
        "chmod 2755 opt/bin/app; afterlink install tuned; chmod 00750 opt/bin/app; afterlink uninstall tuned";
    assert_eq!(service().run(&format!("({script}) >&2; stat -c %a opt/bin/app")), "750\n");
}

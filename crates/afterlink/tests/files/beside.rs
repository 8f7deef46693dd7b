//! What a command with `{}` does in the directories above the binary.

use std::fs;

use afterlink_needs::needs;

use crate::support::{AS_NOBODY, Sandbox};

/// Makes `$1/top/bin/app`, with files beside it, above it and apart from it.
const LAY_OUT: &str = "lay_out() { mkdir -p $1/{apart,top/bin/{cache,archive}}; cp subject $1/top/bin/app
    (cd $1; for file in apart/inbox top/above top/bin/{state,log,log.1,cache/entry}; do echo $file > $file; done
     ln -s log top/bin/current) }";

const CHANGES: [&str; 14] = [
    "echo new > created; chmod 640 created; echo more >> log",
    "echo 1 > state.new; mv state.new state",
    "mv $APART/inbox .; echo up > ../created; echo 2 > ../next; mv ../next ../above",
    "mkdir -p a/b; echo deep > a/b/c; mkfifo a/pipe; ln -s ../state a/link; chmod 750 a/b",
    "rm state; rm -r cache; rm current",
    "rm -r cache; mkdir cache; echo fresh > cache/other",
    "mv log.1 log.2; mv log log.1; echo empty > log",
    "mv state swap; mv log state; mv swap log",
    "mkdir old; mv state cache old",
    "mv state ..; mv ../above .",
    "ln state state.bak; echo 3 > next; mv next state",
    "cp -a cache cache.bak; echo 4 > next; mv next current",
    "mv state archive; mv log $APART; echo 5 > log",
    "ln -s $PWD/state absolute; test -e absolute",
];

/// Runs `work`, a script that starts the binary and then makes `change`, through `step`. Returns all messages.
fn run(sandbox: &Sandbox, side: &str, step: &str, change: &str) -> String {
    fs::write(sandbox.path("work"), format!("set -e; $1; cd $(dirname $1); {change}")).unwrap();
    sandbox.run(&format!(
        "{LAY_OUT}; rm -rf {side} tmp/*; lay_out {side}; cd {side}; export APART=$PWD/apart; {step} 2>&1 > /dev/null"
    ))
}

fn contents(sandbox: &Sandbox, side: &str) -> String {
    let list = "find . ! -name app -printf '%p %y %m %l\\n' | sort; grep -r -D skip --exclude app . | sort";
    sandbox.run(&format!("cd {side}; {list}")).replace(side, "")
}

#[track_caller]
fn assert_as_if_ordinary(sandbox: &Sandbox, step: &str, change: &str) -> String {
    run(sandbox, "ordinary", "sh ../work $PWD/top/bin/app", change);
    let said = run(sandbox, "trained", step, change);
    assert_eq!(contents(sandbox, "trained"), contents(sandbox, "ordinary"), "{step}: {change}: {said}");
    assert_eq!(sandbox.run("cmp subject trained/top/bin/app; find tmp -name '.afterlink-*'"), "");
    said
}

/// The contents of the file that `said` names as kept.
fn kept(sandbox: &Sandbox, said: &str) -> String {
    let path = said.lines().find_map(|line| line.split_once("kept as ")).expect(said).1;
    sandbox.run(&format!("cat {path}"))
}

const TUNE: &str = "afterlink tune top/bin/app -o ../fast -- sh ../work {}";

#[test]
fn training_leaves_files_as_an_ordinary_run_does() {
    let sandbox = Sandbox::new();
    for change in CHANGES {
        assert_as_if_ordinary(&sandbox, TUNE, change);
    }
}

#[test]
fn so_do_failures_signals_comparisons_and_several_files() {
    let sandbox = Sandbox::new();
    let change = "if test ! -e inbox; then mv $APART/inbox .; fi; echo 1 > next; mv next state";
    for step in [
        "! afterlink tune top/bin/app -o ../fast -- sh -c 'sh ../work {}; false'",
        "! afterlink tune top/bin/app -o ../fast -- sh -c 'sh ../work {}; kill $PPID; sleep 300'",
        "afterlink tune top/bin/app -o ../fast --measure --budget 0 -- sh ../work {}",
        "afterlink compare top/bin/app ../subject --budget 0 -- sh ../work {}",
        "! afterlink compare top/bin/app ../subject -- sh -c 'sh ../work {}; kill -HUP $PPID; sleep 300'",
        "afterlink tune top/bin/app ../subject -o ../both -- sh ../work {}",
    ] {
        let said = assert_as_if_ordinary(&sandbox, step, change);
        assert_eq!(kept(&sandbox, &said), "top/bin/state\n", "{step}");
    }
}

#[test]
#[needs(namespaces)]
fn files_come_back_from_another_file_system() {
    let sandbox = Sandbox::new();
    let step = format!("unshare --map-root-user --mount sh -ec 'mount -t tmpfs tmp ../tmp; {TUNE}'");
    for index in [0, 2, 3, 4, 5, 6, 8] {
        run(&sandbox, "ordinary", "sh ../work $PWD/top/bin/app", CHANGES[index]);
        let said = run(&sandbox, "trained", &step, CHANGES[index]);
        // What was replaced stays on its own file system.
        assert_eq!(
            sandbox.run("find trained -name 'afterlink-kept-*'").is_empty(),
            said.is_empty(),
            "{said}"
        );
        sandbox.run("find trained -name 'afterlink-kept-*' -prune -exec rm -r {} +");
        assert_eq!(contents(&sandbox, "trained"), contents(&sandbox, "ordinary"), "{}", CHANGES[index]);
    }
}

#[test]
fn what_cannot_go_back_is_kept_and_named() {
    let sandbox = Sandbox::new();
    for change in [
        "echo mine > next; mv next app",
        "echo mine > both; echo theirs > $APART/../top/bin/both",
        "echo mine > $(pwd | sed -E 's|(.*/.afterlink-[^/]*)/.*|\\1|')/above-the-root",
    ] {
        assert_eq!(kept(&sandbox, &run(&sandbox, "trained", TUNE, change)), "mine\n", "{change}");
        sandbox.run("cmp subject trained/top/bin/app");
    }
}

#[test]
#[needs(root)]
fn so_is_a_file_for_a_directory_that_cannot_be_written() {
    let sandbox = Sandbox::new();
    sandbox.run("cp afterlink reachable");
    let step = format!("{AS_NOBODY} ../reachable tune top/bin/app -o ../tmp/fast -- sh ../work {{}}");
    assert_eq!(kept(&sandbox, &run(&sandbox, "trained", &step, "echo mine > created")), "mine\n");
}

#[test]
fn a_sweep_of_temporary_files_removes_nothing_of_the_users() {
    let sandbox = Sandbox::new();
    // This takes one link and its witness, as a sweep by age would.
    let said = run(&sandbox, "trained", TUNE, "find $TMPDIR -type l -lname '*/top/bin/state' -delete");
    assert!(said.contains("kept in place"), "{said}");
    assert_eq!(sandbox.run("cat trained/top/bin/state"), "top/bin/state\n");
}

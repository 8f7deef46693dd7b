//! Training: counts survive whatever a workload does, and `tune` gives its command a normal life.

mod support;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;

use afterlink_needs::needs;
use afterlink_profile::Profile;
use rustix::process::{Pid, Signal, kill_process};
use support::{AS_NOBODY, Sandbox};

/// A sandbox with `counting`, an instrumented `subject` that counts into `live`.
fn instrumented() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("afterlink instrument subject -o counting --profile live");
    sandbox
}

/// How often the function `hot` was entered, by a profile.
fn calls(sandbox: &Sandbox, profile: &str) -> u64 {
    let profile = Profile::read(&sandbox.path(profile)).unwrap();
    let hot = profile.functions.iter().filter(|function| function.name.as_deref() == Some("hot"));
    hot.flat_map(|function| &function.edges).filter(|edge| edge.from.is_none()).map(|edge| edge.count).sum()
}

/// Tunes `binary` with `command`, and returns the calls of `hot` that training saw.
#[track_caller]
fn calls_in_training(sandbox: &Sandbox, binary: &str, command: &str) -> u64 {
    sandbox.run(&format!("afterlink tune {binary} -o fast --save-profile saved -- {command}"));
    assert_eq!(sandbox.run("ls -A tmp"), "");
    calls(sandbox, "saved")
}

#[track_caller]
fn assert_within(percent: u64, counted: u64, truth: u64) {
    assert!(counted.abs_diff(truth) * 100 <= truth * percent, "counted {counted} of {truth}");
}

/// Runs `script` with consecutive process ids. Those choose the shards, and two processes that chance to share one
/// lose many counts.
fn run_with_own_ids(sandbox: &Sandbox, script: &str) {
    sandbox.run(&format!("unshare --map-root-user --pid --fork sh -ec '{script}'"));
}

#[test]
fn counts_add_up_over_runs_however_they_end() {
    let sandbox = instrumented();
    for (runs, ending) in (1..).zip(["return", "_exit", "kill", "exec"]) {
        sandbox.run(&format!("./counting {ending} 1000 || test $? = 137"));
        assert_eq!(calls(&sandbox, "live"), runs * 1000, "{ending}");
    }
}

#[test]
#[needs(namespaces)]
fn forked_workers_lose_few_counts() {
    let sandbox = instrumented();
    run_with_own_ids(&sandbox, "./counting fork 20000000 4");
    assert_within(5, calls(&sandbox, "live"), 5 * 20_000_000);
}

#[test]
#[needs(namespaces)]
fn threads_lose_few_counts() {
    let sandbox = instrumented();
    run_with_own_ids(&sandbox, "./counting threads 20000000 4");
    assert_within(5, calls(&sandbox, "live"), 5 * 20_000_000);
}

#[test]
#[needs(namespaces)]
fn concurrent_processes_lose_few_counts() {
    let sandbox = instrumented();
    run_with_own_ids(&sandbox, "for _ in 1 2 3 4; do ./counting return 20000000 & done; wait");
    assert_within(5, calls(&sandbox, "live"), 4 * 20_000_000);
}

#[test]
#[needs(namespaces)]
fn a_thousand_short_processes_share_one_file_that_does_not_grow() {
    let sandbox = instrumented();
    let size = || sandbox.path("live").metadata().unwrap().len();
    let before = (sandbox.entries(), size());
    run_with_own_ids(&sandbox, "seq 1000 | xargs -P 2 -I _ ./counting return 20000");
    assert_within(1, calls(&sandbox, "live"), 1000 * 20_000);
    assert_eq!((sandbox.entries(), size()), before);
}

#[test]
fn a_running_server_can_be_reset_and_saved() {
    let sandbox = instrumented();
    let mut server =
        sandbox.shell("./counting serve").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut replies = BufReader::new(server.stdout.take().unwrap()).lines();
    let mut request = |calls: u64| {
        writeln!(server.stdin.as_ref().unwrap(), "{calls}").unwrap();
        replies.next().unwrap().unwrap();
    };
    request(5000);
    sandbox.run("afterlink profile reset live");
    request(300);
    sandbox.run("afterlink profile save live -o saved");
    request(20);
    assert!(server.wait().unwrap().success());
    assert_eq!((calls(&sandbox, "saved"), calls(&sandbox, "live")), (300, 320));
    sandbox.run("afterlink optimize subject --profile saved -o fast");
    sandbox.refuses("afterlink profile reset saved", "not a live counter file");
}

#[test]
fn a_program_runs_although_its_profile_cannot_be_opened() {
    let sandbox = Sandbox::new();
    sandbox.run("mkdir gone; afterlink instrument subject -o counting --profile gone/live; rm -r gone");
    assert_eq!(sandbox.run("./counting threads 1000 2"), sandbox.run("./subject threads 1000 2"));
}

#[test]
#[needs(root, namespaces)]
fn a_changed_directory_or_user_loses_nothing() {
    let sandbox = instrumented();
    let user = AS_NOBODY;
    sandbox.run("afterlink instrument subject -o counting --profile live --share-profile");
    sandbox.run(&format!("cd tmp; {user} ../counting"));
    assert_eq!(calls(&sandbox, "live"), 1000);
    assert_eq!(calls_in_training(&sandbox, "subject", &format!("{user} sh -c 'cd / && {{}}'")), 1000);
    assert_eq!(calls_in_training(&sandbox, "subject", &format!("{user} sh -c 'cd tmp && ../subject'")), 1000);
}

#[test]
#[needs(root)]
fn other_users_can_neither_list_nor_replace_the_training_files() {
    let sandbox = Sandbox::new();
    let checks = "! ls tmp/.afterlink-* && ! test -w {} && ! test -w $(dirname {}) && {}";
    assert_eq!(calls_in_training(&sandbox, "subject", &format!("{AS_NOBODY} sh -c '{checks}'")), 1000);
}

#[test]
fn the_copy_keeps_its_name_and_finds_its_neighbours() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"mkdir -p app/{bin,lib} links; echo beside > app/bin/data; ln -s ../app/bin/real links/alias
        echo 'int needed;' | cc -shared -xc - -o app/lib/libneeded.so
        cc -O2 -pthread subject.c -o app/bin/real -Lapp/lib -Wl,--no-as-needed,-rpath,'$ORIGIN/../lib' -lneeded"#,
    );
    let command = "sh -ec 'test $(basename {}) = real; grep beside $(dirname {})/data; {}'";
    assert_eq!(calls_in_training(&sandbox, "app/bin/real", command), 1000);
    assert_eq!(calls_in_training(&sandbox, "links/alias", "sh -ec 'test $(basename {}) = alias; {}'"), 1000);
    assert_eq!(sandbox.run("find app -type f | sort"), "app/bin/data\napp/bin/real\napp/lib/libneeded.so\n");
}

#[test]
#[needs(namespaces)]
fn without_a_placeholder_only_the_command_sees_the_copy() {
    let sandbox = Sandbox::new();
    sandbox.run("cp subject original");
    assert_eq!(
        calls_in_training(&sandbox, "subject", "sh -c './subject; ./original; subject return 5'"),
        1005
    );
    sandbox.run("cmp subject original");
    sandbox.refuses("afterlink tune subject -o out -- ./original", "never ran subject");
    sandbox.refuses("afterlink tune subject -o out -- no-such-program", "cannot run the training command");
}

#[test]
#[needs(namespaces)]
fn an_unprivileged_command_keeps_its_ids_in_the_namespace() {
    let sandbox = Sandbox::new();
    let user = if sandbox.is_root() { AS_NOBODY } else { "" };
    let ids = "id -u; id -g; ./subject";
    sandbox.run("cp afterlink reachable");
    let inside = sandbox.run(&format!("{user} ./reachable tune subject -o tmp/fast -- sh -c '{ids}'"));
    assert!(inside.starts_with(&sandbox.run(&format!("{user} sh -c '{ids}'"))), "{inside}");
}

#[test]
#[needs(namespaces)]
fn forbidden_namespaces_are_explained() {
    let sandbox = Sandbox::new();
    // This limit belongs to the new user namespace, and ends with it.
    let script = "echo 0 > /proc/sys/user/max_mnt_namespaces; afterlink tune subject -o out -- ./subject";
    sandbox.refuses(&format!("unshare --map-root-user sh -ec '{script}'"), "write {} in the command");
}

#[test]
fn the_command_can_read_the_terminal() {
    let sandbox = Sandbox::new();
    let tune =
        r#"afterlink tune subject -o fast --save-profile saved -- sh -c "head -1 /dev/tty | {} serve""#;
    let screen = sandbox.run(&format!("echo 123 | timeout 100 script -qec '{tune}' /dev/null"));
    assert!(screen.contains("Training"), "{screen}");
    assert_eq!(calls(&sandbox, "saved"), 123);
}

/// Starts a daemon that has left its session and parent, and prints its process id.
const START_DAEMON: &str = r#"(setsid sh -c "echo \$\$; exec sleep 300 >&- 2>&-" &) | head -1"#;

fn is_running(pid: &str) -> bool {
    Path::new("/proc").join(pid).exists()
}

#[test]
fn a_signal_leaves_no_process_and_no_file() {
    let sandbox = Sandbox::new();
    let before = sandbox.entries();
    for (signal, stubbornness) in [(Signal::INT, ""), (Signal::TERM, r#"trap "" TERM;"#)] {
        let script = format!("{stubbornness} {START_DAEMON}; sleep 300 & echo $!; echo $$; wait; {{}}");
        let mut tune = sandbox.shell(&format!("exec afterlink tune subject -o out -- sh -c '{script}'"));
        let mut tune = tune.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(tune.stdout.take().unwrap()).lines();
        let started: Vec<String> = lines.take(3).map(Result::unwrap).collect();
        assert_eq!(started.iter().filter(|pid| is_running(pid)).count(), 3);

        kill_process(Pid::from_child(&tune), signal).unwrap();
        assert_eq!(tune.wait().unwrap().signal(), Some(signal.as_raw()));
        assert!(!started.iter().any(|pid| is_running(pid)));
        assert_eq!(sandbox.entries(), before);
    }
}

#[test]
fn what_the_command_leaves_running_is_stopped_but_older_children_are_not() {
    let sandbox = Sandbox::new();
    let tune = format!("afterlink tune subject -o out -- sh -c '{START_DAEMON}; {{}}'");
    let printed = sandbox.run(&format!("exec {tune} > >(cat)"));
    assert!(!is_running(printed.lines().next().unwrap()));
    assert!(printed.contains("left running by the training command"), "{printed}");
}

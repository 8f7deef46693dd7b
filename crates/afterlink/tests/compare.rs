//! `compare` and `tune --measure` on real programs. The statistics have their own, simulated tests.

#[expect(dead_code, reason = "each test program uses a part of it")]
mod support;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use afterlink_needs::needs;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use support::{AS_NOBODY, Sandbox};

/// Ends a comparison at its first interval, so that no test depends on how long a run takes.
const QUICK: &str = "--precision 100 --budget 600";

/// A sandbox with `same`, a copy of `subject` with a longer path, and `wrong`, which prints other numbers.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("mkdir elsewhere; cp subject elsewhere/same; cc -O2 -pthread -DSEED=28 subject.c -o wrong");
    sandbox
}

/// Compiles a `main` with this body, once for each name, with `SIDE` counting from 0.
fn compile(sandbox: &Sandbox, names: &[&str], body: &str) {
    let headers = ["signal", "stdio", "unistd"].map(|name| format!("#include <{name}.h>\n")).concat();
    std::fs::write(sandbox.path("main.c"), format!("{headers}int main(int c, char **v) {{ {body} }}"))
        .unwrap();
    for (side, name) in names.iter().enumerate() {
        sandbox.run(&format!("cc -O1 -DSIDE={side} main.c -o {name}"));
    }
}

/// Runs a script that must end with `status`, leave no temporary file and print one JSON object.
#[track_caller]
fn report(sandbox: &Sandbox, status: i32, script: &str) -> Value {
    let output = sandbox.shell(script).output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{script}: {output:?}");
    assert_eq!(sandbox.run("ls -A tmp"), "");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["error"].is_string(), status == 1, "{report}");
    report
}

#[track_caller]
fn compare(sandbox: &Sandbox, status: i32, arguments: &str) -> Value {
    report(sandbox, status, &format!("afterlink compare --json {QUICK} {arguments}"))
}

fn agreements(comparison: &Value) -> [&str; 3] {
    ["status", "stdout", "stderr"].map(|part| comparison[part]["agreement"].as_str().unwrap())
}

#[test]
fn a_large_change_of_speed_is_found_in_its_direction() {
    let sandbox = Sandbox::new();
    compile(&sandbox, &["quick", "slow"], "usleep(SIDE * 100000);");
    let faster = compare(&sandbox, 0, "slow quick -- {}");
    assert_eq!((&faster["verdict"], &faster["stopped_by"]), (&"faster".into(), &"precision".into()));
    let [low, speedup, high] = ["low", "speedup", "high"].map(|key| faster["time"][key].as_f64().unwrap());
    assert!(1.0 < low && low <= speedup && speedup <= high, "{faster}");
    assert!(faster["time"]["original"].as_f64().unwrap() >= 0.1);
    assert!(faster["notes"].to_string().contains("is CPU time"), "{faster}");

    let text = sandbox.run(&format!("afterlink compare quick slow {QUICK} -- {{}}"));
    assert!(text.starts_with("slow is slower: speed-up 0."), "{text}");
}

#[test]
fn cpu_time_has_a_verdict_of_its_own() {
    let sandbox = Sandbox::new();
    compile(
        &sandbox,
        &["sleeps", "spins"],
        "if (SIDE) for (volatile int i = 0; i < 30000000; i++); else usleep(20000);",
    );
    assert_eq!(compare(&sandbox, 0, "spins sleeps -- {}")["cpu_verdict"], "faster");
}

#[test]
#[needs(namespaces)]
fn both_sides_have_the_same_path_and_neighbours() {
    let sandbox = Sandbox::new();
    compile(
        &sandbox,
        &["app"],
        r#"char own[4096] = {0}; readlink("/proc/self/exe", own, 4095); printf("%s %s\n", v[0], own);"#,
    );
    sandbox
        .run("mkdir elsewhere; cp app elsewhere/app.fast; chmod 600 elsewhere/app.fast; echo beside > data");
    let script = "{}; cat $(dirname {})/data; stat -c \"%a %u %y\" {}";
    for command in [script.to_owned(), script.replace("{}", "./app")] {
        assert_eq!(
            agreements(&compare(&sandbox, 0, &format!("app elsewhere/app.fast -- sh -ec '{command}'"))),
            ["same"; 3]
        );
    }
}

#[test]
fn a_changed_result_fails_and_is_shown() {
    let sandbox = sandbox();
    let found = compare(&sandbox, 1, "subject wrong -- sh -c 'echo first; {}'");
    assert_eq!(
        (&found["verdict"], agreements(&found)),
        (&"behaves-differently".into(), ["same", "differs", "same"])
    );
    assert_eq!(found["stdout"]["line"], 2);
    assert_eq!(found["stdout"]["original"], sandbox.run("subject").trim());
    assert_eq!(found["stdout"]["optimized"], sandbox.run("wrong").trim());

    assert_eq!(
        agreements(&compare(&sandbox, 1, "subject wrong -- sh -c '{} >&2'")),
        ["same", "same", "differs"]
    );
    assert_eq!(
        agreements(&compare(&sandbox, 0, "subject wrong --ignore-output -- {}")),
        ["same", "ignored", "ignored"]
    );
    sandbox.refuses("afterlink compare subject wrong --budget 0 -- {}", "behave differently");
}

#[test]
fn a_crash_fails_and_what_it_printed_stays_text() {
    let sandbox = Sandbox::new();
    compile(&sandbox, &["good", "bad"], r#"if (SIDE) { fputs("\033[2J\n", stderr); raise(SIGKILL); }"#);
    let text = sandbox.run("afterlink compare good bad -- {} || test $? = 1");
    assert!(text.starts_with("bad behaves differently") && text.contains("SIGKILL"), "{text}");
    assert!(text.contains("\\u{1b}[2J"), "{text}");
}

#[test]
fn output_that_varies_by_itself_fails_only_if_a_steady_line_changes() {
    let sandbox = sandbox();
    let command = "-- sh -c 'echo $$; {}'";
    assert_eq!(
        agreements(&compare(&sandbox, 0, &format!("subject elsewhere/same {command}"))),
        ["same", "varies", "same"]
    );
    assert_eq!(compare(&sandbox, 1, &format!("subject wrong {command}"))["stdout"]["line"], 2);
}

#[test]
fn long_output_is_compared_to_its_end_in_little_memory() {
    let sandbox = sandbox();
    let long = "head -c 3000000 /dev/zero";
    let found = compare(&sandbox, 1, &format!("subject wrong -- sh -c '{long} >&2; {long}; {{}}'"));
    assert_eq!((agreements(&found), &found["stdout"]["line"]), (["same", "differs", "same"], &Value::Null));

    let huge = "head -c 300000000 /dev/zero; {}; grep VmHWM /proc/$PPID/status > peak";
    sandbox.run(&format!("afterlink compare subject subject --budget 0 -- sh -c '{huge}'"));
    let kilobytes: u64 = sandbox.run("tr -dc 0-9 < peak").parse().unwrap();
    assert!(kilobytes < 100_000, "{kilobytes}");
}

#[test]
fn every_run_gets_the_same_input() {
    let sandbox = sandbox();
    sandbox.run("seq 100000 > input; cksum < input > sum");
    let compare = format!("afterlink compare subject elsewhere/same --json {QUICK} --");
    let checking = format!("{compare} sh -c '{{}} && cksum | cmp - sum'");
    for script in [
        format!("{checking} < input"),
        format!("cat input | {checking}"),
        format!("yes 7 | {compare} sh -c 'head -3 | {{}} serve'"),
        // A pipe that stays open and silent holds nothing up.
        format!("mkfifo silent; {compare} {{}} <> silent"),
    ] {
        assert_eq!(agreements(&report(&sandbox, 0, &script)), ["same"; 3], "{script}");
    }
}

#[test]
#[needs(root)]
fn threads_daemons_and_other_users_are_handled() {
    let sandbox = sandbox();
    let user = AS_NOBODY;
    let found = compare(
        &sandbox,
        0,
        &format!("subject elsewhere/same -- {user} sh -c 'sleep 300 & {{}} threads 3000000 4'"),
    );
    assert_eq!(agreements(&found), ["same"; 3]);
    // The threads' multiplications alone take longer than this on any processor.
    assert!(found["cpu_time"]["original"].as_f64().unwrap() > 0.005, "{found}");
}

#[test]
fn a_command_longer_than_the_budget_runs_once_on_each_side() {
    let sandbox = sandbox();
    let text = sandbox
        .run("afterlink compare subject elsewhere/same --budget 0.01 -- sh -c '{} >> log; sleep 0.05'");
    assert!(text.contains("too few times") && text.contains("Try --budget"), "{text}");
    assert_eq!(sandbox.run("wc -l < log"), "2\n");
}

#[test]
fn commands_that_cannot_be_timed_are_refused() {
    let sandbox = sandbox();
    sandbox.run("echo > once");
    for (arguments, expected) in [
        ("subject wrong -- sh -c '{}; echo no input >&2; exit 3'", "(exit status: 3)"),
        ("subject wrong -- sh -c '{}; echo no input >&2; exit 3'", "\n  no input"),
        ("subject wrong -- echo {}", "never ran subject in run 1"),
        ("subject wrong -- sh -c 'test -s once && {}; : > once'", "never ran subject in run 2"),
        ("subject wrong -- no-such-program {}", "cannot run the command with subject: no-such-program"),
        ("subject wrong -- sh -c '{}; echo >> wrong'", "wrong changed during the comparison"),
        ("subject missing -- {}", "cannot read missing"),
        ("subject elsewhere -- {}", "not a regular file"),
    ] {
        sandbox.refuses(&format!("afterlink compare {arguments}"), expected);
    }
    for usage in ["compare subject wrong --precision nan", "tune subject -o out --budget 3"] {
        sandbox.run(&format!("afterlink {usage} -- {{}} || test $? = 2; test ! -e out"));
    }
}

#[test]
fn a_file_that_hangs_is_stopped() {
    let sandbox = Sandbox::new();
    compile(&sandbox, &["good", "bad"], "if (SIDE) pause();");
    // `cat` is an older child of afterlink, for which it must not wait.
    sandbox.refuses("exec afterlink compare good bad --budget 1 -- {} > >(cat)", "seems to hang with bad");
}

#[test]
fn an_interrupt_reports_the_runs_so_far_and_leaves_nothing_behind() {
    let sandbox = sandbox();
    sandbox.run("mkfifo started");
    let script = "{} >> log; test $(wc -l < log) != 7 || { sleep 300 & echo $! > started; wait; }";
    let mut compare =
        sandbox.shell(&format!("exec afterlink compare subject subject --json -- sh -c '{script}'"));
    let compare = compare.stdout(Stdio::piped()).spawn().unwrap();
    let started = BufReader::new(std::fs::File::open(sandbox.path("started")).unwrap());
    let sleeper = started.lines().next().unwrap().unwrap();

    kill_process(Pid::from_child(&compare), Signal::INT).unwrap();
    let output = compare.wait_with_output().unwrap();
    let found: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(130));
    assert_eq!((&found["stopped_by"], &found["pairs"]), (&"interrupt".into(), &2.into()));
    assert_eq!(agreements(&found), ["same"; 3]);
    assert!(!Path::new("/proc").join(sleeper).exists());
    assert_eq!(sandbox.run("ls -A tmp"), "");
}

/// Adds `app`, which spends its time in `lib/libwork.so`, and `lib/libidle.so`, which nothing loads.
fn add_libraries(sandbox: &Sandbox) {
    sandbox.run(
        r#"mkdir lib; cc -O2 -shared -fPIC -Dmain=start subject.c -o lib/libwork.so; cp lib/libwork.so lib/libidle.so
        echo 'int start(int, char **); int main(int c, char **v) { return start(c, v) != 0; }' |
            cc -O2 -xc - -o app -Llib -lwork -Wl,-rpath,'$ORIGIN/lib'"#,
    );
}

#[test]
#[needs(namespaces)]
fn libraries_are_compared_too() {
    let sandbox = Sandbox::new();
    add_libraries(&sandbox);
    sandbox.run("cc -O2 -shared -fPIC -Dmain=start -DSEED=28 subject.c -o wrong.so");
    assert_eq!(compare(&sandbox, 1, "lib/libidle.so wrong.so -- env LD_PRELOAD={} app")["stdout"]["line"], 1);
    assert_eq!(compare(&sandbox, 1, "lib/libwork.so wrong.so -- app")["stdout"]["line"], 1);
    sandbox.refuses("afterlink compare lib/libidle.so wrong.so -- app", "never ran lib/libidle.so");
}

#[test]
fn tune_ends_with_a_comparison_in_the_same_report() {
    let sandbox = Sandbox::new();
    let tune = format!("afterlink tune subject -o fast --measure {QUICK}");
    let text = sandbox.run(&format!("{tune} -- {{}}"));
    assert!(text.contains("Wrote and checked fast\n") && text.contains("Standard output  same"), "{text}");

    sandbox.run("echo 5 > input");
    let tuned = report(&sandbox, 0, &format!("{tune} --json -- sh -c '{{}} serve | grep .' < input"));
    assert!(tuned["functions_moved"].as_u64().unwrap() > 0);
    assert_eq!(agreements(&tuned["comparison"]), ["same"; 3]);

    let tuned = report(&sandbox, 1, &format!("rm fast; {tune} --json -- sh -c '{{}} && mkdir once'"));
    assert!(
        tuned["comparison"].is_null() && tuned["functions_moved"].is_u64() && sandbox.path("fast").exists()
    );
}

#[test]
#[needs(sampling)]
fn tune_measures_after_sampling() {
    let sandbox = Sandbox::new();
    let tune = "afterlink tune subject -o fast --sample --measure --budget 0 --json -- {} return 300000000";
    let tuned = report(&sandbox, 0, tune);
    assert!(tuned["profile_matched"].is_f64());
    assert_eq!(agreements(&tuned["comparison"]), ["same"; 3]);
}

#[test]
fn tune_measures_several_files_at_once() {
    let sandbox = Sandbox::new();
    add_libraries(&sandbox);
    // Each run logs the sizes of the files that it sees.
    let command = "sh -c '{}; echo $(stat -Lc %s {} $(dirname {})/lib/libwork.so) >> sizes'";
    let tune = "afterlink tune app lib/libwork.so lib/libidle.so -o fast --measure --budget 0 --json";
    let tuned = report(&sandbox, 0, &format!("{tune} -- {command}"));
    assert_eq!(agreements(&tuned["comparison"]), ["same"; 3]);
    assert_eq!(tuned["skipped"].as_array().unwrap().len(), 1);
    let expected = "echo $(stat -c %s app lib/libwork.so); echo $(stat -c %s fast/app fast/libwork.so)";
    assert_eq!(sandbox.run("tail -2 sizes"), sandbox.run(expected));
}

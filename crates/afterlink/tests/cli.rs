//! The command line: its reports, its refusals, and what it leaves on disk.

mod support;

use afterlink_needs::needs;
use serde_json::Value;
use support::{AS_NOBODY, Sandbox};

const OPTIMIZE: &str = "afterlink optimize subject --profile live";

/// A sandbox whose `live` holds the counts of one run of `subject`.
fn trained() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("afterlink instrument subject -o counting --profile live && ./counting");
    sandbox
}

#[track_caller]
fn json(sandbox: &Sandbox, script: &str) -> Value {
    serde_json::from_str(&sandbox.run(script)).unwrap()
}

fn names<'a>(report: &'a Value, list: &str) -> Vec<&'a str> {
    report[list].as_array().unwrap().iter().filter_map(|function| function["name"].as_str()).collect()
}

#[test]
fn tune_writes_a_working_program_and_only_json_on_standard_output() {
    let sandbox = Sandbox::new();
    let report = json(&sandbox, "afterlink tune subject -o fast --json -- {} return 100000");
    assert!(report["coverage"].as_f64().unwrap() > 0.99, "{report}");
    assert!(report["functions_moved"].as_u64().unwrap() >= 2, "{report}");
    assert!(
        report["taken_branches_after"].as_u64().unwrap() <= report["taken_branches_before"].as_u64().unwrap()
    );
    assert_eq!(report["output_size"], sandbox.path("fast").metadata().unwrap().len());
    assert_eq!(report["checker_rejections"], 0);
    assert_eq!(sandbox.run("./fast fork 77 1"), sandbox.run("./subject fork 77 1"));
    assert!(json(&sandbox, "afterlink verify subject fast --json")["instructions"].as_u64().unwrap() > 0);
    assert_eq!(sandbox.run("ls -A tmp"), "");
}

#[test]
fn the_summary_is_short_and_progress_stays_out_of_pipes() {
    let sandbox = trained();
    let summary = sandbox.run(&format!("{OPTIMIZE} -o fast 2> log"));
    for label in ["Functions moved", "Coverage", "Taken branches", "File size"] {
        assert!(summary.contains(label), "{summary}");
    }
    assert_eq!(sandbox.run("cat log"), "");
}

#[test]
fn timings_name_each_phase_once() {
    let timings = Sandbox::new().run("afterlink tune subject -o fast --timings -- {} 2>&1 >/dev/null");
    let phases: Vec<&str> =
        timings.lines().filter_map(|line| line.split_once(" s  ")?.1.split(" (").next()).collect();
    let place = |phase: &str| phases.iter().position(|&it| it == phase).expect(&timings);
    let order = ["read", "scan", "parse output", "write", "train", "read profile"];
    assert!(timings.contains(" s  read\n") && timings.contains(" times)\n"), "{timings}");
    assert!(order.map(place).is_sorted(), "{timings}");
    assert!(phases.iter().enumerate().all(|(index, phase)| place(phase) == index), "{timings}");
}

#[test]
fn a_failure_is_one_json_object_too() {
    let sandbox = Sandbox::new();
    for (arguments, expected) in [("subject.c -o out", "not an ELF file"), ("subject", "--output")] {
        let report = json(&sandbox, &format!("! afterlink stress {arguments} --json"));
        assert!(report["error"].as_str().unwrap().contains(expected), "{report}");
    }
}

#[test]
fn functions_can_be_chosen_by_name_address_and_number() {
    let sandbox = trained();
    let list = |flags: &str| json(&sandbox, &format!("{OPTIMIZE} -o fast --json --list {flags}"));
    let all = list("");
    assert!(names(&all, "moved").contains(&"hot"));

    let skipping = list("--skip hot");
    assert!(!names(&skipping, "moved").contains(&"hot"));
    assert_eq!(names(&skipping, "left_alone")[0], "hot", "the hottest comes first");

    let only = list("--only hot");
    assert_eq!(names(&only, "moved"), ["hot"]);
    let address = only["moved"][0]["address"].as_u64().unwrap();
    assert_eq!(list(&format!("--only {address:#x}"))["moved"], only["moved"]);
    assert_eq!(names(&list("--max-functions 2"), "moved"), names(&all, "moved")[..2]);
    sandbox.refuses(&format!("{OPTIMIZE} -o none --only no_such_function"), "no function matches");
}

#[test]
fn every_pass_can_be_disabled() {
    let sandbox = trained();
    for pass in afterlink::Pass::ALL.iter().map(|pass| pass.name()) {
        let report = json(&sandbox, &format!("{OPTIMIZE} -o fast --json --disable {pass}"));
        assert_eq!(report["passes"][pass].as_u64().unwrap_or(0), 0, "{pass}");
        assert_eq!(sandbox.run("./fast"), sandbox.run("./subject"), "{pass}");
    }
}

#[test]
fn output_bytes_do_not_depend_on_the_thread_count() {
    let sandbox = trained();
    for command in [OPTIMIZE, "afterlink instrument subject --profile live", "afterlink stress subject"] {
        sandbox.run(&format!(
            "for n in 1 2 7; do RAYON_NUM_THREADS=$n {command} -o out$n; done; cmp out1 out2; cmp out1 out7"
        ));
    }
}

#[test]
fn the_seed_chooses_the_stress_order() {
    let sandbox = Sandbox::new();
    sandbox.run("for n in 1 2; do afterlink stress subject -o out$n --seed $n; done; ! cmp -s out1 out2");
    assert_eq!(sandbox.run("./out1; ./out2"), sandbox.run("./subject; ./subject"));
}

#[test]
fn a_saved_profile_reproduces_the_tuned_file() {
    let sandbox = Sandbox::new();
    sandbox.run("afterlink tune subject -o fast --save-profile saved -- {}");
    sandbox.run("afterlink optimize subject --profile saved -o again && cmp fast again");
    let taken = |profiles: &str| {
        let report =
            json(&sandbox, &format!("afterlink optimize subject --profile {profiles} -o again --json"));
        report["taken_branches_before"].as_u64().unwrap()
    };
    assert!(taken("saved saved") > taken("saved") * 3 / 2);
}

#[test]
fn unusable_inputs_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.run("mkfifo pipe; touch empty; head -c 900 subject > cut; cc -c subject.c; cp subject riscv");
    sandbox.run(r"printf '\363' | dd of=riscv bs=1 seek=18 conv=notrunc status=none");
    for (input, expected) in [
        ("missing", "cannot read missing"),
        ("subject.c", "subject.c: not an ELF file"),
        ("empty", "not an ELF file"),
        ("riscv", "not an x86-64 or AArch64 ELF file"),
        ("subject.o", "link it first"),
        ("cut", "damaged"),
        ("pipe", "not a regular file"),
        ("tmp", "not a regular file"),
    ] {
        sandbox.refuses(&format!("afterlink tune {input} -o out -- touch trained {{}}"), expected);
    }
}

#[test]
fn an_input_with_nothing_to_move_is_refused() {
    let sandbox = trained();
    sandbox.run(&format!("{OPTIMIZE} -o fast; echo 'int data = 1;' | cc -shared -nostdlib -xc - -o data.so"));
    sandbox.refuses("afterlink stress data.so -o out", "no function can be moved");
    for output in ["fast", "counting"] {
        sandbox.refuses(&format!("afterlink tune {output} -o out -- {{}}"), "already rewritten");
    }
}

#[test]
fn unusable_profiles_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.run("afterlink instrument subject -o counting --profile live; mkfifo pipe");
    sandbox.refuses(&format!("{OPTIMIZE} -o out"), "the profile is empty");
    sandbox.run("./counting; head -c 100 live > cut; cp /bin/ls other");
    sandbox.refuses("afterlink optimize other --profile live -o out", "profile of another program");
    for (profile, expected) in
        [("cut", "damaged"), ("subject.c", "not an afterlink profile"), ("pipe", "regular")]
    {
        sandbox.refuses(&format!("afterlink optimize subject --profile {profile} -o out"), expected);
    }
}

#[test]
fn useless_training_is_refused() {
    let sandbox = Sandbox::new();
    for (command, expected) in [
        ("sh -c '{}; exit 3'", "failed (exit status: 3)"),
        ("{} kill", "SIGKILL"),
        ("true {}", "never ran subject"),
        ("no-such-program {}", "cannot run the training command no-such-program"),
    ] {
        sandbox
            .refuses(&format!("afterlink tune subject -o out --save-profile saved -- {command}"), expected);
    }
}

#[test]
fn an_input_that_changes_during_training_is_refused() {
    Sandbox::new()
        .refuses("afterlink tune subject -o out -- sh -c '{}; : > subject'", "changed during training");
}

#[test]
fn no_output_replaces_a_file_that_the_step_needs() {
    let sandbox = trained();
    sandbox.run("ln subject hard; ln -s subject soft; sha256sum subject subject.c live > sums");
    for output in ["subject", "./tmp/../subject", "hard", "soft"] {
        sandbox.refuses(&format!("{OPTIMIZE} -o {output}"), "same file as the input");
    }
    sandbox.refuses(&format!("{OPTIMIZE} -o live"), "same file as the profile");
    sandbox.refuses("afterlink profile save live -o live", "same file as the profile");
    sandbox.refuses("afterlink instrument subject -o new --profile ./new", "same file as the profile");
    sandbox.refuses("afterlink instrument subject -o new --profile subject", "same file as the input");
    sandbox.refuses("afterlink instrument subject -o new --profile subject.c", "choose another path");
    sandbox.refuses("afterlink tune subject -o new --save-profile new -- {}", "same file as the output");
    sandbox.run("sha256sum --check sums");
}

#[test]
fn an_unusable_output_is_found_before_training() {
    let sandbox = Sandbox::new();
    sandbox.run("mkfifo pipe");
    for (output, expected) in [("no/out", "cannot write no/out"), ("pipe", "regular"), ("tmp", "regular")] {
        sandbox.refuses(&format!("afterlink tune subject -o {output} -- touch trained {{}}"), expected);
    }
    let user = if sandbox.is_root() { AS_NOBODY } else { "" };
    sandbox.run("mkdir -m 555 locked; cp afterlink reachable");
    sandbox.refuses(
        &format!("{user} ./reachable tune subject -o locked/out -- false {{}}"),
        "Permission denied",
    );
}

#[test]
fn a_file_size_limit_leaves_the_old_output_as_it_was() {
    let sandbox = trained();
    sandbox.run("echo old > out");
    sandbox.refuses(&format!("ulimit -f 4; {OPTIMIZE} -o out"), "File too large");
    sandbox.refuses("ulimit -f 4; afterlink tune subject -o out -- {}", "File too large");
    assert_eq!(sandbox.run("cat out"), "old\n");
}

#[test]
#[needs(namespaces)]
fn a_full_disk_leaves_nothing_behind() {
    let sandbox = trained();
    sandbox.run("mkdir small");
    for command in [
        &format!("{OPTIMIZE} -o small/out"),
        "afterlink instrument subject -o out --profile small/live",
        "TMPDIR=$PWD/small afterlink tune subject -o out -- {}",
    ] {
        let script = format!(
            "mount -t tmpfs -o size=8k,mode=755 small small; {command} || test -n \"$(ls -A small)\""
        );
        sandbox.refuses(&format!("unshare --map-root-user --mount sh -ec '{script}'"), "No space left");
    }
}

#[test]
fn modes_are_kept_but_no_set_id_bit_is_instrumented() {
    let sandbox = trained();
    sandbox.run(&format!("chmod 6750 subject; {OPTIMIZE} -o fast"));
    sandbox.run("afterlink instrument subject -o counting --profile live");
    assert_eq!(sandbox.run("stat -c %a fast counting"), "6750\n750\n");
    sandbox.run("afterlink tune subject -o fast -- sh -c 'test ! -u {} && test ! -g {} && {}'");
}

#[test]
#[needs(root)]
fn a_set_id_output_keeps_its_owner() {
    let sandbox = trained();
    sandbox.run(&format!("chown 65534:65534 subject; chmod 4755 subject; {OPTIMIZE} -o fast"));
    assert_eq!(sandbox.run("stat -c '%a %u' fast"), "4755 65534\n");
}

#[test]
fn verify_refuses_a_corrupted_output() {
    let sandbox = trained();
    sandbox.run(&format!("{OPTIMIZE} -o fast; sed s/threads/thread5/ fast > corrupted"));
    sandbox.refuses("afterlink verify subject corrupted", "corrupted is not a faithful rewrite of subject");
}

#[test]
fn failed_training_gives_the_command_that_tells_who_is_at_fault() {
    let sandbox = Sandbox::new();
    // This command fails with the instrumented copy alone.
    let message = sandbox.run("! afterlink tune subject -o out -- sh -c 'cmp -s {} subject' 2>&1");
    assert!(message.contains("instrumented copy is at fault"), "{message}");
    sandbox.run(message.lines().find(|line| line.starts_with("  sh -c")).expect(&message));
}

#[test]
fn coverage_says_what_it_leaves_out() {
    let sandbox = trained();
    let idle = json(&sandbox, &format!("{OPTIMIZE} -o fast --json"))["uncounted"].take();
    sandbox.run("rm live; afterlink instrument subject -o counting --profile live --skip hot; ./counting");
    for step in [
        "afterlink tune subject -o fast --skip hot",
        "afterlink optimize subject --profile live -o fast",
        "afterlink forecast subject --profile live",
        "afterlink report subject --profile live -o page",
    ] {
        let command = if step.contains("tune") { "-- {}" } else { "" };
        let found = json(&sandbox, &format!("{step} --json {command}"))["uncounted"].take();
        for key in ["functions", "called"] {
            assert_eq!(found[key], idle[key].as_u64().unwrap() + 1, "{step}: {found}");
        }
        let text = sandbox.run(&format!("{step} {command}"));
        assert!(
            text.contains("of counted instructions; leaves out") && text.contains("seen to be called"),
            "{text}"
        );
    }

    // `loop` has no long form, so this function is pinned, and all the time is spent in it.
    sandbox.run(
        r#"echo '__attribute__((noinline)) void spin(long n) { __asm__ volatile("1: loop 1b" : "+c"(n)); }
           int main(void) { spin(1000000); }' | cc -O2 -xc - -o pinned"#,
    );
    let found = json(&sandbox, "afterlink tune pinned -o fast --json -- {}")["uncounted"].take();
    assert!(found["called"].as_u64() > idle["called"].as_u64(), "{found}");
}

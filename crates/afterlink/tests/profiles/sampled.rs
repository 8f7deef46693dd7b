//! `record`, `tune --sample` and perf.data, of originals and of optimized files.

use std::process::Stdio;
use std::time::Duration;

use afterlink_needs::needs;

use crate::{assert_at_least, assert_overlap, report, train, trained};

/// About half a second of work.
const RUN: &str = "{} 40000000";

#[test]
#[needs(sampling)]
fn a_recording_resembles_the_exact_profile() {
    let sandbox = trained();
    assert_at_least(
        &report(&sandbox, &format!("record machine -o recorded -- {RUN}")),
        "profile_matched",
        0.5,
    );
    assert_overlap(&sandbox, "recorded exact", 0.8);
    sandbox.refuses("afterlink record machine -o out -- sh -c '{}; exit 3'", "exit status: 3");
}

#[test]
#[needs(sampling)]
fn several_files_are_recorded_in_one_run() {
    let sandbox = trained();
    sandbox.run("mkdir other; cp machine other");
    let command = format!("sh -c '{RUN}; other/machine 40000000'");
    let recorded = report(&sandbox, &format!("record machine other/machine subject -o all -- {command}"));
    assert_eq!(recorded["files"][1]["input"], "other/machine");
    assert_eq!(recorded["files"][1]["profile"], "all/machine.2.profile");
    assert_eq!((&recorded["skipped"][0]["input"], &recorded["records_lost"]), (&"subject".into(), &0.into()));
    for profile in ["machine", "machine.2"] {
        assert_overlap(&sandbox, &format!("all/{profile}.profile exact"), 0.8);
    }
    let found = report(&sandbox, "record -o found -- sh -c './machine 40000000; true'");
    assert!(found["files"][0]["input"].as_str().unwrap().ends_with("/machine"), "{found}");
    assert_overlap(&sandbox, "found/machine.profile exact", 0.8);
    sandbox.refuses("afterlink record -o none -- true", "samples was in a file that can be tuned");
    sandbox.refuses("afterlink record machine subject -o none -- true", "none of the files has a profile");
    sandbox.refuses("afterlink record machine -o none --cgroup no-such-group", "there is no cgroup");
}

#[test]
#[needs(sampling)]
fn tune_samples_instead_of_instrumenting() {
    let sandbox = trained();
    let tuned = report(&sandbox, &format!("tune machine -o fast --sample --save-profile saved -- {RUN}"));
    assert_at_least(&tuned, "profile_matched", 0.5);
    sandbox.run(
        "test $(./fast) = $(./machine); afterlink optimize machine --profile saved -o again; cmp fast again",
    );
    let together = report(&sandbox, &format!("tune machine subject -o both --sample -- {RUN}"));
    assert_eq!(
        (&together["files"][0]["input"], &together["skipped"][0]["input"]),
        (&"machine".into(), &"subject".into())
    );
    assert_eq!(
        sandbox.shell("afterlink tune machine -o out --frequency 9 -- {}").output().unwrap().status.code(),
        Some(2)
    );
}

#[test]
#[needs(sampling)]
fn a_recording_of_an_optimized_file_feeds_the_next_build() {
    let sandbox = trained();
    sandbox.run("afterlink optimize machine --profile exact -o fast; afterlink stress machine -o shuffled");
    for output in ["shuffled", "fast"] {
        assert_eq!(report(&sandbox, &format!("record {output} -o recorded -- {RUN}"))["mapped_back"], true);
        assert_at_least(
            &report(&sandbox, "optimize machine --profile recorded -o again"),
            "profile_matched",
            0.95,
        );
        assert_overlap(&sandbox, "recorded exact --binary machine", 0.8);
    }
    sandbox.run("cc -O2 -s -DEDITED machine.c -o new");
    train(&sandbox, "new", "fresh");
    assert_overlap(&sandbox, "recorded fresh --binary new --recorded-on machine", 0.7);
}

#[test]
#[needs(sampling)]
fn perf_data_is_told_apart_and_mapped_back() {
    let sandbox = trained();
    sandbox.run("afterlink optimize machine --profile exact -o fast");
    for (binary, flags) in [("machine", ""), ("fast", "--recorded-on fast")] {
        sandbox.run(&format!("perf record -N -e cpu-clock:u -F 10000 -o samples ./{binary} 40000000"));
        let optimized =
            report(&sandbox, &format!("optimize machine --profile samples samples {flags} -o out"));
        assert_eq!(optimized["profiles"][1]["format"], "perf.data");
        assert_at_least(&optimized, "profile_matched", 0.9);
    }
    sandbox.refuses("afterlink optimize machine --profile samples -o out", "--recorded-on");
}

#[test]
#[needs(sampling)]
fn a_process_is_recorded_for_a_time_or_until_a_signal() {
    let sandbox = trained();
    let start =
        |script: &str| sandbox.shell(&format!("exec {script}")).stdout(Stdio::null()).spawn().unwrap();
    let mut server = start("./machine 10000000000");
    let attach = format!("afterlink record machine --frequency 2000 --pid {}", server.id());
    let timed = sandbox.shell(&format!("{attach} -o timed --duration 2")).output().unwrap();
    let interrupted = [
        format!("{attach} -o attached"),
        "afterlink record machine --frequency 2000 -o started -- {} 10000000000".into(),
    ]
    .map(|script| start(&script));
    let statuses = interrupted.map(|mut recorder| {
        let events = format!("ls -l /proc/{}/fd | grep -q perf_event", recorder.id());
        while recorder.try_wait().unwrap().is_none() && !sandbox.shell(&events).status().unwrap().success() {}
        std::thread::sleep(Duration::from_secs(2));
        sandbox.shell(&format!("kill -INT {}", recorder.id())).status().unwrap();
        recorder.wait().unwrap().code()
    });
    let survived = server.try_wait().unwrap().is_none();
    server.kill().and_then(|()| server.wait()).unwrap();

    assert!(timed.status.success() && survived, "{timed:?}");
    assert_eq!(statuses, [Some(0); 2]);
    for profile in ["timed", "attached", "started"] {
        assert_overlap(&sandbox, &format!("{profile} exact"), 0.7);
    }
}

//! Records real processes.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use afterlink_analysis::Program;
use afterlink_needs::needs;
use afterlink_sample::{Error, Method, RecordOptions, Recorder, Sampled};

use crate::subject::{ROUNDS, Subject, output};

pub fn options(method: Method) -> RecordOptions {
    RecordOptions { method: Some(method), frequency: Some(1000), overhead: 0.2 }
}

fn record(subject: &Subject, method: Method, command: &mut Command) -> Sampled {
    let binary = subject.binary();
    let recorder = Recorder::for_children(&binary, &subject.path, &options(method)).unwrap();
    recorder.during(|| output(command)).unwrap().0
}

/// Checks that the calls of `walk` are in their true proportion.
pub fn assert_true_paths(subject: &Subject, sampled: &Sampled) {
    let [often, seldom, never] = ["often", "seldom", "never"].map(|name| {
        let target = Some(subject.address(name));
        sampled
            .events
            .branches
            .iter()
            .filter(|((_, to), _)| *to == target)
            .map(|(_, count)| count)
            .sum::<u64>()
    });
    assert!(seldom > 0 && (6 * seldom..8 * seldom).contains(&often), "{often} to {seldom}");
    assert_eq!(never, 0);
}

#[test]
#[needs(sampling)]
fn traces_recover_branches_that_depend_on_the_heap() {
    for flags in [&["-fPIE", "-pie"][..], &["-static", "-fno-pie"], &["-shared", "-fPIC"]] {
        let subject = Subject::build(flags);
        let sampled =
            record(&subject, Method::Traces, Command::new(&subject.program).args(["direct", ROUNDS]));
        assert_true_paths(&subject, &sampled);
    }
}

#[test]
#[needs(sampling)]
fn threads_forks_and_grandchildren_are_followed() {
    let subject = Subject::build(&[]);
    for mode in ["thread", "child"] {
        let mut shell = Command::new("sh");
        shell.args(["-c", "\"$@\"; true", "sh"]).arg(&subject.program).args([mode, ROUNDS]);
        assert_true_paths(&subject, &record(&subject, Method::Traces, &mut shell));
    }
}

#[test]
#[needs(sampling)]
fn a_recording_gives_a_profile_with_indirect_targets() {
    let subject = Subject::build(&[]);
    let sampled = record(&subject, Method::Traces, Command::new(&subject.program).args(["direct", ROUNDS]));
    let profile = sampled.events.into_profile(&Program::scan(&subject.binary()));
    let function = |name| profile.functions.iter().find(|it| it.address == subject.address(name));
    let targets: Vec<_> = function("walk").unwrap().indirect.iter().map(|it| it.target).collect();
    assert_eq!(targets, [Some(subject.address("often"))]);
    assert!(function("seldom").is_some() && function("never").is_none());
}

#[test]
#[needs(sampling)]
fn samples_of_another_file_do_not_match() {
    let (subject, twin) = (Subject::build(&[]), Subject::build(&[]));
    let [own, other] = [&subject, &twin]
        .map(|run| record(&subject, Method::Samples, Command::new(&run.program).args(["direct", ROUNDS])));
    assert!(own.matched > own.total / 2 && own.events.branches.is_empty());
    assert!(other.total > 0 && other.matched == 0 && other.events.is_empty());
}

#[test]
#[needs(sampling)]
fn attaching_finds_running_threads_and_leaves_them_running() {
    let subject = Subject::build(&[]);
    let mut child =
        Command::new(&subject.program).args(["thread", "0"]).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let statistics = format!("/proc/{}/stat", child.id());
    let ticks =
        || std::fs::read_to_string(&statistics).unwrap().split(' ').nth(13).unwrap().parse::<u64>().unwrap();
    let binary = subject.binary();
    let sampled =
        Recorder::attach(child.id(), &binary, &subject.path, &options(Method::Traces)).and_then(|it| {
            let enough = ticks() + 10;
            it.run(|| ticks() >= enough)
        });
    let status = child.try_wait().unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(status, None);
    assert_true_paths(&subject, &sampled.unwrap());
}

#[test]
#[needs(sampling)]
fn a_recording_ends_with_its_process() {
    let subject = Subject::build(&[]);
    let mut child =
        Command::new(&subject.program).args(["late", ROUNDS]).stdin(Stdio::piped()).spawn().unwrap();
    let binary = subject.binary();
    let recorder = Recorder::attach(child.id(), &binary, &subject.path, &options(Method::Samples)).unwrap();
    drop(child.stdin.take());
    assert!(recorder.run(|| false).unwrap().matched > 0);
    assert!(child.wait().unwrap().success());
    let gone = Recorder::attach(child.id(), &binary, &subject.path, &RecordOptions::default());
    assert!(matches!(gone, Err(Error::NoSuchProcess(_))));
}

#[test]
#[needs(sampling)]
fn impossible_options_are_refused() {
    let subject = Subject::build(&[]);
    let binary = subject.binary();
    let refusal =
        |options| Recorder::for_children(&binary, &subject.path, &options).err().unwrap().to_string();
    let plain = RecordOptions::default;
    assert!(
        refusal(RecordOptions { frequency: Some(u32::MAX), ..plain() })
            .contains("perf_event_max_sample_rate")
    );
    assert!(refusal(RecordOptions { frequency: Some(0), ..plain() }).contains("frequency"));
    assert!(refusal(RecordOptions { overhead: f64::NAN, ..plain() }).contains("overhead"));
}

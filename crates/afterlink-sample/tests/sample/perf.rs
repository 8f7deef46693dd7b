//! Reads files that `perf record` wrote, and files built to the kernel's layout.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use afterlink_needs::needs;
use afterlink_sample::{Error, Sampled, perf};
use perf_event_open_sys::bindings as abi;

use crate::subject::{ROUNDS, Subject, output};
use crate::writer::Writer;

/// Where two processes have the subject, and an address in some other file.
const BASES: [u64; 2] = [0x5555_0000_0000, 0x5666_0000_0000];
const ELSEWHERE: u64 = 0x7f00_0000_0000;
/// The subject's code, whose link-time addresses are its offsets in the file.
const CODE: u64 = 0x1000;
const ANY_BRANCH: u32 = abi::PERF_SAMPLE_BRANCH_USER | abi::PERF_SAMPLE_BRANCH_ANY;

fn pie() -> Subject {
    Subject::build(&["-fPIE", "-pie", "-Wl,--build-id,-z,separate-code"])
}

fn data_path(subject: &Subject) -> PathBuf {
    subject.directory.path().join("perf.data")
}

fn read(subject: &Subject, bytes: &[u8]) -> Result<Sampled, Error> {
    std::fs::write(data_path(subject), bytes).unwrap();
    perf::read(&data_path(subject), &subject.binary(), &subject.path)
}

fn script(path: &Path, fields: &str) -> String {
    String::from_utf8(output(Command::new("perf").args(["script", "-G", "-F", fields, "-i"]).arg(path)))
        .unwrap()
}

/// Records two runs of the subject, one of which forks.
fn perf_record(subject: &Subject, flags: &[&str]) -> PathBuf {
    let mut perf = Command::new("perf");
    perf.args(["record", "-q", "-N", "-F", "5000", "-o", "perf.data", "-e", "cpu-clock:u"])
        .args(flags)
        .current_dir(&subject.directory);
    perf.args(["--", "sh", "-c", "\"$0\" direct $1 && \"$0\" child $1"]).arg(&subject.program).arg(ROUNDS);
    let piped = output(&mut perf);
    if flags.contains(&"-") {
        std::fs::write(data_path(subject), piped).unwrap();
    }
    data_path(subject)
}

#[test]
#[needs(sampling)]
fn recordings_read_as_perf_script_reads_them() {
    let [pie, fixed, library] = [pie(), Subject::build(&["-no-pie"]), Subject::build(&["-shared", "-fPIC"])];
    let cases: [(_, &[&str]); 7] = [
        (&pie, &[]),
        (&fixed, &["-g"]),
        (&library, &["--buildid-mmap"]),
        (&pie, &["-z"]),
        (&pie, &["-z", "--call-graph", "dwarf,512"]),
        (&pie, &["-o", "-"]),
        (&pie, &["-e", "task-clock/call-graph=fp/u"]),
    ];
    for (subject, flags) in cases {
        let path = perf_record(subject, flags);
        assert!(perf::is_perf_data(&std::fs::read(&path).unwrap()));
        let sampled = perf::read(&path, &subject.binary(), &subject.path).unwrap();
        let listing = script(&path, "ip,sym,dso");
        let count = |text: &str| listing.lines().filter(|line| line.contains(text)).count() as u64;
        assert_eq!((sampled.total, sampled.matched), (count("("), count("/subject)")), "{flags:?}");
        let binary = subject.binary();
        let walk = subject.address("walk");
        let end = binary.symbols.iter().map(|it| it.address).find(|&it| it > walk).unwrap();
        let in_walk = sampled.events.samples.iter().filter(|(address, _)| (walk..end).contains(address));
        assert_eq!(in_walk.map(|(_, count)| count).sum::<u64>(), count(" walk "), "{flags:?}");
    }
}

#[test]
#[needs(sampling)]
fn the_build_id_decides_which_file_is_meant() {
    let (subject, rebuilt) = (pie(), Subject::build(&["-O1", "-Wl,--build-id"]));
    let path = perf_record(&subject, &[]);
    assert!(perf::read(&path, &subject.binary(), Path::new("renamed")).unwrap().matched > 0);
    let refusal = |name| perf::read(&path, &rebuilt.binary(), Path::new(name)).unwrap_err().to_string();
    assert!(refusal("subject").contains("another build of subject"));
    assert!(refusal("other").contains("samples is in other"));
}

/// Two processes with random stacks of branches in, into and out of the subject.
fn random_stacks(subject: &Subject, branch_type: u32, samples: usize) -> Vec<u8> {
    let (mut writer, mut random) = (Writer::new(branch_type), fastrand::Rng::with_seed(1));
    for (pid, base) in (10..).zip(BASES) {
        writer.exec(pid);
        writer.map(pid, [base + CODE, 0x1000, CODE], subject.path.to_str().unwrap(), &[]);
        writer.map(pid, [ELSEWHERE, 0x1000, 0], "/other", &[]);
    }
    for _ in 0..samples {
        let (process, depth) = (random.usize(..2), random.usize(..=32));
        let mut address =
            || if random.u8(..8) == 0 { ELSEWHERE } else { BASES[process] + CODE } + random.u64(..16);
        let branches: Vec<_> = (0..depth).map(|_| (address(), address())).collect();
        writer.sample(10 + process as u32, address(), &branches);
    }
    writer.finish()
}

#[test]
#[needs(sampling)]
fn branch_stacks_read_as_perf_script_reads_them() {
    let subject = pie();
    for branch_type in [ANY_BRANCH, ANY_BRANCH | abi::PERF_SAMPLE_BRANCH_HW_INDEX] {
        let sampled = read(&subject, &random_stacks(&subject, branch_type, 200)).unwrap();
        // perf prints each end as `ADDRESS(FILE)`, and the newest branch first.
        let end = |text: &str| {
            let address = u64::from_str_radix(text.split_once('(')?.0.trim_start_matches("0x"), 16).ok()?;
            (address < ELSEWHERE).then_some(address & 0xffff)
        };
        let (mut branches, mut ranges) = (BTreeMap::new(), BTreeMap::new());
        for line in script(&data_path(&subject), "ip,brstack,dso").lines() {
            let entries = line.split_whitespace().rev().filter_map(|entry| entry.split_once(")/0x"));
            let stack: Vec<_> = entries.map(|(from, to)| (end(from), end(to))).collect();
            for &branch in stack.iter().filter(|&&branch| branch != (None, None)) {
                *branches.entry(branch).or_insert(0) += 1;
            }
            for range in stack.windows(2).filter_map(|it| it[0].1.zip(it[1].0)).filter(|it| it.0 <= it.1) {
                *ranges.entry(range).or_insert(0) += 1;
            }
        }
        assert!(branches.len() > 200 && ranges.len() > 100);
        assert_eq!(BTreeMap::from_iter(sampled.events.branches), branches);
        assert_eq!(BTreeMap::from_iter(sampled.events.ranges), ranges);
    }
}

#[test]
fn filtered_branch_stacks_give_only_samples() {
    let subject = pie();
    for filter in [abi::PERF_SAMPLE_BRANCH_ANY_CALL, abi::PERF_SAMPLE_BRANCH_CALL_STACK] {
        let events = read(&subject, &random_stacks(&subject, filter, 20)).unwrap().events;
        assert!(events.branches.is_empty() && events.ranges.is_empty() && !events.samples.is_empty());
    }
}

#[test]
fn wrong_paths_empty_stacks_and_losses_are_understood() {
    let (subject, start) = (pie(), BASES[0] + CODE);
    let mut writer = Writer::new(ANY_BRANCH | abi::PERF_SAMPLE_BRANCH_HW_INDEX);
    writer.map(1, [start, 0x1000, CODE], subject.path.to_str().unwrap(), &[]);
    let entry = |offset: u64, speculation| {
        let mut entry = abi::perf_branch_entry::default();
        entry.set_spec(u64::from(speculation));
        [start + offset, start + offset + 8, entry._bitfield_1.get(0, 64)]
    };
    let entries = [
        entry(0x50, abi::PERF_BR_SPEC_CORRECT_PATH),
        entry(0x30, abi::PERF_BR_SPEC_WRONG_PATH),
        entry(0x10, abi::PERF_BR_NON_SPEC_CORRECT_PATH),
    ];
    writer.sample_with_stack(1, start, &[&[3, 31], entries.as_flattened()].concat());
    // The kernel writes the index for a stack of no entries, and none if the driver gave no stack.
    writer.sample_with_stack(1, start, &[0, 31]);
    writer.sample_with_stack(1, start, &[0]);
    writer.lost(7);
    let sampled = read(&subject, &writer.finish()).unwrap();
    assert_eq!((sampled.matched, sampled.lost, sampled.events.branches.len()), (3, 7, 2));
    assert_eq!(Vec::from_iter(sampled.events.ranges), [((CODE + 0x18, CODE + 0x50), 1)]);
}

#[test]
fn each_sample_sees_its_process_as_it_was_then() {
    let (subject, mut writer, start) = (pie(), Writer::new(ANY_BRANCH), BASES[0] + CODE);
    writer.map(1, [start, 0x1000, CODE], "/moved/away", subject.binary().build_id().unwrap());
    writer.fork(1, 2);
    let before_exec = writer.time;
    writer.sample(2, start + 1, &[]);
    writer.exec(2);
    writer.sample(2, start + 2, &[]);
    writer.map(1, [start, 0x10, 0], "//anon", &[]);
    writer.sample(1, start + 3, &[]);
    writer.sample(1, start + 0x14, &[]);
    // Another processor's buffer is written out later.
    writer.time = before_exec;
    writer.sample(2, start + 5, &[]);
    writer.sample(3, start + 6, &[]);
    let sampled = read(&subject, &writer.finish()).unwrap();
    assert_eq!((sampled.matched, sampled.total), (3, 6));
    assert_eq!(BTreeMap::from_iter(sampled.events.samples), [1, 5, 0x14].map(|it| (CODE + it, 1)).into());
}

#[test]
fn a_file_that_perf_did_not_finish_is_read_to_its_last_whole_record() {
    let subject = pie();
    let mut bytes = random_stacks(&subject, ANY_BRANCH, 20);
    let size_of_data = 48..56;
    bytes[size_of_data].fill(0);
    assert_eq!(read(&subject, &bytes[..bytes.len() - 3]).unwrap().total, 19);
}

#[test]
#[needs(sampling)]
fn damage_gives_errors_and_no_panic() {
    let (subject, mut random) = (pie(), fastrand::Rng::with_seed(2));
    let built = random_stacks(&subject, ANY_BRANCH, 3);
    for size in (0..built.len()).step_by(7) {
        assert!(read(&subject, &built[..size]).is_err());
    }
    for good in [std::fs::read(perf_record(&subject, &["-z"])).unwrap(), built] {
        for _ in 0..500 {
            let mut bytes = good.clone();
            bytes[random.usize(..good.len())] = random.choice([0, 1, 0x7f, 0xff]).unwrap();
            if let Ok(sampled) = read(&subject, &bytes) {
                assert!(sampled.matched <= sampled.total);
            }
        }
    }
}

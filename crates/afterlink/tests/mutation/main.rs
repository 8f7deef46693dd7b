//! Corrupts good outputs in many ways, and requires the checker to refuse every mutant that does harm.
//!
//! A mutant does harm if it prints something else than its input, or ends in another way. Every accepted mutant
//! is run. So are a few refused ones, to show that the subject can feel each kind of corruption.
//!
//! `cargo test -p afterlink --test mutation -- --nocapture` prints the counts for each kind. `MUTATION_DRAWS`
//! sets how many mutants of each kind are drawn for each output, and `MUTATION_KIND` picks one kind.

mod container;
mod conventions;
mod evidence;
mod good;
mod markers;
mod mutant;
mod mutants;
mod passes;
mod pointers;
mod runner;
mod runtimes;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use afterlink::{InstrumentOptions, OptimizeOptions, Pass, RewriteOptions, StressOptions};
use afterlink_elf::Binary;
use rayon::prelude::*;

use crate::good::Good;
use crate::mutant::{Draw, Mutant, Random};
use crate::runner::Runner;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mutation");

/// How many mutants of each kind are drawn for each output.
const DRAWS: usize = 100;
/// How many of those that are refused are run, or more while none of the kind has done harm.
const SAMPLE: usize = 5;
/// The CPU time for a run that decides the test. The subject needs a few milliseconds.
const LONG_LIMIT: Duration = Duration::from_secs(3);
/// The CPU time for a refused mutant, of which many never end.
const SHORT_LIMIT: Duration = Duration::from_millis(60);

#[derive(Default)]
struct Tally {
    drawn: usize,
    accepted: usize,
    /// Of the refused ones.
    run: usize,
    /// Of the refused ones that were run.
    harmful: usize,
}

#[test]
fn every_harmful_mutant_is_refused() {
    let draws =
        env::var("MUTATION_DRAWS").map_or(DRAWS, |it| it.parse().expect("MUTATION_DRAWS is a number"));
    let mut kinds =
        [mutants::KINDS, passes::KINDS, markers::KINDS, pointers::KINDS, runtimes::KINDS].concat();
    if let Ok(wanted) = env::var("MUTATION_KIND") {
        kinds.retain(|(kind, _)| *kind == wanted);
        assert!(!kinds.is_empty(), "there is no kind {wanted}");
    }
    let runner = Runner::new();
    let mut tallies: BTreeMap<&str, Tally> = BTreeMap::new();
    let mut survivors = Vec::new();
    for_each_output(|name, good| {
        let expected = runner.run(good.input.bytes, LONG_LIMIT);
        assert!(expected.status.success(), "{name}: {expected:?}");
        assert_eq!(runner.run(good.output.bytes, LONG_LIMIT), expected, "{name}");
        let is_harmful = |mutant: &Mutant, limit| {
            let changed = mutant.changed_input(good).map(|input| runner.run(&input, LONG_LIMIT));
            let expected = changed.as_ref().unwrap_or(&expected);
            assert!(expected.status.success(), "{name}: the input of {mutant:x?} is broken: {expected:?}");
            runner.run(&mutant.output(good), limit) != *expected
        };
        for &(kind, draw) in &kinds {
            // Each kind has its own sequence, so that it gives the same mutants when it runs alone.
            let mutants = draw_distinct(draw, draws, good, &mut Random::new(1));
            let verdicts: Vec<_> = mutants.par_iter().map(|mutant| mutant.is_accepted(good)).collect();
            let tally = tallies.entry(kind).or_default();
            let sample_end = tally.run + SAMPLE;
            tally.drawn += mutants.len();
            for (mutant, is_accepted) in mutants.iter().zip(verdicts) {
                if is_accepted {
                    tally.accepted += 1;
                    if is_harmful(mutant, LONG_LIMIT) {
                        survivors.push(format!("{kind} in {name}: {mutant:x?}"));
                    }
                } else if tally.run < sample_end || tally.harmful == 0 {
                    tally.run += 1;
                    tally.harmful += usize::from(is_harmful(mutant, SHORT_LIMIT));
                }
            }
        }
    });

    println!("| Corruption | Mutants | Accepted | Refused and run | Harmful of those |");
    for (kind, Tally { drawn, accepted, run, harmful }) in &tallies {
        println!("| {kind} | {drawn} | {accepted} | {run} | {harmful} |");
    }
    assert!(survivors.is_empty(), "the checker accepted harmful mutants:\n{}", survivors.join("\n"));
    for (kind, tally) in &tallies {
        assert!(tally.harmful > 0, "the subject offers no harmful mutant of the kind {kind}");
    }
}

fn draw_distinct(draw: Draw, count: usize, good: &Good, random: &mut Random) -> Vec<Mutant> {
    let mut seen = HashSet::new();
    (0..count).filter_map(|_| draw(good, random)).filter(|it| seen.insert(it.clone())).collect()
}

/// Visits the six good outputs, which are made once for all tests.
fn for_each_output(mut visit: impl FnMut(&str, &Good)) {
    static FILES: LazyLock<Vec<(String, [Vec<u8>; 2])>> = LazyLock::new(|| {
        let directory = tempfile::tempdir().unwrap();
        let mut files = Vec::new();
        for (name, flags) in [("pie", ["-fpie", "-pie"]), ("fixed", ["-fno-pie", "-no-pie"])] {
            let input = directory.path().join(name);
            run(Command::new("c++")
                .args(["-O2", "-Wl,--export-dynamic-symbol=main", "subject.cpp", "subject.s"])
                .args(flags)
                .arg("-o")
                .arg(&input)
                .current_dir(SOURCES));
            for output in rewrite(&input) {
                let name = output.file_name().unwrap().display().to_string();
                files.push((name, [&input, &output].map(|path| fs::read(path).unwrap())));
            }
        }
        files
    });
    for (name, [input, output]) in &*FILES {
        visit(name, &Good::new(&Binary::parse(input).unwrap(), &Binary::parse(output).unwrap()));
    }
}

/// Runs a command that must succeed, and returns what it printed.
fn run(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Makes a shuffled, an instrumented and an optimized copy, each of which works and passes the checker whole.
fn rewrite(input: &Path) -> [PathBuf; 3] {
    let [shuffled, instrumented, optimized, profile] =
        ["shuffled", "instrumented", "optimized", "profile"].map(|it| input.with_extension(it));
    let expected = run(&mut Command::new(input));
    let confirm = |outcome: Result<afterlink::Outcome, afterlink::Error>, output: &Path| {
        assert_eq!(outcome.unwrap().checker_rejections, [0u64; 0], "{}", output.display());
        assert_eq!(run(&mut Command::new(output)), expected, "{}", output.display());
    };
    let binary = || input.to_owned();

    let options = StressOptions { binary: binary(), output: shuffled.clone(), seed: 1, ..Default::default() };
    confirm(afterlink::stress(&options, |_| {}), &shuffled);
    let (output, profiles) = (instrumented.clone(), vec![profile.clone()]);
    let options = InstrumentOptions { binary: binary(), output, profile, ..Default::default() };
    confirm(afterlink::instrument(&options, |_| {}), &instrumented);
    // The more copies and guards there are, the more there is to corrupt. The shuffled file drops its guards.
    let rewrite = RewriteOptions { disabled: vec![Pass::Select, Pass::DropGuards], ..Default::default() };
    let options = OptimizeOptions {
        binary: binary(),
        output: optimized.clone(),
        profiles,
        rewrite,
        ..Default::default()
    };
    confirm(afterlink::optimize(&options, |_| {}), &optimized);
    [shuffled, instrumented, optimized]
}

//! Corrupts good outputs in many ways, and requires the checker to catch every change of meaning.
//!
//! `cargo test -p afterlink --test mutation -- --nocapture` prints the counts for each kind.

mod container;
mod conventions;
mod evidence;
mod good;
mod lockstep;
mod mutant;
mod mutants;
mod passes;
mod pointers;
mod runtimes;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use afterlink::{InstrumentOptions, OptimizeOptions, StressOptions};
use afterlink_elf::Binary;
use rayon::prelude::*;

use crate::good::Good;
use crate::mutant::Random;

/// How many mutants of each kind are drawn for each output.
const DRAWS: usize = 100;

#[derive(Default)]
struct Tally {
    tried: usize,
    harmful: usize,
    caught: usize,
}

#[test]
fn every_mutant_that_changes_meaning_is_caught() {
    let directory = tempfile::tempdir().unwrap();
    let mut tallies: BTreeMap<&str, Tally> = BTreeMap::new();
    let mut survivors = Vec::new();
    let mut random = Random::new(1);
    for (name, flags) in [("pie", ["-fpie", "-pie"]), ("fixed", ["-fno-pie", "-no-pie"])] {
        let path = directory.path().join(name);
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mutation/subject.cpp");
        run(Command::new("c++")
            .args(["-O2", "-Wl,--export-dynamic-symbol=main,--undefined=dladdr", source])
            .args(flags)
            .arg("-o")
            .arg(&path));
        let input_bytes = fs::read(&path).unwrap();
        let input = Binary::parse(&input_bytes).unwrap();
        for output_path in rewrite(&path) {
            let output_bytes = fs::read(&output_path).unwrap();
            let output = Binary::parse(&output_bytes).unwrap();
            let good = Good::new(&input, &output);
            for (kind, draw) in
                [&mutants::KINDS[..], &passes::KINDS, &pointers::KINDS, &runtimes::KINDS].concat()
            {
                let mut mutants: Vec<_> = (0..DRAWS).filter_map(|_| draw(&good, &mut random)).collect();
                mutants.sort();
                mutants.dedup();
                let verdicts: Vec<_> = mutants.par_iter().map(|mutant| mutant.is_refused(&good)).collect();
                let tally = tallies.entry(kind).or_default();
                tally.tried += mutants.len();
                for (mutant, refused) in mutants.iter().zip(verdicts).filter(|(it, _)| it.is_harmful) {
                    tally.harmful += 1;
                    tally.caught += usize::from(refused);
                    if !refused {
                        survivors.push(format!("{kind} in {}: {mutant:x?}", output_path.display()));
                    }
                }
            }
        }
    }

    println!("{:<22} {:>7} {:>15} {:>7}", "kind", "mutants", "change meaning", "caught");
    for (kind, Tally { tried, harmful, caught }) in &tallies {
        println!("{kind:<22} {tried:>7} {harmful:>15} {caught:>7}");
    }
    assert!(survivors.is_empty(), "the checker accepted:\n{}", survivors.join("\n"));
    for (kind, tally) in &tallies {
        assert!(tally.harmful > 0, "the subject offers no mutant of the kind {kind}");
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
    let options =
        OptimizeOptions { binary: binary(), output: optimized.clone(), profiles, ..Default::default() };
    confirm(afterlink::optimize(&options, |_| {}), &optimized);
    [shuffled, instrumented, optimized]
}

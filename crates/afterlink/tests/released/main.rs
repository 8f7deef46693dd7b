//! Files that afterlink 0.1.0 wrote must keep their meaning. `files/make` says how they were made.

#[expect(dead_code, reason = "each test program uses a part")]
#[path = "../support/mod.rs"]
mod support;

use std::fs;

use afterlink_elf::Binary;
use afterlink_profile::samples::Events;
use afterlink_profile::{Aggregated, FunctionProfile, Profile, Referent};
use serde_json::Value;
use support::Sandbox;

/// Where the hot functions lie in `input`.
const MAIN: u64 = 0x610;
const COLLATZ: u64 = 0x780;
const TWICE: u64 = 0x7c0;
const STEP: u64 = 0x7d0;
/// The callees, each with its address in `later`, which has no symbols.
const MOVED: [(u64, u64); 3] = [(COLLATZ, 0x790), (TWICE, 0x7d0), (STEP, 0x810)];
/// What `input` prints.
const RESULT: &str = "12110525779795951476\n";

fn released() -> Sandbox {
    let sandbox = Sandbox::new();
    let files = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/files");
    sandbox.run(&format!("cp '{files}'/* . && gunzip *.gz && chmod +x input later output"));
    sandbox
}

fn read(sandbox: &Sandbox, name: &str) -> Profile {
    Profile::read(&sandbox.path(name)).unwrap()
}

fn function(profile: &Profile, address: u64) -> &FunctionProfile {
    profile.functions.iter().find(|function| function.address == address).unwrap()
}

fn hashes(function: &FunctionProfile) -> Vec<u32> {
    function.blocks.iter().map(|block| block.hash).collect()
}

#[test]
fn a_stored_profile_is_read_whole() {
    let profile = read(&released(), "stored");
    assert_eq!(profile.binary, 0x3b5c_cf69_4e3d_5278_20a1_bfc2_1780_b75b);
    assert!(!profile.is_estimate);
    assert_eq!(profile.functions.len(), 11);
    assert_eq!(profile.functions.iter().map(FunctionProfile::executed_instructions).sum::<u64>(), 59_009);

    let step = function(&profile, STEP);
    assert_eq!((step.name.as_deref(), step.entries()), (Some("step"), 1000));
    let calls: Vec<_> = step.indirect.iter().map(|call| (call.site, call.target, call.count)).collect();
    assert_eq!(calls, [(0x874, Some(COLLATZ), 150), (0x874, Some(TWICE), 50)]);
    assert!(function(&profile, MAIN).references.iter().any(|reference| reference.to == Referent::Code(STEP)));
}

#[test]
fn a_live_file_holds_what_was_saved_from_it_and_can_be_reset() {
    let sandbox = released();
    assert_eq!(read(&sandbox, "live"), read(&sandbox, "stored"));
    sandbox.run("afterlink profile reset live");
    assert!(read(&sandbox, "live").is_empty());
}

#[test]
fn both_guide_optimizing_as_exact_profiles() {
    let sandbox = released();
    for name in ["stored", "live"] {
        let report = sandbox.run(&format!("afterlink optimize input --profile {name} -o fast --json"));
        let report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!(report["profile_matched"], 1.0, "{report}");
        assert!(report["coverage"].as_f64().unwrap() > 0.99, "{report}");
        assert_eq!(sandbox.run("./fast"), RESULT);
    }
}

#[test]
fn a_profile_finds_its_blocks_in_a_later_build_by_their_fingerprints() {
    let sandbox = released();
    let report = sandbox.run("afterlink profile convert stored --binary later -o carried --json");
    let report: Value = serde_json::from_str(&report).unwrap();
    assert!(report["profile_matched"].as_f64().unwrap() > 0.99, "{report}");

    // The blocks of `carried` have been hashed by today's code.
    let (stored, carried) = (read(&sandbox, "stored"), read(&sandbox, "carried"));
    assert_eq!(
        hashes(function(&carried, 0x790)),
        [0x24b9_b485, 0, 0xef56_5fb4, 0xbe50_d705, 0x7547_f605, 0x9dd6_9dd0, 0x9dd6_9dd0]
    );
    for (old, new) in MOVED {
        let (old, new) = (function(&stored, old), function(&carried, new));
        assert_eq!(hashes(new), hashes(old), "{:?}", old.name);
        assert_eq!(new.executed_instructions(), old.executed_instructions(), "{:?}", old.name);
    }
}

#[test]
fn an_output_passes_the_checker() {
    let sandbox = released();
    sandbox.run("afterlink verify input output");
    assert_eq!(sandbox.run("./output"), RESULT);
}

#[test]
fn samples_in_an_output_map_back_to_the_input() {
    let bytes = fs::read(released().path("output")).unwrap();
    let mut events = Events::default();
    // In the copies of `collatz` and `twice`, in `collatz` where it was inlined into `step`, and in old code.
    events.samples.extend([(0x3198, 5), (0x3080, 7), (0x3119, 100), (0x800, 1)]);
    // The branch for odd numbers, and the call of `step`.
    events.branches.extend([((Some(0x319c), Some(0x3189)), 11), ((Some(0x304a), Some(0x3086)), 13)]);

    let mut text = Vec::new();
    Aggregated::mapped_back(&events, &Binary::parse(&bytes).unwrap()).unwrap().write(&mut text).unwrap();
    let records: Vec<&str> = str::from_utf8(&text).unwrap().lines().skip(1).collect();
    assert_eq!(records, ["B 65d 7d0 13 0", "B 79f 790 11 0", "S 79f 105", "S 7c0 7", "S 800 1"]);
}

#[test]
fn a_recording_of_an_output_becomes_a_profile_of_the_input() {
    let sandbox = released();
    fs::write(sandbox.path("branches"), "B 319c 3189 900 0\nF 3189 319c 900\n").unwrap();
    sandbox.run("afterlink profile convert branches --binary input --recorded-on output -o mapped");
    let profile = read(&sandbox, "mapped");
    let collatz = function(&profile, COLLATZ);
    let address = |block: Option<u32>| block.map(|block| collatz.blocks[block as usize].address);
    let odd =
        collatz.edges.iter().find(|it| (address(it.from), address(it.to)) == (Some(0x79f), Some(0x790)));
    // Inference adds the little that leads to the loop.
    assert!((900..910).contains(&odd.unwrap().count), "{odd:?}");
}

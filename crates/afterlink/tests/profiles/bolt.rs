//! Exchanging profiles with the real BOLT.

use afterlink_needs::needs;

use crate::support::Sandbox;
use crate::{assert_at_least, assert_overlap, report, train, trained};

const TOOLS: &str = "/usr/lib/llvm-22/bin";

/// Also holds BOLT's own exact profile, `bolt.fdata`.
fn trained_by_both() -> Sandbox {
    let sandbox = trained();
    sandbox.run(&format!(
        "{TOOLS}/llvm-bolt machine -instrument -instrumentation-file=$PWD/bolt.fdata -o bolted; ./bolted"
    ));
    sandbox
}

/// What BOLT says while it optimizes by `profile`.
fn optimize_with_bolt(sandbox: &Sandbox, profile: &str) -> String {
    let log = sandbox.run(&format!(
        "{TOOLS}/llvm-bolt machine -data {profile} -o bolted -reorder-blocks=ext-tsp -dyno-stats 2>&1
         test $(./bolted) = $(./machine)"
    ));
    // BOLT takes the padding after the C library's start-up functions, which have no size, for their code.
    let is_valid = !log.contains("invalid") || profile.contains("ours.yaml") && log.contains("(0.0%) belong");
    assert!(is_valid && !log.contains("BOLT-INFO: 0 out of"), "{log}");
    log
}

fn branches_taken_with_bolt(sandbox: &Sandbox, profile: &str) -> u64 {
    let log = optimize_with_bolt(sandbox, profile);
    let line = log.lines().rfind(|line| line.contains(": taken branches")).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
#[needs("/usr/lib/llvm-22/bin/llvm-bolt")]
fn bolts_profile_gives_our_layout() {
    let sandbox = trained_by_both();
    assert_overlap(&sandbox, "bolt.fdata exact --binary machine", 0.999);
    let [theirs, ours] = ["bolt.fdata", "exact"]
        .map(|it| report(&sandbox, &format!("optimize machine --profile {it} -o fast")));
    assert_at_least(&theirs, "profile_matched", 0.999);
    let [theirs, ours] = [theirs, ours].map(|report| report["taken_branches_after"].as_u64().unwrap());
    assert!(theirs.abs_diff(ours) * 1000 <= ours, "{theirs} against {ours}");
}

#[test]
#[needs("/usr/lib/llvm-22/bin/llvm-bolt")]
fn our_profile_gives_bolts_layout() {
    let sandbox = trained_by_both();
    sandbox.run("afterlink profile convert exact --binary machine -o ours.fdata");
    let [ours, theirs] =
        ["ours.fdata", "bolt.fdata"].map(|profile| branches_taken_with_bolt(&sandbox, profile));
    assert!(ours.abs_diff(theirs) * 1000 <= theirs, "{ours} against {theirs}");

    sandbox.run("afterlink profile convert exact --binary machine --format fdata-samples -o samples");
    optimize_with_bolt(&sandbox, "samples");
}

#[test]
#[needs("/usr/lib/llvm-22/bin/llvm-bolt")]
fn yaml_goes_both_ways() {
    let sandbox = trained_by_both();
    sandbox.run(&format!(
        "{TOOLS}/llvm-bolt machine -data bolt.fdata -o /dev/null -w bolt.yaml
         afterlink profile convert exact --binary machine -o ours.yaml
         afterlink profile merge bolt.yaml bolt.yaml -o twice.yaml; {TOOLS}/merge-fdata bolt.yaml bolt.yaml > expected.yaml"
    ));
    assert_overlap(&sandbox, "bolt.yaml exact --binary machine", 0.999);
    let total = |file| report(&sandbox, &format!("profile show {file}"))["total"].as_u64().unwrap();
    assert_eq!(total("twice.yaml"), total("expected.yaml"));
    let [ours, twice, theirs] = ["ours.yaml -profile-ignore-hash", "twice.yaml", "bolt.yaml"]
        .map(|it| branches_taken_with_bolt(&sandbox, it));
    assert!(
        ours.abs_diff(theirs) * 1000 <= theirs && twice == 2 * theirs,
        "{ours} and {twice} against {theirs}"
    );

    sandbox.run("cc -O2 -DEDITED machine.c -o new");
    train(&sandbox, "new", "fresh");
    for stale in ["bolt.yaml", "bolt.fdata"] {
        assert_overlap(&sandbox, &format!("{stale} fresh --binary new"), 0.85);
    }
}

#[test]
#[needs("/usr/lib/llvm-22/bin/llvm-bolt")]
fn merging_agrees_with_merge_fdata() {
    let sandbox = trained_by_both();
    sandbox.run(&format!(
        "afterlink profile convert exact --binary machine -o ours.fdata
         {TOOLS}/merge-fdata bolt.fdata ours.fdata bolt.fdata | sort > expected
         afterlink profile merge ours.fdata --weighted 2,bolt.fdata -o merged
         sort merged | cmp - expected"
    ));
    optimize_with_bolt(&sandbox, "merged");
}

#[test]
#[needs("/usr/lib/llvm-22/bin/llvm-bolt")]
fn perf2bolt_reads_pre_aggregated_text_as_we_do() {
    let sandbox = trained_by_both();
    // BOLT's own branches, by address. Those that fall through are records too, to either reader.
    sandbox.run(&format!(
        r#"nm -t d machine | awk 'NF == 3 {{ at[$3] = $1 }}
             NF == 8 {{ sub("/.*", "", $2); sub("/.*", "", $5) }}
             NF == 8 && $2 in at && $5 in at {{ print at[$2] + 0, $3, at[$5] + 0, $6, $8 }}' - bolt.fdata |
           while read -r from offset to target count; do
             printf 'B %x %x %s 0\n' $((from + 0x$offset)) $((to + 0x$target)) "$count"
           done > text
           {TOOLS}/perf2bolt machine -pa -p text -o converted.fdata"#
    ));
    assert_overlap(&sandbox, "text converted.fdata --binary machine", 0.95);
    assert_overlap(&sandbox, "text exact --binary machine", 0.9);
}

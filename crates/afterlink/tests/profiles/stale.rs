//! Profiles of an earlier build.

use afterlink_profile::Profile;

use crate::{assert_at_least, assert_overlap, report, train, trained};

#[test]
fn a_profile_follows_an_edit_with_or_without_symbols() {
    let sandbox = trained();
    for flags in ["", "-s", "-s -no-pie"] {
        sandbox.run(&format!("cc -O2 {flags} machine.c -o old; cc -O2 {flags} -DEDITED machine.c -o new"));
        train(&sandbox, "old", "stale");
        train(&sandbox, "new", "fresh");
        let optimized = report(&sandbox, "optimize new --profile stale -o fast");
        assert_at_least(&optimized, "profile_matched", 0.5);
        sandbox.run("test $(./fast) = $(./new); afterlink profile convert stale --binary new -o carried");
        assert_overlap(&sandbox, "carried fresh", 0.85);
    }
    assert!(sandbox.run("afterlink optimize new --profile stale -o fast").contains("Profile matched"));
}

#[test]
fn moved_code_keeps_its_counts_and_indirect_targets() {
    let sandbox = trained();
    sandbox.run("cc -O2 -s -falign-functions=256 machine.c -o moved");
    train(&sandbox, "moved", "fresh");
    sandbox.run("afterlink profile convert exact --binary moved -o carried");
    assert_overlap(&sandbox, "carried fresh", 0.999);
    let frequent_targets = |file| {
        let functions = Profile::read(&sandbox.path(file)).unwrap().functions;
        functions.into_iter().flat_map(|it| it.indirect).filter(|it| it.count > 100).collect::<Vec<_>>()
    };
    assert!(frequent_targets("fresh").len() >= 2);
    assert_eq!(frequent_targets("carried"), frequent_targets("fresh"));
}

#[test]
fn fdata_of_an_earlier_build_is_matched_through_that_build() {
    let sandbox = trained();
    sandbox.run(
        "afterlink profile convert exact --binary machine -o old.fdata; cc -O2 -s -DEDITED machine.c -o new",
    );
    train(&sandbox, "new", "fresh");
    assert_overlap(&sandbox, "old.fdata fresh --binary new --recorded-on machine", 0.85);
}

#[test]
fn bolts_formats_are_matched_with_no_old_binary() {
    let sandbox = trained();
    sandbox.run("cc -O2 -DEDITED machine.c -o new; objcopy --redefine-sym scramble=scramble.llvm.77 new");
    train(&sandbox, "new", "fresh");
    for format in ["fdata", "yaml"] {
        sandbox.run(&format!("afterlink profile convert exact --binary machine -o old.{format}"));
        assert_overlap(&sandbox, &format!("old.{format} exact --binary machine"), 0.999);
        assert_overlap(&sandbox, &format!("old.{format} fresh --binary new"), 0.85);
        sandbox.run(&format!("afterlink profile convert old.{format} --binary new -o carried"));
        let carried = Profile::read(&sandbox.path("carried")).unwrap();
        let named = |name: &str| carried.functions.iter().find(|it| it.name.as_deref() == Some(name));
        assert!(carried.is_estimate && named("audit").is_some() && named("never").is_none(), "{format}");
        assert_eq!(named("step").unwrap().indirect.len(), 2, "{format}");
        sandbox.run(&format!(
            "afterlink optimize new --profile old.{format} -o fast; test $(./fast) = $(./new)"
        ));
    }
    // Old versions of BOLT wrote no hashes of blocks, and so no offsets.
    sandbox.run("grep -v '^        hash:' old.yaml | grep -v dfs-order > older.yaml");
    assert_overlap(&sandbox, "older.yaml exact --binary machine", 0.95);
    sandbox.run("afterlink profile convert exact --binary machine --format fdata-samples -o samples");
    assert_at_least(&report(&sandbox, "optimize new --profile samples -o fast"), "profile_matched", 0.8);
}

#[test]
fn another_programs_profile_is_refused() {
    let sandbox = trained();
    sandbox.run("afterlink tune subject -o fast --save-profile other -- {}");
    sandbox.refuses("afterlink optimize subject --profile exact -o out", "profile of another program");
    sandbox.refuses("afterlink optimize machine --profile exact other -o out", "% of other matches machine");
}

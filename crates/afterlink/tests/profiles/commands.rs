//! `profile show`, `merge`, `convert` and `diff`.

use crate::{assert_overlap, report, trained};

#[test]
fn show_ranks_functions() {
    let sandbox = trained();
    let shown = report(&sandbox, "profile show live --top 1");
    assert_eq!(shown["hottest"][0]["name"], "scramble");
    assert_eq!(shown, report(&sandbox, "profile show exact --top 1"));
    assert!(sandbox.run("afterlink profile show exact").contains("scramble"));
}

#[test]
fn merging_takes_weights_in_any_order_and_grouping() {
    let sandbox = trained();
    sandbox.run(
        "strip machine -o bare; afterlink tune bare -o fast --save-profile short -- {} 30
         afterlink profile merge exact short short short live -o flat
         afterlink profile merge --weighted 3,short exact -o part
         afterlink profile merge live part -o tree
         cmp flat tree",
    );
    let total = |file| report(&sandbox, &format!("profile show {file}"))["total"].as_u64().unwrap();
    assert_eq!(total("flat"), 2 * total("exact") + 3 * total("short"));
    assert!(report(&sandbox, "profile diff exact short")["overlap"].as_f64().unwrap() < 1.0);
}

#[test]
fn fdata_keeps_the_counts() {
    let sandbox = trained();
    sandbox.run("afterlink profile convert exact --binary machine -o out.fdata");
    assert_overlap(&sandbox, "exact out.fdata --binary machine", 0.9999);
    sandbox.run(
        "afterlink optimize machine --profile out.fdata -o fast; test $(./fast) = $(./machine)
         strip machine -o bare; afterlink optimize bare --profile out.fdata --recorded-on machine -o fast",
    );
    sandbox.refuses("afterlink optimize bare --profile out.fdata -o out", "--recorded-on");
    sandbox.refuses("afterlink profile convert exact --binary bare -o bare.fdata", "no symbols");

    sandbox.run("afterlink profile convert exact --binary machine --format fdata-samples -o samples");
    assert_overlap(&sandbox, "exact samples --binary machine", 0.7);
}

#[test]
fn pre_aggregated_records_count_in_both_kinds_of_executable() {
    let sandbox = trained();
    for flag in ["-pie", "-no-pie"] {
        sandbox.run(&format!(
            r#"cc -O2 {flag} machine.c -o linked
               objdump -d linked --disassemble=main | awk '/call.*<step>/ {{ sub(":", ""); print "B", $1, $(NF-1), 90000, 0 }}' > text"#
        ));
        let shown = report(&sandbox, "profile show text --binary linked");
        assert_eq!(shown["profile_matched"], 1.0);
        assert!(shown["hottest"].as_array().unwrap().iter().any(|it| it["name"] == "step"), "{shown}");
        sandbox.refuses("afterlink optimize subject --profile text -o out", "another program");
    }
}

#[test]
fn what_needs_a_binary_says_so() {
    let sandbox = trained();
    sandbox.run("echo 1 step 0 1 step 4 0 9 > text; echo PERFILE2 > perf; afterlink tune subject -o fast --save-profile other -- {}");
    for arguments in [
        "merge exact text -o out",
        "merge exact other -o out",
        "diff exact other",
        "convert exact --format fdata -o out",
        "show perf",
    ] {
        sandbox.refuses(&format!("afterlink profile {arguments}"), "--binary");
    }
    sandbox.refuses("afterlink profile merge exact live -o live", "same file");
    sandbox.run("echo 1 step >> text");
    sandbox.refuses("afterlink optimize machine --profile text -o out", "text: line 2: expected");
}

//! `afterlink cfg`, on machine code and on LLVM IR.

#[expect(dead_code, reason = "each test program uses a part of it")]
mod support;

use serde_json::{Value, json};
use support::Sandbox;

/// In `tangle`, a cycle of `left` and `right` is entered 2:1 at either, and each leaves half of the time.
const MODULE: &str = r#"
define void @tangle(i1 %c) {
entry:
  br i1 %c, label %left, label %right, !prof !0
left:
  br i1 %c, label %right, label %exit
right:
  br i1 %c, label %left, label %exit
exit:
  ret void
}
define void @_ZN5shape4areaEi(i32 %0) {
  br label %"a,\22];\1B[2J\\N&lt;"
"a,\22];\1B[2J\\N&lt;":
  ret void
}
!0 = !{!"branch_weights", i32 2, i32 1}
"#;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("module.ll"), MODULE).unwrap();
    sandbox
}

fn report(sandbox: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("afterlink cfg --json {arguments}"))).unwrap()
}

#[track_caller]
fn function(sandbox: &Sandbox, arguments: &str) -> Value {
    let report = report(sandbox, arguments);
    assert_eq!(report["functions"].as_array().unwrap().len(), 1, "{report}");
    report["functions"][0].clone()
}

fn items<'a>(owner: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> {
    owner[list].as_array().unwrap().iter()
}

fn column(owner: &Value, list: &str, key: &str) -> Value {
    items(owner, list).map(|item| item[key].clone()).collect()
}

#[test]
fn irreducible_flow_is_exact() {
    let tangle = function(&sandbox(), "module.ll --function tangle");
    assert_eq!(column(&tangle, "blocks", "name"), json!(["entry", "left", "right", "exit"]));
    for (block, truth) in items(&tangle, "blocks").zip([1.0, 10.0 / 9.0, 8.0 / 9.0, 1.0]) {
        assert!((block["frequency"].as_f64().unwrap() - truth).abs() < 1e-12, "{block}");
    }
    assert_eq!(column(&tangle, "blocks", "dominator"), json!([null, "entry", "entry", "entry"]));
    assert_eq!(column(&tangle, "edges", "back"), json!([false, false, false, false, true, false]));
    assert_eq!(column(&tangle, "edges", "critical"), json!([true, true, true, true, true, true]));
    let cycle = json!({ "header": "left", "parent": null, "depth": 1, "irreducible": true, "blocks": ["left", "right"] });
    assert_eq!(tangle["loops"], json!([cycle]));
}

#[test]
fn a_function_is_chosen_by_any_of_its_names() {
    let sandbox = sandbox();
    for name in ["_ZN5shape4areaEi", "@_ZN5shape4areaEi", "shape::area(int)", "shape::area", "area"] {
        assert_eq!(function(&sandbox, &format!("module.ll --function '{name}'"))["name"], "_ZN5shape4areaEi");
    }
    let hot = function(&sandbox, "subject --function hot");
    let inside = hot["address"].as_u64().unwrap() + 1;
    assert_eq!(function(&sandbox, &format!("subject --function {inside:#x}")), hot);
    sandbox.run("strip subject");
    assert_eq!(function(&sandbox, &format!("subject --function {inside:#x}"))["blocks"], hot["blocks"]);
}

#[test]
fn reach_takes_several_sources_and_exclusions() {
    let sandbox = sandbox();
    let path =
        |query: &str| function(&sandbox, &format!("module.ll --reach {query}"))["reach"]["path"].clone();
    assert_eq!(path("entry exit"), json!(["entry", "left", "exit"]));
    assert_eq!(path("%entry exit --exclude left"), json!(["entry", "right", "exit"]));
    assert_eq!(path("entry exit --exclude left,right"), Value::Null);
    assert_eq!(path("exit,right left"), json!(["right", "left"]));
    assert!(sandbox.run("afterlink cfg module.ll --reach exit entry").ends_with("reachable: no\n"));
}

#[test]
fn an_earlier_instruction_is_reached_only_round_a_loop() {
    let sandbox = sandbox();
    let work = function(&sandbox, "subject --function work");
    let header = items(&work, "blocks").find(|block| block["name"] == work["loops"][0]["header"]).unwrap();
    for (block, in_loop) in [(&work["blocks"][0], false), (header, true)] {
        let first = block["address"].as_u64().unwrap();
        let last = first + block["size"].as_u64().unwrap() - 1;
        let reaches = |from: u64, to: u64| {
            function(&sandbox, &format!("subject --reach {from:#x} {to:#x}"))["reach"]["reachable"] == true
        };
        assert_eq!((reaches(first, last), reaches(last, first)), (true, in_loop));
    }
}

#[test]
fn a_profile_gives_counts_and_frequencies_for_each_call() {
    let sandbox = sandbox();
    sandbox
        .run("afterlink instrument subject -o counting --profile live; ./counting; ./counting return 3000");
    let work = function(&sandbox, "subject --function work --profile live");
    let header = items(&work, "blocks").find(|block| block["name"] == work["loops"][0]["header"]).unwrap();
    assert_eq!(work["calls"], 2);
    assert_eq!([&header["measured"], &header["inferred"], &header["frequency"]], [4000.0, 4000.0, 2000.0]);
    assert_eq!(column(&work, "edges", "measured"), column(&work, "edges", "inferred"));
    assert!(sandbox.run("afterlink cfg subject --profile live").contains("calls: 4000)"));
}

#[test]
fn nodes_without_code_and_functions_without_graphs_are_explained() {
    let sandbox = sandbox();
    sandbox.run(
        r#"cc -O2 -fPIC -shared -xc - -o odd.so <<'END'
__attribute__((noinline)) static int callee(int x) { return x * x; }
int tail(int x) { return callee(x); }
void act(int);
int choose(int x) {
  switch (x) { case 0: act(4); case 1: act(9); case 2: act(1); case 3: act(8); case 4: act(2); }
  return 0;
}
void broken(void) { __asm__(".byte 6"); }
END"#,
    );
    let all = report(&sandbox, "odd.so");
    let named = |name: &str| items(&all, "functions").find(|function| function["name"] == name).unwrap();
    assert!(items(named("tail"), "blocks").any(|it| it["kind"] == "outside" && it["symbol"] == "callee"));
    assert!(items(named("choose"), "blocks").any(|it| it["name"] == "junction.1" && it["table"].is_u64()));
    assert!(items(&all, "skipped").any(|it| it["name"] == "broken" && it["reason"] == "undecodable"));
    assert!(sandbox.run("afterlink cfg odd.so").contains("\nskipped broken at 0x"));
    sandbox.refuses("afterlink cfg odd.so --function broken", "cannot recover the graph of broken");
}

#[test]
fn names_stay_text() {
    let sandbox = sandbox();
    let area = function(&sandbox, "module.ll --function area");
    assert_eq!(column(&area, "blocks", "name"), json!(["1", "a,\"];\x1b[2J\\N&lt;"]));
    assert!(sandbox.run("afterlink cfg module.ll").contains(r#"  a,"];\u{1b}[2J\N&lt; "#));
    let dot = sandbox.run("afterlink cfg module.ll --dot");
    assert!(dot.contains(r#"b1 [label="a,\"];\\u{1b}[2J\\N&amp;lt;\nfrequency 1"];"#), "{dot}");
}

#[test]
fn output_does_not_depend_on_the_threads() {
    let sandbox = sandbox();
    let run = |threads| sandbox.run(&format!("RAYON_NUM_THREADS={threads} afterlink cfg subject --json"));
    assert_eq!(run(1), run(5));
}

#[test]
fn mistakes_are_explained() {
    let sandbox = sandbox();
    sandbox
        .run(r"sed 's/^exit:/out:/' module.ll > bad.ll; printf 'BC\300\336' > module.bc; gzip -k module.ll");
    sandbox.run("touch empty.ll");
    for (arguments, expected) in [
        ("bad.ll", r#"bad.ll is not valid LLVM IR: line 6: the function has no block "exit""#),
        ("subject.c", "line 1:"),
        ("empty.ll", "is empty"),
        ("module.bc", "llvm-dis"),
        ("module.ll.gz", "neither an ELF file nor"),
        ("module.ll --profile subject", "its own branch weights"),
        ("module.ll --function nothing", "no function matches `nothing`"),
        ("subject --function 0x1", "no function matches `0x1`"),
        ("module.ll --reach entry nowhere", "nowhere"),
        ("subject --reach 0x1 0x2", "0x1, 0x2"),
    ] {
        sandbox.refuses(&format!("afterlink cfg {arguments}"), expected);
        let printed = sandbox.run(&format!("! afterlink cfg {arguments} --json"));
        assert!(serde_json::from_str::<Value>(&printed).unwrap()["error"].is_string(), "{printed}");
    }
}

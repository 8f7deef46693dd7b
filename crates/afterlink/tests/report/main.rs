//! `afterlink forecast` and `afterlink report`.

mod browser;
mod page;
mod places;
#[expect(dead_code, reason = "each test program uses a part of it")]
#[path = "../support/mod.rs"]
mod support;

use std::fs;

use afterlink_needs::needs;
use serde_json::Value;
use support::Sandbox;

/// The name of one function of `machine`.
const MARKUP: &str = "</script><img/src=x/onerror=alert(1)><!--";

/// Holds `machine`, its twin `stripped`, and `machine.profile`.
fn machine() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("machine.cpp"), include_str!("machine.cpp")).unwrap();
    sandbox.run(&format!(
        "c++ -O2 machine.cpp -o machine
         objcopy --redefine-sym 'markup={MARKUP}' machine
         strip machine -o stripped
         afterlink tune stripped -o fast --save-profile machine.profile -- {{}}"
    ));
    sandbox
}

fn run_json(sandbox: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("afterlink {arguments} --json"))).unwrap()
}

/// The forecast for a loop over `functions` that each have a page to themselves, and take `branches` in a row.
fn forecast_of_chain(sandbox: &Sandbox, functions: usize, branches: usize) -> Value {
    let body = format!("{} ret", "test %rsp, %rsp; jnz 1f; ud2; 1: inc %eax;".repeat(branches));
    let mut source = String::from(".section .note.GNU-stack\n.text\n");
    for index in 0..functions {
        source +=
            &format!(".p2align 12; f{index}: .cfi_startproc; push %rax; pop %rax; {body}; .cfi_endproc\n");
    }
    let calls: String = (0..functions).map(|index| format!("call f{index};")).collect();
    source += &format!(
        ".globl main; .p2align 12; main: .cfi_startproc; mov $10000, %edx; 2: {calls} dec %edx; jnz 2b
         xor %eax, %eax; ret; .cfi_endproc\n"
    );
    fs::write(sandbox.path("chain.s"), source).unwrap();
    sandbox.run("cc chain.s -o chain && afterlink tune chain -o fast --save-profile chain.profile -- {}");
    run_json(sandbox, "forecast chain --profile chain.profile")
}

#[test]
fn the_figures_follow_pages_and_branches() {
    // Each function's copy takes one cache line.
    const LINES_PER_PAGE: usize = 64;
    let sandbox = Sandbox::new();
    for (functions, branches) in [(10, 0), (10, 4), (300, 4)] {
        let forecast = forecast_of_chain(&sandbox, functions, branches);
        let figure = |key: &str| forecast[key].as_u64().unwrap() as usize;
        // `main` has a page too, and the last 1% of executed bytes is not hot.
        assert!((functions * 95 / 100..=functions + 1).contains(&figure("hot_pages_before")), "{forecast}");
        assert!(figure("hot_pages_after") <= 1 + functions.div_ceil(LINES_PER_PAGE), "{forecast}");
        let saved = figure("taken_branches_before") - figure("taken_branches_after");
        assert_eq!(saved / 10_000, functions * branches, "{forecast}");
    }
}

#[test]
fn forecast_report_and_optimize_agree() {
    let sandbox = Sandbox::new();
    sandbox.run("afterlink tune subject -o fast --save-profile profile -- {}");
    let [forecast, report, optimized] = ["forecast", "report -o page", "optimize -o fast"]
        .map(|command| run_json(&sandbox, &format!("{command} subject --profile profile")));
    for key in ["taken_branches_before", "taken_branches_after", "coverage", "profiles"] {
        assert_eq!(forecast[key], optimized[key], "{key}");
    }
    forecast.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&report[key], value, "{key}"));
    assert_eq!(report["report_size"], fs::metadata(sandbox.path("page")).unwrap().len());
    assert_eq!(report["functions_drawn"], optimized["functions_moved"]);

    let text = sandbox.run("afterlink forecast subject --profile profile");
    assert!(
        text.contains("Hot pages        1 -> 1 (+0.0%), or 4.00 KiB")
            && text.contains("do not tell the speed-up"),
        "{text}"
    );
    assert!(!text.contains("estimates"), "{text}");
    let stale =
        sandbox.run("cc -O2 -pthread -DSEED=1 subject.c -o new && afterlink forecast new --profile profile");
    assert!(stale.contains("These counts are estimates"), "{stale}");
    sandbox.run("RAYON_NUM_THREADS=1 afterlink report subject --profile profile -o again && cmp page again");
}

#[test]
#[needs("valgrind")]
fn the_instructions_saved_are_those_that_a_run_saves() {
    let sandbox = machine();
    let executed = |binary: &str| {
        let log = sandbox.run(&format!(
            "valgrind --tool=cachegrind --cachegrind-out-file=counts ./{binary}; tail -1 counts"
        ));
        log.split_once("summary:").unwrap().1.split_whitespace().next().unwrap().parse::<i64>().unwrap()
    };
    let saved = executed("stripped") - executed("fast");
    let forecast = run_json(&sandbox, "forecast stripped --profile machine.profile");
    let promised = forecast["instructions_saved"].as_i64().unwrap();
    assert!(saved > 100_000 && saved.abs_diff(promised) < saved as u64 / 20, "{saved} against {promised}");
}

#[test]
#[needs("chromium")]
fn a_large_program_keeps_its_hottest_graphs_and_those_asked_for() {
    const FUNCTIONS: usize = 300;
    let sandbox = Sandbox::new();
    // Random constants do not compress. All functions are equally hot, but for the last.
    let (mut random, mut source) =
        (fastrand::Rng::with_seed(1), String::from(".section .note.GNU-stack\n.text\n"));
    for index in 0..FUNCTIONS {
        source += &format!("f{index}: .cfi_startproc\n");
        let length = if index + 1 < FUNCTIONS { 2000 } else { 1999 };
        (0..length).for_each(|_| source += &format!("movabs ${}, %rax\n", random.i64(..)));
        source += "ret; .cfi_endproc\n";
    }
    let calls: String = (0..FUNCTIONS).map(|index| format!("call f{index};")).collect();
    source += &format!(".globl main; main: .cfi_startproc; {calls} xor %eax, %eax; ret; .cfi_endproc\n");
    fs::write(sandbox.path("large.s"), source).unwrap();
    sandbox.run("cc large.s -o large && afterlink tune large -o fast --save-profile profile -- {}");

    let last = FUNCTIONS - 1;
    let report = run_json(&sandbox, &format!("report large --profile profile --draw f{last} -o page"));
    assert!((9_000_000..10_000_000).contains(&report["report_size"].as_u64().unwrap()), "{report}");
    let page = fs::read_to_string(sandbox.path("page")).unwrap();
    let graphs = page.split_once("id=\"packed-graphs\"").unwrap().1.split(['>', '<']).nth(1).unwrap();
    let is_drawn: Vec<bool> = graphs.lines().map(|graph| !graph.is_empty()).collect();
    assert_eq!([0, last - 1, last].map(|rank| is_drawn[rank]), [true, false, true]);

    let mut browser = browser::Browser::start(&sandbox);
    sandbox.run("mv page page.html");
    browser.open(&sandbox.path(&format!("page.html#f{last}")));
    assert_eq!((browser.text("#function h2"), browser.texts(".node").len()), (format!("f{last}"), 1));
    browser.eval(&format!("location.hash = 'f{}'", last - 1));
    browser.wait("texts('#function code')[0]?.startsWith('--draw 0x') && all('.node').length === 0");
}

#[test]
fn bad_input_leaves_no_report() {
    let sandbox = Sandbox::new();
    sandbox.run("afterlink tune subject -o fast --save-profile profile -- {}");
    for (arguments, message) in [
        ("report subject --profile profile -o profile", "same file"),
        ("report subject --profile profile -o subject", "same file"),
        ("report subject --profile subject.c -o page", "subject.c"),
        ("report subject --profile profile --draw absent -o page", "absent"),
        ("report fast --profile profile -o page", "already"),
        ("forecast subject.c --profile profile", "ELF"),
        ("forecast subject --profile absent", "cannot read absent"),
    ] {
        sandbox.refuses(&format!("afterlink {arguments}"), message);
    }
}

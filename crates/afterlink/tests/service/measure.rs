//! `compare` for a server, for a directory, and by a benchmark's own figure.

use afterlink_needs::needs;
use serde_json::Value;

use super::support::Sandbox;
use super::{json, service, snapshot};

/// Ends a comparison at its first interval, so that no test depends on how long a run takes.
const QUICK: &str = "--precision 100 --budget 600";

/// `slow` and `quick` print a steady line and a figure: 100 and 125.
fn benchmarks() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"build() { echo "int puts(); int main(void) { puts(\"$3\ntps = $2\"); }" | cc -xc - -o $1; }
        build slow 100 same; build quick 125 same; build wrong 125 other"#,
    );
    sandbox
}

fn number(report: &Value, measure: &str, key: &str) -> f64 {
    report[measure][key].as_f64().unwrap_or_else(|| panic!("{report}"))
}

#[test]
fn the_tuned_processes_are_measured_apart_from_start_up_and_load() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("server.c"), include_str!("server.c")).unwrap();
    sandbox.run("cc -DWORK=120 server.c -o server; cc -DWORK=60 server.c -o fast; cp server client; mkfifo requests answers");
    let compare = |flags: &str, command: &str| {
        json(&sandbox, &format!("afterlink compare server fast --json {flags} -- sh -c '{command}'"))
    };
    let (start, load) = ("{} & read -r _ < answers", "./client 80; echo > requests; read -r _ < answers");
    let report =
        compare(&format!("{QUICK} --setup '{start}' --teardown 'echo >> ends' --by tuned-cpu"), load);
    // The kernel gives the time of reaped children in ticks of 10 ms.
    assert!((0.10..0.15).contains(&number(&report, "tuned_cpu_time", "original")), "{report}");
    assert!((0.18..0.25).contains(&number(&report, "cpu_time", "original")), "{report}");
    assert!((1.6..2.5).contains(&number(&report, "tuned_cpu_time", "speedup")), "{report}");
    assert!(report["verdict"] == "faster" && report["judged_by"] == "tuned-cpu", "{report}");
    assert_eq!(sandbox.run("wc -l < ends; ! grep -sl \"$PWD/tmp\" /proc/[0-9]*/maps; ls -A tmp"), "18\n");

    let report = compare("--budget 0", &format!("{start}; {load}"));
    assert!((0.15..0.21).contains(&number(&report, "tuned_cpu_time", "original")), "{report}");
}

#[test]
fn the_tear_down_follows_any_failure() {
    let sandbox = benchmarks();
    let compare = "afterlink compare slow quick --teardown 'echo >> tmp/../d/ends'";
    sandbox.run("mkdir d");
    sandbox.refuses(
        &format!("{compare} --setup 'echo no port; exit 3' -- {{}}"),
        "must succeed every time\n  no port",
    );
    sandbox.refuses(&format!("{compare} -- sh -c '{{}}; false'"), "the command failed");
    assert_eq!(sandbox.run("wc -l < d/ends"), "2\n");
    sandbox.refuses("afterlink compare slow quick --teardown false -- {}", "the --teardown command failed");
}

#[test]
fn a_benchmarks_own_figure_gives_the_verdict() {
    let sandbox = benchmarks();
    let report = json(&sandbox, &format!("afterlink compare slow quick --json {QUICK} --metric tps -- {{}}"));
    assert!(
        (number(&report, "metric", "optimized") - 125.0).abs() < 1e-9 && report["verdict"] == "faster",
        "{report}"
    );
    let text = sandbox.run(&format!(
        "afterlink compare slow quick {QUICK} --metric 'tps = (.*)' --lower-is-better -- {{}}"
    ));
    assert!(
        text.starts_with("quick is slower by the metric: speed-up 0.800x") && text.contains("100.0 -> 125.0"),
        "{text}"
    );
    sandbox.refuses("afterlink compare slow wrong --metric tps -- {}", "behave differently");
    sandbox.refuses("afterlink compare slow quick --metric qps -- {}", "printed no figure");
    sandbox.refuses("afterlink compare slow quick --metric '(' -- {}", "no regular expression");
    sandbox.refuses("afterlink compare slow quick --by metric -- {}", "add --metric");
}

#[test]
fn a_minimum_speed_up_can_be_required() {
    let sandbox = benchmarks();
    let compare = |flags: &str| format!("afterlink compare slow quick --metric tps {flags} -- {{}}");
    assert_eq!(json(&sandbox, &compare("--json --min-speedup 20%"))["min_speedup_met"], true);
    sandbox.refuses(&compare("--min-speedup 1.3"), "below the required 1.300x");
    sandbox.refuses(&compare("--min-speedup 1.1 --budget 0"), "not shown to reach");
}

#[test]
#[needs(namespaces)]
fn a_directory_stands_for_all_its_files() {
    let sandbox = service();
    let before = snapshot(&sandbox);
    for arguments in ["tuned -- opt/bin/app", "opt/bin/app tuned -- {}", "tuned --in-place -- opt/bin/app"] {
        let report = json(&sandbox, &format!("afterlink compare --json {QUICK} {arguments} || true"));
        let sides = ["original", "optimized"].map(|side| report["stdout"][side].as_str());
        assert_eq!(sides, [Some("version 1, 0 tuned"), Some("version 1, 2 tuned")], "{report}");
    }
    assert_eq!(snapshot(&sandbox), before);
    sandbox.refuses("afterlink compare tuned -- {}", "name the original before the directory");
    sandbox.refuses("afterlink compare opt/bin/app subject tuned -- {}", "holds no tuned copy of subject");
    sandbox.run("afterlink install tuned");
    sandbox.refuses("afterlink compare tuned -- opt/bin/app", "take it back first");
}

#[test]
fn tune_can_measure_with_a_command_that_it_has_not_trained_on() {
    let sandbox = Sandbox::new();
    let tune = format!(
        "afterlink tune subject -o fast --json {QUICK} --measure-with '{{}} return 7 >> log' -- {{}}"
    );
    assert_eq!(json(&sandbox, &tune)["comparison"]["status"]["agreement"], "same");
    assert_eq!(sandbox.run("uniq log"), sandbox.run("./subject return 7"));
}

#[test]
fn a_command_that_needs_its_set_up_gets_it_in_training_too() {
    let sandbox = Sandbox::new();
    let hooks = "--setup '{} > up' --teardown 'rm up; echo >> ends'";
    sandbox.run(&format!("afterlink tune subject -o fast --measure --budget 0 {hooks} -- cat up"));
    sandbox.run(&format!("if afterlink tune subject -o fast --measure {hooks} -- false; then exit 1; fi"));
    assert_eq!(sandbox.run("wc -l < ends"), "4\n");
}

#[test]
fn a_signal_ends_the_server_and_still_runs_the_tear_down() {
    let sandbox = benchmarks();
    let printed = sandbox.run(
        "mkfifo ready
        afterlink compare slow quick --setup 'sleep 600 & echo $! > pid' --teardown 'echo done > ended' \\
          -- sh -c '{}; echo > ready; sleep 600' &
        read -r _ < ready; kill $!; wait $! || echo $?; cat ended; kill -0 $(cat pid) 2> /dev/null || echo gone",
    );
    assert_eq!(printed, "130\ndone\ngone\n");
}

#[test]
#[needs(namespaces)]
fn a_launcher_that_loads_no_tuned_file_is_not_measured_against_itself() {
    service().refuses("afterlink compare subject tuned -- {}", "never ran");
}

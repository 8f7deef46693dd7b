//! The passes that remove or share what debug information describes.

use crate::oracles::assert_nothing_new;
use crate::support::Sandbox;
use crate::{VERIFY, with_subjects};

const UNKNOWN: &str = "<optimized out>";

/// Builds `app` with `compiler`.
fn built(compiler: &str) -> Sandbox {
    let sandbox = with_subjects();
    sandbox.run(&format!("{compiler} passes.c leaves.c -o app"));
    sandbox
}

/// Tunes `input` into `fast`, and returns how many places `pass` changed.
fn changes(sandbox: &Sandbox, input: &str, pass: &str) -> u64 {
    let report = sandbox.run(&format!("afterlink tune {input} -o fast --json -- {{}} 20000 2> /dev/null"));
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(sandbox.run("./fast 300"), sandbox.run("./app 300"));
    report["passes"][pass].as_u64().unwrap_or_else(|| panic!("{report}"))
}

/// The line of the subject that ends with `comment`.
fn line(comment: &str) -> String {
    let index =
        include_str!("subjects/passes.c").lines().position(|line| line.ends_with(&format!("// {comment}")));
    format!("passes.c:{}", index.unwrap() + 1)
}

/// For each of `places`, what `command` prints at each stop there in eight rounds.
fn stops<const N: usize>(
    sandbox: &Sandbox,
    file: &str,
    places: [&str; N],
    command: &str,
) -> [Vec<String>; N] {
    let mut script = String::from("set print address off\nset print entry-values no\n");
    for place in places {
        script += &format!(
            "break {place}\ncommands\nsilent\necho @{place}@\n{command}\necho @end\ncontinue\nend\n"
        );
    }
    std::fs::write(sandbox.path("script"), script + "run 8\n").unwrap();
    let log = sandbox.run(&format!("timeout 60 gdb -batch -nx -x script {file} 2>&1"));
    assert!(log.contains("exited normally"), "{log}");
    places.map(|place| {
        let marker = format!("@{place}@");
        log.split(&marker).skip(1).map(|text| text.split_once("@end").unwrap().0.to_owned()).collect()
    })
}

#[test]
fn a_variable_keeps_its_value_where_its_move_is_removed() {
    // Without optimization, a variable has one location for its whole scope. With it, it has a list.
    for compiler in ["gcc -O0 -g", "gcc -O1 -g", "gcc -O1 -gdwarf-4"] {
        let sandbox = built(compiler);
        assert!(changes(&sandbox, "app", "propagate") >= 2, "{compiler}");
        let places = ["constant", "copied", "narrowed", "lost"].map(line);
        let values = |file| stops(&sandbox, file, places.each_ref().map(String::as_str), "output kept");
        let ([before @ .., lost_before], [after @ .., lost_after]) = (values("app"), values("fast"));
        assert_eq!(
            before.each_ref().map(|values| values[1].as_str()),
            ["-7", "1001", "4294966297"],
            "{compiler}"
        );
        assert_eq!(after, before, "{compiler}");

        // A line stops in its own rounds, even if its move has gone.
        let rounds = stops(&sandbox, "fast", [&line("odd move"), &line("even move")], "output round");
        assert_eq!(rounds, [["1", "3", "5", "7"], ["0", "2", "4", "6"]], "{compiler}");

        // The source of the move is overwritten by now, unless that write was dead too.
        assert_eq!(lost_after.len(), 8);
        for (old, new) in lost_before.iter().zip(&lost_after) {
            assert!(old != UNKNOWN && (new == old || new == UNKNOWN), "{compiler}: {old} became {new}");
        }
    }
}

#[test]
fn threading_passes_no_statement_by() {
    for (compiler, comment, hits) in [("gcc -O0 -g", "break", 8), ("gcc -O2 -g", "tail call", 4)] {
        let sandbox = built(compiler);
        let without_lines = changes(&sandbox, "app --strip-debug", "thread-jumps");
        let with_lines = changes(&sandbox, "app", "thread-jumps");
        assert!(0 < with_lines && with_lines < without_lines, "{compiler}: {with_lines} of {without_lines}");
        let rounds = |file| stops(&sandbox, file, [&line(comment)], "output round");
        let before = rounds("app");
        assert_eq!(before[0].len(), hits, "{compiler}");
        assert_eq!(rounds("fast"), before, "{compiler}");
    }
}

/// Builds `app`, and tunes a stripped copy with a detached debug file, which is what lets twins fold.
fn folded(compiler: &str) -> Sandbox {
    let sandbox = built(compiler);
    sandbox.run(
        "objcopy --only-keep-debug app bare.debug && objcopy -S --add-gnu-debuglink=bare.debug app bare",
    );
    assert_eq!(changes(&sandbox, "bare", "fold"), 2, "{compiler}");
    sandbox
}

#[test]
fn a_folded_twin_is_found_by_its_name_and_its_lines() {
    for compiler in ["gcc -O2 -g", "clang-22 -O2 -g"] {
        let sandbox = folded(compiler);
        let copies =
            sandbox.run("nm -n fast.debug | grep ' [a-z]*_twin$' | tail -2 | cut -d' ' -f1 | uniq -c");
        assert!(copies.trim_start().starts_with("2 "), "{compiler}: {copies}");
        for place in ["first_twin", "second_twin", &line("first twin"), &line("second twin")] {
            // As after a linker's folding, the calls of both stop, and are shown as calls of one.
            let [backtraces] = stops(&sandbox, "fast", [place], "backtrace 2");
            assert_eq!(backtraces.len(), 16, "{compiler}, {place}: {backtraces:?}");
            for (backtrace, argument) in backtraces.iter().zip((0..8).flat_map(|it| [it, it + 100])) {
                let shows = |twin| backtrace.contains(&format!("{twin}_twin ({twin}={argument})"));
                assert!(shows("first") || shows("second"), "{compiler}, {place}: {backtrace}");
                assert!(backtrace.contains(" main ("), "{compiler}, {place}: {backtrace}");
            }
        }
        if compiler.starts_with("clang") {
            assert_nothing_new(&sandbox, VERIFY.0, VERIFY.1, "bare.debug", "fast.debug");
        }
    }
}

#[test]
fn an_inlined_twin_is_the_one_that_was_called() {
    let sandbox = folded("gcc -O2 -g");
    let frames = |file| stops(&sandbox, file, [&line("first leaf"), &line("second leaf")], "backtrace 1");
    let before = frames("app");
    assert!(before[1].len() == 8 && before[1][0].contains("second_leaf (second=100)"), "{before:?}");
    assert_eq!(frames("fast"), before);
}

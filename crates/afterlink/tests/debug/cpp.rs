//! What only C++ asks of debug information.

use regex_lite::Regex;

use crate::support::Sandbox;

/// Builds `app` with `compiler`, and tunes it into `fast`.
fn tuned(compiler: &str) -> Sandbox {
    let (sandbox, source) =
        (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/debug/subjects/scopes.cc"));
    sandbox.run(&format!("{compiler} '{source}' -o app"));
    let report = sandbox.run("afterlink tune app -o fast -- {}");
    assert!(report.contains("extended to") && !report.contains("Dropped"), "{compiler}: {report}");
    sandbox
}

#[test]
fn names_are_found_from_their_scope() {
    for compiler in ["g++ -O0 -g", "g++ -O2 -g", "g++ -O2 -g -gsplit-dwarf", "clang++-22 -O2 -g"] {
        let asked =
            ["bias", "(int) Dark", "sizeof(Pair)", "sizeof(Hidden)"].map(|it| format!("-ex 'print {it}'"));
        let said = tuned(compiler).run(&format!(
            "timeout 60 gdb -batch -nx -ex 'break scopes.cc:26' -ex run {} -ex 'info symbol $pc' fast 2>&1",
            asked.join(" ")
        ));
        assert!(said.contains("$1 = 5\n$2 = 7\n$3 = 16\n$4 = 3\n"), "{compiler}: {said}");
        assert!(said.contains("in section .afterlink.text"), "{compiler}: {said}");
    }
}

#[test]
fn a_breakpoint_stays_in_its_function() {
    let sandbox = tuned("clang++-22 -O2 -g");
    for options in [1, 2, 8]
        .into_iter()
        .flat_map(|seed| ["", "--disable inline --disable align"].map(|it| format!("--seed {seed} {it}")))
    {
        sandbox.run(&format!("afterlink stress app -o shuffled {options}"));
        let functions = ["first", "leaf", "last", "twig"];
        let asked = functions.map(|it| format!("-ex 'tbreak outer::{it}'")).join(" ");
        let said = sandbox
            .run(&format!("timeout 60 gdb -batch -nx {asked} -ex run -ex c -ex c -ex c shuffled 2>&1"));
        for (function, number) in functions.into_iter().zip(1..) {
            let stop = Regex::new(&format!(r"breakpoint {number}[.0-9]*, outer::{function} ")).unwrap();
            assert!(stop.is_match(&said), "{options}: {said}");
        }
    }
}

#[test]
fn what_we_inline_sees_the_variables_of_its_own_file() {
    let sandbox = Sandbox::new();
    let callee = "namespace { long bias = 5; }\nlong step(long x) {\n bias ^= 256;\n return x + bias;\n}";
    let caller = "namespace { volatile long bias = 77; }\nlong step(long);\n\
                  int main() { long sum = 0; for (int at = 0; at < 9999; at++) sum += step(at) + bias; return !sum; }";
    std::fs::write(sandbox.path("callee.cc"), callee).unwrap();
    std::fs::write(sandbox.path("caller.cc"), caller).unwrap();
    sandbox.run("g++ -O2 -g callee.cc caller.cc -o app && afterlink tune app -o fast -- {}");
    let said = sandbox
        .run("gdb -batch -nx -ex 'break callee.cc:3' -ex run -ex 'print bias' -ex 'info symbol $pc' fast");
    assert!(said.contains("$1 = 5\nmain + "), "{said}");
}

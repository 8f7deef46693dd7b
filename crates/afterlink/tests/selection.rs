//! Which copies are kept: those that are predicted to pay, that fit, and that undo no broader profile's layout.

#[expect(dead_code, reason = "each test program uses a part of it")]
mod support;

use afterlink_needs::needs;
use serde_json::Value;
use support::Sandbox;

/// Compiles `source` to `program`.
fn compiled(source: &str, flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("program.c"), source).unwrap();
    sandbox.run(&format!("cc -O2 {flags} program.c -o program"));
    sandbox
}

/// Tunes `program` on `arguments`, sees that it then does as before on others, and returns the report.
fn tune(sandbox: &Sandbox, flags: &str, arguments: &str) -> Value {
    let report =
        sandbox.run(&format!("afterlink tune program -o fast --json --list {flags} -- {{}} {arguments}"));
    sandbox.run("afterlink verify program fast");
    assert_eq!(sandbox.run("./fast a b"), sandbox.run("./program a b"));
    serde_json::from_str(&report).unwrap()
}

/// Why the function `name` stayed, if it did.
fn reason<'r>(report: &'r Value, name: &str) -> Option<&'r str> {
    report["left_alone"].as_array().unwrap().iter().find(|it| it["name"] == name)?["reason"].as_str()
}

const CALLBACK: &str = r#"
    #include <stdio.h>
    #include <stdlib.h>
    int order(const void *a, const void *b) { return *(int *)a - *(int *)b; }
    int numbers[500];
    int main(void) {
        for (int i = 0; i < 500; i++) numbers[i] = i * 7919 % 503;
        qsort(numbers, 500, sizeof *numbers, order);
        printf("%d\n", numbers[9]);
    }"#;

#[test]
fn a_callback_that_would_only_gain_a_jump_stays() {
    let sandbox = compiled(CALLBACK, "");
    assert_eq!(reason(&tune(&sandbox, "", ""), "order"), Some("no-gain"));
    assert_eq!(reason(&tune(&sandbox, "--disable select", ""), "order"), None);
}

#[test]
fn a_file_is_written_even_if_no_copy_pays() {
    let sandbox = compiled(CALLBACK, "");
    assert_eq!(tune(&sandbox, "--only order", "")["functions_moved"], 0);
    assert!(sandbox.run("afterlink tune program -o fast --only order -- {}").contains("nothing moved"));
    sandbox.run("strip fast && ./fast");
}

#[test]
fn a_direct_threaded_interpreter_stays() {
    let source = r#"
        #include <stdio.h>
        void *volatile code[3];
        __attribute__((noinline)) long run(long count) {
            static void *const labels[] = {&&add, &&shift, &&loop};
            for (int i = 0; i < 3; i++) code[i] = labels[(i + count) % 3];
            void *volatile *next = code;
            long top = 1;
            goto **next++;
            add: top += count * 1000003; goto **next++;
            shift: top ^= top >> 3; goto **next++;
            loop: if (!--count) return top; next = code; goto **next++;
        }
        volatile long rounds = 3000;
        int main(void) { printf("%ld\n", run(rounds)); }"#;
    assert_eq!(reason(&tune(&compiled(source, ""), "", ""), "run"), Some("no-gain"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_hot_loop_that_is_unchanged_keeps_its_place_in_the_cache_line() {
    let source = r#"
        #include <stdio.h>
        long spin(long);
        __asm__(".text; .p2align 6; .skip 27; .type spin, @function; spin: .cfi_startproc; xor %eax, %eax\n"
                "1: add %rdi, %rax; dec %rdi; jnz 1b; ret; .cfi_endproc; .size spin, . - spin");
        int main(void) { printf("%ld\n", spin(100000)); }"#;
    let sandbox = compiled(source, "");
    assert_eq!(reason(&tune(&sandbox, "--disable inline", ""), "spin"), None);
    let address =
        |file| u64::from_str_radix(&sandbox.run(&format!("nm {file} | grep ' spin$'"))[..16], 16).unwrap();
    assert_ne!(address("fast"), address("program"));
    assert_eq!(address("fast") % 64, 27);
}

/// Many functions of one size. With an argument all run, and otherwise the first few. `f0` runs most.
fn many_functions() -> String {
    let body = "if (__builtin_expect(x < 1ul << 60, 0)) { sink = x; x += sink; }".repeat(12);
    let mut source = String::from("#include <stdio.h>\nvolatile unsigned long sink;\n");
    let mut calls = String::new();
    for n in 0..200 {
        source +=
            &format!("__attribute__((noipa)) long f{n}(unsigned long x) {{ {body} return x + {n}; }}\n");
        let rounds = if n == 0 { 1000 } else { 10 };
        calls += &format!("if (argc > 1 || {n} < 10) for (int i = 0; i < {rounds}; i++) sum += f{n}(i);\n");
    }
    source + &format!("int main(int argc, char **argv) {{ long sum = 0; {calls} printf(\"%ld\\n\", sum); }}")
}

#[test]
fn a_limit_on_growth_holds_and_keeps_the_best_copies() {
    let sandbox = compiled(&many_functions(), "");
    let growth = |report: &Value| {
        (report["output_size"].as_f64().unwrap() / report["input_size"].as_f64().unwrap() - 1.0) * 100.0
    };
    let whole = tune(&sandbox, "", "all");
    assert_eq!(whole["size_limit"], Value::Null);

    let limit = growth(&whole) * 0.7;
    let limited = tune(&sandbox, &format!("--max-growth {limit}"), "all");
    assert!((limit * 0.7..=limit).contains(&growth(&limited)), "{} of {limit}", growth(&limited));
    assert_eq!(reason(&limited, "f0"), None);
    let account = &limited["size_limit"];
    assert_eq!(account["functions"], limited["left_alone_by_reason"]["size-limit"]["functions"]);
    assert!((0.01..0.7).contains(&account["share_of_gain"].as_f64().unwrap()), "{account}");
    let text = sandbox.run(&format!("afterlink tune program -o fast --max-growth {limit}% -- {{}} all"));
    assert!(text.contains("of the predicted gain"), "{text}");

    sandbox.refuses("afterlink tune program -o tiny --max-growth 0 -- {}", "give a higher --max-growth");
}

#[test]
#[needs("/usr/lib/llvm-22/bin/llvm-bolt")]
fn the_layout_of_bolt_is_kept_unless_training_is_broad() {
    let sandbox = compiled(&many_functions(), "-Wl,--emit-relocs");
    sandbox.run(
        "mv program plain && afterlink tune plain -o fast --save-profile broad -- {} all
         afterlink profile convert broad --binary plain -o broad.fdata
         /usr/lib/llvm-22/bin/llvm-bolt plain -data broad.fdata -o program -reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions",
    );
    let narrow = tune(&sandbox, "", "");
    assert_eq!(reason(&narrow, "f0"), Some("earlier-layout"));
    assert!(sandbox.run("afterlink tune program -o fast -- {}").contains("kept: BOLT made it"));
    let broad = tune(&sandbox, "", "all");
    assert_eq!(broad["earlier_layout"]["kept"], false);
    assert_ne!(reason(&broad, "f0"), Some("earlier-layout"));
}

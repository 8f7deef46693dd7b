//! Agreement with LLVM 22, and with what the compilers print.

use std::io::Write;
use std::process::Command;

use afterlink_flow::Cfg;
use afterlink_flow::dominators::Dominators;
use afterlink_flow::frequency::block_frequencies;
use afterlink_llvm::parse;
use afterlink_needs::needs;
use fastrand::Rng;

/// Runs a tool on a file that holds `text`, and returns all that it prints.
fn run(command: &str, text: &str) -> String {
    let mut file = tempfile::Builder::new().prefix("input").tempfile().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    let mut words = command.split(' ');
    let output = Command::new(words.next().unwrap()).args(words).arg(file.path()).output().expect(command);
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{command}: {printed}");
    printed
}

/// Each block's frequency by LLVM, through all functions.
fn frequencies_by_llvm(text: &str) -> Vec<f64> {
    let printed = run("opt-22 -passes=print<block-freq> -disable-output", text);
    let value = |line: &str| line.split_once("float = ")?.1.split(',').next()?.parse().ok();
    printed.lines().filter_map(value).collect()
}

/// Forward edges at random, and back edges only to dominators, which keeps a graph reducible.
fn reducible_function(name: u32, rng: &mut Rng) -> String {
    let count = rng.u32(2..40);
    let forward = |block: u32| match block + 1 == count {
        true => Vec::new(),
        false => {
            [block + 1].into_iter().chain((0..rng.u32(..3)).map(|_| rng.u32(block + 1..count))).collect()
        }
    };
    let mut lists: Vec<Vec<u32>> = (0..count).map(forward).collect();
    let dominators = Dominators::new(&Cfg::from_lists(&[0], &lists));
    for block in 1..count - 1 {
        let headers = (1..=block).filter(|&header| dominators.dominates(header, block)).collect::<Vec<_>>();
        lists[block as usize].extend(rng.choice(headers).filter(|_| rng.u32(..3) == 0));
    }
    let mut text = format!("define void @f{name}(i1 %c, i32 %x) {{\n");
    for (block, targets) in lists.iter().enumerate() {
        let weights: String = targets.iter().map(|_| format!(", i32 {}", rng.u32(1..20))).collect();
        let weights = format!(r#"!prof !{{!"branch_weights"{weights}}}"#);
        let terminator = match &targets[..] {
            [] => "ret void".into(),
            [next] => format!("br label %b{next}"),
            [one, other] => format!("br i1 %c, label %b{one}, label %b{other}, {weights}"),
            [default, cases @ ..] => {
                let cases =
                    cases.iter().zip(0..).map(|(to, value)| format!("    i32 {value}, label %b{to}\n"));
                format!("switch i32 %x, label %b{default} [\n{}  ], {weights}", cases.collect::<String>())
            }
        };
        text += &format!("b{block}:\n  {terminator}\n");
    }
    text + "}\n"
}

#[test]
#[needs("opt-22")]
fn reducible_weighted_functions_have_the_frequencies_that_llvm_gives() {
    let rng = &mut Rng::with_seed(7);
    let text: String = (0..300).map(|name| reducible_function(name, rng)).collect();
    let theirs = frequencies_by_llvm(&text);
    let functions = parse(text.as_bytes()).unwrap();
    let ours: Vec<f64> = functions.iter().flat_map(|it| block_frequencies(&it.cfg, &it.weights)).collect();
    assert_eq!(ours.len(), theirs.len());
    // LLVM prints five digits.
    for (ours, theirs) in ours.iter().zip(theirs) {
        assert!((ours - theirs).abs() <= 2e-4 * ours, "{ours} is not {theirs}");
    }
}

#[test]
#[needs("opt-22")]
fn the_sample_reads_the_same_when_llvm_has_printed_it() {
    let sample = include_str!("sample.ll");
    let printed = run("opt-22 -S", sample);
    assert_eq!(parse(printed.as_bytes()).unwrap(), parse(sample.as_bytes()).unwrap());
}

#[test]
#[needs("clang++-22")]
fn what_clang_and_rustc_print_is_read() {
    let cpp = r#"
        void work(int);
        int dispatch(int x, void *) {
          static void *const labels[] = {&&one, &&other};
          try { work(x); } catch (int) { return 1; }
          switch (x) { case 1: work(5); break; case 7: work(6); work(2); }
          if (__builtin_expect(x > 99, 0)) work(9);
          asm goto("jmp %l0" :::: one);
          goto *labels[x & 1];
          one: work(1);
          other: return 0;
        }"#;
    let rust = "pub fn total(words: Vec<String>) -> usize { words.iter().map(|it| it.trim().len()).sum() }";
    for (command, source) in [
        ("clang++-22 -S -emit-llvm -o - -xc++", cpp),
        ("clang++-22 -O2 -g -S -emit-llvm -o - -xc++", cpp),
        ("clang++-22 --target=x86_64-pc-windows-msvc -O1 -S -emit-llvm -o - -xc++", cpp),
        ("rustc --crate-type=lib --emit=llvm-ir=- -g", rust),
        ("rustc --crate-type=lib --emit=llvm-ir=- -O", rust),
    ] {
        let text = run(command, source);
        let functions = parse(text.as_bytes()).unwrap();
        assert_eq!(functions.len(), text.matches("\ndefine ").count(), "{command}");
        let edges: usize = functions.iter().map(|function| function.cfg.edge_count()).sum();
        assert!(edges > 5 && edges == text.matches("label %").count(), "{command}");
    }
}

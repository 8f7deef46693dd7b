//! What the reader makes of well-formed and of malformed IR.

use afterlink_llvm::{Function, parse};

const SAMPLE: &str = include_str!("sample.ll");

/// One line for each block: its name, then each successor with its weight.
fn outline(function: &Function<'_>) -> Vec<String> {
    let Function { blocks, cfg, weights, .. } = function;
    let edge = |edge: u32| format!(" {}*{}", blocks[cfg.target(edge) as usize], weights[edge as usize]);
    let block =
        |id: u32| format!("{}:{}", blocks[id as usize], cfg.out_edges(id).map(edge).collect::<String>());
    cfg.blocks().map(block).collect()
}

#[test]
fn every_terminator_and_kind_of_label_is_read() {
    let expected: [(&str, &[&str]); 5] = [
        ("numbered", &["2: 4*2000 5*1", "4: 5*1", "5:"]),
        (
            "odd \"name\"",
            &[
                r"define: a; b*2147483648 A\*0 label*5 label*6",
                r"a; b: label*1 A\*1",
                r"A\: label*1 7*1",
                "label:",
                "7:",
            ],
        ),
        ("landing", &["entry: next*9 pad*1", "next: done*1 pad*1", "done:", "pad:"]),
        (
            "funclets",
            &[
                "entry: done*1 dispatch*1",
                "dispatch: handler*1 cleanup*1",
                "handler: done*1",
                "cleanup: last*1",
                "last:",
                "done:",
            ],
        ),
        ("terse", &["2: 3*1 end*4", "3: end*1", "end:"]),
    ];
    let functions = parse(SAMPLE.as_bytes()).unwrap();
    assert_eq!(functions.len(), expected.len());
    for (function, (name, blocks)) in functions.iter().zip(expected) {
        assert_eq!(function.name, name);
        assert_eq!(outline(function), blocks);
    }
}

#[test]
fn an_editor_changes_nothing() {
    for variant in [
        SAMPLE.replace('\n', "\r\n"),
        SAMPLE.replace('\n', "\r"),
        SAMPLE.replace('\n', " \t\n\n"),
        SAMPLE.replace('\n', "\n\t"),
        SAMPLE.replace("\n  ", "\n"),
        format!("\u{feff}{}", SAMPLE.trim_end()),
    ] {
        assert_eq!(parse(variant.as_bytes()), parse(SAMPLE.as_bytes()));
    }
}

#[test]
fn malformed_ir_is_reported_with_its_line() {
    let in_body = |body: &str| format!("\ndefine void @f(i1 %c) {{\na:\n{body}\n}}\n");
    let weighted = |node: &str| in_body("br i1 %c, label %a, label %a, !prof !0") + node;
    for (text, line, expected) in [
        (in_body("br label %b"), 4, r#"no block "b""#),
        (in_body("switch i1 %c, label %a [\ni1 0, label %b\n]"), 5, r#"no block "b""#),
        (in_body("br label %a\na:\nret void"), 5, "already has a block"),
        (in_body("call void @f()\nb:\nret void"), 4, "without a terminator"),
        (in_body("bx label %a"), 4, "without a terminator"),
        (in_body("br i1 %c, label %a"), 4, "needs 2 `label` operands, but has 1"),
        (in_body("br label a"), 4, "after `label`"),
        (in_body("br label %\"a"), 4, "not closed"),
        (in_body("switch i1 %c, label %a [\nb:\nret void"), 4, "brackets"),
        (in_body("ret void\n}\nret void"), 6, "expected a function"),
        (weighted(""), 4, "!0 is not defined"),
        (weighted(r#"!0 = !{!"branch_weights", i32 1}"#), 4, "2 successors, but 1 branch weights"),
        (weighted(r#"!0 = !{!"branch_weights", i32 1, i32 4294967296}"#), 6, "expected a branch weight"),
        ("define void @f() {\nret void\n\ndefine void @g() {\nbr\n}".into(), 1, "no closing `}`"),
        ("define void @f() {\n}".into(), 2, "no blocks"),
        ("define void f() {\na:".into(), 1, "a name"),
        ("define void @f()\na:\nret void\n}".into(), 1, "`{`"),
        ("; C\nint main() {}".into(), 2, "expected a function"),
    ] {
        let error = parse(text.as_bytes()).expect_err(&text);
        assert!(error.line == line && error.message.contains(expected), "{error} in {text}");
        assert_eq!(parse(text.replace('\n', "\r\n").as_bytes()), Err(error));
    }
}

#[test]
fn damaged_text_gives_a_graph_or_a_line_of_it() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let alphabet = b"\n\"%@!{}[]():;,\\09 \xff";
    for _ in 0..20_000 {
        let mut text = SAMPLE.as_bytes().to_vec();
        for _ in 0..rng.u32(1..4) {
            let start = rng.usize(..text.len());
            let end = text.len().min(start + [0, 1, 8, 10_000][rng.usize(..4)]);
            text.splice(start..end, [alphabet[rng.usize(..alphabet.len())]]);
        }
        match parse(&text) {
            Ok(functions) => assert!(functions.iter().all(|it| it.weights.len() == it.cfg.edge_count())),
            Err(error) => assert!(error.line <= text.split(|&byte| byte == b'\n').count()),
        }
    }
}

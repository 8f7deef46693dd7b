//! Knowledge of a processor stays in folders that bear its name, and the checker stays apart from the rewriter.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use regex_lite::{Captures, Regex};
use serde::Deserialize;

const FOLDERS: [&str; 2] = ["x86_64", "aarch64"];

/// What must not be named, and how it looks in the result of [`code_of`].
const LEAKS: [(&str, &str); 9] = [
    ("the decoder", r"\b(iced_x86|yaxpeax_\w+)\b"),
    ("assembly", r"\b(global_|naked_)?asm !"),
    ("a register", r"\b([RE]([ABCD]X|[SD]I|[SBI]P)|R(8|9|1[0-5])|[XYZ]MM\d+)\b"),
    ("gimli's registers", r"\bgimli : : (\{ [^;]*)?(X86_64|AArch64)\b"),
    ("a constant of the ELF supplement", r"\b[A-Z_]+_X86_64\w*|\b(R|EM|SHT|DT)_AARCH64\w*"),
    ("an opcode", r"(\b0x|\\x)(90|c3|cc|e8|e9|eb)(_?u8)?\b"),
    ("a sequence of opcodes", r"\b0x(0f|4[89cd]|66|f[23f]) , 0x[0-9a-f]{2}\b|\\x(0f|4[89cd]|66|f[23])\\x"),
    ("a jump size", r"\bconst (\w+_)?(JUMP|PATCH|CALL)_(SIZE|LENGTH|BYTES) : \w+ = \d"),
    (
        "a page size",
        r"\b(4_?09[56]|0x1_?000|0x0?fff)(_?[iu]\w+)?\b|\bconst (\w+_)?PAGE(_SIZE|_BYTES)? : \w+ = \d",
    ),
];

/// A constant whose name says what its number is. That may be a page's size by chance.
const NAMED_NUMBER: &str = r"const (\w+) : \w+ = (4096|4096\.0|0x1000) ;";
/// The report's unit of measure.
const NO_PAGE_SIZE: &str = "FOOTPRINT_PAGE";

/// Appends the tokens with a space after each. Comments and text are left out, but byte strings are not.
fn flatten(tokens: TokenStream, code: &mut String) {
    for token in tokens {
        match token {
            TokenTree::Group(group) => {
                let is_block = group.delimiter() == Delimiter::Brace;
                *code += if is_block { "{ " } else { "( " };
                flatten(group.stream(), code);
                *code += if is_block { "} " } else { ") " };
            }
            TokenTree::Literal(text) if text.to_string().starts_with(['"', 'r']) => {}
            other => *code += &format!("{other} "),
        }
    }
}

fn code_of(source: &str) -> String {
    let mut code = String::new();
    flatten(source.parse().unwrap(), &mut code);
    code
}

struct Patterns {
    leaks: Vec<(&'static str, Regex)>,
    named_number: Regex,
}

impl Patterns {
    fn new() -> Self {
        Self {
            leaks: LEAKS.iter().map(|&(what, pattern)| (what, Regex::new(pattern).unwrap())).collect(),
            named_number: Regex::new(NAMED_NUMBER).unwrap(),
        }
    }

    fn leaks_in(&self, source: &str) -> Vec<String> {
        let code = code_of(source);
        let code = self.named_number.replace_all(&code, |constant: &Captures| {
            let name = &constant[1];
            let is_page_size = (name.contains("PAGE") || name.contains("ALIGN")) && name != NO_PAGE_SIZE;
            if is_page_size { constant[0].to_owned() } else { String::new() }
        });
        let mut found = Vec::new();
        for (what, pattern) in &self.leaks {
            found.extend(pattern.find(&code).map(|place| format!("{what} (`{}`)", place.as_str())));
        }
        found
    }
}

#[derive(Deserialize)]
struct Workspace {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    manifest_path: PathBuf,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    kind: Option<String>,
}

impl Package {
    /// Its source files: those in a processor's folder, and the others.
    fn sources(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let root = self.manifest_path.parent().unwrap();
        let mut files = Vec::new();
        collect_sources(&root.join("src"), &mut files);
        collect_sources(&root.join("runtime"), &mut files);
        files.into_iter().partition(|file| {
            file.strip_prefix(root).unwrap().iter().any(|part| FOLDERS.iter().any(|it| part == *it))
        })
    }

    /// The names of the crates that it needs outside of tests.
    fn needs(&self) -> impl Iterator<Item = &str> {
        self.dependencies.iter().filter(|it| it.kind.as_deref() != Some("dev")).map(|it| it.name.as_str())
    }
}

fn collect_sources(path: &Path, files: &mut Vec<PathBuf>) {
    if path.extension() == Some("rs".as_ref()) {
        files.push(path.to_owned());
    }
    for entry in fs::read_dir(path).into_iter().flatten() {
        collect_sources(&entry.unwrap().path(), files);
    }
}

fn packages() -> Vec<Package> {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Workspace>(&output.stdout).unwrap().packages
}

#[test]
fn only_a_processors_folders_know_it() {
    let (patterns, mut found) = (Patterns::new(), Vec::new());
    for package in packages() {
        let (inside, outside) = package.sources();
        assert!(!outside.is_empty(), "no source of {} was found", package.name);
        if inside.is_empty() && package.needs().any(|name| name == "iced-x86") {
            found.push(format!("{} depends on iced-x86", package.name));
        }
        for file in outside {
            for leak in patterns.leaks_in(&fs::read_to_string(&file).unwrap()) {
                found.push(format!("{} names {leak}", file.display()));
            }
        }
    }
    assert!(
        found.is_empty(),
        "these belong in one of the folders {FOLDERS:?}, or behind a trait:\n{}",
        found.join("\n")
    );
}

#[test]
fn the_checker_shares_only_the_file_reader() {
    let packages = packages();
    let shared = |name: &str| {
        let package = packages.iter().find(|it| it.name == name).unwrap();
        package.needs().filter(|&needed| packages.iter().any(|it| it.name == needed)).collect::<Vec<_>>()
    };
    assert_eq!(shared("afterlink-verify"), ["afterlink-elf"]);
    assert_eq!(shared("afterlink-elf"), [""; 0]);
}

#[test]
fn each_kind_of_leak_is_seen() {
    let patterns = Patterns::new();
    for source in [
        "use iced_x86::Code;",
        r#"fn f() { unsafe { asm!("nop") } }"#,
        "const BASE: Register = Register::RBP;",
        "use gimli::{Encoding, X86_64};",
        "let kind = elf::R_X86_64_RELATIVE;",
        "bytes.push(0xe9);",
        "let mark = [0xf3, 0x0f, 0x1e, 0xfa];",
        r#"let mark = b"\xf3\x0f\x1e\xfa";"#,
        "const JUMP_SIZE: u64 = 5;",
        "let page = address & !0xfff;",
        "const PAGE: u64 = 1 << 12;",
        "const SEGMENT_ALIGNMENT: u64 = 0x1000;",
    ] {
        assert_eq!(patterns.leaks_in(source).len(), 1, "{source}");
    }
    for source in [
        "/// As `RSP` is, in a page of 4096 bytes.\nfn f() {}",
        r#"let text = "lea rax, [0x1000]";"#,
        "use crate::x86_64::X86_64;",
        "const PATH_MAX: usize = 4096;",
        "let size = machine.page_size + abi.patch_size;",
    ] {
        assert_eq!(patterns.leaks_in(source), [""; 0], "{source}");
    }
}

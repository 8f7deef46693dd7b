//! The top-level modules of each library and program form layers: none depends on itself through others.
//!
//! One module depends on another if its code has a path into it, also through a name that the crate's root imports.
//! What the root defines itself belongs to no module.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

/// For each module, those that it uses, each with a file that does.
type Graph = BTreeMap<String, BTreeMap<String, PathBuf>>;

/// The source of a module: its file, how many levels it lies below the root, and its text.
type Source = (PathBuf, usize, String);

fn tokens(text: &str) -> Vec<TokenTree> {
    text.parse::<TokenStream>().unwrap().into_iter().collect()
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

fn is_mark(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

/// The paths that start at `tokens[0]`, with the braces of a `use` multiplied out. `a as b` gives `a` and `b`.
fn paths(tokens: &[TokenTree]) -> Vec<Vec<String>> {
    match tokens {
        [TokenTree::Group(group), ..] => {
            let inner: Vec<_> = group.stream().into_iter().collect();
            inner.split(|token| is_mark(token, ',')).flat_map(paths).collect()
        }
        [TokenTree::Ident(first), a, b, rest @ ..] if is_mark(a, ':') && is_mark(b, ':') => {
            let mut found = paths(rest);
            if found.is_empty() {
                found.push(Vec::new());
            }
            for path in &mut found {
                path.insert(0, first.to_string());
            }
            found
        }
        [TokenTree::Ident(name), word, TokenTree::Ident(alias), ..] if is_word(word, "as") => {
            vec![vec![name.to_string(), alias.to_string()]]
        }
        [TokenTree::Ident(name), ..] => vec![vec![name.to_string()]],
        _ => Vec::new(),
    }
}

/// Adds the names in the crate's root that `tokens` use. They lie `depth` modules below it.
fn collect_root_names(tokens: &[TokenTree], depth: usize, names: &mut BTreeSet<String>) {
    for (index, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let is_module = index >= 2 && is_word(&tokens[index - 2], "mod");
            let inner: Vec<_> = group.stream().into_iter().collect();
            collect_root_names(&inner, depth + usize::from(is_module), names);
        }
        let continues_super = index >= 3 && is_word(&tokens[index - 3], "super");
        if is_word(token, "crate") || (is_word(token, "super") && !continues_super) {
            for path in paths(&tokens[index..]) {
                let ascent = path.iter().take_while(|&segment| segment == "super").count();
                if path[0] == "crate" || ascent == depth {
                    names.extend(path.get(ascent.max(1)).cloned());
                }
            }
        }
    }
}

fn dependencies(root: &str, modules: &BTreeMap<String, Vec<Source>>) -> Graph {
    let mut owners: BTreeMap<_, _> = modules.keys().map(|name| (name.clone(), name.clone())).collect();
    let root = tokens(root);
    for index in (0..root.len()).filter(|&index| is_word(&root[index], "use")) {
        for path in paths(&root[index + 1..]) {
            let first = path.iter().find(|&segment| segment != "self" && segment != "crate");
            if let Some(module) = first.filter(|&first| modules.contains_key(first)) {
                owners.entry(path[path.len() - 1].clone()).or_insert(module.clone());
            }
        }
    }
    let mut graph = Graph::new();
    for (module, sources) in modules {
        let used = graph.entry(module.clone()).or_default();
        for (file, depth, text) in sources {
            let mut names = BTreeSet::new();
            collect_root_names(&tokens(text), *depth, &mut names);
            for owner in names.iter().filter_map(|name| owners.get(name)).filter(|&owner| owner != module) {
                used.insert(owner.clone(), file.clone());
            }
        }
    }
    graph
}

fn reaches(graph: &Graph, from: &str, to: &str) -> bool {
    let (mut pending, mut seen) = (vec![from], BTreeSet::new());
    while let Some(module) = pending.pop() {
        if seen.insert(module) {
            pending.extend(graph[module].keys().map(String::as_str));
        }
    }
    seen.contains(to)
}

/// A line for each dependency that is part of a cycle.
fn cycles(graph: &Graph) -> Vec<String> {
    let mut lines = Vec::new();
    for (module, used) in graph {
        for (other, file) in used {
            if reaches(graph, other, module) {
                lines.push(format!("{module} uses {other} in {}", file.display()));
            }
        }
    }
    lines
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

/// Adds the source files at or under `path`, whose name is that of a module `depth` levels below the root.
fn read_sources(path: &Path, depth: usize, sources: &mut Vec<Source>) {
    if path.extension() == Some("rs".as_ref()) {
        let depth = depth - usize::from(path.ends_with("mod.rs"));
        sources.push((path.to_owned(), depth, fs::read_to_string(path).unwrap()));
    }
    for entry in entries(path) {
        read_sources(&entry, depth + 1, sources);
    }
}

fn graph_of(root: &Path) -> Graph {
    let mut modules = BTreeMap::new();
    for path in entries(root.parent().unwrap()) {
        if path != root && !path.ends_with("bin") {
            let name = path.file_stem().unwrap().to_string_lossy().into_owned();
            read_sources(&path, 1, modules.entry(name).or_default());
        }
    }
    dependencies(&fs::read_to_string(root).unwrap(), &modules)
}

#[test]
fn no_crate_has_a_cycle_of_modules() {
    let (mut found, mut dependencies) = (Vec::new(), 0);
    for package in entries(Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()) {
        let programs = entries(&package.join("src/bin")).into_iter().map(|program| program.join("main.rs"));
        for root in programs.chain([package.join("src/lib.rs")]).filter(|root| root.is_file()) {
            let graph = graph_of(&root);
            dependencies += graph.values().map(BTreeMap::len).sum::<usize>();
            found.extend(cycles(&graph));
        }
    }
    assert!(dependencies > 0, "no source was found");
    assert!(found.is_empty(), "these dependencies form cycles:\n{}", found.join("\n"));
}

#[test]
fn every_way_to_name_a_module_is_seen() {
    let has_cycle = |depth, text: &str| {
        let module = |name: &str, depth, text: &str| (name.into(), vec![(name.into(), depth, text.into())]);
        let modules = [module("a", 1, "use crate::b::B;"), module("b", depth, text)];
        !cycles(&dependencies("pub use self::a::{A, inner::X as Y};", &modules.into())).is_empty()
    };
    assert!(has_cycle(1, "use crate::a::A;"));
    assert!(has_cycle(1, "use crate::{b::B, a::{self, A}};"));
    assert!(has_cycle(1, "fn f() -> Vec<crate::A> {}"));
    assert!(has_cycle(1, "use crate::Y;"));
    assert!(has_cycle(1, "use super::a;"));
    assert!(has_cycle(2, "use super::super::a;"));
    assert!(has_cycle(1, "mod inner { use super::super::A; }"));
    assert!(!has_cycle(2, "use super::a;"));
    assert!(!has_cycle(1, "mod inner { use super::A; }"));
    assert!(!has_cycle(1, "/// [`A`](crate::A)\npub(crate) fn a() {}"));
}

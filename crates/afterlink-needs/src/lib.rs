//! Marks the tests that need a tool or a permission, so that none passes without having run.

use std::env;
use std::process::{Command, Stdio};

use proc_macro::{TokenStream, TokenTree};

/// Has a test reported as ignored where something that it needs is missing. With `CI` set it runs, and so fails.
///
/// ```ignore
/// #[test]
/// #[needs(root, "setcap")]
/// fn capabilities_are_kept() {}
/// ```
///
/// A need is `root`, `namespaces`, `cgroups`, `sampling` (which takes `perf`), `avx2`, or a string that names a program on `PATH` or an absolute
/// path. The harness cannot ignore a test once it runs, so this is decided when the test is compiled. After
/// installing what was missing, pass `--include-ignored`.
#[proc_macro_attribute]
pub fn needs(needs: TokenStream, test: TokenStream) -> TokenStream {
    let needs = needs.into_iter().filter(|token| !matches!(token, TokenTree::Punct(_)));
    let missing: Vec<String> = needs.map(|need| need.to_string()).filter(|need| !is_met(need)).collect();
    let mut attribute = String::new();
    if !missing.is_empty() && env::var_os("CI").is_none() {
        attribute = format!("#[ignore = {:?}]", format!("needs {}", missing.join(", ")));
    }
    let parse = |code: &str| code.parse::<TokenStream>().expect("the code is well formed");
    // Naming the variable makes Cargo compile the test again when it changes.
    [parse(&attribute), test, parse(r#"const _: Option<&str> = option_env!("CI");"#)].into_iter().collect()
}

fn is_met(need: &str) -> bool {
    let probe = match need {
        "root" => "test $(id -u) = 0",
        "namespaces" => "unshare --map-root-user --mount --pid --fork true",
        "cgroups" => "test $(id -u) = 0 && grep -q ' cgroup2 rw' /proc/mounts",
        "sampling" => "perf stat -e cpu-clock:u true",
        "avx2" => "grep -qw avx2 /proc/cpuinfo && grep -qw bmi2 /proc/cpuinfo",
        tool if tool.starts_with('"') => &format!("command -v {tool} || test -e {tool}"),
        _ => panic!("there is no need called {need}"),
    };
    let status = Command::new("sh").args(["-c", probe]).stdout(Stdio::null()).stderr(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}

//! Text in, text out: each file in `cases/` is a program in assembly, followed by the IR that passes make of it.
//!
//! | Line | Meaning |
//! |---|---|
//! | `#@ passes: PASS...` | The passes to run. All others are off |
//! | `#@ show: FUNCTION...` | The functions whose IR is expected |
//! | `#@ link: shared` | The program is a shared library, whose `main` a loader calls |
//! | `#= TEXT` | A line of the expected text. `BLESS=1 cargo test --test passes` writes these |
//!
//! The counts are those of a real run, and the tuned program must end as the input does.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Output};
use std::{env, fs};

use afterlink::Pass;
use anyhow::{Result, ensure};
use libtest_mimic::{Arguments, Trial};
use regex_lite::Regex;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/passes");
const EXPECTED: &str = "#= ";

fn main() -> Result<ExitCode> {
    let mut cases =
        fs::read_dir(format!("{DIRECTORY}/cases"))?.map(|it| Ok(it?.path())).collect::<Result<Vec<_>>>()?;
    cases.sort();
    let sources: Vec<String> = cases.iter().map(fs::read_to_string).collect::<Result<_, _>>()?;
    let mut trials: Vec<Trial> = cases.into_iter().map(trial).collect();
    trials.push(Trial::test("every_pass_has_a_case_that_it_changes", move || {
        let is_tested =
            |pass: &&Pass| sources.iter().any(|it| it.contains(&format!("{EXPECTED}{}: ", pass.name())));
        Pass::ALL.iter().find(|pass| !is_tested(pass)).map_or(Ok(()), |pass| Err(pass.name().into()))
    }));
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn trial(case: PathBuf) -> Trial {
    let name = case.file_stem().unwrap_or_default().display().to_string();
    Trial::test(name, move || check(&case).map_err(|error| format!("{error:#}").into()))
}

fn check(case: &Path) -> Result<()> {
    let text = fs::read_to_string(case)?;
    let (source, expected) = text.split_at(text.find(EXPECTED).unwrap_or(text.len()));
    let actual: String = transform(case, source)?.lines().map(|line| format!("{EXPECTED}{line}\n")).collect();
    if env::var_os("BLESS").is_some() {
        return Ok(fs::write(case, format!("{}\n\n{actual}", source.trim_end()))?);
    }
    ensure!(actual == expected, "the text differs; if this is right, run again with BLESS=1:\n{actual}");
    Ok(())
}

/// Tunes the program. Returns what each pass changed, the order of the copies, and the IR.
fn transform(case: &Path, source: &str) -> Result<String> {
    let words = |key: &str| {
        let prefix = format!("#@ {key}:");
        source
            .lines()
            .filter_map(|line| line.strip_prefix(&prefix))
            .flat_map(str::split_whitespace)
            .collect::<Vec<_>>()
    };
    let directory = tempfile::tempdir()?;
    let (input, output) = (directory.path().join("input"), directory.path().join("output"));
    let assembler = format!("-Wa,{DIRECTORY}/prelude.s");
    let is_shared = words("link").contains(&"shared");
    let form = if is_shared { "-shared" } else { "-pie" };
    succeed(Command::new("cc").args([form, "-Wl,-z,now", &assembler]).arg(case).arg("-o").arg(&input))?;
    let loader = directory.path().join("loader").display().to_string();
    if is_shared {
        succeed(Command::new("cc").arg(&input).args(["-o", &loader]))?;
    }
    let running = |file: &str| match is_shared {
        true => vec!["env".into(), format!("LD_PRELOAD={file}"), loader.clone()],
        false => vec![file.to_owned()],
    };

    let mut tune = Command::new(env!("CARGO_BIN_EXE_afterlink"));
    tune.arg("tune").arg(&input).arg("-o").arg(&output).arg("--json");
    for pass in Pass::ALL.iter().map(|pass| pass.name()).filter(|name| !words("passes").contains(name)) {
        tune.args(["--disable", pass]);
    }
    for function in words("show") {
        tune.args(["--print-ir", function]);
    }
    // The C runtime's own functions differ from one system to the next.
    let own = Regex::new(r"(?m)^function (\w+)")?;
    let own: Vec<&str> = own.captures_iter(source).filter_map(|it| Some(it.get(1)?.as_str())).collect();
    for function in [
        "_start",
        "_init",
        "_fini",
        "frame_dummy",
        "__do_global_dtors_aux",
        "register_tm_clones",
        "deregister_tm_clones",
    ] {
        if !is_shared || function != "_start" {
            tune.args(["--skip", function]);
        }
    }
    let tuned = succeed(tune.arg("--").args(running("{}")))?;
    succeed(Command::new("env").args(running(&output.display().to_string())))?;

    let summary: serde_json::Value = serde_json::from_slice(&tuned.stdout)?;
    ensure!(summary["checker_rejections"] == 0, "the checker refused: {}", summary["checker_refusals"]);
    let mut text = String::new();
    for pass in words("passes").into_iter().filter(|&pass| summary["passes"][pass] != 0) {
        text += &format!("{pass}: {}\n", summary["passes"][pass]);
    }
    let symbols = String::from_utf8(succeed(Command::new("nm").arg("-n").arg(&output))?.stdout)?;
    let names = symbols.lines().filter_map(|line| line.rsplit(' ').next()).filter(|name| own.contains(name));
    text += &format!("order: {}\n", names.collect::<Vec<_>>().join(" "));
    // Where the linker puts things is not the passes' doing.
    Ok(text
        + &Regex::new(r"(\[|call |goto )0x[0-9a-f]+")?
            .replace_all(&String::from_utf8(tuned.stderr)?, "${1}ADDRESS"))
}

fn succeed(command: &mut Command) -> Result<Output> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(output)
}

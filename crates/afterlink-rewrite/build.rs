//! Compiles `runtime/` into a blob of position-independent code for each processor, which `src/runtime.rs` embeds.
//!
//! The blob for the other processor is left out unless its Rust target is installed.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol};

/// Each has a folder in `runtime/`, and is the first part of a Rust target. Its flags follow.
const PROCESSORS: [(&str, &[&str]); 2] = [
    ("x86_64", &[]),
    // In this model no instruction counts in pages, so the blob works at any address.
    ("aarch64", &["-Ccode-model=tiny"]),
];

/// The hooks. Not every processor needs the last.
const ENTRY_POINTS: [&str; 4] = ["enter", "record_sharded", "record_unsharded", "count"];

/// Names a compiler that has the target for the other processor, where `rustup` cannot add that to the usual one.
const OTHER_RUSTC: &str = "AFTERLINK_CROSS_RUSTC";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=runtime");
    println!("cargo::rerun-if-env-changed={OTHER_RUSTC}");
    for (processor, flags) in PROCESSORS {
        let output = PathBuf::from(env::var("OUT_DIR")?).join(processor);
        fs::create_dir_all(&output)?;
        // Any Linux `core` for the processor will do, and the one that we are being built with is installed.
        let (own, linux) = (env::var("TARGET")?, format!("{processor}-unknown-linux"));
        let other = format!("{linux}-gnu");
        let blob = if own.starts_with(&linux) {
            Some(build(own_compiler()?, &own, flags, &output)?)
        } else if let Some(rustc) = cross_compiler(processor, &other) {
            let built = build(rustc, &other, flags, &output);
            built.inspect_err(|error| println!("cargo::warning={error}")).ok()
        } else {
            None
        };
        fs::write(output.join("blob.rs"), blob.map_or(format!("Err({other:?})"), |it| format!("Ok({it})")))?;
    }
    Ok(())
}

/// Returns the expression for a `Blob`.
fn build(mut rustc: Command, target: &str, flags: &[&str], output: &Path) -> Result<String> {
    let (linked, blob) = (output.join("runtime.elf"), output.join("runtime.bin"));
    rustc.args(["runtime/main.rs", "--edition=2024", "--target", target, "-o"]).arg(&linked).args(flags);
    rustc.args(["-Copt-level=2", "-Clto=fat", "-Cpanic=abort", "-Crelocation-model=pie"]);
    if !rustc.arg("-Ctarget-feature=+crt-static").status()?.success() {
        return Err(format!("cannot compile the runtime for the Rust target {target}").into());
    }
    let bytes = fs::read(linked)?;
    let elf = ElfFile64::<Endianness>::parse(&*bytes)?;
    check_self_contained(&elf)?;

    let code = elf.section_by_name(".text").ok_or("the runtime has no code")?;
    fs::write(&blob, code.data()?)?;
    let mut fields = format!("code: include_bytes!({blob:?}), machine");
    for name in ENTRY_POINTS {
        let address = elf.symbol_by_name(name).map(|symbol| symbol.address());
        let address = address.or((name == "count").then(|| code.address()));
        fields +=
            &format!(", {name}: {}", address.ok_or(format!("the runtime lacks {name}"))? - code.address());
    }
    Ok(format!("Blob {{ {fields} }}"))
}

fn own_compiler() -> Result<Command> {
    // Under `cargo clippy` the wrapper lints the runtime like the rest of the workspace.
    let mut program = env::var_os("RUSTC_WORKSPACE_WRAPPER").into_iter().chain(env::var_os("RUSTC"));
    let mut rustc = Command::new(program.next().ok_or("RUSTC is not set; build with cargo")?);
    rustc.args(program);
    link_through_cc(&mut rustc, env::var("RUSTC_LINKER").ok());
    Ok(rustc)
}

/// A compiler and a linker for `target`, if that is installed.
fn cross_compiler(processor: &str, target: &str) -> Option<Command> {
    let program = env::var_os(OTHER_RUSTC).or(env::var_os("RUSTC"))?;
    let libraries = |target: &str| {
        let printed =
            Command::new(&program).args(["--print=target-libdir", "--target", target]).output().ok()?;
        Some(PathBuf::from(String::from_utf8(printed.stdout).ok()?.trim_end())).filter(|path| path.is_dir())
    };
    libraries(target)?;
    let mut rustc = Command::new(&program);
    // The toolchains of `rustup` have a linker for every processor.
    if libraries(&env::var("HOST").ok()?).is_some_and(|path| path.join("../bin/rust-lld").exists()) {
        rustc.args(["-Clinker=rust-lld", "-Clink-args=-T runtime/link.ld --build-id=none"]);
    } else {
        link_through_cc(&mut rustc, Some(format!("{processor}-linux-gnu-gcc")));
    }
    Some(rustc)
}

fn link_through_cc(rustc: &mut Command, linker: Option<String>) {
    rustc.arg("-Clink-args=-nostdlib -nostartfiles -Wl,-T,runtime/link.ld,--build-id=none");
    rustc.args(linker.map(|linker| format!("-Clinker={linker}")));
}

/// Nothing relocates the blob, and only its one section is copied.
fn check_self_contained(elf: &ElfFile64<Endianness>) -> Result<()> {
    for name in [".rela.dyn", ".relr.dyn", ".data"] {
        if elf.section_by_name(name).is_some_and(|section| section.size() != 0) {
            let causes = "a static variable, a pointer in a constant, a panic or a call to memcpy";
            return Err(format!("the runtime has a {name} section; look for {causes}").into());
        }
    }
    match elf.symbols().find(|symbol| symbol.is_undefined() && symbol.is_global() && !symbol.is_weak()) {
        Some(symbol) => Err(format!("the runtime needs the symbol {}", symbol.name()?).into()),
        None => Ok(()),
    }
}

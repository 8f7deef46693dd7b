//! Compiles `runtime/` into a blob of position-independent code for each processor, which `src/runtime/` embeds.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol};

/// Each has a folder in `runtime/` and in `src/runtime/`, and is the first part of a Rust target.
const PROCESSORS: [&str; 1] = ["x86_64"];
const ENTRY_POINTS: [&str; 3] = ["ENTER", "RECORD_SHARDED", "RECORD_UNSHARDED"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=runtime");
    for processor in PROCESSORS {
        let output = PathBuf::from(env::var("OUT_DIR")?).join(processor);
        fs::create_dir_all(&output)?;
        build(processor, &output)?;
    }
    Ok(())
}

fn build(processor: &str, output: &Path) -> Result<(), Box<dyn Error>> {
    let linked = output.join("runtime.elf");
    compile(processor, &linked)?;

    let bytes = fs::read(linked)?;
    let elf = ElfFile64::<Endianness>::parse(&*bytes)?;
    check_self_contained(&elf)?;
    let code = elf.section_by_name(".text").ok_or("the runtime has no code")?;
    fs::write(output.join("runtime.bin"), code.data()?)?;

    let mut constants = String::new();
    for name in ENTRY_POINTS {
        let symbol = elf.symbol_by_name(&name.to_lowercase()).ok_or(format!("the runtime lacks {name}"))?;
        constants += &format!("pub const {name}: u64 = {};\n", symbol.address() - code.address());
    }
    Ok(fs::write(output.join("entry_points.rs"), constants)?)
}

fn compile(processor: &str, output: &Path) -> Result<(), Box<dyn Error>> {
    // Any Linux `core` for the processor will do, and the one that we are being built with is installed.
    let (own, linux) = (env::var("TARGET")?, format!("{processor}-unknown-linux"));
    let target = if own.starts_with(&linux) { own } else { format!("{linux}-gnu") };

    // Under `cargo clippy` the wrapper lints the runtime like the rest of the workspace.
    let mut program = env::var_os("RUSTC_WORKSPACE_WRAPPER").into_iter().chain(env::var_os("RUSTC"));
    let mut rustc = Command::new(program.next().ok_or("RUSTC is not set; build with cargo")?);
    rustc.args(program).args(["runtime/main.rs", "--edition=2024", "--target", &target, "-o"]).arg(output);
    rustc.args(["-Copt-level=2", "-Clto=fat", "-Cpanic=abort", "-Crelocation-model=pie"]);
    rustc.args(["-Ctarget-feature=+crt-static", "-Clink-args=-nostdlib -nostartfiles"]);
    rustc.arg("-Clink-arg=-Wl,-T,runtime/link.ld,--build-id=none");
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    if !rustc.status()?.success() {
        return Err(format!("cannot compile the runtime, which needs the Rust target {target}").into());
    }
    Ok(())
}

/// Nothing relocates the blob, and only its one section is copied.
fn check_self_contained(elf: &ElfFile64<Endianness>) -> Result<(), Box<dyn Error>> {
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

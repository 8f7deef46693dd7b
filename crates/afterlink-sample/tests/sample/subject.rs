//! Builds the program that the tests sample.

use std::path::{Path, PathBuf};
use std::process::Command;

use afterlink_elf::Binary;
use tempfile::TempDir;

/// Enough rounds for some dozens of milliseconds.
pub const ROUNDS: &str = "8000";

/// A build of `subject.c`.
pub struct Subject {
    pub directory: TempDir,
    /// The file that holds the code: a program or a library.
    pub path: PathBuf,
    /// The program to run.
    pub program: PathBuf,
    bytes: Vec<u8>,
}

impl Subject {
    /// With `-shared`, all code lies in a library.
    pub fn build(flags: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sample/subject.c");
        let path = directory.path().join("subject");
        output(Command::new("cc").args(["-O2", "-pthread"]).args(flags).arg(source).arg("-o").arg(&path));
        let mut program = path.clone();
        if flags.contains(&"-shared") {
            program.set_file_name("launcher");
            output(Command::new("cc").arg(&path).arg("-o").arg(&program));
        }
        Self { bytes: std::fs::read(&path).unwrap(), directory, path, program }
    }

    pub fn binary(&self) -> Binary<'_> {
        Binary::parse(&self.bytes).unwrap()
    }

    pub fn address(&self, name: &str) -> u64 {
        self.binary().symbols.iter().find(|symbol| symbol.name == name.as_bytes()).unwrap().address
    }
}

/// The standard output of a command that must succeed.
pub fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

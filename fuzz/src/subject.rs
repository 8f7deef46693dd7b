//! A small compiled program, and what afterlink makes of it: the sound files that bad ones are derived from.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use afterlink_analysis::Program;
use afterlink_elf::Binary;
use afterlink_profile::Profile;
use afterlink_rewrite::Options;

fn compile(flags: &str) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("subject.cpp"), include_str!("subject.cpp")).unwrap();
    let script = format!("c++ -Wl,-z,noseparate-code {flags} -O2 -std=c++14 -w subject.cpp -o subject");
    assert!(Command::new("sh").args(["-c", &script]).current_dir(&directory).status().unwrap().success());
    fs::read(directory.path().join("subject")).unwrap()
}

/// The program, linked in ways that lead to different parts of the reader.
pub static BUILDS: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    ["", "-fno-pie -no-pie -s", "-Wl,-z,now,-z,pack-relative-relocs,--build-id=none"].map(compile)
});

/// The first of the builds.
pub static BINARY: LazyLock<Binary> = LazyLock::new(|| Binary::parse(&BUILDS[0]).unwrap());
pub static PROGRAM: LazyLock<Program> = LazyLock::new(|| Program::scan(&BINARY));

/// An instrumented copy of [`BINARY`], and the live profile of one run.
pub static TRAINED: LazyLock<(Vec<u8>, Vec<u8>)> = LazyLock::new(|| {
    let directory = tempfile::tempdir().unwrap();
    // Naming the profile at run time keeps the copy's bytes the same from run to run.
    let (output, _) =
        afterlink_rewrite::instrument(&PROGRAM, "/unused".as_ref(), &Options::default()).unwrap();
    fs::write(directory.path().join("bytes"), &output.bytes).unwrap();
    // A file that this process has written may be busy while another thread starts a program.
    let script = "install bytes copy && AFTERLINK_PROFILE=live ./copy";
    assert!(Command::new("sh").args(["-c", script]).current_dir(&directory).status().unwrap().success());
    (output.bytes, fs::read(directory.path().join("live")).unwrap())
});

pub fn profile() -> Profile {
    Profile::parse(&TRAINED.1).unwrap()
}

//! Runs files that may be corrupt, to see what they do.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::{SOURCES, run};

/// What a user sees of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Behaviour {
    pub status: ExitStatus,
    output: String,
}

/// A directory in which one file runs at a time.
pub struct Runner {
    directory: TempDir,
    launcher: PathBuf,
}

impl Runner {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let launcher = directory.path().join("limited");
        run(Command::new("cc").arg(format!("{SOURCES}/limited.c")).arg("-o").arg(&launcher));
        Self { directory, launcher }
    }

    /// Runs a form of the subject on all its paths, those that training left out included.
    pub fn run(&self, file: &[u8], cpu_limit: Duration) -> Behaviour {
        let [program, profile] = ["subject", "profile"].map(|name| self.directory.path().join(name));
        let mut new = File::options().write(true).create_new(true).mode(0o700).open(&program).unwrap();
        new.write_all(file).unwrap();
        drop(new);
        let outcome = Command::new(&self.launcher)
            .arg(cpu_limit.as_millis().to_string())
            .args(["./subject", "everything"])
            .current_dir(&self.directory)
            .env_clear()
            .env("AFTERLINK_PROFILE", &profile)
            .stderr(Stdio::null())
            .output()
            .unwrap();
        fs::remove_file(program).unwrap();
        // Only instrumented files leave one, which would refuse the next file's counts.
        let _ = fs::remove_file(profile);
        Behaviour { status: outcome.status, output: String::from_utf8_lossy(&outcome.stdout).into_owned() }
    }
}

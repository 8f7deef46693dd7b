//! A scratch directory with a small program in it, in which tests run shell commands as a user would.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// Prefixes a command to run it as an unprivileged user. Only root can.
pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

pub struct Sandbox(TempDir);

impl Sandbox {
    /// Holds `subject`, its source, a link to `afterlink`, and `tmp` for temporary files.
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(sandbox.0.path(), Permissions::from_mode(0o755)).unwrap();
        fs::write(sandbox.path("subject.c"), include_str!("subject.c")).unwrap();
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_afterlink"), sandbox.path("afterlink")).unwrap();
        sandbox.run("mkdir -m 1777 tmp && cc -O2 -pthread subject.c -o subject");
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A shell script, run in the sandbox with the sandbox on its `PATH`.
    pub fn shell(&self, script: &str) -> Command {
        let path = format!("{}:{}", self.0.path().display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("env");
        // The tests may run under `nohup` or in the background, where some signals are ignored.
        shell.args(["--default-signal", "bash"]);
        shell.args(["-euc", &format!("umask 022; {script}")]).current_dir(&self.0).stdin(Stdio::null());
        shell.env("PATH", path).env("TMPDIR", self.path("tmp")).env("LC_ALL", "C");
        shell
    }

    /// Runs a script that must succeed, and returns its standard output.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let output = self.shell(script).output().unwrap();
        assert!(
            output.status.success(),
            "{script}: {}\n{}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs a script that must fail with a message holding `expected`, and change no directory entry.
    #[track_caller]
    pub fn refuses(&self, script: &str, expected: &str) {
        let before = self.entries();
        let output = self.shell(script).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{script}: {message}");
        assert!(message.contains(expected), "{script}: expected {expected:?} in {message:?}");
        assert_eq!(self.entries(), before, "{script} left files behind");
    }

    /// What is in the sandbox and in its `tmp`.
    pub fn entries(&self) -> BTreeSet<PathBuf> {
        let entries = [".", "tmp"].into_iter().flat_map(|name| fs::read_dir(self.path(name)).unwrap());
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    pub fn is_root(&self) -> bool {
        self.run("id -u") == "0\n"
    }
}

//! Running `cargo build`, and learning from it what it made.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;

use super::Error;

/// The options that go to `cargo build`.
#[derive(clap::Args)]
#[command(next_help_heading = "Building")]
pub struct Build {
    /// Build this package (repeatable)
    #[arg(short, long, value_name = "SPEC")]
    package: Vec<OsString>,
    /// Build every package of the workspace
    #[arg(long)]
    workspace: bool,
    /// Tune this binary (repeatable)
    #[arg(long, value_name = "NAME")]
    bin: Vec<OsString>,
    /// Tune this example (repeatable)
    #[arg(long, value_name = "NAME")]
    example: Vec<OsString>,
    /// Tune the package's cdylib
    #[arg(long)]
    lib: bool,
    /// Turn these features on (repeatable)
    #[arg(short = 'F', long)]
    features: Vec<OsString>,
    /// Turn every feature on
    #[arg(long)]
    all_features: bool,
    /// Leave the default features off
    #[arg(long)]
    no_default_features: bool,
    /// Cargo's profile to build with
    #[arg(long, value_name = "NAME", default_value = "release")]
    profile: OsString,
    /// The default, accepted out of habit
    #[arg(short, long, conflicts_with = "profile", hide = true)]
    release: bool,
    /// Build for this x86-64 or AArch64 Linux target
    #[arg(long, value_name = "TRIPLE")]
    target: Option<OsString>,
    /// Where Cargo keeps what it builds
    #[arg(long, value_name = "DIRECTORY")]
    target_dir: Option<OsString>,
    /// The project's Cargo.toml
    #[arg(long, value_name = "FILE")]
    manifest_path: Option<OsString>,
    /// Override a setting of Cargo's (repeatable)
    #[arg(long, value_name = "KEY=VALUE")]
    config: Vec<OsString>,
    /// Run this many jobs at once
    #[arg(short, long, value_name = "N")]
    jobs: Option<OsString>,
    /// Leave Cargo.lock as it is
    #[arg(long)]
    locked: bool,
    /// Stay off the network
    #[arg(long)]
    offline: bool,
    /// Both --locked and --offline
    #[arg(long)]
    frozen: bool,
}

/// The part of Cargo's `compiler-artifact` message that is of use.
#[derive(Deserialize)]
struct Artifact {
    target: Target,
    executable: Option<PathBuf>,
    filenames: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Target {
    crate_types: Vec<String>,
}

impl Build {
    /// Builds, and returns the files to tune.
    pub fn run(&self) -> Result<Vec<PathBuf>, Error> {
        let built = self.command().output().map_err(Error::Launch)?;
        if !built.status.success() {
            return Err(Error::Failed);
        }
        // Other lines are other messages, or whatever a macro has printed.
        let lines = built.stdout.split(|&byte| byte == b'\n');
        let artifacts: Vec<Artifact> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();

        let mut files: Vec<PathBuf> = artifacts.iter().filter_map(|it| it.executable.clone()).collect();
        if self.lib || files.is_empty() {
            files.extend(artifacts.iter().filter_map(Artifact::library).map(PathBuf::from));
        }
        // Cargo reports them as they are finished.
        files.sort();
        Ok(files)
    }

    fn command(&self) -> Command {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        cargo.args(["build", "--message-format=json-render-diagnostics"]).stderr(Stdio::inherit());
        let settings = [
            ("--package", &self.package[..]),
            ("--bin", &self.bin),
            ("--example", &self.example),
            ("--features", &self.features),
            ("--profile", std::slice::from_ref(&self.profile)),
            ("--target", self.target.as_slice()),
            ("--target-dir", self.target_dir.as_slice()),
            ("--manifest-path", self.manifest_path.as_slice()),
            ("--config", &self.config),
            ("--jobs", self.jobs.as_slice()),
        ];
        for (flag, values) in settings {
            cargo.args(values.iter().flat_map(|value| [flag.as_ref(), value.as_os_str()]));
        }
        let switches = [
            ("--workspace", self.workspace),
            ("--lib", self.lib),
            ("--all-features", self.all_features),
            ("--no-default-features", self.no_default_features),
            ("--locked", self.locked),
            ("--offline", self.offline),
            ("--frozen", self.frozen),
        ];
        cargo.args(switches.into_iter().filter_map(|(flag, is_on)| is_on.then_some(flag)));
        cargo
    }
}

impl Artifact {
    /// Its shared library, if that was asked for. Those of dependencies stay in `deps`.
    fn library(&self) -> Option<&Path> {
        self.target.crate_types.iter().find(|kind| *kind == "cdylib")?;
        let library = self.filenames.iter().find(|file| file.extension().is_some_and(|it| it == "so"))?;
        (!library.parent()?.ends_with("deps")).then_some(library)
    }
}

//! The command that gives afterlink BOLT's names.
//!
//! Each name is a script of two lines. Builds resolve symbolic links, to find `merge-fdata` beside `llvm-bolt`, and a
//! link that was resolved would lose the name that tells afterlink what to be.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use afterlink::Error;

use super::Tool;

/// How each script starts.
const HEAD: &[u8] = b"#!/bin/sh\n# Written by `afterlink bolt-links`.\n";

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    afterlink bolt-links ~/bolt && PATH=~/bolt:$PATH cargo pgo bolt build\n  \
    afterlink bolt-links tools --llvm-version 22")]
pub struct Arguments {
    /// Where the links go. It is created if it is missing
    directory: PathBuf,
    /// Also make names such as llvm-bolt-N, as Debian has them (repeatable)
    #[arg(long, value_name = "N")]
    llvm_version: Vec<u32>,
}

/// Returns the links. Those of an earlier run are renewed, but anything else in their way is an error.
pub fn create(arguments: &Arguments) -> Result<Vec<PathBuf>, Error> {
    let Arguments { directory, llvm_version } = arguments;
    let failed = |path: &Path, cause| Error::Write { path: path.into(), cause };
    let executable = std::env::current_exe().map_err(|cause| failed(directory, cause))?;
    let suffixes = llvm_version.iter().map(|version| format!("-{version}")).chain([String::new()]);
    let named = |suffix: String| {
        Tool::ALL.map(|tool| (directory.join(format!("{}{suffix}", tool.name())), tool.name()))
    };
    let mut links: Vec<_> = suffixes.flat_map(named).collect();
    links.sort();
    links.dedup();

    let is_taken = |link: &Path| link.symlink_metadata().is_ok() && !is_ours(link, &executable);
    if let Some((taken, _)) = links.iter().find(|(link, _)| is_taken(link)) {
        return Err(Error::NameTaken(taken.clone()));
    }
    fs::create_dir_all(directory).map_err(|cause| failed(directory, cause))?;
    for (link, tool) in &links {
        write_script(link, &executable, tool).map_err(|cause| failed(link, cause))?;
    }
    Ok(links.into_iter().map(|(link, _)| link).collect())
}

/// Whether `link` is one of the scripts, or a symbolic link to afterlink.
fn is_ours(link: &Path, executable: &Path) -> bool {
    if let Ok(target) = fs::read_link(link) {
        return target.file_name() == executable.file_name();
    }
    let mut head = [0; HEAD.len()];
    link.is_file() && fs::File::open(link).and_then(|mut it| it.read_exact(&mut head)).is_ok() && head == HEAD
}

fn write_script(link: &Path, executable: &Path, tool: &str) -> io::Result<()> {
    let quoted = shlex::bytes::try_quote(executable.as_os_str().as_bytes()).map_err(io::Error::other)?;
    let mut file = tempfile::NamedTempFile::new_in(link.with_file_name("."))?;
    file.write_all(&[HEAD, b"exec ", &quoted, format!(" {tool} \"$@\"\n").as_bytes()].concat())?;
    file.as_file().set_permissions(Permissions::from_mode(0o755))?;
    Ok(file.persist(link).map(drop)?)
}

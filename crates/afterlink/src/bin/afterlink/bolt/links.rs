//! The command that gives afterlink BOLT's names.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use afterlink::Error;

use super::Tool;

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
    let names = suffixes.flat_map(|suffix| Tool::ALL.map(|tool| format!("{}{suffix}", tool.name())));
    let mut links: Vec<PathBuf> = names.map(|name| directory.join(name)).collect();
    links.sort();
    links.dedup();

    let is_ours = |link: &Path| fs::read_link(link).is_ok_and(|to| to.file_name() == executable.file_name());
    if let Some(taken) = links.iter().find(|link| link.symlink_metadata().is_ok() && !is_ours(link)) {
        return Err(Error::NameTaken(taken.clone()));
    }
    fs::create_dir_all(directory).map_err(|cause| failed(directory, cause))?;
    for link in &links {
        match fs::remove_file(link) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause),
            _ => symlink(&executable, link),
        }
        .map_err(|cause| failed(link, cause))?;
    }
    Ok(links)
}

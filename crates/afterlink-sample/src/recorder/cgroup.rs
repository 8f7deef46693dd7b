//! Finds a cgroup and its processes.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Error;

/// Where the unified hierarchy is mounted, alone or beside the old ones.
const ROOTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
const MEMBERS: &str = "cgroup.procs";

/// The directory of the cgroup that `path` names.
pub fn find(path: &Path) -> Result<PathBuf, Error> {
    let relative = path.strip_prefix("/").unwrap_or(path);
    let mut candidates =
        std::iter::once(path.to_owned()).chain(ROOTS.map(|root| Path::new(root).join(relative)));
    candidates.find(|it| it.join(MEMBERS).exists()).ok_or_else(|| Error::NoSuchCgroup(path.into()))
}

/// The processes in `directory` and below it, but for this one.
pub fn members(directory: &Path) -> Vec<u32> {
    let (mut pids, mut directories) = (Vec::new(), vec![directory.to_owned()]);
    while let Some(directory) = directories.pop() {
        let text = fs::read_to_string(directory.join(MEMBERS)).unwrap_or_default();
        pids.extend(text.lines().filter_map(|line| line.parse::<u32>().ok()));
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                directories.push(entry.path());
            }
        }
    }
    // A process of another PID namespace is listed as 0.
    pids.retain(|&pid| pid != 0 && pid != std::process::id());
    pids
}

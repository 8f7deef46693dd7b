//! Why sampling, or reading samples, failed.

use std::io;
use std::path::PathBuf;

/// Why sampling, or reading samples, failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read.
    #[error("cannot read {path}: {cause}")]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A perf.data file cannot be used.
    #[error("{path}: {problem}")]
    PerfData {
        /// The file.
        path: PathBuf,
        /// What is wrong with it, and the remedy.
        problem: String,
    },
    /// The system does not allow sampling. The text names the setting.
    #[error("{0}")]
    Forbidden(String),
    /// The process to attach to does not exist.
    #[error("there is no process {0}; give the id of a running one")]
    NoSuchProcess(u32),
    /// The cgroup to sample does not exist.
    #[error("there is no cgroup {0}; give its directory, or its path as /proc/PID/cgroup shows it")]
    NoSuchCgroup(PathBuf),
    /// A cgroup can be sampled only through its processes, and has none.
    #[error("the cgroup {0} has no processes; start them first, or grant CAP_PERFMON to wait for them")]
    EmptyCgroup(PathBuf),
    /// Hardware branch records were asked for.
    #[error("this machine gives no hardware branch records ({0}); use the method `traces`")]
    NoBranchRecords(io::Error),
    /// A field of the options is out of range.
    #[error("{0}")]
    Options(&'static str),
    /// Any other failure of a system call.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was tried.
        action: &'static str,
        /// What the system said.
        cause: io::Error,
    },
}

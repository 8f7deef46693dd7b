//! Sampling for one file.

use std::path::{Path, PathBuf};

use afterlink_elf::Binary;

use super::{Method, RecordOptions, Sampler, Target};
use crate::{Error, Sampled};

/// A [`Sampler`] for callers who know the one binary that they care about.
pub struct Recorder<'a> {
    sampler: Sampler,
    binary: &'a Binary<'a>,
    path: PathBuf,
}

impl<'a> Recorder<'a> {
    /// Prepares to sample every process that the calling thread starts from now on.
    pub fn for_children(
        binary: &'a Binary<'a>,
        binary_path: &Path,
        options: &RecordOptions,
    ) -> Result<Self, Error> {
        Ok(Self { sampler: Sampler::open(&Target::Children, options)?, binary, path: binary_path.into() })
    }

    /// Starts to sample process `pid` and its descendants.
    pub fn attach(
        pid: u32,
        binary: &'a Binary<'a>,
        binary_path: &Path,
        options: &RecordOptions,
    ) -> Result<Self, Error> {
        let sampler = Sampler::open(&Target::Processes(vec![pid]), options)?;
        Ok(Self { sampler, binary, path: binary_path.into() })
    }

    /// The method in use.
    pub fn method(&self) -> Method {
        self.sampler.method()
    }

    /// Records until `until` returns true, or all sampled processes have ended.
    pub fn run(self, until: impl FnMut() -> bool) -> Result<Sampled, Error> {
        Ok(self.sampler.run(until)?.sampled(self.binary, &self.path))
    }

    /// Records while `work` runs on this thread, and also returns its result.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> Result<(Sampled, T), Error> {
        let (survey, result) = self.sampler.during(work)?;
        Ok((survey.sampled(self.binary, &self.path), result))
    }
}

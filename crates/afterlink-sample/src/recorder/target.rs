//! Opens the events that cover what is to be sampled.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::event::{self, Attributes};
use super::journal::Journal;
use super::ring::Ring;
use super::{Method, cgroup, refusal, system};
use crate::{Error, trace};

/// How often a tree is searched for threads that were started while events were being opened.
const MAX_SEARCHES: usize = 4;

/// The processes to sample. The threads and processes that they start are always included.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Target {
    /// Every process that the calling thread starts from now on.
    Children,
    /// These running processes, and their descendants.
    Processes(Vec<u32>),
    /// The processes of a cgroup and of those below it. The path is a directory, or as in `/proc/PID/cgroup`.
    Cgroup(PathBuf),
}

/// The events of one processor, which share a ring.
pub struct Source {
    pub processor: usize,
    /// The journal's number for the ring, which is that of the first event.
    pub ring: usize,
    pub events: Vec<OwnedFd>,
}

/// The open events of a target.
pub struct Coverage {
    pub attributes: Attributes,
    pub journal: Journal,
    pub sources: Vec<Source>,
    /// The cgroup's directory, if the events are those of processors and not of threads.
    pub cgroup: Option<PathBuf>,
    pub processes_refused: usize,
    processors: Vec<usize>,
}

impl Coverage {
    pub fn open(target: &Target, attributes: Attributes, processors: Vec<usize>) -> Result<Self, Error> {
        let journal = Journal::new(attributes.layout());
        let mut coverage =
            Self { attributes, journal, sources: Vec::new(), cgroup: None, processes_refused: 0, processors };
        match target {
            Target::Children => coverage.add_thread(0)?,
            Target::Processes(pids) if pids.is_empty() => return Err(Error::Options("no process is named")),
            Target::Processes(pids) => coverage.add_trees(pids, pids)?,
            Target::Cgroup(path) => coverage.add_cgroup(&cgroup::find(path)?)?,
        }
        Ok(coverage)
    }

    fn add_cgroup(&mut self, directory: &Path) -> Result<(), Error> {
        let file = File::open(directory).map_err(|cause| Error::Read { path: directory.into(), cause })?;
        let open = |&processor: &usize| Ok((processor, self.attributes.open_cgroup(&file, processor)?));
        let events: io::Result<Vec<_>> = self.processors.iter().map(open).collect();
        let members = cgroup::members(directory);
        let Ok(events) = events else {
            // Events of whole processors take a privilege, and a hierarchy with the perf_event controller.
            if members.is_empty() {
                return Err(Error::EmptyCgroup(directory.into()));
            }
            return self.add_trees(&members, &[]);
        };
        for (processor, event) in events {
            self.add_event(processor, event)?;
        }
        for pid in members {
            self.journal.list_mappings(pid, pid, 0).ok();
        }
        self.cgroup = Some(directory.into());
        Ok(())
    }

    /// Covers `roots` and their descendants. Only those in `named` must succeed, and one at least.
    fn add_trees(&mut self, roots: &[u32], named: &[u32]) -> Result<(), Error> {
        let (mut threads, mut refused) = (FxHashSet::default(), FxHashSet::default());
        let mut last_failure = None;
        for search in 0..MAX_SEARCHES {
            let known = threads.len();
            for pid in system::with_descendants(roots) {
                match self.add_process(pid, &mut threads) {
                    Ok(()) => {}
                    Err(error) if search == 0 && named.contains(&pid) => return Err(error),
                    Err(error @ Error::NoSuchProcess(_)) => last_failure = last_failure.or(Some(error)),
                    Err(error @ (Error::Forbidden(_) | Error::Read { .. })) => {
                        refused.insert(pid);
                        last_failure = Some(error);
                    }
                    Err(error) => return Err(error),
                }
            }
            if threads.len() == known {
                break;
            }
        }
        self.processes_refused = refused.len();
        if self.sources.is_empty() {
            return Err(last_failure.unwrap_or(Error::NoSuchProcess(roots[0])));
        }
        Ok(())
    }

    /// Covers the threads of `pid` that are not in `seen`, and adds them to it.
    fn add_process(&mut self, pid: u32, seen: &mut FxHashSet<u32>) -> Result<(), Error> {
        let mut threads = system::threads(pid)?;
        self.journal.catch_up();
        // One whose start was announced has inherited the events.
        threads.retain(|&tid| seen.insert(tid) && !self.journal.young.contains(tid));
        for &tid in &threads {
            self.add_thread(tid)?;
        }
        let Some(&tid) = threads.last() else { return Ok(()) };
        if self.attributes.method == Method::Traces && !trace::may_read(tid) {
            return Err(refusal::of_memory());
        }
        match self.journal.list_mappings(pid, tid, 0) {
            Err(Error::Read { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn add_thread(&mut self, tid: u32) -> Result<(), Error> {
        for processor in self.processors.clone() {
            match self.attributes.open(tid, processor) {
                Ok(event) => self.add_event(processor, event)?,
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                Err(error) => return Err(refusal::of_open(error)),
            }
        }
        Ok(())
    }

    fn add_event(&mut self, processor: usize, event: OwnedFd) -> Result<(), Error> {
        if let Some(source) = self.sources.iter_mut().find(|it| it.processor == processor) {
            event::share_ring(&event, &source.events[0])
                .map_err(|cause| Error::System { action: "share a buffer for samples", cause })?;
            source.events.push(event);
        } else {
            let ring = self.journal.add_ring(Ring::map(&event).map_err(refusal::of_ring)?);
            self.sources.push(Source { processor, ring, events: vec![event] });
        }
        Ok(())
    }
}

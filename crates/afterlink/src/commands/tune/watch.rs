//! Seeing where the time of a training run goes: by samples, or through `/proc` where sampling is forbidden.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use afterlink_profile::Overshadowed;
use afterlink_sample::{Sampler, Survey, Target};

use crate::SampleOptions;
use crate::pipeline::ranking::LEAST_SHARE;
use crate::process::census::{Census, Process, code_files};

/// Code that runs fewer instructions than this in a second is not where the time goes, even if each misses the cache.
const IDLE_RATE: f64 = 5e6;
/// A shorter run is mostly its start.
const TELLING_TIME: Duration = Duration::from_millis(25);
const SUSPECTS: usize = 5;

/// What was seen of a run.
pub(super) enum Seen {
    Samples(Survey),
    Processes(Census),
}

/// Runs `work`, which starts a command on this thread.
pub(super) fn watch<T>(work: impl FnOnce() -> T) -> (Seen, T) {
    let (mut work, mut result) = (Some(work), None);
    let mut run_once = || {
        if let Some(work) = work.take() {
            result = Some(work());
        }
    };
    // No failure to sample may cost the run.
    let sampled =
        Sampler::open(&Target::Children, &SampleOptions::survey()).and_then(|it| it.during(&mut run_once));
    let seen = match sampled {
        Ok((survey, ())) => Seen::Samples(survey),
        Err(_) => {
            let mut census = Census::new();
            census.during(run_once);
            Seen::Processes(census)
        }
    };
    (seen, result.expect("the work has run"))
}

/// The processes that are worth a closer look, the busiest first.
pub(super) fn busy_processes(census: &Census) -> Vec<&Process> {
    // A child is a copy of this program until it executes another.
    let own = std::env::current_exe().ok();
    let mut processes: Vec<_> =
        census.processes().iter().filter(|it| it.program.is_some() && it.program != own).collect();
    let mut by_program = BTreeMap::<_, Duration>::new();
    for process in &processes {
        *by_program.entry(&process.program).or_default() += process.time();
    }
    let least = by_program.values().sum::<Duration>().mul_f64(LEAST_SHARE);
    processes.retain(|process| by_program[&process.program] >= least);
    processes.sort_by_key(|process| Reverse(by_program[&process.program]));
    processes
}

/// With no samples: the files that are likely to hold the time, if the `named` ones ran too few `instructions` to.
pub(super) fn overshadowed(census: &Census, instructions: f64, named: &[&Path]) -> Option<Overshadowed> {
    let time = census.reaped().user;
    if time < TELLING_TIME || instructions >= IDLE_RATE * time.as_secs_f64() {
        return None;
    }
    // Every process has the C library and the loader, as this one does.
    let common = code_files("/proc/self".as_ref());
    let busiest = busy_processes(census).into_iter().next();
    let mut suspects: Vec<PathBuf> =
        busiest.into_iter().flat_map(|process| &process.files - &common).collect();
    suspects.retain(|file| !named.iter().any(|path| path.file_name() == file.file_name()));
    suspects.sort_by_cached_key(|file| Reverse(file.metadata().map_or(0, |found| found.len())));
    Some(Overshadowed {
        share: None,
        rivals: suspects.into_iter().take(SUSPECTS).map(|file| (file, None)).collect(),
    })
}

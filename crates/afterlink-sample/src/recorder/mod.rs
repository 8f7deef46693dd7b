//! Samples running programs through `perf_event_open`.
//!
//! Each processor has one ring, and one thread of ours that reads it: see [`worker`].

mod cgroup;
mod event;
mod journal;
mod options;
mod refusal;
mod ring;
mod single;
mod system;
mod target;
mod worker;
mod young;

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{io, thread};

use self::event::Attributes;
pub use self::options::{Method, RecordOptions};
pub use self::single::Recorder;
use self::target::Coverage;
pub use self::target::Target;
use self::worker::Shared;
use crate::{Error, Sampled, Survey, survey};

/// How often [`Sampler::run`] asks whether to stop.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Hardly a process ends sooner than this, so a shorter period reaches the young ones by itself.
const SHORT_PERIOD: Duration = Duration::from_millis(1);

/// Samples processes, with their threads and children, in all the files that they run.
///
/// It sends no signals, changes nothing in the processes, and needs no privileges for the user's own.
///
/// ```no_run
/// use afterlink_sample::{RecordOptions, Sampler, Target};
///
/// let sampler = Sampler::open(&Target::Children, &RecordOptions::survey())?;
/// let (survey, status) = sampler.during(|| std::process::Command::new("make").status())?;
/// for file in &survey.files {
///     println!("{:.1}% {}", 100.0 * survey.share(file.samples), file.path.display());
/// }
/// # Ok::<(), afterlink_sample::Error>(())
/// ```
pub struct Sampler {
    coverage: Coverage,
    period: Duration,
    overhead: f64,
}

impl Sampler {
    /// Starts to sample `target`.
    ///
    /// # Errors
    /// [`Error::Forbidden`] if the system does not allow it, as containers by default do not.
    pub fn open(target: &Target, options: &RecordOptions) -> Result<Self, Error> {
        let max_frequency = refusal::max_frequency();
        match options.frequency {
            Some(0) => return Err(Error::Options("the frequency must be at least 1")),
            Some(frequency) if frequency > max_frequency => return Err(refusal::of_frequency(frequency)),
            _ if options.overhead > 0.0 && options.overhead <= 1.0 => {}
            _ => return Err(Error::Options("the overhead must be above 0 and at most 100%")),
        }
        let processors = system::processors();
        let frequency = |it: Method| options.frequency.unwrap_or(it.default_frequency().min(max_frequency));
        let attributes =
            |method| Attributes::new(method, frequency(method), matches!(target, Target::Children));
        // The cores of a hybrid processor differ in what they can record.
        let branches = attributes(Method::Branches);
        let probe = || processors.iter().try_for_each(|&processor| branches.open(0, processor).map(drop));
        let method = match options.method {
            None => probe()
                .map_or(if crate::trace::IS_AVAILABLE { Method::Traces } else { Method::Samples }, |()| {
                    Method::Branches
                }),
            Some(Method::Branches) => match probe() {
                Err(cause) if cause.kind() != io::ErrorKind::PermissionDenied => {
                    return Err(Error::NoBranchRecords(cause));
                }
                _ => Method::Branches,
            },
            Some(Method::Traces) if !crate::trace::IS_AVAILABLE => {
                return Err(Error::Options(
                    "traces can be followed only on x86-64; use the method `samples` or `branches`",
                ));
            }
            Some(method) => method,
        };
        let attributes = attributes(method).with_all_that_is_offered(processors[0]);
        let coverage = Coverage::open(target, attributes, processors)?;
        Ok(Self { coverage, period: Duration::from_secs(1) / frequency(method), overhead: options.overhead })
    }

    /// The method in use.
    pub fn method(&self) -> Method {
        self.coverage.attributes.method
    }

    /// Records until `until` returns true, or all sampled processes have ended.
    pub fn run(self, mut until: impl FnMut() -> bool) -> Result<Survey, Error> {
        let (cgroup, mut was_populated) = (self.coverage.cgroup.clone(), false);
        let mut has_emptied = || {
            let is_populated = cgroup.as_deref().is_some_and(|it| !cgroup::members(it).is_empty());
            std::mem::replace(&mut was_populated, is_populated) && !is_populated
        };
        let wait = |shared: &Shared| {
            while shared.active.load(Ordering::Relaxed) > 0 && !has_emptied() && !until() {
                thread::sleep(POLL_INTERVAL);
            }
        };
        self.record(wait).map(|(survey, ())| survey)
    }

    /// Records while `work` runs on this thread, and also returns its result.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> Result<(Survey, T), Error> {
        self.record(|_| work())
    }

    fn record<T>(self, work: impl FnOnce(&Shared) -> T) -> Result<(Survey, T), Error> {
        let Self { coverage, period, overhead } = self;
        let Coverage { attributes, journal, sources, cgroup, processes_refused, .. } = coverage;
        let misses_young = cgroup.is_none() && attributes.method != Method::Branches && period > SHORT_PERIOD;
        let shared = Shared {
            attributes,
            allowance: period.mul_f64(overhead),
            journal: Mutex::new(journal),
            active: AtomicUsize::new(sources.len()),
        };
        let failed = |cause| Error::System { action: "start the recorder's threads", cause };
        let (stopped, stop) = io::pipe().map_err(failed)?;
        let (outcomes, result) = thread::scope(|scope| {
            // Closing the pipe stops the workers, however this closure ends.
            let (stop, shared, stopped) = (stop, &shared, &stopped);
            let spawn = |source| {
                thread::Builder::new().spawn_scoped(scope, move || worker::run(source, shared, stopped))
            };
            let workers = sources.iter().map(spawn).collect::<Result<Vec<_>, _>>().map_err(failed)?;
            if misses_young {
                let watch = || worker::watch_young(&sources, period, shared, stopped);
                thread::Builder::new().spawn_scoped(scope, watch).map_err(failed)?;
            }
            let result = work(shared);
            drop(stop);
            let joined = workers.into_iter().map(|worker| worker.join());
            let outcomes = joined.map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            Ok((outcomes.collect::<Vec<_>>(), result))
        })?;

        let (mut sampled, mut kernel_samples, mut was_refused) = (Sampled::default(), 0, false);
        for outcome in outcomes {
            sampled.merge(outcome.sampled);
            kernel_samples += outcome.kernel_samples;
            was_refused |= outcome.was_refused;
        }
        if was_refused && sampled.events.ranges.is_empty() {
            return Err(refusal::of_memory());
        }
        let totals = event::totals(sources.iter().flat_map(|source| &source.events));
        if !shared.attributes.samples_kernel() {
            kernel_samples = (totals.running.div_duration_f64(period) as u64).saturating_sub(sampled.total);
        }
        let mut journal = shared.journal();
        let survey = Survey {
            files: survey::by_file(sampled.events, std::mem::take(&mut journal.files)),
            samples: sampled.total,
            kernel_samples,
            lost: journal.lost.max(totals.lost),
            processes_refused,
            period,
        };
        Ok((survey, result))
    }
}

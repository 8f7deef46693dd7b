//! Samples running programs through `perf_event_open`.
//!
//! Each processor has one ring, and one thread of ours that reads it: see [`worker`].

mod event;
mod options;
mod refusal;
mod ring;
mod system;
mod worker;

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{io, thread};

use afterlink_elf::Binary;

use self::event::Attributes;
pub use self::options::{Method, RecordOptions};
use self::ring::Ring;
use self::system::FileOnDisk;
use self::worker::{Shared, Source};
use crate::record::{Change, Notice};
use crate::spaces::Spaces;
use crate::{Error, Sampled, trace};

/// How often [`Recorder::run`] asks whether to stop.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Samples processes, with their threads and children, for what they run of one binary.
///
/// It sends no signals, changes nothing in the processes, and needs no privileges for the user's own.
pub struct Recorder<'a> {
    shared: Shared<'a>,
    sources: Vec<Source>,
}

impl<'a> Recorder<'a> {
    /// Prepares to sample every process that the calling thread starts from now on.
    pub fn for_children(
        binary: &'a Binary<'a>,
        binary_path: &Path,
        options: &RecordOptions,
    ) -> Result<Self, Error> {
        Self::open(None, binary, binary_path, options)
    }

    /// Starts to sample the threads of process `pid`, and the threads and processes that they start.
    pub fn attach(
        pid: u32,
        binary: &'a Binary<'a>,
        binary_path: &Path,
        options: &RecordOptions,
    ) -> Result<Self, Error> {
        let recorder = Self::open(Some(pid), binary, binary_path, options)?;
        if recorder.method() == Method::Traces && !trace::may_read(pid) {
            return Err(refusal::of_memory());
        }
        system::for_each_mapping(pid, |mapped| {
            recorder.shared.note(&Notice { pid, time: 0, change: Change::Map(mapped) });
        })?;
        Ok(recorder)
    }

    fn open(
        pid: Option<u32>,
        binary: &'a Binary<'a>,
        binary_path: &Path,
        options: &RecordOptions,
    ) -> Result<Self, Error> {
        let max_frequency = refusal::max_frequency();
        match options.frequency {
            Some(0) => return Err(Error::Options("the frequency must be at least 1")),
            Some(frequency) if frequency > max_frequency => return Err(refusal::of_frequency(frequency)),
            _ if options.overhead > 0.0 && options.overhead <= 1.0 => {}
            _ => return Err(Error::Options("the overhead must be above 0 and at most 100%")),
        }
        let file = FileOnDisk::new(binary_path)?;
        let (threads, processors) = (pid.map_or(Ok(vec![0]), system::threads)?, system::processors());
        let frequency = |it: Method| options.frequency.unwrap_or(it.default_frequency().min(max_frequency));
        let attributes = |method| Attributes::new(method, frequency(method), pid.is_none());
        // The cores of a hybrid processor differ in what they can record.
        let branches = attributes(Method::Branches);
        let probe = || processors.iter().try_for_each(|&processor| branches.open(0, processor).map(drop));
        let method = match options.method {
            None => probe().map_or(Method::Traces, |()| Method::Branches),
            Some(Method::Branches) => match probe() {
                Err(cause) if cause.kind() != io::ErrorKind::PermissionDenied => {
                    return Err(Error::NoBranchRecords(cause));
                }
                _ => Method::Branches,
            },
            Some(method) => method,
        };

        let attributes = attributes(method);
        let mut sources = Vec::new();
        for &processor in &processors {
            sources.extend(open_source(&attributes, &threads, processor)?);
        }
        if let Some(pid) = pid.filter(|_| sources.is_empty()) {
            return Err(Error::NoSuchProcess(pid));
        }
        let shared = Shared {
            binary,
            file,
            method,
            layout: attributes.layout(),
            allowance: Duration::from_secs_f64(options.overhead / f64::from(frequency(method))),
            spaces: Mutex::new(Spaces::default()),
            active: AtomicUsize::new(sources.len()),
        };
        Ok(Self { shared, sources })
    }

    /// The method in use.
    pub fn method(&self) -> Method {
        self.shared.method
    }

    /// Records until `until` returns true, or all sampled processes have ended.
    pub fn run(self, mut until: impl FnMut() -> bool) -> Result<Sampled, Error> {
        let wait = |shared: &Shared| {
            while shared.active.load(Ordering::Relaxed) > 0 && !until() {
                thread::sleep(POLL_INTERVAL);
            }
        };
        self.record(wait).map(|(sampled, ())| sampled)
    }

    /// Records while `work` runs on this thread, and also returns its result.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> Result<(Sampled, T), Error> {
        self.record(|_| work())
    }

    fn record<T>(self, work: impl FnOnce(&Shared) -> T) -> Result<(Sampled, T), Error> {
        let Self { shared, sources } = self;
        let failed = |cause| Error::System { action: "start the recorder's threads", cause };
        let (stopped, stop) = io::pipe().map_err(failed)?;
        thread::scope(|scope| {
            // Closing the pipe stops the workers, however this closure ends.
            let stop = stop;
            let spawn = |source: Source| {
                thread::Builder::new().spawn_scoped(scope, || worker::run(source, &shared, &stopped))
            };
            let workers: Vec<_> = sources.into_iter().map(spawn).collect::<Result<_, _>>().map_err(failed)?;
            let result = work(&shared);
            drop(stop);
            let (mut sampled, mut was_refused) = (Sampled::default(), false);
            for worker in workers {
                let outcome = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                sampled.merge(outcome.sampled);
                was_refused |= outcome.was_refused;
            }
            if was_refused && sampled.events.ranges.is_empty() {
                return Err(refusal::of_memory());
            }
            Ok((sampled, result))
        })
    }
}

/// Opens the events of one processor; `None` if all of `threads` have ended.
fn open_source(attributes: &Attributes, threads: &[u32], processor: usize) -> Result<Option<Source>, Error> {
    let mut source: Option<Source> = None;
    for &thread in threads {
        let event = match attributes.open(thread, processor) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
            result => result.map_err(refusal::of_open)?,
        };
        if let Some(source) = &mut source {
            event::share_ring(&event, &source.events[0])
                .map_err(|cause| Error::System { action: "share a buffer for samples", cause })?;
            source.events.push(event);
        } else {
            let ring = Ring::map(&event).map_err(refusal::of_ring)?;
            source = Some(Source { processor, ring, events: vec![event] });
        }
    }
    Ok(source)
}

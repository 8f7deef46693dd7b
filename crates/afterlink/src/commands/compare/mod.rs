//! Timing a program beside its optimized copy, and checking that both behave alike.
//!
//! ```no_run
//! use afterlink::compare::{Files, Options, Verdict, compare};
//!
//! let options = Options {
//!     files: vec![Files { original: "app".into(), optimized: "app.fast".into() }],
//!     command: vec!["{}".into(), "typical.dat".into()],
//!     ..Options::default()
//! };
//! let comparison = compare(&options, |_| {})?;
//! if comparison.verdict() == Verdict::Faster {
//!     println!("{:?}", comparison.time.speedup);
//! }
//! # Ok::<(), afterlink::compare::Error>(())
//! ```
//!
//! The two sides run in pairs, and a coin decides which goes first. Nothing but the files' bytes differs
//! between them. `docs/compare.md` says what follows from that.

mod agreement;
mod capture;
mod directory;
mod error;
mod hooks;
mod metric;
mod pairs;
mod runner;
#[cfg(test)]
mod simulation;
mod timing;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub use agreement::{Agreement, Behaviour, Difference, Line};
pub use directory::{DirectoryFiles, files_of};
pub use error::Error;
pub use hooks::{Hook, shell_command};
pub use metric::Metric;
pub use timing::{CONFIDENCE, FEWEST_PAIRS, Measured, Speedup, Timing};

/// A file, and what is to take its place.
#[derive(Clone, Debug)]
pub struct Files {
    /// An executable or a shared library. Both sides run under its name, among its neighbours.
    pub original: PathBuf,
    /// Its optimized copy, or any other replacement.
    pub optimized: PathBuf,
}

/// The arguments of [`compare`].
#[derive(Clone, Debug)]
pub struct Options {
    /// What to compare. One side is all of the originals, and the other all of their replacements.
    pub files: Vec<Files>,
    /// The program to time and its arguments, as for [training](crate::TuneOptions::command). `{}` stands
    /// for the first of `files`. With the originals it must end with status 0.
    pub command: Vec<OsString>,
    /// When to start no more runs. The default is 30 seconds, and up to 5 minutes for a slow or noisy
    /// command.
    ///
    /// A run is cut short only if it [hangs](Error::Hangs). A few more may follow to confirm that the sides
    /// behave differently.
    pub budget: Option<Duration>,
    /// Stops once the interval reaches no further than this from its middle. The default is 0.01, or 1%.
    pub precision: f64,
    /// Compares only the exit status.
    pub ignore_output: bool,
    /// Gives every run this process's standard input, if that is a file or a pipe. Otherwise they get none.
    pub replay_stdin: bool,
    /// A shell command that comes before each run, sees the same files, and is not timed. What it starts keeps running.
    pub setup: Option<OsString>,
    /// The same after each run, even one that failed. Whatever is left after it is stopped.
    pub teardown: Option<OsString>,
    /// The figure that the command prints of itself.
    pub metric: Option<Metric>,
    /// What the verdict rests on. The default is the metric if there is one, and else elapsed time.
    pub by: Option<Measure>,
    /// Goes on until the speed-up is known to reach this or to fall short, in place of `precision`.
    pub min_speedup: Option<f64>,
    /// Whether the replacements take the originals' places during their runs, as [in training](crate::TuneOptions::in_place).
    pub in_place: bool,
}

impl Options {
    fn judged_by(&self) -> Measure {
        self.by.unwrap_or(if self.metric.is_some() { Measure::Metric } else { Measure::Time })
    }
}

/// One of the quantities of a [`Comparison`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// [`Comparison::time`].
    Time,
    /// [`Comparison::cpu_time`].
    CpuTime,
    /// [`Comparison::tuned_cpu_time`].
    TunedCpuTime,
    /// [`Comparison::metric`].
    Metric,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            files: Vec::new(),
            command: Vec::new(),
            budget: None,
            precision: 0.01,
            ignore_output: false,
            replay_stdin: false,
            setup: None,
            teardown: None,
            metric: None,
            by: None,
            min_speedup: None,
            in_place: false,
        }
    }
}

/// What [`compare`] has found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// How often each side was timed, after one run to warm up. With 0, the times are of that run.
    pub pairs: usize,
    /// How long all of this took.
    pub elapsed: Duration,
    /// The time from the command's start to its end.
    pub time: Timing,
    /// The user and system time of all of the command's threads and processes, and meanwhile of those that the set-up started.
    pub cpu_time: Timing,
    /// The part of that which is of processes that run one of the files. `None` if none was seen, or if the command is
    /// `{}` itself and has no set-up.
    pub tuned_cpu_time: Option<Timing>,
    /// The command's own figure. Its speed-up is above 1 if the figure got better.
    pub metric: Option<Measured<f64>>,
    /// Which of these the verdict rests on.
    pub judged_by: Measure,
    /// The speed-up that was required.
    pub min_speedup: Option<f64>,
    /// Whether exit status and output agree.
    pub behaviour: Behaviour,
    /// Why there are no more runs. `None` while the comparison goes on.
    pub stop: Option<Stop>,
}

/// What ended a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The interval is as tight as was asked.
    Precision,
    /// The whole interval lies on one side of the speed-up that was required.
    Minimum,
    /// Another pair would not fit in the time.
    Budget,
    /// The sides behave differently.
    Difference,
    /// SIGINT or SIGTERM came, in a [supervised](crate::supervise_process) process.
    Interrupt,
}

/// A comparison in one word, said of the optimized side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The whole interval is above 1.
    Faster,
    /// The whole interval is below 1.
    Slower,
    /// The interval holds 1.
    NoMeasurableChange,
    /// There are fewer than [`FEWEST_PAIRS`], and so there is no interval.
    TooFewRuns,
    /// Its exit status or output is not the original's, which makes its speed moot.
    BehavesDifferently,
}

impl Comparison {
    /// Sums the comparison up.
    pub fn verdict(&self) -> Verdict {
        self.verdict_by(self.judged_by)
    }

    /// The speed-up that the verdict rests on.
    pub fn speedup(&self) -> Option<Speedup> {
        self.speedup_by(self.judged_by)
    }

    /// The speed-up by any `measure`.
    pub fn speedup_by(&self, measure: Measure) -> Option<Speedup> {
        match measure {
            Measure::Time => self.time.speedup,
            Measure::CpuTime => self.cpu_time.speedup,
            Measure::TunedCpuTime => self.tuned_cpu_time?.speedup,
            Measure::Metric => self.metric?.speedup,
        }
    }

    /// Whether the whole interval reaches the speed-up that was required, if one was.
    pub fn meets_minimum(&self) -> Option<bool> {
        let minimum = self.min_speedup?;
        Some(!self.behaviour.differs() && self.speedup().is_some_and(|speedup| speedup.low >= minimum))
    }

    /// The same by CPU time, which other work on the machine disturbs far less. It is blind to waiting, and
    /// to how well threads overlap.
    pub fn cpu_verdict(&self) -> Verdict {
        self.verdict_by(Measure::CpuTime)
    }

    /// The same by any `measure`.
    pub fn verdict_by(&self, measure: Measure) -> Verdict {
        match self.speedup_by(measure) {
            _ if self.behaviour.differs() => Verdict::BehavesDifferently,
            None => Verdict::TooFewRuns,
            Some(speedup) if speedup.low > 1.0 => Verdict::Faster,
            Some(speedup) if speedup.high < 1.0 => Verdict::Slower,
            Some(_) => Verdict::NoMeasurableChange,
        }
    }

    /// How many processors the original kept busy on average. Far below 1, it mostly waits.
    pub fn processors_used(&self) -> f64 {
        self.cpu_time.original.div_duration_f64(self.time.original)
    }
}

/// Runs a command with the original and the optimized files in turn, until the speed-up is known well
/// enough or the time is up. `progress` hears the state after each pair of runs.
///
/// CPU time is that of all children that this process waits for meanwhile. Unless the process is
/// [supervised](crate::supervise_process), a run that hangs is waited for, as is a daemon that keeps the
/// command's output open.
pub fn compare(options: &Options, progress: impl Fn(&Comparison)) -> Result<Comparison, Error> {
    let _span = tracing::info_span!("compare").entered();
    let mut runner = runner::Runner::prepare(options)?;
    pairs::alternate(options, &mut fastrand::Rng::new(), |side| runner.run(side), progress)
}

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
mod error;
mod pairs;
mod replay;
mod runner;
#[cfg(test)]
mod simulation;
mod timing;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub use agreement::{Agreement, Behaviour, Difference, Line};
pub use error::Error;
pub use timing::{CONFIDENCE, FEWEST_PAIRS, Speedup, Timing};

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
    /// The time from the command's start to its end. The verdict rests on this.
    pub time: Timing,
    /// The user and system time of all of the command's threads and processes.
    pub cpu_time: Timing,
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
        self.verdict_by(&self.time)
    }

    /// The same by CPU time, which other work on the machine disturbs far less. It is blind to waiting, and
    /// to how well threads overlap.
    pub fn cpu_verdict(&self) -> Verdict {
        self.verdict_by(&self.cpu_time)
    }

    fn verdict_by(&self, timing: &Timing) -> Verdict {
        match timing.speedup {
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

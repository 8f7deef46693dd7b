//! Which side runs next, and when to stop.

use std::time::Duration;

use super::agreement::{Judge, Observed};
use super::timing::Series;
use super::{Comparison, Error, Options, Stop, Verdict};

/// The default budget is for this many pairs like the first, within the two limits.
const USUAL_PAIRS: u32 = 20;
pub(super) const SHORTEST_BUDGET: Duration = Duration::from_secs(30);
const LONGEST_BUDGET: Duration = Duration::from_secs(300);
/// It is stretched by this factor while "no measurable change" could hide a typical gain.
const STRETCH: u32 = 3;
const TYPICAL_GAIN: f64 = 0.03;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Original,
    Optimized,
}

/// One run of the command.
#[derive(Default)]
pub(super) struct Run {
    pub time: Duration,
    pub cpu_time: Duration,
    /// That of the processes that ran one of the files, if any was seen.
    pub tuned_cpu_time: Option<Duration>,
    /// The metric, which is above 0. Only a run that failed can lack one that was asked for.
    pub figure: Option<f64>,
    /// How long the comparison had lasted when this was over.
    pub clock: Duration,
    pub observed: Observed,
}

/// Calls `run` for pair after pair. That it fails with [`Error::Interrupted`] ends the comparison.
pub(super) fn alternate(
    options: &Options,
    coin: &mut fastrand::Rng,
    mut run: impl FnMut(Side) -> Result<Run, Error>,
    progress: impl Fn(&Comparison),
) -> Result<Comparison, Error> {
    let mut run_pair = |original_first: bool| {
        if original_first {
            Ok([run(Side::Original)?, run(Side::Optimized)?])
        } else {
            let optimized = run(Side::Optimized)?;
            Ok::<_, Error>([run(Side::Original)?, optimized])
        }
    };
    let mut tally = Tally { judge: Judge::new(options.ignore_output), ..Tally::default() };
    // The warm-up has no part in any interval, so it needs no coin.
    let mut so_far = tally.add(run_pair(true)?, options);
    let warm_up = so_far.elapsed;
    loop {
        let budget = options.budget.unwrap_or_else(|| default_budget(warm_up, &so_far));
        so_far.stop = reason_to_stop(&so_far, &tally.judge, budget, options);
        if so_far.stop.is_some() {
            return Ok(so_far);
        }
        progress(&so_far);
        match run_pair(coin.bool()) {
            Ok(pair) => so_far = tally.add(pair, options),
            Err(Error::Interrupted) => return Ok(Comparison { stop: Some(Stop::Interrupt), ..so_far }),
            Err(error) => return Err(error),
        }
    }
}

fn default_budget(warm_up: Duration, so_far: &Comparison) -> Duration {
    let is_vague = so_far.speedup().is_some_and(|speedup| speedup.precision() > TYPICAL_GAIN);
    let stretch = if is_vague && so_far.verdict() == Verdict::NoMeasurableChange { STRETCH } else { 1 };
    ((warm_up * USUAL_PAIRS).max(SHORTEST_BUDGET) * stretch).min(LONGEST_BUDGET)
}

fn reason_to_stop(so_far: &Comparison, judge: &Judge, budget: Duration, options: &Options) -> Option<Stop> {
    let is_tight = so_far.speedup().is_some_and(|speedup| speedup.precision() <= options.precision);
    let is_decided = |minimum: f64| so_far.speedup().is_some_and(|it| it.low >= minimum || it.high < minimum);
    let next_pair = so_far.elapsed.div_f64(so_far.pairs as f64 + 1.0);
    if judge.is_sure_of_difference() {
        Some(Stop::Difference)
    } else if options.min_speedup.is_some_and(is_decided) && !judge.has_doubts() {
        Some(Stop::Minimum)
    } else if is_tight && options.min_speedup.is_none() && !judge.has_doubts() {
        Some(Stop::Precision)
    } else if so_far.elapsed + next_pair > budget && !judge.needs_overtime() {
        Some(Stop::Budget)
    } else {
        None
    }
}

/// All that is kept of the runs.
#[derive(Default)]
struct Tally {
    /// The next pair's number. The warm-up's is 0.
    next: usize,
    time: Series,
    cpu_time: Series,
    tuned_cpu_time: Series,
    metric: Series,
    judge: Judge,
}

impl Tally {
    fn add(&mut self, [original, optimized]: [Run; 2], options: &Options) -> Comparison {
        let pairs = self.next;
        self.next += 1;
        if pairs == 1 {
            // The warm-up counts only until there is something better.
            (self.time, self.cpu_time, self.tuned_cpu_time, self.metric) = Default::default();
            self.judge.forget_output();
        }
        self.time.add_times(original.time, optimized.time);
        self.cpu_time.add_times(original.cpu_time, optimized.cpu_time);
        if let Some((original, optimized)) = original.tuned_cpu_time.zip(optimized.tuned_cpu_time) {
            self.tuned_cpu_time.add_times(original, optimized);
        }
        // A rate is compared as the time that one item takes.
        let is_rate = options.metric.as_ref().is_some_and(|metric| !metric.lower_is_better);
        let invert = |figure: f64| if is_rate { figure.recip() } else { figure };
        if let Some((original, optimized)) = original.figure.zip(optimized.figure) {
            self.metric.add(invert(original), invert(optimized));
        }
        self.judge.add(original.observed, optimized.observed);
        Comparison {
            pairs,
            elapsed: original.clock.max(optimized.clock),
            time: self.time.timing().expect("a pair was added"),
            cpu_time: self.cpu_time.timing().expect("a pair was added"),
            tuned_cpu_time: self.tuned_cpu_time.timing(),
            metric: self.metric.measured(invert),
            judged_by: options.judged_by(),
            min_speedup: options.min_speedup,
            behaviour: self.judge.behaviour(),
            stop: None,
        }
    }
}

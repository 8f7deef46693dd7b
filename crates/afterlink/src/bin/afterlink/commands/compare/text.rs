//! A comparison for people.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use afterlink::compare::{
    Agreement, CONFIDENCE, Comparison, FEWEST_PAIRS, Measure, Measured, Speedup, Stop, Timing, Verdict,
};
use indicatif::HumanCount;

use crate::output::text::{path, printable, row};

/// Starting and ending a process takes a good part of this.
const VERY_SHORT: Duration = Duration::from_millis(10);
/// A command that uses less of one processor than this mostly waits.
const MOSTLY_WAITING: f64 = 0.5;
/// One whose time changes by less than this, while its metric does change, runs for a fixed time.
const FIXED_LENGTH: f64 = 0.005;
/// One that uses more than this runs on several.
const PARALLEL: f64 = 1.2;

pub fn progress(so_far: &Comparison) -> String {
    let estimate = so_far.speedup().map(|it| format!(", {}", speedup(it))).unwrap_or_default();
    format!(
        "Measuring: {} pairs in {} s{estimate}",
        HumanCount(so_far.pairs as u64),
        so_far.elapsed.as_secs()
    )
}

pub fn comparison(out: &mut impl Write, comparison: &Comparison, output: &Path) -> io::Result<()> {
    writeln!(out, "{}", headline(comparison, &path(output)))?;
    let behaviour = &comparison.behaviour;
    if !behaviour.differs() {
        if let Some(metric) = comparison.metric {
            row(out, "Metric", change(metric, figure))?;
        }
        row(out, "Time", times(&comparison.time))?;
        row(out, "CPU time", cpu_time(comparison))?;
        if let Some(timing) = &comparison.tuned_cpu_time {
            row(out, "Tuned processes", times(timing))?;
        }
    }
    if let (Some(minimum), Some(is_met)) = (comparison.min_speedup, comparison.meets_minimum()) {
        row(out, "Required", format!("{minimum:.3}x, which is {}", if is_met { "met" } else { "not met" }))?;
    }
    row(out, "Runs", runs(comparison))?;
    agreement(out, "Exit status", &behaviour.status, false)?;
    agreement(out, "Standard output", &behaviour.stdout, true)?;
    agreement(out, "Standard error", &behaviour.stderr, true)?;
    notes(comparison).iter().try_for_each(|note| writeln!(out, "{note}"))
}

/// Where elapsed time shows nothing, what CPU time shows comes first.
fn headline(comparison: &Comparison, name: &str) -> String {
    let mut measure = comparison.judged_by;
    let is_telling = |measure| matches!(comparison.verdict_by(measure), Verdict::Faster | Verdict::Slower);
    if measure == Measure::Time && !is_telling(measure) && is_telling(Measure::CpuTime) {
        measure = Measure::CpuTime;
    }
    let is_cpu_time = matches!(measure, Measure::CpuTime | Measure::TunedCpuTime);
    let words = match comparison.verdict_by(measure) {
        Verdict::BehavesDifferently => return format!("{name} behaves differently from the original"),
        Verdict::TooFewRuns => "ran too few times to tell its speed",
        Verdict::Faster if is_cpu_time => "uses less CPU time",
        Verdict::Slower if is_cpu_time => "uses more CPU time",
        Verdict::Faster => "is faster",
        Verdict::Slower => "is slower",
        Verdict::NoMeasurableChange => "shows no measurable change",
    };
    let scope = match measure {
        Measure::TunedCpuTime => " in the tuned processes",
        Measure::Metric => " by the metric",
        Measure::Time | Measure::CpuTime => "",
    };
    let figures = |it| format!(": speed-up {}, with {:.0}% confidence", speedup(it), CONFIDENCE * 100.0);
    format!("{name} {words}{scope}{}", comparison.speedup_by(measure).map(figures).unwrap_or_default())
}

/// Why the speed-up that was required is not met, if it is not.
pub fn shortfall(comparison: &Comparison) -> Option<String> {
    let minimum = comparison.min_speedup.filter(|_| comparison.meets_minimum() == Some(false))?;
    Some(match comparison.speedup() {
        Some(found) if found.high < minimum => format!("the speed-up is below the required {minimum:.3}x"),
        _ => format!(
            "the speed-up is not shown to reach the required {minimum:.3}x; a larger --budget may tell"
        ),
    })
}

/// The ends are rounded outwards.
fn speedup(Speedup { median, low, high }: Speedup) -> String {
    format!("{median:.3}x [{:.3}, {:.3}]", (low * 1e3).floor() / 1e3, (high * 1e3).ceil() / 1e3)
}

fn times(timing: &Timing) -> String {
    change(*timing, duration)
}

fn change<T>(measured: Measured<T>, show: impl Fn(T) -> String) -> String {
    let ratio = measured.speedup.map(|it| format!(", speed-up {}", speedup(it))).unwrap_or_default();
    format!("{} -> {}{ratio}", show(measured.original), show(measured.optimized))
}

/// With at least four digits that count.
fn figure(value: f64) -> String {
    let decimals = (3.0 - value.log10().floor()).clamp(0.0, 12.0) as usize;
    format!("{value:.decimals$}")
}

fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 10.0.. => format!("{seconds:.1} s"),
        seconds @ 1.0.. => format!("{seconds:.2} s"),
        seconds @ 0.01.. => format!("{:.1} ms", seconds * 1e3),
        seconds => format!("{:.2} ms", seconds * 1e3),
    }
}

fn cpu_time(comparison: &Comparison) -> String {
    let mut text = times(&comparison.cpu_time);
    if comparison.processors_used() > PARALLEL {
        text += &format!(", on {:.1} processors", comparison.processors_used());
    }
    text
}

fn runs(comparison: &Comparison) -> String {
    let count = match comparison.pairs {
        0 => "only a warm-up,".into(),
        pairs => format!("{} of each and a warm-up,", HumanCount(pairs as u64)),
    };
    let reason = match comparison.stop {
        Some(Stop::Precision) => "; the interval was tight enough",
        Some(Stop::Minimum) => "; the requirement was decided",
        Some(Stop::Budget) => "; the time budget ended",
        Some(Stop::Interrupt) => "; interrupted",
        Some(Stop::Difference) | None => "",
    };
    format!("{count} in {}{reason}", duration(comparison.elapsed))
}

fn agreement(out: &mut impl Write, label: &str, agreement: &Agreement, has_lines: bool) -> io::Result<()> {
    let (difference, doubt) = match agreement {
        Agreement::Same => return row(out, label, "same"),
        Agreement::Varies => return row(out, label, "varies by itself, also with the original"),
        Agreement::Ignored => return row(out, label, "not compared"),
        Agreement::Unclear(difference) => (difference, ", which may be chance"),
        Agreement::Differs(difference) => (difference, ""),
    };
    let place = match &difference.line {
        Some(line) if has_lines => format!(" at line {}", line.number),
        Some(_) => String::new(),
        None => " past the first 64 KiB".into(),
    };
    row(out, label, format!("differs{place} in {} of {} runs{doubt}", difference.runs, difference.of))?;
    let Some(line) = &difference.line else { return Ok(()) };
    row(out, "  original", format!("`{}`", printable(&line.original)))?;
    row(out, "  optimized", format!("`{}`", printable(&line.optimized)))
}

/// What a reader must know to judge the figures, and what to do about it.
pub fn notes(comparison: &Comparison) -> Vec<String> {
    let (behaviour, mut notes) = (&comparison.behaviour, Vec::new());
    if behaviour.differs() {
        return notes;
    }
    if behaviour.is_unclear() {
        notes.push(
            "Only the optimized file had odd runs. A larger --budget tells whether it is the cause.".into(),
        );
    }
    match comparison.speedup() {
        None => {
            // Twice the fewest leaves room for an outlier or two.
            let enough =
                comparison.elapsed.as_secs_f64() / (comparison.pairs + 1) as f64 * (2 * FEWEST_PAIRS) as f64;
            notes.push(format!(
                "An interval takes at least {FEWEST_PAIRS} runs of each. Try --budget {}, or a shorter command.",
                enough.ceil()
            ));
        }
        Some(speedup)
            if comparison.verdict() == Verdict::NoMeasurableChange
                && comparison.stop == Some(Stop::Budget) =>
        {
            notes.push(format!(
                "Noise could hide a change of up to {:.1}%. A larger --budget or a quieter machine helps.",
                (speedup.high - 1.0).max(1.0 - speedup.low) * 100.0
            ));
        }
        Some(_) => {}
    }
    let is_better_or_worse =
        matches!(comparison.verdict_by(Measure::Metric), Verdict::Faster | Verdict::Slower);
    if is_better_or_worse && comparison.time.speedup.is_some_and(|it| (it.median - 1.0).abs() < FIXED_LENGTH)
    {
        notes.push(
            "The command seems to run for a fixed time, so its times are for unequal amounts of work.".into(),
        );
    }
    if comparison.processors_used() < MOSTLY_WAITING {
        notes.push(format!(
            "Only {:.0}% of the time is CPU time. Faster code does not shorten waits for I/O, timers or a busy machine.",
            comparison.processors_used() * 100.0
        ));
    }
    if comparison.time.original < VERY_SHORT {
        notes.push(
            "The command is so short that much of its time goes on starting it. Give it more work.".into(),
        );
    }
    notes
}

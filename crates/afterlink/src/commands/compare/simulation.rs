//! Whole comparisons of imagined programs on imagined machines, with the real order and stopping rule.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use fastrand::Rng;

use super::agreement::Observed;
use super::capture::Capture;
use super::pairs::{Run, Side, alternate};
use super::{Agreement, Comparison, Error, Options, Stop, Verdict};

const TRIALS: u64 = 400;

/// Gives the logarithm of a run's slowdown, from its number and a state that lasts between runs.
type Noise = fn(&mut Rng, usize, &mut f64) -> f64;

const MACHINES: [(&str, Noise); 6] = [
    ("steady", |rng, _, _| 0.02 * bell(rng)),
    ("warming up", |rng, run, _| 0.002 * bell(rng) - 0.005 * run as f64),
    ("wandering", |rng, _, level| {
        *level = 0.95 * *level + 0.03 * bell(rng);
        *level
    }),
    ("every second run is slow", |rng, run, _| 0.005 * bell(rng) + 0.05 * (run % 2) as f64),
    ("heavy tail", |rng, _, _| (1.0 + 0.01 / (1.0 - rng.f64())).ln().min(3.0)),
    ("a neighbour comes and goes", |rng, _, is_busy| {
        if rng.f64() < 0.1 {
            *is_busy = 1.0 - *is_busy;
        }
        0.003 * bell(rng) + *is_busy * (0.5 + 0.2 * bell(rng))
    }),
];

/// Nearly normal, with variance 1.
fn bell(rng: &mut Rng) -> f64 {
    (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0
}

/// `program` gets the side and the run's number, and gives the seconds that it took and what it did.
fn simulate(
    seed: u64,
    budget: Option<u64>,
    mut program: impl FnMut(&mut Rng, Side, usize) -> (f64, Observed),
) -> Comparison {
    let options = Options { budget: budget.map(Duration::from_secs), ..Options::default() };
    let mut coin = Rng::with_seed(seed);
    let (mut rng, mut clock, mut runs) = (coin.fork(), Duration::ZERO, 0..);
    let run = |side| {
        let (seconds, observed) = program(&mut rng, side, runs.next().unwrap());
        let time = Duration::from_secs_f64(seconds);
        clock += time;
        Ok::<_, Error>(Run { time, cpu_time: time, clock, observed, ..Run::default() })
    };
    alternate(&options, &mut coin, run, |_| {}).unwrap()
}

/// The share of trials in which `holds`, for a command that takes a quarter of a second.
fn share(noise: Noise, speedup: f64, holds: impl Fn(&Comparison) -> bool) -> f64 {
    let trials = (0..TRIALS).map(|seed| {
        let mut state = 0.0;
        simulate(seed, None, |rng, side, run| {
            let seconds = if side == Side::Original { 0.25 } else { 0.25 / speedup };
            (seconds * noise(rng, run, &mut state).exp(), Observed::default())
        })
    });
    trials.filter(holds).count() as f64 / TRIALS as f64
}

#[test]
fn identical_files_are_seldom_said_to_differ_in_speed() {
    for (machine, noise) in MACHINES {
        let claims = share(noise, 1.0, |found| found.verdict() != Verdict::NoMeasurableChange);
        println!("{machine}: {claims} false claims");
        assert!(claims <= 0.05, "{machine}: {claims}");
    }
}

/// The share of trials in which `holds`, where waiting for a processor may triple a run's time.
fn share_when_busy(speedup: f64, holds: impl Fn(&Comparison) -> bool) -> f64 {
    let trials = (0..TRIALS).map(|seed| {
        let mut coin = Rng::with_seed(seed);
        let (mut rng, mut clock) = (coin.fork(), Duration::ZERO);
        let run = |side| {
            let seconds = if side == Side::Original { 0.5 } else { 0.5 / speedup };
            let cpu_time = Duration::from_secs_f64(seconds * (0.03 * bell(&mut rng)).exp());
            let time = cpu_time.mul_f64(1.0 + 2.0 * rng.f64());
            clock += time;
            Ok::<_, Error>(Run { time, cpu_time, clock, ..Run::default() })
        };
        alternate(&Options::default(), &mut coin, run, |_| {}).unwrap()
    });
    trials.filter(holds).count() as f64 / TRIALS as f64
}

#[test]
fn cpu_time_finds_what_a_busy_machine_hides_and_adds_few_false_claims() {
    let by_time = share_when_busy(1.07, |found| found.verdict() == Verdict::Faster);
    let by_cpu_time = share_when_busy(1.07, |found| found.cpu_verdict() == Verdict::Faster);
    let claims =
        share_when_busy(1.0, |it| [it.verdict(), it.cpu_verdict()] != [Verdict::NoMeasurableChange; 2]);
    println!("busy: {by_time} find 1.07 by time, {by_cpu_time} by CPU time; {claims} false claims by either");
    assert!(by_time < 0.5 && by_cpu_time >= 0.95 && claims <= 0.05);
}

#[test]
fn the_interval_holds_the_true_speedup() {
    for (machine, noise) in MACHINES {
        for truth in [0.9, 1.02, 1.3] {
            let holds =
                |found: &Comparison| found.time.speedup.is_some_and(|it| (it.low..=it.high).contains(&truth));
            let coverage = share(noise, truth, holds);
            println!("{machine}: {coverage} hold {truth}");
            assert!(coverage >= 0.95, "{machine}, {truth}: {coverage}");
        }
    }
}

#[test]
fn real_changes_are_found() {
    for (machine, noise) in MACHINES {
        for (truth, verdict) in [(1.1, Verdict::Faster), (0.9, Verdict::Slower)] {
            let found = share(noise, truth, |found| found.verdict() == verdict);
            println!("{machine}: {found} find {truth}");
            assert!(found >= 0.95, "{machine}, {truth}: {found}");
        }
    }
}

#[test]
fn it_stops_at_the_precision_or_within_the_budget() {
    let timed = |budget, seconds: f64, noise: f64| {
        let found =
            simulate(1, budget, |rng, _, _| (seconds * (noise * bell(rng)).exp(), Observed::default()));
        (found.stop.unwrap(), found.pairs, found.elapsed.as_secs_f64().round())
    };
    assert_eq!(timed(None, 1.0, 0.0), (Stop::Precision, 8, 18.0));
    assert_eq!(timed(Some(11), 1.0, 0.0), (Stop::Budget, 4, 10.0));
    assert_eq!(timed(Some(11), 100.0, 0.0), (Stop::Budget, 0, 200.0));
    assert_eq!(timed(None, 40.0, 0.0), (Stop::Budget, 2, 240.0));
    assert!(matches!(timed(None, 0.1, 0.04), (Stop::Budget, 130..160, 30.0)));
    assert!(matches!(timed(None, 0.1, 0.4), (Stop::Budget, 380..450, 90.0)));
    assert!(matches!(timed(None, 3.0, 0.015), (Stop::Budget, 17..22, _)));
}

#[test]
fn a_minimum_is_met_only_when_the_whole_interval_reaches_it() {
    for (truth, met) in [(1.10, 0.95..=1.0), (1.05, 0.0..=0.05), (1.0, 0.0..=0.0)] {
        let options = Options { min_speedup: Some(1.05), ..Options::default() };
        let trials = (0..TRIALS).map(|seed| {
            let mut coin = Rng::with_seed(seed);
            let (mut rng, mut clock) = (coin.fork(), Duration::ZERO);
            let run = |side| {
                let seconds = if side == Side::Original { 0.25 } else { 0.25 / truth };
                let time = Duration::from_secs_f64(seconds * (0.02 * bell(&mut rng)).exp());
                clock += time;
                Ok::<_, Error>(Run { time, clock, ..Run::default() })
            };
            alternate(&options, &mut coin, run, |_| {}).unwrap()
        });
        let share = trials.filter(|found| found.meets_minimum() == Some(true)).count() as f64 / TRIALS as f64;
        assert!(met.contains(&share), "{truth}: {share}");
    }
}

fn printing(text: impl ToString) -> (f64, Observed) {
    (1.0, Observed { stdout: Capture::of_text(&text.to_string()), ..Observed::default() })
}

#[test]
fn output_that_varies_by_itself_is_seldom_blamed_on_us() {
    let programs: [fn(&mut Rng, usize) -> String; 7] = [
        |rng, _| rng.u64(..).to_string(),
        |rng, _| rng.bool().to_string(),
        |rng, _| (rng.f64() < 0.05).to_string(),
        |rng, _| (0..200).map(|_| if rng.bool() { "heads\n" } else { "tails\n" }).collect(),
        |_, run| (run / 7).to_string(),
        |_, run| (run == 0).to_string(),
        |_, run| (run % 2).to_string(),
    ];
    for (index, program) in programs.iter().enumerate() {
        let trials =
            (0..TRIALS).map(|seed| simulate(seed, Some(60), |rng, _, run| printing(program(rng, run))));
        let blamed = trials.filter(|found| found.behaviour.differs()).count();
        assert!(blamed <= 2, "program {index}: {blamed}");
    }
}

#[test]
fn a_steady_difference_is_confirmed_even_past_the_budget() {
    for (budget, stop, pairs) in [(1, Stop::Budget, 5), (60, Stop::Difference, 10)] {
        let found = simulate(1, Some(budget), |_, side, _| printing(side == Side::Original));
        assert_eq!(
            (found.verdict(), found.stop, found.pairs),
            (Verdict::BehavesDifferently, Some(stop), pairs)
        );
    }
}

#[test]
fn a_changed_line_is_found_among_lines_that_vary() {
    let found = simulate(1, Some(60), |_, side, run| printing(format!("run {run}\nsum {}\n", side as u8)));
    let Agreement::Differs(difference) = found.behaviour.stdout else { panic!("{found:?}") };
    let line = difference.line.unwrap();
    assert_eq!((line.number, &*line.original, &*line.optimized), (2, "sum 0", "sum 1"));
}

#[test]
fn a_rare_crash_keeps_the_comparison_going_until_it_is_sure() {
    let crashing = |budget| {
        simulate(1, Some(budget), |_, side, run| {
            let signal = if side == Side::Optimized && run / 2 % 5 == 0 { libc::SIGSEGV } else { 0 };
            (1.0, Observed { status: ExitStatus::from_raw(signal), ..Observed::default() })
        })
    };
    assert!(matches!(crashing(40).behaviour.status, Agreement::Unclear(it) if (it.runs, it.of) == (4, 20)));
    assert!(matches!(crashing(400).behaviour.status, Agreement::Differs(it) if it.runs == 10));
}

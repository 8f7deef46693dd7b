//! A comparison for programs. `docs/compare.md` describes every key.

use std::time::Duration;

use afterlink::compare::{Agreement, CONFIDENCE, Comparison, Measured, Stop, Verdict};
use serde_json::{Value, json};

pub fn comparison(comparison: &Comparison) -> Value {
    let behaviour = &comparison.behaviour;
    let seconds = |time: Duration| time.as_secs_f64();
    json!({
        "verdict": verdict(comparison.verdict()),
        "cpu_verdict": verdict(comparison.cpu_verdict()),
        "stopped_by": comparison.stop.map(|stop| match stop {
            Stop::Precision => "precision",
            Stop::Minimum => "minimum",
            Stop::Budget => "budget",
            Stop::Difference => "difference",
            Stop::Interrupt => "interrupt",
        }),
        "pairs": comparison.pairs,
        "seconds": comparison.elapsed.as_secs_f64(),
        "confidence": CONFIDENCE,
        "time": measured(comparison.time, seconds),
        "cpu_time": measured(comparison.cpu_time, seconds),
        "tuned_cpu_time": comparison.tuned_cpu_time.map(|timing| measured(timing, seconds)),
        "metric": comparison.metric.map(|metric| measured(metric, |figure| figure)),
        "judged_by": super::MEASURES.iter().find(|it| it.1 == comparison.judged_by).map(|it| it.0),
        "min_speedup": comparison.min_speedup,
        "min_speedup_met": comparison.meets_minimum(),
        "status": agreement(&behaviour.status),
        "stdout": agreement(&behaviour.stdout),
        "stderr": agreement(&behaviour.stderr),
        "notes": super::text::notes(comparison),
    })
}

fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Faster => "faster",
        Verdict::Slower => "slower",
        Verdict::NoMeasurableChange => "no-measurable-change",
        Verdict::TooFewRuns => "too-few-runs",
        Verdict::BehavesDifferently => "behaves-differently",
    }
}

fn measured<T>(Measured { original, optimized, speedup }: Measured<T>, number: impl Fn(T) -> f64) -> Value {
    json!({
        "original": number(original),
        "optimized": number(optimized),
        "speedup": speedup.map(|speedup| speedup.median),
        "low": speedup.map(|speedup| speedup.low),
        "high": speedup.map(|speedup| speedup.high),
    })
}

fn agreement(agreement: &Agreement) -> Value {
    let (word, difference) = match agreement {
        Agreement::Same => ("same", None),
        Agreement::Varies => ("varies", None),
        Agreement::Ignored => ("ignored", None),
        Agreement::Unclear(difference) => ("unclear", Some(difference)),
        Agreement::Differs(difference) => ("differs", Some(difference)),
    };
    let Some(difference) = difference else { return json!({ "agreement": word }) };
    let line = difference.line.as_ref();
    json!({
        "agreement": word,
        "runs": difference.runs,
        "of": difference.of,
        "line": line.map(|line| line.number),
        "original": line.map(|line| &line.original),
        "optimized": line.map(|line| &line.optimized),
    })
}

//! A comparison for programs. `docs/compare.md` describes every key.

use afterlink::compare::{Agreement, CONFIDENCE, Comparison, Stop, Timing, Verdict};
use serde_json::{Value, json};

pub fn comparison(comparison: &Comparison) -> Value {
    let behaviour = &comparison.behaviour;
    json!({
        "verdict": verdict(comparison.verdict()),
        "cpu_verdict": verdict(comparison.cpu_verdict()),
        "stopped_by": comparison.stop.map(|stop| match stop {
            Stop::Precision => "precision",
            Stop::Budget => "budget",
            Stop::Difference => "difference",
            Stop::Interrupt => "interrupt",
        }),
        "pairs": comparison.pairs,
        "seconds": comparison.elapsed.as_secs_f64(),
        "confidence": CONFIDENCE,
        "time": timing(&comparison.time),
        "cpu_time": timing(&comparison.cpu_time),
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

fn timing(timing: &Timing) -> Value {
    json!({
        "original": timing.original.as_secs_f64(),
        "optimized": timing.optimized.as_secs_f64(),
        "speedup": timing.speedup.map(|speedup| speedup.median),
        "low": timing.speedup.map(|speedup| speedup.low),
        "high": timing.speedup.map(|speedup| speedup.high),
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

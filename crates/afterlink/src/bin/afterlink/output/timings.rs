//! `--timings`: the total duration of the `tracing` spans of each name.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

/// The phases, in the order in which they first began.
static PHASES: Mutex<Vec<Phase>> = Mutex::new(Vec::new());

struct Phase {
    name: &'static str,
    total: Duration,
    runs: usize,
}

fn phases() -> MutexGuard<'static, Vec<Phase>> {
    PHASES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn enable() {
    // This fails only if it is called twice, and then timings are on already.
    let _ = tracing::subscriber::set_global_default(Registry::default().with(Timings));
}

/// Prints one line for each phase, and so nothing unless timings are on.
pub fn print() {
    for Phase { name, total, runs } in phases().iter() {
        let repeats = if *runs > 1 { format!(" ({runs} times)") } else { String::new() };
        let _ = writeln!(io::stderr(), "{:8.3} s  {name}{repeats}", total.as_secs_f64());
    }
}

struct Timings;

impl Layer<Registry> for Timings {
    fn on_new_span(&self, _: &Attributes<'_>, id: &Id, context: Context<'_, Registry>) {
        let Some(span) = context.span(id) else { return };
        span.extensions_mut().insert(Instant::now());
        let mut phases = phases();
        if phases.iter().all(|phase| phase.name != span.name()) {
            phases.push(Phase { name: span.name(), total: Duration::ZERO, runs: 0 });
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, Registry>) {
        if let Some(span) = context.span(&id)
            && let Some(start) = span.extensions().get::<Instant>()
            && let Some(phase) = phases().iter_mut().find(|phase| phase.name == span.name())
        {
            phase.total += start.elapsed();
            phase.runs += 1;
        }
    }
}

//! `--timings`: prints each `tracing` span's duration as it closes, indented by its depth.

use std::io::{self, Write};
use std::time::Instant;

use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

pub fn enable() {
    // This fails only if it is called twice, and then timings are on already.
    let _ = tracing::subscriber::set_global_default(Registry::default().with(Timings));
}

struct Timings;

impl Layer<Registry> for Timings {
    fn on_new_span(&self, _: &Attributes<'_>, id: &Id, context: Context<'_, Registry>) {
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(Instant::now());
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, Registry>) {
        if let Some(span) = context.span(&id)
            && let Some(start) = span.extensions().get::<Instant>()
        {
            let indent = "  ".repeat(span.scope().count());
            let _ = writeln!(io::stderr(), "{:8.3} s{indent}{}", start.elapsed().as_secs_f64(), span.name());
        }
    }
}

//! Keeps the account of one function's passes: what each changed and, if that was asked for, the IR after it.

use std::fmt::Write;

use super::Plan;
use crate::Pass;
use crate::ir::{Body, Sequence};
use crate::remarks::Changes;

pub(super) struct Listing {
    pub changes: Changes,
    text: Option<String>,
}

impl Listing {
    pub fn start(plan: &Plan, body: &Body) -> Self {
        let text = plan.printed.contains(&body.function.address()).then(String::new);
        let mut listing = Self { changes: Changes::default(), text };
        listing.show("input", body);
        listing
    }

    pub fn after(&mut self, pass: Pass, changes: u64, body: &Body) {
        self.changes[pass] += changes;
        if changes > 0 {
            self.show(format_args!("after {}", pass.name()), body);
        } else if let Some(text) = &mut self.text {
            _ = writeln!(text, "== after {}: no change", pass.name());
        }
    }

    pub fn finish(mut self, body: &Body, layout: &[Sequence; 2]) -> (Changes, String) {
        if let Some(text) = &mut self.text {
            for (sequence, name) in layout.iter().zip(["hot", "cold"]).filter(|it| !it.0.blocks.is_empty()) {
                let (alignment, order) =
                    (sequence.alignment, sequence.blocks.iter().map(ToString::to_string));
                let boundary = alignment.boundary.max(alignment.minimum);
                _ = writeln!(
                    text,
                    "== {name} layout, aligned to {boundary}: {}",
                    order.collect::<Vec<_>>().join(" ")
                );
            }
            let address = body.function.address();
            let name =
                body.function.program.binary.symbols_at(address).first().map(|it| it.name.escape_ascii());
            text.insert_str(
                0,
                &name.map_or(format!("function {address:#x}\n"), |name| format!("function {name}\n")),
            );
        }
        (self.changes, self.text.unwrap_or_default())
    }

    // Writing to a string cannot fail.
    fn show(&mut self, title: impl std::fmt::Display, body: &Body) {
        debug_assert_eq!(body.validate(), Ok(()), "{title}, at {:#x}", body.function.address());
        if let Some(text) = &mut self.text {
            _ = writeln!(text, "== {title}");
            _ = body.print_blocks(&body.live_blocks(), text).and_then(|()| body.print_tables(text));
        }
    }
}

//! Keeps the account of one function's passes: what each changed and, if that was asked for, the IR after it. It also
//! makes the counts add up again, which a pass that rounds them or decides a branch need not see to.

use std::fmt::Write;

use super::Plan;
use crate::Pass;
use crate::ir::{self, Arrivals, Body, Sequence};
use crate::remarks::Changes;

pub(super) struct Listing {
    pub changes: Changes,
    text: Option<String>,
    /// Where control comes into the body. Made-up counts have none, as they never added up.
    arrivals: Option<Arrivals>,
    /// Whether the counts added up at first. They cannot in a loop that only the end of its thread leaves.
    is_balanced: bool,
}

impl Listing {
    pub fn silent(plan: &Plan, body: &Body) -> Self {
        let arrivals = plan.counts.scrambler(0).is_none().then(|| body.arrivals());
        let is_balanced =
            cfg!(debug_assertions) && arrivals.as_ref().is_some_and(|it| body.unbalanced_block(it).is_none());
        Self { changes: Changes::default(), text: None, arrivals, is_balanced }
    }

    pub fn start(plan: &Plan, body: &Body) -> Self {
        let text = plan.printed.contains(&body.function.address()).then(String::new);
        let mut listing = Self { text, ..Self::silent(plan, body) };
        listing.show("input", body);
        listing
    }

    /// Takes note that counts have moved from a table to edges, or that late calls have opened more ways in.
    pub fn recount_arrivals(&mut self, body: &Body) {
        self.arrivals = self.arrivals.take().map(|_| body.arrivals());
    }

    pub fn after(&mut self, pass: Pass, changes: u64, body: &mut Body) {
        self.changes[pass] += changes;
        if changes > 0 {
            if let Some(arrivals) = &self.arrivals {
                if matches!(pass, Pass::Inline | Pass::Frameless | Pass::DuplicateTails | Pass::Propagate) {
                    ir::conserve(&mut body.blocks, arrivals, |_| true);
                }
                let unbalanced = self.is_balanced.then(|| body.unbalanced_block(arrivals)).flatten();
                assert_eq!(unbalanced, None, "after {pass:?}, at {:#x}", body.function.address());
            }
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

//! A spinner that names the current stage, on a terminal only.

use std::cell::RefCell;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use afterlink::Stage;
use indicatif::{ProgressBar, ProgressFinish};

/// A callback for the library's progress. Dropping it clears the spinner's line.
///
/// The start of a stage is also the time to give back the memory of the last one.
pub fn display() -> impl Fn(Stage) {
    let is_visible = io::stderr().is_terminal();
    let shown = RefCell::<Option<ProgressBar>>::default();
    move |stage| {
        crate::allocator::release_freed();
        if !is_visible {
            return;
        }
        shown.take();
        if matches!(stage, Stage::Surveying | Stage::Training | Stage::Recording) {
            // The terminal now belongs to the training command, so nothing may redraw.
            let _ = writeln!(io::stderr(), "{stage}...");
            return;
        }
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        spinner.set_message(stage.to_string());
        spinner.enable_steady_tick(Duration::from_millis(100));
        shown.replace(Some(spinner));
    }
}

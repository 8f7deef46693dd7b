//! A spinner that names the current stage, on a terminal only.

use std::cell::RefCell;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use afterlink::Stage;
use indicatif::{ProgressBar, ProgressFinish};

pub struct Progress {
    visible: bool,
    /// Dropping the spinner clears its line.
    spinner: RefCell<Option<ProgressBar>>,
}

impl Progress {
    pub fn new() -> Self {
        Self { visible: io::stderr().is_terminal(), spinner: RefCell::default() }
    }

    pub fn show(&self, stage: Stage) {
        if !self.visible {
            return;
        }
        self.spinner.take();
        if matches!(stage, Stage::Training | Stage::Recording) {
            // The terminal now belongs to the training command, so nothing may redraw.
            let _ = writeln!(io::stderr(), "{stage}...");
            return;
        }
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        spinner.set_message(stage.to_string());
        spinner.enable_steady_tick(Duration::from_millis(100));
        self.spinner.replace(Some(spinner));
    }
}

//! A profile-guided post-link optimizer for x86-64 and AArch64 Linux ELF files.
//!
//! afterlink copies the code that a program really runs into a new segment, laid out for the
//! processor's caches and branch predictor. It needs no symbols and no kept relocations.
//!
//! [`tune`] does the whole job. Where training happens elsewhere, [`instrument`] and [`optimize`] are
//! its two halves. Every output passes an independent checker, also offered as [`verify`], before it
//! gets its name, and a step that fails leaves its output path as it was.
//!
//! ```no_run
//! use afterlink::TuneOptions;
//!
//! let options = TuneOptions {
//!     binary: "/usr/bin/sqlite3".into(),
//!     output: "sqlite3.fast".into(),
//!     command: vec!["{}".into(), ":memory:".into(), ".read train.sql".into()],
//!     ..TuneOptions::default()
//! };
//! let outcome = afterlink::tune(&options, |stage| eprintln!("{stage}"))?;
//! println!("moved {} functions", outcome.summary.moved.len());
//! # Ok::<(), afterlink::Error>(())
//! ```
//!
//! [`tune_service`] finds the files that matter by itself, [`tune_together`] takes several, and [`deploy`]
//! puts the results of either in place. [`mod@cfg`] shows the
//! control flow of functions. [`record`] samples a program that cannot run instrumented, and
//! [`merge_profiles`] adds up and converts profiles.
//!
//! The work runs on the current `rayon` thread pool, and gives the same bytes for any number of
//! threads. Each phase opens a `tracing` span.

mod commands;
mod demangle;
mod error;
mod fs;
mod pipeline;
mod process;
mod tuned;

pub use afterlink_analysis::PinReason as Pin;
pub use afterlink_debug::Loss;
pub use afterlink_profile::live::Access as ProfileAccess;
pub use afterlink_profile::{Difference, Disagreement, Label, Overshadowed, Overview, Uncounted};
pub use afterlink_rewrite::{
    DebugInfo, EarlierLayout, LeftAlone, LeftOut, Moved, Options as RewriteOptions, Pass, Selection,
    Selector, Summary, TailDuplication,
};
pub use afterlink_sample::{Method as SampleMethod, RecordOptions as SampleOptions};
pub use afterlink_verify::{Fault, Report};

pub use commands::instrument::{InstrumentOptions, instrument};
pub use commands::optimize::{OptimizeOptions, optimize};
pub use commands::profile::{
    MatchOptions, MergeOptions, ProfileFormat, diff_profiles, merge_profiles, reset_profile, save_profile,
    show_profile,
};
pub use commands::record::{
    Gaps, RecordOptions, Recorded, RecordedFile, RecordedTogether, Subject, record, record_together,
};
pub use commands::stress::{StressOptions, stress};
pub use commands::tune::service::{ServiceOptions, TunedService, tune_service};
pub use commands::tune::together::{TunedFile, tune_together};
pub use commands::tune::{TuneOptions, tune};
pub use commands::verify::verify;
pub use commands::{bolt, cfg, compare, deploy, report};
pub use demangle::demangle;
pub use error::{Error, Skip};
pub use fs::attributes::LostAttribute;
pub use fs::locate::locate;
pub use pipeline::debug_info::DebugOutcome;
pub use pipeline::load_profiles::Match;
pub use pipeline::outcome::{Outcome, Refusal};
pub use pipeline::ranking::{Basis, Choice, RankedFile, Ranking};
pub use pipeline::stage::Stage;
pub use process::signals::supervise_process;

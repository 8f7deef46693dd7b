//! Samples running programs, and reads perf.data.
//!
//! Both sources deliver the kernel's records, and end in the same [`Events`]: addresses of one file, which
//! [`Events::into_profile`] turns into counts.
//!
//! A [`Sampler`] records all the files that a service runs. A [`Recorder`] does it for one:
//!
//! ```no_run
//! # use std::{path::Path, process::Command};
//! # use {afterlink_analysis::Program, afterlink_elf::Binary};
//! use afterlink_sample::{RecordOptions, Recorder};
//!
//! let path = Path::new("./server");
//! let bytes = std::fs::read(path)?;
//! let binary = Binary::parse(&bytes)?;
//! let recorder = Recorder::for_children(&binary, path, &RecordOptions::default())?;
//! let (sampled, status) = recorder.during(|| Command::new(path).status())?;
//! assert!(status?.success());
//! let profile = sampled.events.into_profile(&Program::scan(&binary));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod files;
pub mod perf;
mod record;
mod recorder;
mod sampled;
mod spaces;
mod survey;
mod trace;

pub use afterlink_profile::samples::Events;
pub use error::Error;
pub use recorder::{Method, RecordOptions, Recorder, Sampler, Target};
pub use sampled::Sampled;
pub use survey::{SampledFile, Survey};

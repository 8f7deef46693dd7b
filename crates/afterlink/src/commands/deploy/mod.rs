//! Putting a tuned directory's files in place, and taking them back.
//!
//! ```no_run
//! use afterlink::deploy;
//!
//! for file in deploy::install("tuned".as_ref())? {
//!     println!("{}: {:?}", file.path.display(), file.action);
//! }
//! deploy::uninstall("tuned".as_ref())?;
//! # Ok::<(), afterlink::Error>(())
//! ```
//!
//! A tuned file is *outdated* once its original has changed. Nothing here puts such a file in place.

mod info;
mod install;
mod retune;
mod run;

pub use self::info::{Description, FileKind, Info, describe};
pub use self::install::{Action, Handled, install, uninstall};
pub use self::retune::{Retuned, retune};
pub use self::run::{Overlay, PassedOver};
pub use crate::error::deploy::Error;
pub use crate::tuned::state::State;

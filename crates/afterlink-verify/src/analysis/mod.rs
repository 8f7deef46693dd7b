//! What the checker finds out about the input's code by reading it.

mod callees;
mod callers;
mod escapes;
mod liveness;
mod original;
mod placement;
mod scratch;
mod twins;

pub use self::callers::{CallSites, Callers};
pub use self::escapes::Escapes;
pub use self::liveness::{FlagVerdict, KnownTables, Liveness};
pub use self::original::{Destination, MAX_CHAIN, Original};
pub use self::placement::check_movable;

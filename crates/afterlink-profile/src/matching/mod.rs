//! Matching a profile to the recovered functions of a binary, and estimating what it does not say.

pub mod attach;
pub mod estimate;
pub(crate) mod fingerprint;
pub(crate) mod static_flow;

use crate::Profile;

/// A profile of one binary that was made from something else.
#[derive(Clone, Debug)]
pub struct Fitted {
    /// The profile.
    pub profile: Profile,
    /// The share of the counts, from 0 to 1, that found their place in the binary.
    pub matched: f64,
}

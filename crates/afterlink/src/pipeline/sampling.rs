//! Making a profile of samples.

use afterlink_analysis::Program;
use afterlink_profile::Profile;
use afterlink_sample::Sampled;

use crate::Error;
use crate::fs::input::Input;

/// The profile that `sampled` suggests. It holds some count.
pub(crate) fn infer(sampled: Sampled, input: &Input, program: &Program<'_>) -> Result<Profile, Error> {
    let _span = tracing::info_span!("infer").entered();
    if sampled.matched == 0 {
        return Err(Error::NeverSampled { binary: input.path.clone(), samples: sampled.total });
    }
    Some(sampled.events.into_profile(program))
        .filter(|profile| !profile.is_empty())
        .ok_or(Error::TooFewSamples)
}

//! Sampling several files in one run, and making profiles of the samples.

use afterlink_analysis::Program;
use afterlink_profile::Profile;
use afterlink_sample::{Recorder, Sampled};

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

/// Runs `work` under all `recorders`, and returns what each saw.
pub(crate) fn during<T>(
    mut recorders: Vec<Recorder<'_>>,
    work: impl FnOnce() -> Result<T, Error>,
) -> Result<(Vec<Sampled>, T), Error> {
    let Some(last) = recorders.pop() else { return Ok((Vec::new(), work()?)) };
    let (sampled, others) = last.during(|| during(recorders, work))?;
    let (mut all, result) = others?;
    all.push(sampled);
    Ok((all, result))
}

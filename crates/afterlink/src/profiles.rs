//! Reading, storing and resetting profiles.

use std::path::Path;

use afterlink_profile::{Profile, live};

use crate::Error;
use crate::destination::Destination;
use crate::input::require_regular_file;

/// Sets the counts of a live profile to zero, for instance when a server has warmed up.
///
/// Running programs go on counting into it.
pub fn reset_profile(profile: &Path) -> Result<(), Error> {
    require_regular_file(profile)?;
    Ok(live::reset(profile)?)
}

/// Writes the present counts of `profile` to `output`, in the compact stored format.
///
/// Running programs go on counting into a live profile.
///
/// ```no_run
/// # use std::path::Path;
/// afterlink::reset_profile(Path::new("server.live"))?;
/// // The instrumented server handles a typical load here.
/// afterlink::save_profile(Path::new("server.live"), Path::new("server.profile"))?;
/// # Ok::<(), afterlink::Error>(())
/// ```
pub fn save_profile(profile: &Path, output: &Path) -> Result<(), Error> {
    let destination = Destination::check(output, &[("profile", profile)])?;
    store(&read(profile)?, &destination)
}

pub(crate) fn read(path: &Path) -> Result<Profile, Error> {
    let _span = tracing::info_span!("read profile").entered();
    require_regular_file(path)?;
    Ok(Profile::read(path)?)
}

pub(crate) fn store(profile: &Profile, destination: &Destination) -> Result<(), Error> {
    destination.draft(&profile.to_bytes(), 0o666)?.publish()
}

//! Writing a copy of a binary that counts what it executes.

use std::fs;
use std::path::PathBuf;

use crate::fs::atomic_file::{Destination, Privileges};
use crate::fs::input::Input;
use crate::pipeline::scan;
use crate::pipeline::verified::Rewriter;
use crate::{Error, Outcome, RewriteOptions, Stage};

/// The arguments of [`instrument`].
#[derive(Clone, Debug, Default)]
pub struct InstrumentOptions {
    /// The executable or shared library to instrument.
    pub binary: PathBuf,
    /// Where the instrumented copy goes.
    pub output: PathBuf,
    /// The live profile to create. Every run of the copy adds to it.
    pub profile: PathBuf,
    /// What to instrument.
    pub rewrite: RewriteOptions,
}

/// Writes a copy of a binary that counts what it executes, and the live profile that it counts into.
///
/// The copy has the input's mode and extended attributes, but never a set-id bit or a capability. Only this user
/// can count into the profile, unless [`RewriteOptions::profile_access`] shares it.
///
/// ```no_run
/// let options = afterlink::InstrumentOptions {
///     binary: "server".into(),
///     output: "server.instrumented".into(),
///     profile: "server.live".into(),
///     ..Default::default()
/// };
/// afterlink::instrument(&options, |_| {})?;
/// # Ok::<(), afterlink::Error>(())
/// ```
pub fn instrument(options: &InstrumentOptions, progress: impl Fn(Stage)) -> Result<Outcome, Error> {
    write_copy(&Input::open(&options.binary)?, options, LiveFile::Create, &progress)
}

/// What to do at the path of the live profile. If nothing is there, the first run of the copy creates it.
#[derive(Clone, Copy)]
pub(super) enum LiveFile {
    Create,
    Remove,
    Leave,
}

/// Instruments `input`, which was read from `options.binary`.
pub(super) fn write_copy(
    input: &Input,
    options: &InstrumentOptions,
    live_file: LiveFile,
    progress: &dyn Fn(Stage),
) -> Result<Outcome, Error> {
    let protected = [("input", options.binary.as_path()), ("profile", &options.profile)];
    let destination = Destination::check(&options.output, &protected)?;
    let check_profile = || Destination::check(&options.profile, &protected[..1]);
    let profile = match live_file {
        LiveFile::Create => check_profile()?.absolute_path().to_owned(),
        LiveFile::Remove => check_profile().map(|_| options.profile.clone())?,
        LiveFile::Leave => options.profile.clone(),
    };
    let binary = input.parse()?;
    let program = scan(&binary, progress);
    let rewriter = Rewriter::new(input, &program, &options.rewrite, progress)?;
    rewriter.instrument(&profile, &destination, |copy, layout| {
        let lost_attributes = copy.inherit(input, Privileges::Drop)?;
        match live_file {
            LiveFile::Create => layout.create_with(&profile, options.rewrite.profile_access)?,
            LiveFile::Remove => fs::remove_file(&profile).map_err(Error::writing(&profile))?,
            LiveFile::Leave => {}
        }
        Ok(lost_attributes)
    })
}

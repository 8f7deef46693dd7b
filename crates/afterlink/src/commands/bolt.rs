//! The steps of a build that was written for BOLT, where they differ from afterlink's own.
//!
//! Such a build finds profiles by their names, takes their absence to mean that training never ran, and may merge
//! those of a program and of its libraries into one file. [`optimize`](crate::optimize) reads all that is written
//! here.

use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use afterlink_analysis::Program;
use afterlink_profile::samples::is_output;
use afterlink_profile::{Aggregated, Bundle, Fdata, Profile, Recording};
use afterlink_sample::perf;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::instrument::{LiveFile, write_copy};
use crate::fs::atomic_file::{Destination, Privileges};
use crate::fs::input::{self, Input};
use crate::pipeline::load_profiles::{Profiles, is_perf_data};
use crate::{Error, InstrumentOptions, LostAttribute, Outcome, Stage};

/// Like [`instrument`](crate::instrument), but the first run of the copy creates the profile, in a directory that
/// need not exist until then.
///
/// If `numbered`, the profile is `PROFILE.NUMBER.fdata`. All processes share it, and the number stands for the
/// binary. Otherwise it is `options.profile` itself, and a file that is there now is removed.
pub fn instrument(
    options: &InstrumentOptions,
    numbered: bool,
    progress: impl Fn(Stage),
) -> Result<Outcome, Error> {
    let input = Input::open(&options.binary)?;
    let mut profile = path::absolute(&options.profile).map_err(Error::writing(&options.profile))?;
    if numbered {
        // Whatever decides the layout of the counters, since a file of another layout cannot be shared.
        let settings = format!("{} {:?}", env!("CARGO_PKG_VERSION"), options.rewrite.selection);
        let number = xxh3_64_with_seed(input.bytes(), xxh3_64(settings.as_bytes())) >> 33;
        profile.as_mut_os_string().push(format!(".{number}.fdata"));
    }
    let live_file = if !numbered && profile.exists() { LiveFile::Remove } else { LiveFile::Leave };
    write_copy(&input, &InstrumentOptions { profile, ..options.clone() }, live_file, &progress)
}

/// What optimizing comes to with no profile. Returns the attributes that the copy lacks.
pub fn copy_unchanged(binary: &Path, output: &Path) -> Result<Vec<LostAttribute>, Error> {
    let input = Input::open(binary)?;
    let destination = Destination::check(output, &[("input", binary)])?;
    input.parse()?;
    let copy = destination.prepare(input.bytes(), 0o600)?;
    let lost = copy.inherit(&input, Privileges::Keep)?;
    copy.publish()?;
    Ok(lost)
}

/// Every name by which BOLT knows a function of `binary`, with its address. A local symbol is `NAME/1`.
pub fn function_names(binary: &Path) -> Result<Vec<(String, u64)>, Error> {
    let input = Input::open(binary)?;
    let binary = input.parse()?;
    let program = Program::scan(&binary);
    Ok(Fdata::function_names(&binary)
        .filter(|&(_, address)| program.function_at(address).is_some())
        .collect())
}

/// Writes what `samples` say about `binary`, or about its original if it is optimized, to each of `outputs`.
///
/// Returns whether they say anything. Too few samples give an empty profile, since a build may have more to merge.
pub fn convert(binary: &Path, samples: &Path, outputs: &[&Path]) -> Result<bool, Error> {
    let input = Input::open(binary)?;
    let protected = [("input", binary), ("profile", samples)];
    let destinations = outputs.iter().map(|output| Destination::check(output, &protected));
    let destinations = destinations.collect::<Result<Vec<_>, _>>()?;
    let (path, binary) = (binary, input.parse()?);
    let recording = if !is_output(&binary) {
        let profiles = Profiles { files: vec![(samples, 1)], recorded_on: None };
        Recording::Shaped(match profiles.load(&Program::scan(&binary), path) {
            Err(Error::TooFewSamples) => Profile::empty(&binary),
            result => result?.0,
        })
    } else if is_perf_data(samples)? {
        Recording::Aggregated(Aggregated::mapped_back(&perf::read(samples, &binary, path)?.events, &binary)?)
    } else {
        Recording::read(samples, 1)?.mapped_back(&binary)?.0
    };
    for destination in destinations {
        destination.write(|out| recording.write(out))?;
    }
    Ok(!matches!(recording, Recording::Shaped(profile) if profile.is_empty()))
}

/// The sum of profiles, in the format that they have.
pub struct Merged(Sum);

enum Sum {
    Own(Bundle),
    Text(Recording),
}

impl Merged {
    /// Adds up `files`. Those in afterlink's formats may be of several binaries.
    ///
    /// Empty files are passed over: `merge-fdata *.fdata > all.fdata` meets one when it runs a second time.
    pub fn read(files: &[PathBuf]) -> Result<Self, Error> {
        let (mut own, mut texts) = (Vec::new(), Vec::new());
        for file in files {
            if !file.exists() {
                return Err(Error::NoProfile(file.clone()));
            }
            match input::head(file)? {
                head if head.is_empty() => {}
                head if Bundle::takes(&head) => own.push(file),
                _ => texts.push((file, 1)),
            }
        }
        match (own.first(), Recording::sum(&texts)?) {
            (Some(&one), Some(_)) => Err(Error::MixedProfiles { own: one.clone(), text: texts[0].0.clone() }),
            (None, Some(text)) => Ok(Self(Sum::Text(text))),
            (_, None) => {
                let mut bundle = Bundle::default();
                own.into_iter().try_for_each(|file| bundle.add_file(file))?;
                if bundle.is_empty() { Err(Error::EmptyProfile) } else { Ok(Self(Sum::Own(bundle))) }
            }
        }
    }

    /// Whether it is in one of BOLT's formats, which are text.
    pub fn is_text(&self) -> bool {
        matches!(self.0, Sum::Text(_))
    }

    /// Writes it to a stream.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        match &self.0 {
            Sum::Own(bundle) => bundle.write(out),
            Sum::Text(recording) => recording.write(out),
        }
    }

    /// Writes it to a file, which may be one of those that it was read from.
    pub fn store(&self, output: &Path) -> Result<(), Error> {
        Destination::check(output, &[])?.write(|out| self.write(out))
    }
}

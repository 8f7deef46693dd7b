//! Showing, merging, converting and comparing profiles.

use std::path::{Path, PathBuf};

use afterlink_analysis::Program;
use afterlink_profile::{Difference, Fdata, Overview, Recording};

use crate::destination::Destination;
use crate::input::Input;
use crate::{Error, Match, matching};

/// The binary to match profiles to. Without one they are taken as they are, and must be alike.
#[derive(Clone, Debug, Default)]
pub struct MatchOptions {
    /// The binary. perf.data needs it, and so does any change of format or build.
    pub binary: Option<PathBuf>,
    /// See [`OptimizeOptions::recorded_on`](crate::OptimizeOptions::recorded_on).
    pub recorded_on: Option<PathBuf>,
}

/// A format in which a profile can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProfileFormat {
    /// afterlink's stored format.
    Stored,
    /// BOLT's `.fdata`, with branches.
    Fdata,
    /// BOLT's `.fdata`, with samples.
    FdataSamples,
}

/// The arguments of [`merge_profiles`].
#[derive(Clone, Debug, Default)]
pub struct MergeOptions {
    /// The profiles, each with the number that its counts are multiplied by.
    pub profiles: Vec<(PathBuf, u64)>,
    /// Where the sum goes.
    pub output: PathBuf,
    /// The format of the sum. `None` is the stored format with a binary, and that of the inputs without.
    pub format: Option<ProfileFormat>,
    /// The binary, if any.
    pub matching: MatchOptions,
}

/// Writes the weighted sum of profiles, and returns how well each matched the binary, if there is one.
///
/// With a single profile, this converts it. The bytes do not depend on the order of the profiles, and memory
/// does not grow with their number.
///
/// ```no_run
/// let options = afterlink::MergeOptions {
///     profiles: vec![("reads.profile".into(), 3), ("writes.profile".into(), 1)],
///     output: "mixed.profile".into(),
///     ..Default::default()
/// };
/// afterlink::merge_profiles(&options)?;
/// # Ok::<(), afterlink::Error>(())
/// ```
pub fn merge_profiles(options: &MergeOptions) -> Result<Vec<Match>, Error> {
    let files: Vec<_> = options.profiles.iter().map(|(path, weight)| (path.as_path(), *weight)).collect();
    let MatchOptions { binary, recorded_on } = &options.matching;
    let binaries = binary.iter().chain(recorded_on).map(|path| ("input", path.as_path()));
    let protected: Vec<_> = files.iter().map(|&(path, _)| ("profile", path)).chain(binaries).collect();
    let destination = Destination::check(&options.output, &protected)?;
    with_reader(&options.matching, |reader| {
        let (sum, matches) = reader.sum(&files)?;
        store(&reader.convert(sum, options.format)?, &destination)?;
        Ok(matches)
    })
}

/// Sums a profile up by function. Also returns how well it matched the binary, if there is one.
pub fn show_profile(profile: &Path, options: &MatchOptions) -> Result<(Overview, Vec<Match>), Error> {
    with_reader(options, |reader| reader.sum(&[(profile, 1)]).map(|(sum, matches)| (sum.overview(), matches)))
}

/// Compares two profiles. Also returns how well each matched the binary, if there is one.
pub fn diff_profiles(
    profiles: [&Path; 2],
    options: &MatchOptions,
) -> Result<(Difference, Vec<Match>), Error> {
    with_reader(options, |reader| {
        let (first, second) = (reader.sum(&[(profiles[0], 1)])?, reader.sum(&[(profiles[1], 1)])?);
        Ok((first.0.difference(&second.0)?, [first.1, second.1].concat()))
    })
}

pub(crate) fn store(recording: &Recording, destination: &Destination) -> Result<(), Error> {
    destination.draft_with(0o666, |out| recording.write(out))?.publish()
}

struct Reader<'a> {
    program: Option<(&'a Program<'a>, &'a Path)>,
    recorded_on: Option<&'a Path>,
}

fn with_reader<T>(
    options: &MatchOptions,
    work: impl FnOnce(&Reader) -> Result<T, Error>,
) -> Result<T, Error> {
    let input = options.binary.as_deref().map(Input::open).transpose()?;
    let binary = input.as_ref().map(Input::parse).transpose()?;
    let program = binary.as_ref().map(Program::scan);
    work(&Reader {
        program: program.as_ref().zip(options.binary.as_deref()),
        recorded_on: options.recorded_on.as_deref(),
    })
}

impl Reader<'_> {
    fn sum(&self, files: &[(&Path, u64)]) -> Result<(Recording, Vec<Match>), Error> {
        if let Some((program, path)) = self.program {
            let (profile, matches) = matching::sum(files, program, path, self.recorded_on)?;
            return Ok((Recording::Shaped(profile), matches));
        }
        let _span = tracing::info_span!("read profile").entered();
        for (file, _) in files {
            if matching::is_perf_data(file)? {
                return Err(Error::NeedsBinary("reading perf.data"));
            }
        }
        Ok((Recording::sum(files)?.ok_or(Error::EmptyProfile)?, Vec::new()))
    }

    fn convert(&self, recording: Recording, format: Option<ProfileFormat>) -> Result<Recording, Error> {
        use ProfileFormat::{FdataSamples, Stored};
        match (&recording, format, self.program) {
            (_, None, _) | (Recording::Shaped(_), Some(Stored), _) => Ok(recording),
            (Recording::Fdata(fdata), Some(format), _)
                if format != Stored && fdata.holds_samples() == (format == FdataSamples) =>
            {
                Ok(recording)
            }
            (Recording::Shaped(profile), Some(format), Some((program, _))) => {
                let describe = if format == FdataSamples { Fdata::of_samples } else { Fdata::of_branches };
                Ok(Recording::Fdata(describe(profile, program)?))
            }
            _ => Err(Error::NeedsBinary("changing a profile's format")),
        }
    }
}

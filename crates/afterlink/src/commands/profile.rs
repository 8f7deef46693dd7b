//! Showing, merging, converting, comparing, saving and resetting profiles.

use std::io::Write;
use std::path::{Path, PathBuf};

use afterlink_analysis::Program;
use afterlink_profile::{Difference, Fdata, Overview, Profile, Recording, Yaml, live};

use crate::fs::atomic_file::Destination;
use crate::fs::input::{Input, require_regular_file};
use crate::pipeline::load_profiles::{Profiles, is_perf_data};
use crate::{Error, Match};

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
#[non_exhaustive]
pub enum ProfileFormat {
    /// afterlink's stored format.
    Stored,
    /// BOLT's `.fdata`, with branches.
    Fdata,
    /// BOLT's `.fdata`, with samples.
    FdataSamples,
    /// BOLT's YAML.
    Yaml,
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
    let files = options.profiles.iter().map(|(path, weight)| (path.as_path(), *weight)).collect();
    let profiles = Profiles { files, recorded_on: options.matching.recorded_on.as_deref() };
    let destination =
        Destination::check(&options.output, &profiles.protected(options.matching.binary.as_deref()))?;
    with_reader(&options.matching, |reader| {
        let (sum, matches) = reader.sum(&profiles.files)?;
        let converted = reader.convert(sum, options.format)?;
        destination.write(|out| converted.write(out))?;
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

pub(super) fn read(path: &Path) -> Result<Profile, Error> {
    let _span = tracing::info_span!("read profile").entered();
    require_regular_file(path)?;
    Ok(Profile::read(path)?)
}

fn store(profile: &Profile, destination: &Destination) -> Result<(), Error> {
    destination.write(|out| out.write_all(&profile.to_bytes()))
}

/// `profile`, which is of the `program` at `path`, in any format.
pub(super) fn in_format(
    profile: &Profile,
    format: ProfileFormat,
    program: &Program,
    path: &Path,
) -> Result<Recording, Error> {
    Ok(match format {
        ProfileFormat::Stored => Recording::Shaped(profile.clone()),
        ProfileFormat::Fdata => Recording::Fdata(Fdata::of_branches(profile, program)?),
        ProfileFormat::FdataSamples => Recording::Fdata(Fdata::of_samples(profile, program)?),
        ProfileFormat::Yaml => Recording::Yaml(Yaml::of_branches(profile, program, &path.to_string_lossy())?),
    })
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
            let profiles = Profiles { files: files.to_vec(), recorded_on: self.recorded_on };
            let (profile, matches) = profiles.load(program, path)?;
            return Ok((Recording::Shaped(profile), matches));
        }
        let _span = tracing::info_span!("read profile").entered();
        for (file, _) in files {
            if is_perf_data(file)? {
                return Err(Error::NeedsBinary("reading perf.data"));
            }
        }
        Ok((Recording::sum(files)?.ok_or(Error::EmptyProfile)?, Vec::new()))
    }

    fn convert(&self, recording: Recording, format: Option<ProfileFormat>) -> Result<Recording, Error> {
        use ProfileFormat::{FdataSamples, Stored};
        match (&recording, format, self.program) {
            (_, None, _) | (Recording::Shaped(_), Some(Stored), _) => Ok(recording),
            (Recording::Yaml(_), Some(ProfileFormat::Yaml), _) => Ok(recording),
            (Recording::Fdata(fdata), Some(format), _)
                if matches!(format, ProfileFormat::Fdata | FdataSamples)
                    && fdata.holds_samples() == (format == FdataSamples) =>
            {
                Ok(recording)
            }
            (Recording::Shaped(profile), Some(format), Some((program, path))) => {
                in_format(profile, format, program, path)
            }
            _ => Err(Error::NeedsBinary("changing a profile's format")),
        }
    }
}

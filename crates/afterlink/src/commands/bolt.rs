//! The steps of a build that was written for BOLT, where they differ from afterlink's own.
//!
//! Such a build finds profiles by their names, takes their absence to mean that training never ran, and may merge
//! those of a program and of its libraries into one file. [`optimize`](crate::optimize) reads all that is written
//! here.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use afterlink_analysis::Program;
use afterlink_elf::Binary;
use afterlink_profile::samples::is_output;
use afterlink_profile::{Aggregated, Bundle, Fdata, Profile, Recording};
use afterlink_sample::perf::{self, Recognition};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::instrument::{LiveFile, write_copy};
use super::profile::in_format;
use crate::fs::atomic_file::{Destination, Privileges};
use crate::fs::input::{self, Input};
use crate::pipeline::load_profiles::{Demands, Profiles, is_perf_data, poor_match};
use crate::pipeline::scan;
use crate::pipeline::verified::Rewriter;
use crate::{Error, InstrumentOptions, LostAttribute, Match, Outcome, ProfileFormat, RewriteOptions, Stage};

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

/// A binary, and the profiles to read for it.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// The executable or shared library.
    pub binary: PathBuf,
    /// Profiles in any format. Their counts are added up.
    pub profiles: Vec<PathBuf>,
    /// See [`OptimizeOptions::recorded_on`](crate::OptimizeOptions::recorded_on).
    pub recorded_on: Option<PathBuf>,
    /// Whether perf.data of any file with the binary's name is taken to be of the binary.
    pub ignores_build_id: bool,
    /// The share of a profile, from 0 to 1, that must match.
    pub least_match: f64,
}

impl Sources {
    fn profiles(&self) -> Profiles<'_> {
        Profiles::unweighted(&self.profiles, self.recorded_on.as_deref())
    }

    fn destination(&self, output: &Path) -> Result<Destination, Error> {
        Destination::check(output, &self.profiles().protected(Some(&self.binary)))
    }

    fn recognition(&self) -> Recognition {
        if self.ignores_build_id { Recognition::AlsoByName } else { Recognition::ByBuildId }
    }

    fn load(&self, program: &Program<'_>) -> Result<(Profile, Vec<Match>), Error> {
        let demands = Demands { least_match: self.least_match, recognition: self.recognition() };
        self.profiles().load_with(demands, program, &self.binary, |_, _| {})
    }

    /// What they say about the original of `output`.
    fn mapped_back(&self, output: &Binary) -> Result<Recording, Error> {
        let mut sum = Recording::Aggregated(Aggregated::default());
        for path in &self.profiles {
            let recording = if is_perf_data(path)? {
                let sampled = perf::read_with(path, output, &self.binary, self.recognition())?;
                Recording::Aggregated(Aggregated::mapped_back(&sampled.events, output)?)
            } else {
                Recording::read(path, 1)?.mapped_back(output)?.0
            };
            sum = if self.profiles.len() == 1 { recording } else { sum.merged(recording)? };
        }
        Ok(sum)
    }
}

/// Like [`optimize`](crate::optimize), but it uses whatever of a profile matches.
///
/// # Errors
/// [`Error::PoorMatch`] if that leaves nothing to move.
pub fn optimize(
    sources: &Sources,
    output: &Path,
    options: &RewriteOptions,
    progress: impl Fn(Stage),
) -> Result<Outcome, Error> {
    let input = Input::open(&sources.binary)?;
    let destination = sources.destination(output)?;
    let binary = input.parse()?;
    let program = scan(&binary, &progress);
    progress(Stage::ReadingProfile);
    let (profile, matches) = sources.load(&program)?;
    match Rewriter::new(&input, &program, options, &progress)?.optimize(&profile, &destination) {
        Err(error @ Error::Rewrite { cause: afterlink_rewrite::Error::NothingMovable(_), .. }) => {
            Err(poor_match(&matches, &sources.binary).unwrap_or(error))
        }
        result => Ok(Outcome { matches, ..result? }),
    }
}

/// The name and the contents of the section by which scripts tell that `llvm-bolt` wrote a file.
pub fn info_note(command_line: &str) -> (&'static str, Vec<u8>) {
    const OWNER: &[u8] = b"GNU\0";
    let text = format!("afterlink {}, command line: {command_line}\0", env!("CARGO_PKG_VERSION"));
    let header =
        [OWNER.len() as u32, text.len() as u32, object::elf::NT_GNU_GOLD_VERSION.0].map(u32::to_le_bytes);
    let mut note = [header.as_flattened(), OWNER, text.as_bytes()].concat();
    note.resize(note.len().next_multiple_of(4), 0);
    (".note.bolt_info", note)
}

/// BOLT's names for the functions that optimizing moves, in the order of their copies.
pub fn function_order(sources: &Sources, options: &RewriteOptions) -> Result<Vec<String>, Error> {
    let input = Input::open(&sources.binary)?;
    let binary = input.parse()?;
    let program = Program::scan(&binary);
    let (_, mut copies) = afterlink_rewrite::explain(&program, &sources.load(&program)?.0, options)
        .map_err(|cause| Error::Rewrite { path: sources.binary.clone(), cause })?;
    copies.sort_by_key(|copy| copy.pieces.first().map(|piece| piece.in_map));
    let mut names = BTreeMap::new();
    for (name, address) in Fdata::function_names(&binary) {
        names.entry(address).or_insert(name);
    }
    let addresses = copies.iter().flat_map(|copy| std::iter::once(&copy.address).chain(&copy.twins));
    Ok(addresses.filter_map(|address| names.remove(address)).collect())
}

/// Writes a text file, which must be none of `sources`.
pub fn write_lines(
    path: &Path,
    sources: &Sources,
    mut lines: impl Iterator<Item = String>,
) -> Result<(), Error> {
    sources.destination(path)?.write(|out| lines.try_for_each(|line| writeln!(out, "{line}")))
}

/// What [`convert`] wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Converted {
    /// Whether the profile has no counts. That is no error, since a build may have more to merge.
    pub is_empty: bool,
    /// The outputs that could not have the format asked for, because the binary has no symbols or is optimized.
    pub in_own_format: Vec<PathBuf>,
}

/// Writes what the profiles say about the binary, or about its original if it is optimized, to each of `outputs`.
pub fn convert(sources: &Sources, outputs: &[(&Path, ProfileFormat)]) -> Result<Converted, Error> {
    let input = Input::open(&sources.binary)?;
    let destinations = outputs.iter().map(|(output, _)| sources.destination(output));
    let destinations = destinations.collect::<Result<Vec<_>, _>>()?;
    let binary = input.parse()?;
    let program = (!is_output(&binary)).then(|| Program::scan(&binary));
    let own = match program.as_ref().map(|program| sources.load(program)) {
        None => sources.mapped_back(&binary)?,
        Some(Err(Error::TooFewSamples | Error::PoorMatch { .. })) if sources.least_match == 0.0 => {
            Recording::Shaped(Profile::empty(&binary))
        }
        Some(result) => Recording::Shaped(result?.0),
    };
    let is_empty = matches!(&own, Recording::Shaped(profile) if profile.is_empty());
    let mut in_own_format = Vec::new();
    for (&(path, format), destination) in outputs.iter().zip(destinations) {
        let converted = match (&own, &program) {
            _ if format == ProfileFormat::Stored => None,
            (Recording::Shaped(profile), Some(program)) => {
                in_format(profile, format, program, &sources.binary).ok()
            }
            _ => None,
        };
        in_own_format
            .extend((converted.is_none() && format != ProfileFormat::Stored).then(|| path.to_owned()));
        destination.write(|out| converted.as_ref().unwrap_or(&own).write(out))?;
    }
    Ok(Converted { is_empty, in_own_format })
}

/// The sum of profiles, in the format that they have.
pub struct Merged(Sum);

enum Sum {
    Own(Bundle),
    Text(Recording),
}

impl Merged {
    /// Adds up `files`, of which a directory stands for the files in it. Those in afterlink's formats may be of several binaries.
    ///
    /// Empty files are passed over: `merge-fdata *.fdata > all.fdata` meets one when it runs a second time.
    pub fn read(files: &[PathBuf]) -> Result<Self, Error> {
        let files = files.iter().map(|path| files_at(path)).collect::<Result<Vec<_>, _>>()?.concat();
        let (mut own, mut texts) = (Vec::new(), Vec::new());
        for file in &files {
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

fn files_at(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let Ok(entries) = fs::read_dir(path) else { return Ok(vec![path.into()]) };
    let paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut files = paths.map_err(Error::reading(path))?;
    files.retain(|file| file.is_file());
    files.sort();
    Ok(files)
}

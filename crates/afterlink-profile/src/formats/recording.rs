//! A profile in any of the formats that need no binary to be read, merged and written.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use afterlink_analysis::Program;
use afterlink_elf::Binary;
use rayon::prelude::*;

use crate::formats::fdata::{MAPPED_HEADER, SAMPLES_HEADER};
use crate::formats::text::{self, Fields};
use crate::formats::yaml::FIRST_LINE;
use crate::samples::Events;
use crate::{Aggregated, Bundle, Error, Fdata, Fitted, Profile, Yaml, attach, stale};

/// How much of a text is searched for its first record.
const HEAD_SIZE: u64 = 64 << 10;
/// Each reader keeps a sum of its own, so this bounds the memory of a merge.
const MAX_READERS: usize = 4;

/// The contents of one or more files.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Recording {
    /// A stored profile or a live file.
    Shaped(Profile),
    /// BOLT's counts by symbol and offset.
    Fdata(Fdata),
    /// BOLT's counts by address.
    Aggregated(Aggregated),
    /// BOLT's counts by symbol and block.
    Yaml(Yaml),
}

impl Recording {
    /// Reads a file of any format, and multiplies its counts by `weight`.
    pub fn read(path: &Path, weight: u64) -> Result<Self, Error> {
        Self::add_file(None, path, weight)
    }

    /// The weighted sum of files of one format, or `None` if there are none. The result does not depend on
    /// their order or grouping, and the memory needed does not grow with their number.
    pub fn sum<P: AsRef<Path> + Sync>(files: &[(P, u64)]) -> Result<Option<Self>, Error> {
        let readers = rayon::current_num_threads().min(MAX_READERS);
        let sums = files.par_chunks(files.len().div_ceil(readers).max(1)).map(|files| {
            let add = |sum, (path, weight): &(P, u64)| Self::add_file(sum, path.as_ref(), *weight).map(Some);
            (files[0].0.as_ref(), files.iter().try_fold(None, add))
        });
        sums.collect::<Vec<_>>().into_iter().try_fold(None::<Self>, |total, (path, sum)| {
            match (total, sum?) {
                (Some(total), Some(sum)) => total.merged(sum).map(Some).map_err(|error| error.in_file(path)),
                (total, sum) => Ok(total.or(sum)),
            }
        })
    }

    fn add_file(sum: Option<Self>, path: &Path, weight: u64) -> Result<Self, Error> {
        let identified =
            File::open(path).map_err(Error::from).and_then(|file| Ok((Self::empty_like(&file)?, file)));
        let (empty, file) = identified.map_err(|error| error.in_file(path))?;
        // Text goes straight into the sum, which already has most of its records.
        let (mut target, earlier) = match sum {
            Some(sum) if sum.format() == empty.format() && !matches!(sum, Self::Shaped(_)) => (sum, None),
            sum => (empty, sum),
        };
        match &mut target {
            Self::Shaped(profile) => {
                *profile = Profile::read(path)?;
                profile.scale(weight);
                Ok(())
            }
            Self::Fdata(fdata) => fdata.add_text(file, weight),
            Self::Aggregated(aggregated) => aggregated.add_text(file, weight),
            Self::Yaml(yaml) => yaml.add_text(file, weight),
        }
        .and_then(|()| earlier.into_iter().try_fold(target, |target, earlier| earlier.merged(target)))
        .map_err(|error| error.in_file(path))
    }

    /// Tells the format of `file` by its start.
    fn empty_like(mut file: &File) -> Result<Self, Error> {
        let (mut head, mut text) = (Vec::new(), Vec::new());
        file.take(HEAD_SIZE).read_to_end(&mut head)?;
        file.rewind()?;
        if Bundle::starts(&head) {
            return Err(Error::SeveralBinaries);
        }
        if Bundle::takes(&head) {
            return Ok(Self::Shaped(Profile::default()));
        }
        text::decoded(head.as_slice()).read_to_end(&mut text)?;
        match Fields(text.trim_ascii_start()).word() {
            [b'0'..=b'9'] | MAPPED_HEADER | SAMPLES_HEADER => Ok(Self::Fdata(Fdata::default())),
            [letter] if letter.is_ascii_alphabetic() => Ok(Self::Aggregated(Aggregated::default())),
            FIRST_LINE => Ok(Self::Yaml(Yaml::default())),
            b"" => Err(Error::EmptyFile),
            _ => Err(Error::NotAProfile),
        }
    }

    /// The sum of this and `other`, which must have the same format.
    pub fn merged(mut self, other: Self) -> Result<Self, Error> {
        match (&mut self, other) {
            (Self::Shaped(sum), Self::Shaped(other)) => sum.merge(other)?,
            (Self::Fdata(sum), Self::Fdata(other)) => sum.merge(other)?,
            (Self::Aggregated(sum), Self::Aggregated(other)) => sum.merge(other),
            (Self::Yaml(sum), Self::Yaml(other)) => sum.merge(other)?,
            (sum, other) => return Err(Error::DifferentFormats(sum.format(), other.format())),
        }
        Ok(self)
    }

    /// The name of its format.
    pub fn format(&self) -> &'static str {
        match self {
            Self::Shaped(_) => "afterlink",
            Self::Fdata(_) => "fdata",
            Self::Aggregated(_) => "pre-aggregated",
            Self::Yaml(_) => "yaml",
        }
    }

    /// Writes it in its own format. A live file becomes a stored profile.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Shaped(profile) => out.write_all(&profile.to_bytes()),
            Self::Fdata(fdata) => fdata.write(out),
            Self::Aggregated(aggregated) => aggregated.write(out),
            Self::Yaml(yaml) => yaml.write(out),
        }
    }

    /// Makes it a profile of `program`. A profile of another build is matched by content.
    pub fn fit(self, program: &Program) -> Fitted {
        let binary = program.binary.identity();
        match self {
            Self::Shaped(profile) if profile.binary == binary || profile.is_empty() => Fitted {
                profile: Profile {
                    binary,
                    processor: program.binary.machine.processor,
                    functions: attach::regroup(profile.functions, program),
                    ..profile
                },
                matched: 1.0,
            },
            Self::Shaped(profile) => stale::carry_over(&profile, program),
            Self::Fdata(fdata) => fdata.fit(program),
            Self::Aggregated(aggregated) => aggregated.fit(program),
            Self::Yaml(yaml) => yaml.fit(program),
        }
    }

    /// Its records by their addresses in `binary`. afterlink's own formats and YAML hold only finished counts.
    pub fn events(&self, binary: &Binary) -> Option<Events> {
        match self {
            Self::Shaped(_) | Self::Yaml(_) => None,
            Self::Fdata(fdata) => Some(fdata.events(binary).0),
            Self::Aggregated(aggregated) => Some(aggregated.events(binary).0),
        }
    }

    /// Takes text that names places in the optimized file `output` back to its input. Also returns the share
    /// of the counts that concern `output`. What already speaks of the input stays as it is.
    pub fn mapped_back(self, output: &Binary) -> Result<(Self, f64), Error> {
        let (events, share) = match &self {
            Self::Fdata(fdata) => fdata.events(output),
            Self::Aggregated(aggregated) if !aggregated.is_mapped() => aggregated.events(output),
            _ => return Ok((self, 1.0)),
        };
        Ok((Self::Aggregated(Aggregated::mapped_back(&events, output)?), share))
    }
}

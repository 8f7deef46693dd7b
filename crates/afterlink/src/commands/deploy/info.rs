//! What a file was made from, and whether that has changed since.

use std::fs;
use std::path::{Path, PathBuf};

use afterlink_elf::map::COUNTER_SECTION;

use crate::Error;
use crate::fs::digest::Digest;
use crate::fs::input::Input;
use crate::tuned::manifest::{Entry, Manifest};
use crate::tuned::shelter::Shelter;
use crate::tuned::stamp::{Maker, Stamp};
use crate::tuned::state::State;

/// What [`describe`] has found.
#[derive(Debug)]
pub enum Description {
    /// A tuned directory's files.
    Directory(Vec<Info>),
    /// One output.
    File(Info),
    /// An output that does not say what it was made from.
    Unstamped,
    /// An ELF file that afterlink did not write.
    NotAnOutput,
}

/// One output and its original.
#[derive(Debug)]
#[non_exhaustive]
pub struct Info {
    /// The output.
    pub file: PathBuf,
    /// What it is.
    pub kind: FileKind,
    /// The file that it was made from.
    pub original: PathBuf,
    /// The XXH3-128 hash that this had, in hexadecimal.
    pub original_hash: String,
    /// What lies at the original's path now.
    pub state: State,
    /// Where the original is kept while a tuned file is installed.
    pub kept: Option<PathBuf>,
    /// The version of afterlink that wrote the output.
    pub version: Option<String>,
    /// The allocator that it loads first.
    pub allocator: Option<PathBuf>,
}

/// What an output is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// It was optimized, or shuffled by [`stress`](crate::stress).
    Tuned,
    /// It counts what it executes.
    Instrumented,
    /// The directory lists it, but it is missing or has been changed.
    Altered,
}

/// Describes an output, or each file of a tuned directory. It changes nothing.
pub fn describe(path: &Path) -> Result<Description, Error> {
    if path.is_dir() {
        let files = Manifest::read(path)?.files.into_iter().map(|entry| describe_entry(&entry, path));
        return files.collect::<Result<_, _>>().map(Description::Directory);
    }
    let file = Input::open(path)?;
    let is_instrumented = file.parse()?.section(COUNTER_SECTION).is_some();
    let stamp = match Maker::of(file.bytes()) {
        Maker::Afterlink(Some(stamp)) => stamp,
        Maker::Afterlink(None) => return Ok(Description::Unstamped),
        Maker::Other | Maker::Unknown => return Ok(Description::NotAnOutput),
    };
    let (original, state) = match listing_of(&file) {
        Some(entry) => (entry.original.to_path_buf(), State::of(&entry)?),
        None => find_original(&file, &stamp)?,
    };
    Ok(Description::File(Info {
        file: path.into(),
        kind: if is_instrumented { FileKind::Instrumented } else { FileKind::Tuned },
        original_hash: stamp.original_xxh3.to_string(),
        kept: kept(&original),
        original,
        state,
        version: Some(stamp.afterlink),
        allocator: stamp.allocator.map(|path| path.0),
    }))
}

fn describe_entry(entry: &Entry, directory: &Path) -> Result<Info, Error> {
    let stamp = match entry.open_tuned(directory).map(|tuned| Maker::of(tuned.bytes())) {
        Ok(Maker::Afterlink(stamp)) => stamp,
        Ok(_) | Err(Error::Deploy(_)) => None,
        Err(error) => return Err(error),
    };
    Ok(Info {
        file: entry.tuned_path(directory),
        kind: if stamp.is_some() { FileKind::Tuned } else { FileKind::Altered },
        original: entry.original.to_path_buf(),
        original_hash: entry.original_xxh3.to_string(),
        state: State::of(entry)?,
        kept: kept(&entry.original),
        version: stamp.as_ref().map(|stamp| stamp.afterlink.clone()),
        allocator: stamp.and_then(|stamp| stamp.allocator).map(|path| path.0),
    })
}

/// The entry for `output`, if it lies in a tuned directory. That knows the links to the original too.
fn listing_of(output: &Input) -> Option<Entry> {
    let (place, digest) = (fs::canonicalize(&output.path).ok()?, Digest::of(output.bytes()));
    let manifests = place.ancestors().skip(1).filter_map(|it| Manifest::read_if_present(it).ok().flatten());
    manifests.flat_map(|manifest| manifest.files).find(|entry| entry.tuned_xxh3 == digest)
}

fn kept(original: &Path) -> Option<PathBuf> {
    let shelter = Shelter::beside(original);
    shelter.exists().then(|| shelter.kept())
}

/// A relative path is tried from the current directory, and from each above the output. An unchanged original wins.
fn find_original(output: &Input, stamp: &Stamp) -> Result<(PathBuf, State), Error> {
    let place = fs::canonicalize(&output.path).map_err(Error::reading(&output.path))?;
    let starts = place.ancestors().skip(1).chain([Path::new(".")]);
    let mut candidates: Vec<_> =
        starts.filter_map(|it| fs::canonicalize(it.join(&*stamp.original)).ok()).collect();
    candidates.dedup();
    let (digest, mut found) = (Digest::of(output.bytes()), Vec::new());
    for candidate in candidates {
        let state = State::at(&candidate, stamp.original_xxh3, digest)?;
        found.push((candidate, state));
    }
    // An output with its original's name would find itself.
    let best = found.into_iter().min_by_key(|(path, state)| (*state != State::Current, *path == place));
    Ok(best.unwrap_or((stamp.original.to_path_buf(), State::Missing)))
}

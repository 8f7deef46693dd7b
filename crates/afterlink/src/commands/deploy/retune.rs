//! Tuning the builds that have replaced a directory's originals, from the profiles that it keeps.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::error::deploy;
use crate::fs::input::Input;
use crate::pipeline::load_profiles::Profiles;
use crate::pipeline::scan;
use crate::pipeline::verified::Rewriter;
use crate::tuned::manifest::{Entry, Manifest};
use crate::tuned::state::State;
use crate::tuned::writer::Writer;
use crate::{Error, Outcome, Stage};

/// What became of one file of the directory.
#[derive(Debug)]
#[non_exhaustive]
pub struct Retuned {
    /// The original's path, as the directory listed it.
    pub original: PathBuf,
    /// What was found there.
    pub state: State,
    /// If that is another build, or the tuned file was damaged: the file that was written for it, or why none was.
    pub result: Option<Result<(PathBuf, Outcome), Error>>,
}

/// Replaces each outdated or damaged file of `directory` with one that is made from the new build, with the same flags.
///
/// Nothing is run and nothing is installed. A file that fails stays outdated, and does not stop the others.
pub fn retune(directory: &Path, progress: impl Fn(Stage)) -> Result<Vec<Retuned>, Error> {
    let mut files = Vec::new();
    for entry in Manifest::read(directory)?.files {
        let state = State::of(&entry)?;
        let result = match &state {
            State::Changed(build) => Some(retune_one(directory, &entry, build, &progress)),
            State::Current if entry.open_tuned(directory).is_err() => {
                Some(retune_one(directory, &entry, &entry.original, &progress))
            }
            _ => None,
        };
        files.push(Retuned { original: entry.original.0, state, result });
    }
    Ok(files)
}

fn retune_one(
    directory: &Path,
    entry: &Entry,
    build: &Path,
    progress: &dyn Fn(Stage),
) -> Result<(PathBuf, Outcome), Error> {
    let options = entry.settings.for_another_build().map_err(deploy::Error::FlagOfOldBuild)?;
    let input = Input::open(path_to_open(entry, build))?;
    let binary = input.parse()?;
    let mut writer = Writer::open(directory)?;
    let mut places = writer.plan(&[(&input, &binary)])?.remove(0);
    if entry.names.is_empty() {
        places.give_up_names();
    }

    let program = scan(&binary, progress);
    let mut rewriter = Rewriter::new(&input, &program, &options, progress)?;
    rewriter.home = Some(&places.original);
    progress(Stage::ReadingProfile);
    let kept = [entry.profile_path(directory)];
    let (profile, matches) = Profiles::unweighted(&kept, None).load(&program, &input.path)?;
    let outcome = rewriter.optimize(&profile, &places.tuned)?;
    // The next build starts from the counts again, not from this estimate of them.
    let counts = Input::open_any(&kept[0])?;
    places.profile.write(|out| out.write_all(counts.bytes()))?;

    writer.add(&input, &places, &rewriter.options, Some(&entry.original))?;
    let written = writer.path_of(&places);
    writer.publish()?;
    Ok((written, Outcome { matches, ..outcome }))
}

/// The link by which the old build was named, if it leads to the new one, so that the name at the top stays.
fn path_to_open<'a>(entry: &'a Entry, build: &'a Path) -> &'a Path {
    let own = entry.names.first().map(|name| name.as_os_str());
    let is_same = |link: &Path| fs::canonicalize(link).ok() == fs::canonicalize(build).ok();
    entry.links.iter().find(|link| link.file_name() == own && is_same(link)).map_or(build, |link| link)
}

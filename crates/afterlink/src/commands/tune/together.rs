//! Tuning a program together with its libraries, into a directory.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Course;
use super::train::{self, Done, Job};
use crate::fs::atomic_dir::OutputDirectory;
use crate::fs::input::Input;
use crate::pipeline::ranking::Ranking;
use crate::tuned::manifest::profile_below;
use crate::tuned::writer::{Places, Writer};
use crate::{Error, Outcome, Skip, Stage, TuneOptions};

/// What became of one file of [`tune_together`].
#[derive(Debug)]
#[non_exhaustive]
pub struct TunedFile {
    /// The file, as it was given.
    pub input: PathBuf,
    /// Its place in the output directory. Nothing was written there if it was skipped.
    pub output: PathBuf,
    /// What was written, or why nothing was.
    pub result: Result<Outcome, Skip>,
}

/// Like [`tune`](crate::tune), for `options.binary` and `others` in one training run.
///
/// `options.output` and `options.save_profile` name directories, which are created if need be. The first
/// becomes a tuned directory, which can be [deployed](crate::deploy), and the second gets `NAME.profile`.
/// `{}` in the command stands for `options.binary`. A file that never ran, or in which nothing can move,
/// is skipped unless that is true of all. After any error, no tuned file has been written.
///
/// ```no_run
/// let options = afterlink::TuneOptions {
///     binary: "bin/app".into(),
///     output: "fast".into(),
///     command: vec!["{}".into(), "typical.dat".into()],
///     ..Default::default()
/// };
/// for file in afterlink::tune_together(&options, &["lib/libcore.so".into()], |_| {})? {
///     match file.result {
///         Ok(_) => println!("wrote {}", file.output.display()),
///         Err(reason) => println!("skipped {}: {reason}", file.input.display()),
///     }
/// }
/// # Ok::<(), afterlink::Error>(())
/// ```
pub fn tune_together(
    options: &TuneOptions,
    others: &[PathBuf],
    progress: impl Fn(Stage),
) -> Result<Vec<TunedFile>, Error> {
    let paths = Vec::from_iter([&options.binary].into_iter().chain(others).cloned());
    Ok(into_directory(&paths, &Course::for_named_files(options), &progress)?.0)
}

/// Tunes the files at `paths`, and also tells where the time went if that is known.
pub(super) fn into_directory(
    paths: &[PathBuf],
    course: &Course<'_>,
    progress: &dyn Fn(Stage),
) -> Result<(Vec<TunedFile>, Option<Ranking>), Error> {
    let options = course.options;
    let inputs = paths.iter().map(|path| Input::open(path)).collect::<Result<Vec<_>, _>>()?;
    let binaries = inputs.iter().map(Input::parse).collect::<Result<Vec<_>, _>>()?;
    require_distinct(&inputs)?;

    let mut writer = Writer::open(&options.output)?;
    let places = writer.plan(&Vec::from_iter(inputs.iter().zip(&binaries)))?;
    let profiles = options.save_profile.as_deref().map(OutputDirectory::check).transpose()?;
    let protected: Vec<_> = paths.iter().map(|path| ("input", path.as_path())).collect();
    let mut jobs = Vec::new();
    for ((input, binary), places) in inputs.iter().zip(&binaries).zip(&places) {
        let mut saved_profiles = vec![places.profile.clone()];
        if let Some(directory) = &profiles {
            saved_profiles.push(directory.destination(profile_name(input, places, &inputs), &protected)?);
        }
        let (output, home) = (places.tuned.clone(), Some(places.original.as_path()));
        jobs.push(Job { input, binary, output, saved_profiles, home });
    }

    let (mut files, (done, ranking)) = (Vec::new(), train::run(&jobs, course, progress)?);
    for ((input, places), Done { result, options: applied }) in inputs.iter().zip(&places).zip(done) {
        if result.is_ok() {
            writer.add(input, places, &applied, None)?;
        }
        files.push(TunedFile { input: input.path.clone(), output: writer.path_of(places), result });
    }
    if files.iter().all(|file| file.result.is_err()) {
        let skips = files.into_iter().filter_map(|file| Some((file.input, file.result.err()?)));
        return Err(Error::AllSkipped(skips.collect()));
    }
    profiles.map(OutputDirectory::publish).transpose()?;
    writer.publish()?;
    Ok((files, ranking))
}

/// `NAME.profile`, below the original's directories if another of `all` has that name.
fn profile_name(input: &Input, places: &Places, all: &[Input]) -> PathBuf {
    let name = input.path.file_name();
    if all.iter().filter(|other| other.path.file_name() == name).count() > 1 {
        return profile_below("", &places.original);
    }
    Path::new(name.unwrap_or_default()).with_added_extension("profile")
}

fn require_distinct(inputs: &[Input]) -> Result<(), Error> {
    let mut by_inode = BTreeMap::new();
    for Input { path, metadata, .. } in inputs {
        if let Some(earlier) = by_inode.insert((metadata.dev(), metadata.ino()), path) {
            return Err(Error::ListedTwice(earlier.clone(), path.clone()));
        }
    }
    Ok(())
}

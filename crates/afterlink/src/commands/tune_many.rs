//! Tuning a program together with its libraries, into a directory.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use afterlink_elf::Binary;

use super::tune::{self, Job};
use crate::fs::atomic_dir::OutputDirectory;
use crate::fs::input::Input;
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
/// gets each tuned file under its own name, with a link from its soname, and the second gets `NAME.profile`.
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
    let paths = || std::iter::once(&options.binary).chain(others);
    let inputs = paths().map(|path| Input::open(path)).collect::<Result<Vec<_>, _>>()?;
    let binaries = inputs.iter().map(Input::parse).collect::<Result<Vec<_>, _>>()?;
    let names: Vec<Names> = inputs.iter().zip(&binaries).map(Names::of).collect();
    require_distinct(&inputs, &names)?;

    let protected: Vec<_> = paths().map(|path| ("input", path.as_path())).collect();
    let directory = OutputDirectory::check(&options.output)?;
    let profiles = options.save_profile.as_deref().map(OutputDirectory::check).transpose()?;
    let (mut jobs, mut links) = (Vec::new(), Vec::new());
    for ((input, binary), names) in inputs.iter().zip(&binaries).zip(&names) {
        let output = directory.destination(names.own, &protected)?;
        let profile_name = Path::new(names.own).with_added_extension("profile");
        let saved = profiles.as_ref().map(|it| it.destination(profile_name.as_os_str(), &protected));
        jobs.push(Job { input, binary, output, saved_profile: saved.transpose()? });
        links.push(names.soname.map(|soname| directory.destination(soname, &protected)).transpose()?);
    }

    let results = tune::run(&jobs, options, &progress)?;
    let mut files = Vec::new();
    for (((path, names), link), result) in paths().zip(&names).zip(links).zip(results) {
        if let Some(link) = link.filter(|_| result.is_ok()) {
            directory.link(&link, names.own)?;
        }
        files.push(TunedFile { input: path.clone(), output: directory.path_of(names.own), result });
    }
    if files.iter().all(|file| file.result.is_err()) {
        let skips = files.into_iter().filter_map(|file| Some((file.input, file.result.err()?)));
        return Err(Error::AllSkipped(skips.collect()));
    }
    profiles.map(OutputDirectory::publish).transpose()?;
    directory.publish()?;
    Ok(files)
}

/// The entries that one file gets in the output directory.
struct Names<'a> {
    own: &'a OsStr,
    /// The name that the loader searches for, if it is another.
    soname: Option<&'a OsStr>,
}

impl<'a> Names<'a> {
    fn of((input, binary): (&'a Input, &Binary<'a>)) -> Self {
        let own = input.path.file_name().unwrap_or_default();
        // The loader does not search for a soname that is a path, and a link there could lie anywhere.
        let is_searched = |name: &&OsStr| Path::new(name).file_name() == Some(name);
        Self { own, soname: soname(binary).filter(is_searched).filter(|&name| name != own) }
    }
}

fn soname<'a>(binary: &Binary<'a>) -> Option<&'a OsStr> {
    let (.., offset) = binary.dynamic_entries().find(|&(_, tag, _)| tag == object::elf::DT_SONAME)?;
    let name = CStr::from_bytes_until_nul(binary.section(".dynstr")?.data.get(offset as usize..)?).ok()?;
    Some(OsStr::from_bytes(name.to_bytes()))
}

fn require_distinct(inputs: &[Input], names: &[Names<'_>]) -> Result<(), Error> {
    let (mut by_inode, mut by_name) = (BTreeMap::new(), BTreeMap::new());
    for (Input { path, metadata, .. }, names) in inputs.iter().zip(names) {
        if let Some(earlier) = by_inode.insert((metadata.dev(), metadata.ino()), path) {
            return Err(Error::ListedTwice(earlier.clone(), path.clone()));
        }
        for name in [names.own].into_iter().chain(names.soname) {
            if let Some(earlier) = by_name.insert(name, path) {
                return Err(Error::NameClash { name: name.into(), files: [earlier.clone(), path.clone()] });
            }
        }
    }
    Ok(())
}

//! Adding tuned files to a directory: all of them, or none.

use std::ffi::OsStr;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use afterlink_elf::Binary;
use sha2::{Digest as _, Sha256};

use super::manifest::{
    CHECKSUMS, Entry, MANIFEST, Manifest, PROFILES, TREE, below, is_free_name, is_plain_and_absolute,
    profile_below,
};
use super::settings::Settings;
use super::state::State;
use super::stored_path::StoredPath;
use crate::fs::atomic_dir::OutputDirectory;
use crate::fs::atomic_file::{Destination, resolve_directory_of};
use crate::fs::digest::Digest;
use crate::fs::input::Input;
use crate::{Error, RewriteOptions};

/// The extensions of the debug files that may be written beside an output.
const COMPANIONS: [&str; 2] = ["debug", "dwp"];

/// The places of one file in the directory.
pub(crate) struct Places {
    /// The original's canonical path.
    pub original: PathBuf,
    pub tuned: Destination,
    pub profile: Destination,
    /// Its own name at the top, and then its soname. A name that two files want goes to neither.
    names: Vec<PathBuf>,
    wanted: Vec<PathBuf>,
    links: Vec<PathBuf>,
}

impl Places {
    /// Leaves the file with no name at the top.
    pub fn give_up_names(&mut self) {
        self.names.clear();
    }
}

/// A tuned directory that is being written. The files of earlier runs stay, unless they are replaced.
pub(crate) struct Writer {
    output: OutputDirectory,
    manifest: Manifest,
    replaced: Vec<Entry>,
}

impl Writer {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let output = OutputDirectory::check(path)?;
        let manifest = Manifest::read_if_present(path)?.unwrap_or_default();
        Ok(Self { output, manifest, replaced: Vec::new() })
    }

    /// Finds places for each of `files`, none of which replaces any of them.
    pub fn plan(&self, files: &[(&Input, &Binary<'_>)]) -> Result<Vec<Places>, Error> {
        let protected: Vec<_> = files.iter().map(|(input, _)| ("input", input.path.as_path())).collect();
        let wanted: Vec<_> = files.iter().map(|(input, binary)| wanted_names(input, binary)).collect();
        let originals: Vec<_> =
            files.iter().filter_map(|(input, _)| fs::canonicalize(&input.path).ok()).collect();
        let stays = |entry: &&Entry| {
            !originals.contains(&entry.original.0) && State::of(entry).is_ok_and(|state| !state.is_outdated())
        };
        let earlier: Vec<_> = self.manifest.files.iter().filter(stays).collect();
        let is_unique = |name: &PathBuf| {
            wanted.iter().flatten().filter(|&other| other == name).count() == 1
                && !earlier.iter().any(|entry| is_known_as(entry, name))
        };
        let mut all = Vec::new();
        for ((input, _), wanted) in files.iter().zip(&wanted) {
            let original = fs::canonicalize(&input.path).map_err(Error::reading(&input.path))?;
            let names: Vec<_> =
                wanted.iter().filter(|it| is_free_name(it) && is_unique(it)).cloned().collect();
            for name in &names {
                self.output.destination(name, &protected)?;
            }
            let named = resolve_directory_of(&input.path).map_err(Error::reading(&input.path))?;
            // A directory on the way may be a link too, which a new release moves.
            let given =
                std::path::absolute(&input.path).ok().filter(|it| *it != named && is_plain_and_absolute(it));
            let mut links: Vec<_> = std::iter::once(named).chain(given).collect();
            links.extend(wanted.iter().skip(1).map(|soname| original.with_file_name(soname)));
            links.retain(|link| *link != original && fs::canonicalize(link).is_ok_and(|to| to == original));
            let tuned = self.output.destination(below(TREE, &original), &protected)?;
            let profile = self.output.destination(profile_below(PROFILES, &original), &protected)?;
            all.push(Places { original, tuned, profile, names, wanted: wanted.clone(), links });
        }
        Ok(all)
    }

    /// The path by which to tell the user of a file.
    pub fn path_of(&self, places: &Places) -> PathBuf {
        places
            .names
            .first()
            .map_or_else(|| places.tuned.final_path().into(), |name| self.output.path_of(name))
    }

    /// Lists a file that has been written to its `places`. It succeeds the entry for `former`, if that is given.
    pub fn add(
        &mut self,
        input: &Input,
        places: &Places,
        options: &RewriteOptions,
        former: Option<&Path>,
    ) -> Result<(), Error> {
        let tuned = Input::open_any(places.tuned.absolute_path())?;
        self.output.fill(|| resemble_original(&tuned, input, &places.original))?;
        self.add_names(places)?;

        let is_replaced =
            |entry: &mut Entry| *entry.original == places.original || Some(&*entry.original) == former;
        let replaced: Vec<_> = self.manifest.files.extract_if(.., is_replaced).collect();
        let earlier = replaced.iter().flat_map(|entry| entry.former_paths.iter().chain([&entry.original]));
        let former_paths = earlier.filter(|path| path.0 != places.original).cloned().collect();
        self.replaced.extend(replaced);
        for other in &mut self.manifest.files {
            // Its other names are links to the first.
            if other.names.iter().any(|name| places.wanted.contains(&name.0)) {
                self.replaced.push(other.clone());
                other.names.clear();
            }
        }
        let stored = |paths: &[PathBuf]| paths.iter().cloned().map(StoredPath).collect();
        self.manifest.files.push(Entry {
            original: StoredPath(places.original.clone()),
            original_xxh3: Digest::of(input.bytes()),
            original_sha256: Sha256::digest(&**input.bytes())
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect(),
            tuned_xxh3: Digest::of(tuned.bytes()),
            links: stored(&places.links),
            former_paths,
            names: stored(&places.names),
            settings: Settings::of(options),
        });
        Ok(())
    }

    /// The first name is a hard link, so that a file that is run from the top sees its neighbours there as `$ORIGIN`.
    fn add_names(&self, places: &Places) -> Result<(), Error> {
        let (tuned, Some((own, others))) = (places.tuned.absolute_path(), places.names.split_first()) else {
            return Ok(());
        };
        self.output.hard_link(own, tuned)?;
        for extension in COMPANIONS {
            let companion = tuned.with_added_extension(extension);
            if let Some(name) = companion.file_name().filter(|_| companion.exists()) {
                self.output.hard_link(name.as_ref(), &companion)?;
            }
        }
        others.iter().try_for_each(|name| self.output.symbolic_link(name, own))
    }

    pub fn publish(self) -> Result<(), Error> {
        let Self { output, manifest, replaced } = self;
        output.destination(CHECKSUMS, &[])?.write(|out| write_checksums(out, &manifest))?;
        output.destination(MANIFEST, &[])?.write(|out| {
            serde_json::to_writer_pretty(&mut *out, &manifest)?;
            writeln!(out)
        })?;
        let directory = output.path_of("");
        output.publish()?;

        // What is no longer listed would go on hiding an update.
        let listed: Vec<PathBuf> = manifest.files.iter().flat_map(|entry| paths(entry, &directory)).collect();
        for path in replaced.iter().flat_map(|entry| paths(entry, &directory)) {
            if !listed.contains(&path) {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// All that `entry` may have in `directory`.
fn paths(entry: &Entry, directory: &Path) -> Vec<PathBuf> {
    let tuned = entry.tuned_path(directory);
    let mut paths = Vec::from(COMPANIONS.map(|extension| tuned.with_added_extension(extension)));
    paths.extend([tuned, entry.profile_path(directory)]);
    paths.extend(entry.names.iter().map(|name| directory.join(&**name)));
    paths
}

/// Whether the loader may look for the file of `entry` by `name`.
fn is_known_as(entry: &Entry, name: &Path) -> bool {
    let mut paths = entry.names.iter().chain(&entry.links).chain([&entry.original]);
    paths.any(|path| path.file_name() == Some(name.as_os_str()))
}

/// The name that the file was given by, and the one that the loader searches for, if that is another.
fn wanted_names(input: &Input, binary: &Binary<'_>) -> Vec<PathBuf> {
    let own = input.path.file_name().unwrap_or_default();
    let soname = binary.dynamic_names(object::elf::DT_SONAME).next().map(OsStr::from_bytes);
    // The loader does not search for a soname that is a path, and a link there could lie anywhere.
    let soname = soname.filter(|&name| name != own && Path::new(name).file_name() == Some(name));
    [own].into_iter().chain(soname).map(PathBuf::from).collect()
}

/// Gives `tuned` its original's owner, and the directories above it the owners and modes of the real ones. Whatever
/// copies the tree over `/` copies those too.
fn resemble_original(tuned: &Input, input: &Input, original: &Path) -> io::Result<()> {
    let give = |path: &Path, like: &Metadata| chown(path, Some(like.uid()), Some(like.gid())).is_ok();
    // A change of owner clears privileges. A file that has kept some has the right owner already.
    if (tuned.metadata.uid(), tuned.metadata.gid()) != (input.metadata.uid(), input.metadata.gid()) {
        give(&tuned.path, &input.metadata);
    }
    for (image, real) in tuned.path.ancestors().zip(original.ancestors()).skip(1) {
        let real = fs::metadata(real)?;
        // Another group must not get the right to write, and we must keep it.
        let withheld = if give(image, &real) || real.mode() & 0o002 != 0 { 0 } else { 0o020 };
        fs::set_permissions(image, Permissions::from_mode(real.mode() & 0o7777 & !withheld | 0o700))?;
    }
    Ok(())
}

/// `sha256sum` marks a line with a backslash if the name in it has escapes.
fn write_checksums(out: &mut impl Write, manifest: &Manifest) -> io::Result<()> {
    let paths = manifest
        .files
        .iter()
        .flat_map(|it| std::iter::once(&it.original).chain(&it.links).map(move |path| (it, path)));
    for (entry, path) in paths {
        let plain = path.as_os_str().as_bytes();
        let mut name = Vec::new();
        for &byte in plain {
            match byte {
                b'\\' | b'\n' | b'\r' => name.extend(byte.escape_ascii()),
                _ => name.push(byte),
            }
        }
        write!(out, "{}{}  ", if name == plain { "" } else { "\\" }, entry.original_sha256)?;
        out.write_all(&name)?;
        writeln!(out)?;
    }
    Ok(())
}

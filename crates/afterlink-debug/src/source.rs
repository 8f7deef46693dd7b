//! Finds a binary's debug information: in the file itself, or where debuggers look for a detached one.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use afterlink_elf::Binary;
use afterlink_elf::snapshot::Snapshot;

use crate::container::Container;
use crate::{Error, Loss};

pub(crate) const LINK_SECTION: &str = ".gnu_debuglink";
/// Names the file into which `dwz` has moved what several debug files share, and then gives its build id.
pub(crate) const SHARED_LINK_SECTION: &str = ".gnu_debugaltlink";
const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

/// The debug information of an input.
pub struct Source {
    pub(crate) container: Container,
    /// The file that holds it, if that is not the input.
    pub detached: Option<PathBuf>,
    /// The input's directory.
    pub(crate) directory: PathBuf,
    /// The package of split units that lies beside the input.
    pub(crate) package: Option<(PathBuf, Container)>,
}

/// The result of a search.
pub enum Found {
    /// The input never had debug information, or nothing tells of it.
    Nothing,
    /// The input links to a file that is not there.
    Missing(Loss),
    /// It can be read.
    Source(Box<Source>),
}

impl Source {
    /// Looks for the debug information of `binary`, which was read from `file` at `path`. Only a `named` debug
    /// file can cause an error.
    pub fn find(binary: &Binary, file: &Snapshot, path: &Path, named: Option<&Path>) -> Result<Found, Error> {
        let path = &path.canonicalize().unwrap_or_else(|_| path.into());
        let directory = path.parent().unwrap_or(path);
        let link = link(binary);
        let found = if let Some(named) = named {
            Some((open_detached(named, binary, link.map(|link| link.1))?, Some(named.to_owned())))
        } else if let Some(own) = Container::parse(file.clone()).ok().filter(has_dwarf) {
            Some((own, None))
        } else {
            let mut candidates = candidates(binary, directory, link.map(|link| link.0));
            candidates
                .find_map(|it| Some((open_detached(&it, binary, link.map(|link| link.1)).ok()?, Some(it))))
        };
        let Some((container, detached)) = found else {
            return Ok(
                link.map_or(Found::Nothing, |link| Found::Missing(Loss::Link(link.0.display().to_string())))
            );
        };
        let package = path.with_added_extension("dwp");
        let package = open(&package).ok().map(|container| (package, container));
        Ok(Found::Source(Box::new(Self { container, detached, directory: directory.into(), package })))
    }

    /// New contents for the link to the shared file, if the relative path in it does not hold from `directory`.
    pub(crate) fn shared_link_from(&self, directory: &Path) -> Option<Vec<u8>> {
        let link = self.container.contents(SHARED_LINK_SECTION).ok()?;
        let name = OsStr::from_bytes(CStr::from_bytes_until_nul(link).ok()?.to_bytes());
        let from = |directory: &Path| directory.join(name).canonicalize().ok();
        let shared = match &self.detached {
            Some(file) => from(file.canonicalize().ok()?.parent()?),
            None => from(&self.directory),
        }?;
        (from(directory).as_ref() != Some(&shared))
            .then(|| [shared.as_os_str().as_bytes(), &link[name.len()..]].concat())
    }

    /// The files beside the input that this reads, and that no output may replace.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.detached.iter().chain(self.package.iter().map(|it| &it.0)).map(PathBuf::as_path)
    }
}

fn has_dwarf(container: &Container) -> bool {
    [".debug_info", ".debug_frame"].iter().any(|name| container.section(name).is_some())
}

/// The file name and the checksum in the binary's link to its debug file.
fn link<'a>(binary: &Binary<'a>) -> Option<(&'a OsStr, u32)> {
    let (name, checksum) = binary.section(LINK_SECTION)?.data.split_last_chunk()?;
    Some((
        OsStr::from_bytes(CStr::from_bytes_until_nul(name).ok()?.to_bytes()),
        u32::from_le_bytes(*checksum),
    ))
}

/// The places that gdb tries, in its order.
fn candidates(binary: &Binary, directory: &Path, name: Option<&OsStr>) -> impl Iterator<Item = PathBuf> {
    let system = Path::new(SYSTEM_DIRECTORY);
    let by_id = binary.build_id().and_then(<[u8]>::split_first).map(|(first, rest)| {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        system.join(format!(".build-id/{first:02x}/{rest}.debug"))
    });
    let homes = [
        directory.to_owned(),
        directory.join(".debug"),
        system.join(directory.strip_prefix("/").unwrap_or(directory)),
    ];
    by_id.into_iter().chain(homes.into_iter().filter_map(move |home| Some(home.join(name?))))
}

pub(crate) fn open(path: &Path) -> io::Result<Container> {
    // Opening a pipe would block.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Container::parse(Snapshot::of(&File::open(path)?)?)
}

fn open_detached(path: &Path, binary: &Binary, checksum: Option<u32>) -> Result<Container, Error> {
    let container = open(path).map_err(|cause| Error::Unreadable { path: path.into(), cause })?;
    if !has_dwarf(&container) {
        return Err(Error::Empty(path.into()));
    }
    let has_section = |range: std::ops::Range<u64>| {
        container
            .sections
            .iter()
            .any(|it| (it.header.sh_addr, it.header.sh_size) == (range.start, range.end - range.start))
    };
    let fits = match (binary.build_id(), checksum) {
        (Some(id), _) => container.build_id.as_deref() == Some(id),
        (None, Some(checksum)) => crc32fast::hash(container.bytes()) == checksum,
        (None, None) => binary.code_sections().iter().all(|section| has_section(section.range())),
    };
    if fits { Ok(container) } else { Err(Error::OtherBuild(path.into())) }
}

//! Reads what `perf record` wrote.
//!
//! The file is read twice: first for the history of each address space, then for the samples. That needs
//! no sorting, and no memory for each sample.

mod file;
mod shares;

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use afterlink_elf::Binary;
use afterlink_elf::snapshot::Snapshot;
use perf_event_open_sys::bindings as abi;

use self::file::PerfFile;
pub use self::shares::{Spread, spread};
use crate::files::code_segments;
use crate::record::{FileId, Mapped};
use crate::spaces::{Spaces, Step};
use crate::{Error, Sampled};

/// perf keeps no more of a build id than this.
const MAX_BUILD_ID: usize = 20;

/// Whether a file that starts with `head` is perf.data. Eight bytes are enough to tell.
pub fn is_perf_data(head: &[u8]) -> bool {
    head.starts_with(file::MAGIC)
}

/// Reads the samples that the perf.data file at `path` has of `binary`, which was read from `binary_path`.
///
/// The binary is known by its build id. Where either side has none, it is known by its file name.
///
/// # Errors
/// If the file is damaged, or none of its samples is of this build of the binary.
pub fn read(path: &Path, binary: &Binary, binary_path: &Path) -> Result<Sampled, Error> {
    read_with(path, binary, binary_path, Recognition::ByBuildId)
}

/// How a binary is known among the files that were mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recognition {
    /// By its file name only where a build id is missing.
    ByBuildId,
    /// By its file name even if the build ids differ.
    AlsoByName,
}

/// Like [`read`], with a choice of how the binary is known.
pub fn read_with(
    path: &Path,
    binary: &Binary,
    binary_path: &Path,
    recognition: Recognition,
) -> Result<Sampled, Error> {
    let _phase = tracing::info_span!("read perf.data").entered();
    let bytes = File::open(path).and_then(|file| Snapshot::of(&file));
    let bytes = bytes.map_err(|cause| Error::Read { path: path.into(), cause })?;
    parse(&bytes, binary, binary_path, recognition)
        .map_err(|problem| Error::PerfData { path: path.into(), problem })
}

fn parse(
    bytes: &[u8],
    binary: &Binary,
    binary_path: &Path,
    recognition: Recognition,
) -> Result<Sampled, String> {
    let file = PerfFile::parse(bytes)?;
    let mut wanted = Wanted {
        build_id: binary.build_id(),
        paths: [binary_path.into(), binary_path.canonicalize().unwrap_or_default()],
        recognition,
        other_build: None,
    };
    let mut steps = Vec::new();
    file.for_each(|record, layout| {
        if let Some(notice) = layout.notice(record) {
            let bias = |mapped: &Mapped| wanted.is(mapped, &file).then(|| bias(binary, mapped)).flatten();
            steps.push((notice.time, Step::new(&notice, bias)));
        }
        Some(())
    })?;
    steps.sort_by_key(|&(time, _)| time);
    let mut spaces = Spaces::default();
    steps.into_iter().for_each(|(_, step)| spaces.add(step));

    let mut sampled = Sampled::default();
    file.for_each(|record, layout| {
        sampled.lost = sampled.lost.saturating_add(record.lost());
        if record.kind == abi::PERF_RECORD_SAMPLE {
            let sample = layout.sample(record.body)?;
            sampled.add(&sample, layout, spaces.placement(sample.pid, sample.time));
        }
        Some(())
    })?;
    let (name, total) = (binary_path.display(), sampled.total);
    match wanted.other_build {
        _ if sampled.matched > 0 => Ok(sampled),
        _ if total == 0 => Err("it holds no samples; record a longer run".into()),
        Some(id) => Err(format!(
            "it was recorded on another build of {name}, with build id {id}; give that build, or record again"
        )),
        None => Err(format!("none of its {total} samples is in {name}; record a run of that file")),
    }
}

/// The run-time address less the link-time address. Segments may share a page of the file, so a mapping belongs to
/// the one that it overlaps most.
fn bias(binary: &Binary, mapped: &Mapped) -> Option<u64> {
    let end = mapped.offset.saturating_add(mapped.size);
    let overlap =
        |offsets: &Range<u64>| end.min(offsets.end).saturating_sub(mapped.offset.max(offsets.start));
    let overlapping = code_segments(binary).filter(|(offsets, _)| overlap(offsets) > 0);
    let (offsets, address) = overlapping.max_by_key(|(offsets, _)| overlap(offsets))?;
    Some(mapped.start.wrapping_sub(mapped.offset).wrapping_add(offsets.start).wrapping_sub(address))
}

/// Recognises the binary among the mapped files.
struct Wanted<'a> {
    build_id: Option<&'a [u8]>,
    /// As it was given, and with links resolved.
    paths: [PathBuf; 2],
    recognition: Recognition,
    /// The build id, in hexadecimal, of a different file of the same name.
    other_build: Option<String>,
}

impl Wanted<'_> {
    fn is(&mut self, mapped: &Mapped, file: &PerfFile) -> bool {
        let name = Path::new(OsStr::from_bytes(mapped.file_path())).file_name();
        let has_name = name.is_some() && self.paths.iter().any(|path| path.file_name() == name);
        let recorded = match mapped.id {
            FileId::Build(id) if !id.is_empty() => Some(id),
            _ => file.build_ids.get(mapped.path).copied(),
        };
        let Some((own, recorded)) = self.build_id.zip(recorded) else { return has_name };
        let is_same =
            padded(own).eq(padded(recorded)) || has_name && self.recognition == Recognition::AlsoByName;
        if has_name && !is_same {
            self.other_build = Some(recorded.iter().map(|byte| format!("{byte:02x}")).collect());
        }
        is_same
    }
}

/// Old versions of perf fill a short build id with zeros.
fn padded(id: &[u8]) -> impl Iterator<Item = u8> {
    id.iter().copied().chain(std::iter::repeat(0)).take(MAX_BUILD_ID)
}

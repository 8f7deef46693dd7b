//! What a recording holds about every file that ran.

use std::path::{Path, PathBuf};
use std::time::Duration;

use afterlink_elf::Binary;
use afterlink_profile::samples::Events;

use crate::Sampled;
use crate::files::{self, FileTable, Identity};

/// Where the time of the sampled processes went.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// Every file with a sample or a traced path, most samples first.
    pub files: Vec<SampledFile>,
    /// The samples in user code. Some lie in no file, as those of generated code do.
    pub samples: u64,
    /// The samples in the kernel. Where it may not be sampled, the processor time that the others leave over.
    pub kernel_samples: u64,
    /// The records that the kernel dropped because they were not read in time.
    pub lost: u64,
    /// The processes of a tree that may not be sampled, such as another user's.
    pub processes_refused: usize,
    /// The processor time that one sample stands for.
    pub period: Duration,
}

/// The evidence about one file.
#[derive(Clone, Debug)]
pub struct SampledFile {
    /// Where the file was when it was mapped, with links resolved. For a process that sees other files than we
    /// do, this starts with `/proc/PID/root`.
    pub path: PathBuf,
    /// The samples that fell in it.
    pub samples: u64,
    identity: Identity,
    /// By offset in the file.
    events: Events,
}

impl Survey {
    /// The share of all time, the kernel's included, that this many samples are.
    pub fn share(&self, samples: u64) -> f64 {
        samples as f64 / (self.samples + self.kernel_samples).max(1) as f64
    }

    /// The evidence about `binary`, which was read from `path`.
    pub fn sampled(&self, binary: &Binary, path: &Path) -> Sampled {
        let mut sampled = Sampled { total: self.samples, lost: self.lost, ..Sampled::default() };
        for file in self.files.iter().filter(|file| file.is_at(path)) {
            sampled.events.merge(file.events(binary));
            sampled.matched += file.samples;
        }
        sampled
    }
}

impl SampledFile {
    /// Whether `path` leads to this file now. Its own does not, if it has been deleted or replaced.
    pub fn is_at(&self, path: &Path) -> bool {
        self.identity.is_at(path)
    }

    /// The evidence in link-time addresses, given the contents of the file.
    pub fn events(&self, binary: &Binary) -> Events {
        let address = |offset: u64| {
            let (offsets, start) =
                files::code_segments(binary).find(|(offsets, _)| offsets.contains(&offset))?;
            Some(start.wrapping_add(offset - offsets.start))
        };
        let mut events = Events::default();
        for (&offset, &count) in &self.events.samples {
            events.samples.extend(address(offset).map(|address| (address, count)));
        }
        for (&(first, last), &count) in &self.events.ranges {
            events.ranges.extend(address(first).zip(address(last)).map(|range| (range, count)));
        }
        for (&(from, to), &count) in &self.events.branches {
            *events.branches.entry((from.and_then(address), to.and_then(address))).or_default() += count;
        }
        events
    }
}

/// Deals out `events`, whose addresses are those of `table`, to their files.
pub(crate) fn by_file(events: Events, table: FileTable) -> Vec<SampledFile> {
    let new = |(path, identity)| SampledFile { path, samples: 0, identity, events: Events::default() };
    let mut files: Vec<_> = table.into_files().into_iter().map(new).collect();
    for (address, count) in events.samples {
        let (index, offset) = files::split(address);
        if let Some(file) = files.get_mut(index) {
            file.samples += count;
            file.events.samples.insert(offset, count);
        }
    }
    for ((first, last), count) in events.ranges {
        let ((index, first), (other, last)) = (files::split(first), files::split(last));
        if let Some(file) = files.get_mut(index).filter(|_| index == other) {
            file.events.ranges.insert((first, last), count);
        }
    }
    for ((from, to), count) in events.branches {
        let ends = [from, to].map(|end| end.map(files::split));
        let [source, target] = ends.map(|end| end.map(|(index, _)| index));
        for index in [source, target.filter(|_| target != source)].into_iter().flatten() {
            let [from, to] = ends.map(|end| end.filter(|it| it.0 == index).map(|(_, offset)| offset));
            if let Some(file) = files.get_mut(index) {
                *file.events.branches.entry((from, to)).or_default() += count;
            }
        }
    }
    files.retain(|file| !file.events.is_empty());
    files.sort_by(|left, right| right.samples.cmp(&left.samples).then_with(|| left.path.cmp(&right.path)));
    files
}

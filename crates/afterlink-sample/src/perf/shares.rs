//! How the samples of a perf.data file are spread over all the files that ran.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use afterlink_elf::snapshot::Snapshot;
use perf_event_open_sys::bindings as abi;
use rustc_hash::FxHashMap;

use super::file::PerfFile;
use crate::record::Mapped;
use crate::spaces::{Spaces, Step};

/// Each mapping is placed so that the bits above these give the number of its file.
const OFFSET_BITS: u32 = 40;

/// The samples of a recording, by where they fell.
#[derive(Clone, Debug, Default)]
pub struct Spread {
    /// Each file by the path that it had where it was recorded, most samples first.
    pub files: Vec<(PathBuf, u64)>,
    /// All samples in user code, those in no file too.
    pub samples: u64,
    /// The samples in the kernel.
    pub kernel_samples: u64,
}

/// The spread of the perf.data file at `path`. `None` if that cannot be read, for a reason that [`read`](super::read) gives.
pub fn spread(path: &Path) -> Option<Spread> {
    let bytes = Snapshot::of(&File::open(path).ok()?).ok()?;
    let file = PerfFile::parse(&bytes).ok()?;
    let (mut numbers, mut steps) = (FxHashMap::<PathBuf, u64>::default(), Vec::new());
    let mut bias = |mapped: &Mapped| {
        // perf calls anonymous memory `//anon`, and other memory that is of no file `[vdso]` and the like.
        let name = mapped.file_path();
        if !name.starts_with(b"/") || name.starts_with(b"//") {
            return None;
        }
        let next = numbers.len() as u64;
        let number = *numbers.entry(OsStr::from_bytes(name).into()).or_insert(next);
        Some(mapped.start.wrapping_sub(number << OFFSET_BITS))
    };
    let read = file.for_each(|record, layout| {
        steps.extend(layout.notice(record).map(|notice| (notice.time, Step::new(&notice, &mut bias))));
        Some(())
    });
    read.ok()?;
    steps.sort_by_key(|&(time, _)| time);
    let mut spaces = Spaces::default();
    steps.into_iter().for_each(|(_, step)| spaces.add(step));

    let (mut spread, mut counts) = (Spread::default(), FxHashMap::<u64, u64>::default());
    let read = file.for_each(|record, layout| {
        if record.kind == abi::PERF_RECORD_SAMPLE {
            let sample = layout.sample(record.body)?;
            // The kernel has the upper half of the address space.
            if sample.address.cast_signed() < 0 {
                spread.kernel_samples += 1;
                return Some(());
            }
            spread.samples += 1;
            if let Some(place) = spaces.placement(sample.pid, sample.time).translate(sample.address) {
                *counts.entry(place >> OFFSET_BITS).or_default() += 1;
            }
        }
        Some(())
    });
    read.ok()?;
    spread.files.extend(numbers.into_iter().filter_map(|(path, number)| Some((path, *counts.get(&number)?))));
    spread.files.sort_by_cached_key(|(path, samples)| (Reverse(*samples), path.clone()));
    Some(spread)
}

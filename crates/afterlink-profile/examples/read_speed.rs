//! Times the reading of a synthetic live file as large as Clang's.

use std::error::Error;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use afterlink_profile::live::{Layout, Record, SHARDS, STRIPE_SIZE};
use afterlink_profile::{BlockShape, EdgeCount, FunctionProfile, Profile};

const FUNCTIONS: u32 = 150_000;
const BRANCHES: u32 = 13;

/// A chain of `if`s, with a counter on the entry and on each body.
fn record(index: u32) -> Record {
    let address = u64::from(index) * 512;
    let block = |n| BlockShape { address: address + u64::from(n) * 16, size: 16, instructions: 4, hash: n };
    let mut edges = vec![EdgeCount { from: None, to: Some(0), count: 1 }];
    for test in (0..2 * BRANCHES).step_by(2) {
        let branch = [(test, test + 1, 1), (test, test + 2, 0), (test + 1, test + 2, 0)];
        edges.extend(branch.map(|(from, to, count)| EdgeCount { from: Some(from), to: Some(to), count }));
    }
    edges.push(EdgeCount { from: Some(2 * BRANCHES), to: None, count: 0 });
    let blocks = (0..=2 * BRANCHES).map(block).collect();
    Record::new(&FunctionProfile { address, blocks, edges, ..FunctionProfile::default() })
}

/// Lets three functions in twenty run, spread so that no page of counters is a hole.
fn make_file(path: &Path) -> Result<(), Box<dyn Error>> {
    let layout = Layout::new(Default::default(), 1, 0, (0..FUNCTIONS).map(record).collect(), 100_000);
    layout.create(path)?;
    let file = File::options().write(true).open(path)?;
    for function in (0..FUNCTIONS).filter(|function| function % 20 < 3) {
        let entry = layout.geometry().counts_position + Layout::counter_offset(function * (BRANCHES + 1));
        for shard in 0..SHARDS {
            file.write_all_at(&100u64.to_le_bytes(), entry + shard * STRIPE_SIZE)?;
        }
    }
    Ok(file.sync_all()?)
}

fn timed_read(path: &Path) -> Result<Profile, Box<dyn Error>> {
    let start = Instant::now();
    let profile = Profile::read(path)?;
    let (time, megabytes) = (start.elapsed(), fs::metadata(path)?.len() / 1_000_000);
    println!("{}: {megabytes} MB, {} functions in {time:.0?}", path.display(), profile.functions.len());
    Ok(profile)
}

fn main() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    let (live, stored) = (directory.path().join("live"), directory.path().join("stored"));
    make_file(&live)?;
    fs::write(&stored, timed_read(&live)?.to_bytes())?;
    timed_read(&stored).map(drop)
}

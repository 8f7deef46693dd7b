//! The live file, with the counts written by hand.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use afterlink_profile::live::{self, Layout, Record};
use afterlink_profile::{BlockShape, EdgeCount, FunctionProfile, IndirectCount, Profile};

const BASE: u64 = 0x40_0000;
const FUNCTIONS: u32 = 300;

/// An `if` without an `else`, which ran `taken` times through its body and `skipped` times past it.
fn function(index: u32, taken: u64, skipped: u64) -> FunctionProfile {
    // Descending, so that the reader has to sort.
    let address = BASE + u64::from(FUNCTIONS - index) * 64;
    let block = |index: u64| BlockShape { address: address + index * 8, size: 8, instructions: 2, hash: 1 };
    let edges = [
        (None, Some(0), taken + skipped),
        (Some(0), Some(1), taken),
        (Some(0), Some(2), skipped),
        (Some(1), Some(2), taken),
        (Some(2), None, taken + skipped),
    ];
    FunctionProfile {
        address,
        name: Some(format!("f{index}")),
        blocks: (0..3).map(block).collect(),
        edges: edges.map(|(from, to, count)| EdgeCount { from, to, count }).into(),
        indirect: Vec::new(),
        references: Vec::new(),
    }
}

/// Function `n` has the counters `2n` (taken) and `2n + 1` (skipped).
fn layout(binary: u128) -> Layout {
    let record = |index| {
        let mut shape = function(index, 0, 0);
        (shape.edges[1].count, shape.edges[2].count) = (1, 1);
        Record::new(&shape)
    };
    assert_eq!(record(0).counters(), 2);
    Layout::new(Default::default(), binary, BASE, (0..FUNCTIONS).map(record).collect(), 10)
}

struct LiveFile {
    path: PathBuf,
    geometry: live::Geometry,
    _directory: tempfile::TempDir,
}

impl LiveFile {
    fn new() -> LiveFile {
        let directory = tempfile::tempdir().unwrap();
        let (path, layout) = (directory.path().join("counts"), layout(7));
        layout.create(&path).unwrap();
        LiveFile { path, geometry: layout.geometry(), _directory: directory }
    }

    fn write(&self, offset: u64, word: u64) {
        let file = File::options().write(true).open(&self.path).unwrap();
        file.write_all_at(&word.to_le_bytes(), self.geometry.counts_position + offset).unwrap();
    }

    fn set_counter(&self, shard: u64, index: u32, count: u64) {
        self.write(Layout::counter_offset(index) + shard * live::STRIPE_SIZE, count);
    }

    fn set_entry(&self, shard: u64, slot: u64, indirect: IndirectCount) {
        let offset =
            self.geometry.counters_size + shard * self.geometry.table_size + slot * live::TABLE_ENTRY_SIZE;
        let target = indirect.target.map_or(live::FOREIGN_TARGET.into(), |target| target - BASE);
        self.write(offset, (indirect.site - BASE) << 32 | target);
        self.write(offset + 8, indirect.count);
    }

    fn functions(&self) -> Vec<FunctionProfile> {
        let profile = Profile::read(&self.path).unwrap();
        assert_eq!(profile, Profile::parse(&fs::read(&self.path).unwrap()).unwrap());
        assert_eq!(profile.binary, 7);
        profile.functions
    }
}

#[test]
fn a_new_file_is_reserved_and_empty() {
    let file = LiveFile::new();
    let metadata = fs::metadata(&file.path).unwrap();
    assert!(metadata.blocks() * 512 >= metadata.len());
    assert!(Profile::read(&file.path).unwrap().is_empty());
}

#[test]
fn shards_add_up_and_other_edges_are_derived() {
    let file = LiveFile::new();
    file.set_counter(0, 0, 3);
    file.set_counter(12, 0, 4);
    file.set_counter(5, 1, 10);
    file.set_counter(12, 2 * FUNCTIONS - 1, 1);
    assert_eq!(file.functions(), [function(FUNCTIONS - 1, 0, 1), function(0, 7, 10)]);
}

#[test]
fn a_site_keeps_its_eight_most_frequent_targets() {
    let file = LiveFile::new();
    file.set_counter(0, 2, 1);
    let mut expected = function(1, 1, 0);
    let site = expected.address + 23;
    let indirect = |target, count| IndirectCount { site, target, count };
    for count in 1..=10 {
        file.set_entry(3, count, indirect(Some(BASE + count), count));
    }
    file.set_entry(0, 0, indirect(None, 3));
    file.set_entry(12, 500, indirect(None, 3));
    file.set_entry(1, 0, IndirectCount { site: site + 1, target: None, count: 1 });
    expected.indirect.push(indirect(None, 6));
    expected.indirect.extend((4..=10).map(|count| indirect(Some(BASE + count), count)));
    assert_eq!(file.functions(), [expected]);
}

#[test]
fn only_what_follows_a_reset_is_counted() {
    let file = LiveFile::new();
    let call = |count| IndirectCount { site: function(0, 0, 0).address, target: None, count };
    for round in 1..=2 {
        file.set_counter(4, 0, round * 100);
        file.set_counter(4, 2, round * 100);
        file.set_entry(12, 9, call(round * 100));
        live::reset(&file.path).unwrap();
        assert_eq!(file.functions(), []);

        file.set_counter(4, 0, round * 100 + 5);
        file.set_entry(12, 9, call(round * 100 + 2));
        layout(7).create(&file.path).unwrap();
        assert_eq!(file.functions(), [FunctionProfile { indirect: vec![call(2)], ..function(0, 5, 0) }]);
    }
}

#[test]
fn other_files_are_neither_overwritten_nor_reset() {
    let file = LiveFile::new();
    let stored = Profile::default().to_bytes();
    for contents in [fs::read(&file.path).unwrap(), b"notes".to_vec(), stored.clone()] {
        fs::write(&file.path, &contents).unwrap();
        assert!(layout(8).create(&file.path).unwrap_err().to_string().contains("remove it"));
        assert!(fs::read(&file.path).unwrap() == contents);
    }
    assert!(live::reset(&file.path).unwrap_err().to_string().contains("not a live counter file"));
    assert_eq!(fs::read(&file.path).unwrap(), stored);
    assert!(layout(8).create(file.path.parent().unwrap()).is_err());
}

#[test]
fn an_empty_or_unfinished_file_is_completed() {
    let file = LiveFile::new();
    let whole = fs::read(&file.path).unwrap();
    for size in [0, live::HEADER_SIZE, whole.len() - 1] {
        fs::write(&file.path, &whole[..size]).unwrap();
        assert!(Profile::read(&file.path).is_err());
        layout(7).create(&file.path).unwrap();
        assert!(fs::read(&file.path).unwrap() == whole);
    }
}

#[test]
fn damage_to_the_description_is_refused() {
    let file = LiveFile::new();
    (0..FUNCTIONS).for_each(|index| file.set_counter(0, 2 * index, 1));
    let mut bytes = fs::read(&file.path).unwrap();
    for position in (0..live::HEADER_SIZE).chain((0..layout(7).description().len()).step_by(101)) {
        bytes[position] ^= 0x10;
        assert!(Profile::parse(&bytes).is_err(), "at {position}");
        bytes[position] ^= 0x10;
    }
    bytes.resize(bytes.len() * 2, 0);
    assert!(Profile::parse(&bytes).unwrap_err().to_string().contains("longer than its header says"));
}

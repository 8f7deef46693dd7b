//! The stored format: round trips, a fixed version-1 file, and damaged files.

use afterlink_profile::{
    BlockShape, EdgeCount, Error, FunctionProfile, IndirectCount, Profile, Reference, Referent,
};
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use xxhash_rust::xxh3::xxh3_64;

const GOLDEN: &[u8] = include_bytes!("version-1.profile");
const VERSION_POSITION: usize = 8;
const FUNCTIONS_POSITION: usize = 29;

fn golden() -> Profile {
    let block = |address, size, instructions, hash| BlockShape { address, size, instructions, hash };
    let edge = |from, to, count| EdgeCount { from, to, count };
    let dispatch = FunctionProfile {
        address: 0x40_1000,
        name: Some("dispatch".into()),
        blocks: vec![
            block(0x40_1000, 12, 3, 0xdead_beef),
            block(0x40_100c, 300, 70, 7),
            block(0x9000, 0, 0, 0),
        ],
        edges: vec![
            edge(None, Some(0), 1000),
            edge(Some(0), Some(2), 1000),
            edge(Some(2), Some(1), 1000),
            edge(Some(1), None, 0),
            edge(Some(1), None, u64::MAX),
        ],
        indirect: vec![
            IndirectCount { site: 0x40_1010, target: None, count: 1 },
            IndirectCount { site: 0x40_1010, target: Some(0x40_0800), count: 999 },
        ],
        references: vec![
            Reference { site: 0x40_1004, to: Referent::Name(0x1234_5678) },
            Reference { site: 0x40_100c, to: Referent::Code(0x40_0800) },
            Reference { site: 0x40_1010, to: Referent::Computed },
        ],
    };
    let unnamed = FunctionProfile { address: 0x40_2000, ..FunctionProfile::default() };
    Profile {
        binary: 0x0011_2233_4455_6677_8899_aabb_ccdd_eeff,
        processor: Default::default(),
        is_estimate: true,
        functions: vec![dispatch, unnamed],
    }
}

/// The golden file after `edit`, with a checksum that fits, so that the decoder sees the damage.
fn edited(edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = GOLDEN[..GOLDEN.len() - 8].to_vec();
    edit(&mut bytes);
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

fn refusal(bytes: &[u8]) -> String {
    Profile::parse(bytes).unwrap_err().to_string()
}

#[test]
fn version_1_stays_the_same() {
    assert_eq!(Profile::parse(GOLDEN).unwrap(), golden());
    assert_eq!(golden().to_bytes(), GOLDEN);
}

#[test]
fn every_truncation_and_flipped_bit_is_refused() {
    for position in 0..GOLDEN.len() {
        assert!(Profile::parse(&GOLDEN[..position]).is_err());
        for bit in 0..8 {
            let mut bytes = GOLDEN.to_vec();
            bytes[position] ^= 1 << bit;
            assert!(Profile::parse(&bytes).is_err());
        }
    }
}

#[test]
fn refusals_name_their_cause() {
    assert!(refusal(b"").contains("empty file"));
    assert!(refusal(b"\x7fELF").contains("not an afterlink profile"));
    assert!(refusal(&edited(|bytes| bytes[VERSION_POSITION] = 3)).contains("version 3"));
    assert!(refusal(&edited(|bytes| bytes.push(0))).contains("bytes follow"));
    assert!(refusal(&edited(|bytes| bytes[FUNCTIONS_POSITION] = 100)).contains("longer than the file"));
    let huge_list = edited(|bytes| bytes[FUNCTIONS_POSITION..][..4].fill(0xff));
    assert!(refusal(&huge_list).contains("more than 2097152 functions"));

    let contradiction = |edit: fn(&mut Vec<FunctionProfile>)| {
        let mut profile = golden();
        edit(&mut profile.functions);
        refusal(&profile.to_bytes())
    };
    assert!(contradiction(|functions| functions.reverse()).contains("out of order"));
    assert!(contradiction(|functions| functions[0].edges[0].to = Some(3)).contains("does not exist"));
    assert!(contradiction(|functions| functions[0].blocks[0].address = u64::MAX).contains("beyond all"));
}

#[test]
fn reading_names_the_file_and_refuses_an_oversized_one() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, GOLDEN).unwrap();
    assert_eq!(Profile::read(file.path()).unwrap(), golden());
    file.as_file().set_len(1 << 33).unwrap();
    let Err(Error::File { path, cause }) = Profile::read(file.path()) else { panic!("it was read") };
    assert_eq!(path, file.path());
    assert!(matches!(*cause, Error::TooLarge { .. }), "{cause}");
}

fn any_function() -> impl Strategy<Value = FunctionProfile> {
    let block = (0..u64::MAX - (1 << 32), any::<[u32; 3]>())
        .prop_map(|(address, [size, instructions, hash])| BlockShape { address, size, instructions, hash });
    let edge = (option::of(0..3u32), option::of(0..3u32), any::<u64>())
        .prop_map(|(from, to, count)| EdgeCount { from, to, count });
    let indirect = any::<(u64, Option<u64>, u64)>().prop_map(|(site, target, count)| IndirectCount {
        site,
        target,
        count,
    });
    let referent = prop_oneof![
        any::<u64>().prop_map(Referent::Code),
        any::<u32>().prop_map(Referent::Name),
        Just(Referent::Computed)
    ];
    let reference = (any::<u64>(), referent).prop_map(|(site, to)| Reference { site, to });
    (any::<Option<String>>(), vec(block, 3..6), vec(edge, 0..6), vec(indirect, 0..4), vec(reference, 0..4))
        .prop_map(|(name, blocks, edges, indirect, references)| FunctionProfile {
            address: 0,
            name,
            blocks,
            edges,
            indirect,
            references,
        })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn any_profile_survives_a_round_trip(binary: u128, functions in btree_map(any::<u64>(), any_function(), 0..4)) {
        let functions = functions.into_iter().map(|(address, function)| FunctionProfile { address, ..function });
        let profile = Profile { binary, processor: Default::default(), is_estimate: binary % 2 == 1, functions: functions.collect() };
        prop_assert_eq!(Profile::parse(&profile.to_bytes())?, profile);
    }

    #[test]
    fn whatever_parses_is_sound(changes in vec((FUNCTIONS_POSITION..GOLDEN.len() - 8, any::<u8>()), 1..4)) {
        let bytes = edited(|bytes| changes.iter().for_each(|&(position, byte)| bytes[position] = byte));
        if let Ok(mut profile) = Profile::parse(&bytes) {
            profile.merge(golden())?;
            for function in &profile.functions {
                let mut ends = function.edges.iter().flat_map(|edge| [edge.from, edge.to]).flatten();
                prop_assert!(ends.all(|block| (block as usize) < function.blocks.len()));
            }
        }
    }
}

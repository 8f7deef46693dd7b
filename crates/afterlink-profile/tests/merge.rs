//! Merging profiles, also where they divide a function differently.

use afterlink_profile::{BlockShape, EdgeCount, Error, FunctionProfile, IndirectCount, Profile};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn block(address: u64, size: u32) -> BlockShape {
    BlockShape { address, size, instructions: size, hash: size }
}

fn edge(from: Option<u32>, to: Option<u32>, count: u64) -> EdgeCount {
    EdgeCount { from, to, count }
}

fn profile(address: u64, blocks: Vec<BlockShape>, edges: Vec<EdgeCount>) -> Profile {
    Profile {
        binary: 1,
        processor: Default::default(),
        is_estimate: false,
        functions: vec![FunctionProfile { address, blocks, edges, ..Default::default() }],
    }
}

fn merged(mut first: Profile, second: Profile) -> Profile {
    first.merge(second).unwrap();
    first
}

#[test]
fn equal_shapes_keep_their_edges_and_saturate() {
    let with = |a, b| profile(16, vec![block(16, 4)], vec![edge(Some(0), None, a), edge(Some(0), None, b)]);
    assert_eq!(merged(with(1, u64::MAX), with(2, 3)), with(3, u64::MAX));
}

#[test]
fn functions_and_targets_are_united_in_order() {
    let with = |address, targets: &[(u64, u64)]| {
        let mut profile = profile(address, vec![], vec![]);
        let count = |&(target, count)| IndirectCount { site: address, target: Some(target), count };
        profile.functions[0].indirect = targets.iter().map(count).collect();
        profile
    };
    let sum = merged(merged(with(32, &[(7, 1), (5, 2)]), with(16, &[])), with(32, &[(7, 4)]));
    assert_eq!(sum.functions, [with(16, &[]).functions, with(32, &[(5, 2), (7, 5)]).functions].concat());
}

#[test]
fn a_block_is_cut_where_the_other_profile_has_a_boundary() {
    let stripped = profile(16, vec![block(16, 10)], vec![edge(None, Some(0), 5), edge(Some(0), None, 5)]);
    let divided = |first, second| {
        let entries = [edge(None, Some(0), first), edge(None, Some(1), second)];
        let rest = [edge(Some(0), Some(1), first), edge(Some(1), None, first + second)];
        profile(16, vec![block(16, 4), block(20, 6)], [entries, rest].concat())
    };
    assert_eq!(merged(stripped, divided(1, 2)), divided(6, 2));
}

#[test]
fn another_binary_is_refused() {
    let mut first = profile(16, vec![], vec![]);
    let second = Profile { binary: 2, ..profile(32, vec![], vec![]) };
    assert!(matches!(first.merge(second), Err(Error::DifferentBinaries(1, 2))));
    assert_eq!(first, profile(16, vec![], vec![]));
}

/// Small enough that blocks often coincide and overlap.
fn any_profile() -> impl Strategy<Value = Profile> {
    let shape = (0..8u64, 0..5u32, 1..3u32)
        .prop_map(|(address, size, hash)| BlockShape { hash, ..block(address, size) });
    let count = prop_oneof![9 => 0..100u64, 1 => Just(u64::MAX - 50)];
    let edges =
        vec((option::of(0..3u32), option::of(0..3u32), count).prop_map(|(a, b, n)| edge(a, b, n)), 0..6);
    (0..2u64, vec(shape, 3), edges, option::of("[ab]")).prop_map(|(address, blocks, edges, name)| {
        let mut profile = profile(address, blocks, edges);
        profile.functions[0].name = name;
        profile
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn order_and_grouping_do_not_matter(a in any_profile(), b in any_profile(), c in any_profile()) {
        let sum = |order: [&Profile; 4]| order.into_iter().cloned().reduce(merged).unwrap();
        let expected = sum([&a, &a, &b, &c]);
        prop_assert_eq!(&sum([&c, &a, &b, &a]), &expected);
        prop_assert_eq!(&sum([&b, &c, &a, &a]), &expected);
        prop_assert_eq!(&merged(merged(a.clone(), b), merged(c, a)), &expected);
    }
}

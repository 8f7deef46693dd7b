use afterlink_flow::infer::Costs;
use afterlink_flow::upkeep::{Profile, Records};
use afterlink_flow::{Cfg, Flow};
use fastrand::Rng;

use crate::{for_seeds, random_cfg};

#[test]
fn a_shared_landing_pad_and_a_tail_call_leave_the_right_fall_throughs() {
    // Blocks 0 and 1 may throw to 4. Block 2 makes a conditional tail call, drawn as block 5.
    let cfg = Cfg::from_lists(&[0], &[vec![1, 4], vec![2, 4], vec![3, 5], vec![], vec![], vec![]]);
    let mut records = Records::new(&cfg);
    assert!(records.add_entry(0, 100) && records.add_block(4, 10) && records.add_branch(2, 5, 25, Some(1)));
    let profile = records.finish(|edge| cfg.target(edge) != 5, &Costs::COUNTERS);
    assert_eq!(profile.flow().blocks[0], 100);
    assert_eq!(profile.flow().blocks[2..], [90, 65, 10, 25]);
}

fn switch_profile(cfg: &Cfg, mispredictions: Option<u64>) -> Profile {
    let mut records = Records::new(cfg);
    records.add_branch(0, 1, 10, mispredictions);
    records.add_branch(0, 2, 3, Some(0));
    records.add_branch(0, 2, 4, Some(9));
    records.finish(|_| false, &Costs::COUNTERS)
}

fn switch() -> Cfg {
    Cfg::from_lists(&[0], &[vec![1, 2, 3], vec![], vec![], vec![]])
}

#[test]
fn slots_with_one_target_share_its_count() {
    let cfg = switch();
    let slots = switch_profile(&cfg, Some(2)).jump_table_counts(&cfg, &[0], &[1, 2, 1, 3, 1, 99]);
    let slots: Vec<_> = slots.iter().map(|slot| (slot.count, slot.mispredictions)).collect();
    assert_eq!(slots, [(4, 1), (7, 7), (3, 1), (0, 0), (3, 0), (0, 0)]);
}

#[test]
fn merging_adds_up_and_clearing_empties() {
    let cfg = switch();
    let mut profile = switch_profile(&cfg, Some(2));
    profile.merge(&cfg, &Profile::from_flow(&cfg, Flow::zero(&cfg)).unwrap()).unwrap();
    assert_eq!(profile, switch_profile(&cfg, Some(2)));
    profile.merge(&cfg, &switch_profile(&cfg, None)).unwrap();
    assert_eq!(profile.flow().blocks, [34, 20, 14, 0]);
    assert_eq!([0, 1, 2].map(|edge| profile.mispredictions(edge)), [None, Some(14), Some(0)]);

    let other = Cfg::from_lists(&[0], &[[0]]);
    assert!(profile.merge(&cfg, &Records::new(&other).finish(|_| true, &Costs::COUNTERS)).is_err());
    profile.clear();
    assert_eq!((profile.flow(), profile.mispredictions(1)), (&Flow::zero(&cfg), Some(0)));
}

fn random_records<'a>(cfg: &'a Cfg, rng: &mut Rng) -> Records<'a> {
    let mut records = Records::new(cfg);
    let limit = if rng.bool() { 100 } else { u64::MAX };
    records.add_entry(0, rng.u64(..limit));
    for edge in cfg.edges() {
        if rng.bool() {
            records.add_branch(cfg.source(edge), cfg.target(edge), rng.u64(..limit), Some(rng.u64(..limit)));
        }
    }
    records
}

#[test]
fn flow_stays_conserved_and_a_misfit_costs_only_itself() {
    for_seeds(500, |rng| {
        let cfg = random_cfg(rng, 12);
        let finish = |records: Records| records.finish(|edge| edge % 2 == 0, &Costs::COUNTERS);
        let records = random_records(&cfg, rng);
        let mut spoiled = records.clone();
        assert!(!spoiled.add_branch(0, 12, 5, None) && !spoiled.add_branch(12, 0, 5, None));
        assert!(!spoiled.add_entry(12, 5) && !spoiled.add_block(12, 5));
        assert_eq!(spoiled.rejected(), 4);
        let mut profile = finish(records);
        assert_eq!(profile, finish(spoiled));
        profile.merge(&cfg, &finish(random_records(&cfg, rng))).unwrap();
        assert_eq!(profile.flow().check(&cfg), Ok(()));
        assert!(
            cfg.edges().all(|edge| profile.mispredictions(edge) <= Some(profile.flow().edges[edge as usize]))
        );
    });
}

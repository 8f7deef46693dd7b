//! Infers counts from samples and paths, for a function of this very program.

use std::arch::global_asm;

use afterlink_analysis::Program;
use afterlink_elf::Binary;
use afterlink_profile::samples::Events;
use afterlink_profile::{FunctionProfile, attach};

// Two tests in a row: the first has two long sides of equal cost, the second two short ones.
// Then a function with 200 forward branches.
global_asm!(
    ".globl events_choose; .type events_choose, @function",
    "events_choose: .cfi_startproc",
    "cmp edi, esi; jl 2f",
    ".fill 20, 2, 0xc001; jmp 3f",
    "2: .fill 21, 2, 0xc001",
    "3: cmp edx, ecx; jl 4f",
    "ret",
    "4: add eax, eax; ret",
    ".cfi_endproc",
    ".globl events_ladder; .type events_ladder, @function",
    "events_ladder: .cfi_startproc",
    ".rept 200",
    "cmp edi, esi; jl 5f; add eax, eax; add eax, eax; 5:",
    ".endr",
    "ret",
    ".cfi_endproc",
);

unsafe extern "C" {
    fn events_choose();
    fn events_ladder();
}

/// The offsets of the blocks of `events_choose`.
const LEFT: u64 = 4;
const RIGHT: u64 = 46;
const JOIN: u64 = 88;
const RETURN: u64 = 92;
const DETOUR: u64 = 93;
/// The size of one step of `events_ladder`, and the offset of the part that its branch skips.
const STEP: u64 = 8;
const SKIPPED: u64 = 4;

/// The profile of the function `name`, from the events that `fill` makes of its address.
fn infer(name: &str, fill: impl FnOnce(&mut Events, u64)) -> Option<FunctionProfile> {
    std::hint::black_box([events_choose, events_ladder]);
    let bytes = std::fs::read(std::env::current_exe().unwrap()).unwrap();
    let binary = Binary::parse(&bytes).unwrap();
    let address = binary.symbols.iter().find(|it| it.name == name.as_bytes()).unwrap().address;
    let mut events = Events::default();
    fill(&mut events, address);
    let program = Program::scan(&binary);
    let profile = events.into_profile(&program).functions.pop()?;

    let extent = &program.functions[program.function_at(address).unwrap()];
    let function = afterlink_analysis::Function::recover(&program, extent).unwrap();
    let cfg = function.cfg();
    let flow = attach::conserved(&cfg, &attach::measured(&function, &cfg, &[&profile])).unwrap();
    let is_close =
        |(&conserved, edge): (&u64, &afterlink_profile::EdgeCount)| conserved.abs_diff(edge.count) <= 8;
    assert!(flow.edges.iter().zip(&profile.edges).all(is_close), "the counts must balance but for rounding");
    Some(profile)
}

fn from_samples(samples: &[(u64, u64)]) -> Option<FunctionProfile> {
    infer("events_choose", |events, start| {
        events.samples.extend(samples.iter().map(|(at, n)| (start + at, *n)))
    })
}

/// How often the block at `offset` runs in one call.
fn share(profile: &FunctionProfile, offset: u64) -> f64 {
    let count = |offset| {
        let is_there = |to: u32| profile.blocks[to as usize].address == profile.address + offset;
        profile.edges.iter().filter(|it| it.to.is_some_and(is_there)).map(|it| it.count as f64).sum::<f64>()
    };
    count(offset) / count(0)
}

#[test]
fn samples_show_which_side_runs() {
    let profile = from_samples(&[(0, 320), (LEFT, 20), (RIGHT, 250), (JOIN, 30), (RETURN, 10)]).unwrap();
    assert!((0.8..0.97).contains(&share(&profile, RIGHT)), "{profile:?}");
    assert!(share(&profile, DETOUR) < 0.2);
}

#[test]
fn a_block_without_samples_is_unknown_and_not_cold() {
    let profile = from_samples(&[(0, 2), (RIGHT, 2)]).unwrap();
    assert!(share(&profile, RIGHT) > share(&profile, LEFT) && share(&profile, LEFT) > 0.0);
    assert!(share(&profile, DETOUR) > 0.1);
    assert!(share(&profile, RETURN) > share(&profile, DETOUR), "the compiler's order must stand");
}

#[test]
fn evidence_that_misses_much_of_the_run_gives_no_profile() {
    assert_eq!(from_samples(&[(0, 1), (RIGHT, 1), (JOIN, 1)]), None);
    assert_eq!(from_samples(&[]), None);
}

#[test]
fn samples_leave_well_ordered_code_alone() {
    let ladder = |skipped_samples| {
        infer("events_ladder", |events, start| {
            for step in (0..200).map(|index| start + index * STEP) {
                events.samples.extend([(step, 50), (step + SKIPPED, skipped_samples)]);
            }
        })
    };
    assert!(ladder(50).is_none());
    assert!(ladder(2).is_some());
}

#[test]
fn pieces_of_paths_are_joined_up() {
    let profile = infer("events_choose", |events, start| {
        events.branches.extend([((None, Some(start)), 90), ((Some(start + 2), Some(start + RIGHT)), 100)]);
        events.ranges.insert((start + RIGHT, start + RETURN), 80);
        // Neither of these can have happened.
        events.ranges.insert((start, start + JOIN), 500);
        events.branches.insert((Some(start + 1), Some(start + DETOUR)), 500);
    })
    .unwrap();
    assert_eq!([LEFT, RIGHT, RETURN, DETOUR].map(|offset| share(&profile, offset)), [0.0, 1.0, 1.0, 0.0]);
}

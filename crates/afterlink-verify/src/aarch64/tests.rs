//! Runs random instructions on the symbolic machine and under QEMU, and compares the results.

use std::collections::HashMap;
use std::fs::{self, File};
use std::mem::discriminant;
use std::ops::Range;
use std::process::Command;

use afterlink_needs::needs;
use fastrand::Rng;

use super::decode::Code;
use super::form::Form;
use super::processor::Decoded;
use super::registers::{FLAGS, GENERAL, N, SP, V};
use super::semantics::execute;
use crate::processor::{Control, members};
use crate::symbolic::{Constant, Event, Image, Machine, Side};

/// Where `stepper.c` has the instruction, and the memory that it may use.
const CODE: u64 = 0x10_0000_0800;
const DATA: Range<u64> = 0x20_0000_0000..0x20_0000_1000;

/// The general registers, then the flags, each at its number.
type State = [u64; V + 1];

struct Outcome {
    state: State,
    next: u64,
    data_hash: u64,
}

fn initial_data() -> Vec<u8> {
    let words = 1..=(DATA.end - DATA.start) / 8;
    words.flat_map(|number| number.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes()).collect()
}

/// All of it is constant, so that loads yield numbers.
struct Memory(Vec<u8>);

impl Image for Memory {
    fn is_fixed(&self) -> bool {
        true
    }

    fn constant(&self, address: u64, size: u8) -> Option<Constant> {
        let bytes = self.0.get(address.wrapping_sub(DATA.start) as usize..)?.get(..size.into())?;
        Some(Constant::Number(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))))
    }

    fn is_read_only(&self, _: Range<u64>) -> bool {
        false
    }

    fn is_linker_slot(&self, _: u64) -> bool {
        true
    }

    fn is_counter(&self, _: u64) -> bool {
        false
    }
}

/// A pointer to the data, a small index, a value at which a carry or a sign changes, or any value.
fn random_state(random: &mut Rng) -> State {
    std::array::from_fn(|part| match random.u32(..8) {
        _ if part >= N => random.u64(..2),
        kind if kind < 3 || part == SP => DATA.start + 0x600 + 16 * random.u64(..64),
        3 => random.u64(..16),
        4 | 5 => (1u64 << [0, 7, 8, 15, 16, 31, 32, 63][random.usize(..8)]).wrapping_sub(random.u64(..3)),
        _ => random.u64(..),
    })
}

/// The classes of the encoding are equally likely, however few words each has.
fn random_code(random: &mut Rng) -> Code {
    // The fixed bits of each class, and their values.
    const CLASSES: [(u32, u32); 20] = [
        (0x1c00_0000, 0x1000_0000),
        (0x1c00_0000, 0x1000_0000),
        (0x1e00_0000, 0x0a00_0000),
        (0x1e00_0000, 0x0a00_0000),
        (0x1f00_0000, 0x1b00_0000),
        (0x1f20_0000, 0x1a00_0000),
        (0x1fe0_f000, 0x1a00_0000),
        (0x3ffe_e000, 0x1ac0_0000),
        (0x1c00_0000, 0x1400_0000),
        (0xff00_0010, 0x5400_0000),
        (0xff9f_fc1f, 0xd61f_0000),
        (0xffff_f81f, 0xd503_201f),
        (0x0a00_0000, 0x0800_0000),
        (0x3a00_0000, 0x3800_0000),
        (0x3b3f_0000, 0x3900_0000),
        (0x0e00_0000, 0x0e00_0000),
        (0x7f20_0000, 0x1e20_0000),
        (0x7f20_dc00, 0x1e20_0000),
        (0xbfe0_8400, 0x0e00_0400),
        (0x1e00_0000, 0x0400_0000),
    ];
    loop {
        let (fixed, value) = CLASSES[random.usize(..CLASSES.len())];
        let code = Code(random.u32(..) & !fixed | value);
        let decoded = Decoded::new(code, CODE);
        // These could change the stepper itself, wait, or never end.
        let is_system = code.0 >> 24 == 0xd5 && code.hint().is_none_or(|hint| (1..=5).contains(&hint));
        if decoded.is_valid
            && !is_system
            && decoded.control != Control::System
            && decoded.control.direct_target() != Some(CODE)
        {
            return code;
        }
    }
}

fn emulate(cases: &[(Code, State)]) -> Vec<Outcome> {
    let directory = tempfile::tempdir().unwrap();
    let [source, stepper, input] = ["stepper.c", "stepper", "input"].map(|name| directory.path().join(name));
    fs::write(&source, include_str!("stepper.c")).unwrap();
    let mut compiler = Command::new("aarch64-linux-gnu-gcc");
    assert!(
        compiler.args(["-O2", "-static", "-w", "-o"]).args([&stepper, &source]).status().unwrap().success()
    );
    let mut words = Vec::new();
    for (code, state) in cases {
        words.extend(&state[..N]);
        words.extend([state[N..].iter().fold(0, |flags, flag| flags << 1 | flag), code.0.into(), 0]);
    }
    fs::write(&input, Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()))).unwrap();
    let mut emulator = Command::new("qemu-aarch64-static");
    emulator.args(["-cpu", "max,pauth-impdef=on,sve256=on,sme=off"]).arg(stepper);
    let output = emulator.stdin(File::open(input).unwrap()).output().unwrap();
    let words: Vec<u64> = output.stdout.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
    assert_eq!(words.len(), cases.len() * (N + 3), "{}", String::from_utf8_lossy(&output.stderr));
    let outcomes = words.chunks(N + 3).map(|it| Outcome {
        state: std::array::from_fn(|part| if part < N { it[part] } else { it[N] >> (V - part) & 1 }),
        next: it[N + 1],
        data_hash: it[N + 2],
    });
    outcomes.collect()
}

/// Checks whatever the symbolic machine knows as a number. Returns whether that was all.
fn compare(machine: &mut Machine, code: Code, state: &State, outcome: &Outcome) -> bool {
    machine.reset(SP, 0);
    machine.side = Side::Copy;
    for (part, &value) in state.iter().enumerate() {
        let value = machine.terms.constant(value);
        machine.set(part, value);
    }
    let result = execute(code, CODE, machine).and_then(|term| machine.terms.as_constant(term));
    let next = match (Decoded::new(code, CODE).control, result) {
        (Control::Branch(target), Some(1)) => Some(target),
        (Control::Jump(_) | Control::Call(_) | Control::Return(_), target) => target,
        _ => Some(CODE + 4),
    };
    // A jump ignores the top byte of its target.
    assert!(next.is_none_or(|next| next << 8 == outcome.next << 8), "{code:x?} goes to {:#x}", outcome.next);
    let mut is_known = next.is_some();
    for (part, &expected) in outcome.state.iter().enumerate() {
        let value = machine.terms.as_constant(machine.get(part));
        assert!(value.is_none_or(|it| it == expected), "{code:x?}: {value:x?} in {part}, not {expected:#x}");
        is_known &= value.is_some();
    }
    let mut data = initial_data();
    for &(event, _) in &machine.offered {
        let Event::Store { address, size, value } = event else { return false };
        let numbers = machine.terms.as_constant(address).zip(machine.terms.as_constant(value));
        let Some((address, value)) = numbers.filter(|it| DATA.contains(&it.0)) else { return false };
        data[(address - DATA.start) as usize..][..size.into()]
            .copy_from_slice(&value.to_le_bytes()[..size.into()]);
    }
    let words = data.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
    let hash = words.fold(0, |hash: u64, word| hash.wrapping_mul(31).wrapping_add(word));
    assert_eq!(hash, outcome.data_hash, "{code:x?} stores something else");
    is_known
}

/// Each instruction runs twice, in states that agree only in what it is said to read.
#[test]
#[needs("qemu-aarch64-static", "aarch64-linux-gnu-gcc")]
fn instructions_do_what_the_emulator_does() {
    let (mut random, mut cases) = (Rng::with_seed(1), Vec::new());
    for _ in 0..20_000 {
        let (code, first, mut second) =
            (random_code(&mut random), random_state(&mut random), random_state(&mut random));
        members(code.form().usage().reads & (GENERAL | FLAGS)).for_each(|part| second[part] = first[part]);
        cases.extend([(code, first), (code, second)]);
    }
    let (outcomes, memory) = (emulate(&cases), Memory(initial_data()));
    let (mut machine, mut proved) = (Machine::new(&memory), HashMap::new());
    for ([(code, first), (_, second)], [one, other]) in cases.as_chunks().0.iter().zip(outcomes.as_chunks().0)
    {
        assert_eq!((one.next, one.data_hash), (other.next, other.data_hash), "{code:x?} reads more");
        // It is unallocated, or its address is bad.
        if one.next == CODE {
            continue;
        }
        let usage = code.form().usage();
        for part in members(GENERAL | FLAGS) {
            let is_kept = (one.state[part], other.state[part]) == (first[part], second[part]);
            let is_set = one.state[part] == other.state[part];
            assert!(is_kept || usage.may_write & 1 << part != 0, "{code:x?} writes {part}");
            assert!(
                is_set || is_kept && usage.overwrites & 1 << part == 0,
                "{code:x?}: {part} depends on more"
            );
        }
        let is_known = compare(&mut machine, *code, first, one);
        if is_known || matches!(code.form(), Form::Opaque(_)) {
            *proved.entry(discriminant(&code.form())).or_insert(0) += 1;
        }
    }
    // Every form but those that stop.
    assert!(proved.len() == 10 && proved.values().all(|&count| count >= 20), "{proved:?}");
}

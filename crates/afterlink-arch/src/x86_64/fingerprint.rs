//! What identifies an instruction from one build to the next.
//!
//! Stored profiles depend on the number of each mnemonic. So the numbers are ours: a mnemonic's number is its
//! position in `mnemonics.txt`, which must never change. One that the list lacks is numbered by a hash of its name.

use std::sync::LazyLock;

use iced_x86::{Instruction, Mnemonic, Register};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::Fingerprint;

/// Larger constants may be addresses.
const SMALL_CONSTANT: u32 = 1 << 16;
/// Set in the number of each mnemonic that is not listed.
const UNLISTED: u16 = 1 << 15;

/// Our number for each of the decoder's mnemonics.
static NUMBERS: LazyLock<Vec<u16>> = LazyLock::new(|| {
    let listed: FxHashMap<&str, u16> = include_str!("mnemonics.txt").split_whitespace().zip(0..).collect();
    let names = Mnemonic::values().map(|mnemonic| format!("{mnemonic:?}").to_lowercase());
    names
        .map(|name| listed.get(&*name).copied().unwrap_or_else(|| xxh3_64(name.as_bytes()) as u16 | UNLISTED))
        .collect()
});

pub(super) fn of(instruction: &Instruction) -> Fingerprint {
    use Mnemonic::{Lea, Mov, Movaps, Movdqa, Movdqu, Movups, Movzx, Pop, Push, Xor};
    let small = |value: u32| if value < SMALL_CONSTANT { value } else { 0 };
    let displacement = match instruction.memory_base() {
        Register::None | Register::RIP | Register::RSP => 0,
        _ => instruction.memory_displacement32(),
    };
    let mnemonic = instruction.mnemonic();
    Fingerprint {
        opcode: NUMBERS[mnemonic as usize],
        constants: small(instruction.immediate32()) << 16 | small(displacement),
        is_move: matches!(mnemonic, Mov | Movzx | Movaps | Movups | Movdqa | Movdqu | Lea | Push | Pop | Xor),
    }
}

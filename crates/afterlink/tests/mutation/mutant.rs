//! One corruption, and the tools for making it.

use std::ops::Range;

use afterlink_elf::Binary;
use iced_x86::{ConstantOffsets, Instruction};

use crate::good::{Good, decoder};

/// Returns `None` if this draw found nothing to corrupt.
pub type Draw = fn(&Good, &mut Random) -> Option<Mutant>;

/// A xorshift generator.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1)
    }

    pub fn within(&mut self, range: Range<u64>) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        range.start + (self.0 >> 16) % (range.end - range.start).max(1)
    }

    pub fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let items: Vec<T> = items.into_iter().collect();
        let index = self.within(0..items.len() as u64);
        items.into_iter().nth(index as usize)
    }
}

/// Bytes to write at an offset in a file.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Edit(usize, Vec<u8>);

impl Edit {
    fn apply(&self, binary: &Binary) -> Vec<u8> {
        let mut bytes = binary.bytes.to_vec();
        bytes[self.0..][..self.1.len()].copy_from_slice(&self.1);
        bytes
    }
}

/// A change to the good output, or to its input, or to both.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mutant {
    output: Edit,
    input: Edit,
    /// The first and last output address that a fault may name. A changed input is also at odds with the old
    /// code and with other copies, and finding that does not count.
    place: Option<(u64, u64)>,
    /// Whether it is known to change the meaning. The others must only not crash the checker.
    pub is_harmful: bool,
}

impl Mutant {
    pub fn new(offset: usize, bytes: &[u8], is_harmful: bool) -> Self {
        Self { output: Edit(offset, bytes.to_vec()), is_harmful, ..Self::default() }
    }

    pub fn at(good: &Good, address: u64, bytes: &[u8], is_harmful: bool) -> Option<Self> {
        Some(Self::new(good.output.file_offset(address)?, bytes, is_harmful))
    }

    /// Also changes the input, so that the new code within `place` is wrong for it.
    pub fn with_input(self, good: &Good, address: u64, bytes: &[u8], place: Range<u64>) -> Option<Self> {
        let input = Edit(good.input.file_offset(address)?, bytes.to_vec());
        Some(Self { input, place: Some((place.start, place.end - 1)), is_harmful: true, ..self })
    }

    pub fn flip_bit(good: &Good, offset: usize, random: &mut Random, is_harmful: bool) -> Self {
        Self::new(offset, &[good.output.bytes[offset] ^ (1 << random.within(0..8))], is_harmful)
    }

    pub fn flip_bit_in(
        good: &Good,
        range: Range<u64>,
        random: &mut Random,
        is_harmful: bool,
    ) -> Option<Self> {
        let offset = good.output.file_offset(random.within(range))?;
        Some(Self::flip_bit(good, offset, random, is_harmful))
    }

    /// Decides whether it is harmful by a look at the corrupted file.
    pub fn judged(self, good: &Good, differs: impl Fn(&Binary) -> bool) -> Self {
        Self {
            is_harmful: Binary::parse(&self.output.apply(good.output)).is_ok_and(|it| differs(&it)),
            ..self
        }
    }

    pub fn is_refused(&self, good: &Good) -> bool {
        let (input, output) = (self.input.apply(good.input), self.output.apply(good.output));
        let Ok(output) = Binary::parse(&output) else { return true };
        let faults =
            afterlink_verify::verify(&Binary::parse(&input).unwrap(), &output).err().unwrap_or_default();
        faults.iter().any(|fault| {
            self.place
                .is_none_or(|(first, last)| fault.address.is_some_and(|it| (first..=last).contains(&it)))
        })
    }
}

pub fn fields(good: &Good, instruction: &Instruction) -> ConstantOffsets {
    let mut decoder = decoder(good.output, instruction.ip());
    let decoded = decoder.decode();
    decoder.get_constant_offsets(&decoded)
}

pub fn immediate_field(good: &Good, instruction: &Instruction) -> Range<u64> {
    let fields = fields(good, instruction);
    let start = instruction.ip() + fields.immediate_offset() as u64;
    start..start + fields.immediate_size() as u64
}

/// Points a direct branch at `target`, if it reaches that far.
pub fn aim(good: &Good, branch: &Instruction, target: u64, is_harmful: bool) -> Option<Mutant> {
    let field = immediate_field(good, branch);
    let distance = target.wrapping_sub(branch.next_ip()) as i64;
    let size = (field.end - field.start) as usize;
    (size == 4 || i8::try_from(distance).is_ok()).then_some(())?;
    Mutant::at(good, field.start, &distance.to_le_bytes()[..size], is_harmful)
}

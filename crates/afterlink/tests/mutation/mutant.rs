//! One corruption, and the tools for making it.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::map::CODE_SECTION;
use afterlink_verify::Fault;
use iced_x86::{ConstantOffsets, Encoder, Instruction};

use crate::good::{Good, decoder};

/// Returns `None` if this draw found nothing to corrupt.
pub type Draw = fn(&Good, &mut Random) -> Option<Mutant>;

pub struct Random(fastrand::Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn within(&mut self, range: Range<u64>) -> u64 {
        self.0.u64(range.start..range.end.max(range.start + 1))
    }

    pub fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let items: Vec<T> = items.into_iter().collect();
        let index = self.within(0..items.len() as u64);
        items.into_iter().nth(index as usize)
    }
}

/// Bytes to write at offsets in a file.
type Edits = Vec<(usize, Vec<u8>)>;

fn apply(edits: &Edits, binary: &Binary) -> Vec<u8> {
    let mut file = binary.bytes.to_vec();
    for (offset, bytes) in edits {
        file[*offset..][..bytes.len()].copy_from_slice(bytes);
    }
    file
}

/// A change to the good output, and perhaps to its input too.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mutant {
    output: Edits,
    input: Edits,
}

impl Mutant {
    pub fn new(offset: usize, bytes: &[u8]) -> Self {
        Self { output: vec![(offset, bytes.to_vec())], input: Vec::new() }
    }

    pub fn at(good: &Good, address: u64, bytes: &[u8]) -> Option<Self> {
        Some(Self::new(good.output.file_offset(address)?, bytes))
    }

    /// Also changes the input.
    pub fn with_input(self, good: &Good, address: u64, bytes: &[u8]) -> Option<Self> {
        Some(Self { input: vec![(good.input.file_offset(address)?, bytes.to_vec())], ..self })
    }

    /// Writes `new` over `old` in the input's code, in the output's old code and in every copy. The files then
    /// agree everywhere, and only a decision that the rewriter took about the real input can be wrong.
    pub fn everywhere(good: &Good, old: &[u8], new: &[u8]) -> Option<Self> {
        let edits = |binary: &Binary, name: &str| -> Edits {
            let section = binary.section(name).unwrap();
            let offsets = memchr::memmem::find_iter(section.data, old);
            offsets.map(|offset| (section.header.sh_offset as usize + offset, new.to_vec())).collect()
        };
        let (input, mut output) = (edits(good.input, ".text"), edits(good.output, ".text"));
        let is_under_patch = input.len() != output.len();
        output.extend(edits(good.output, CODE_SECTION));
        (!is_under_patch).then_some(Self { output, input })
    }

    pub fn flip_bit(good: &Good, offset: usize, random: &mut Random) -> Self {
        Self::new(offset, &[good.output.bytes[offset] ^ (1 << random.within(0..8))])
    }

    pub fn flip_bit_in(good: &Good, range: Range<u64>, random: &mut Random) -> Option<Self> {
        let offset = good.output.file_offset(random.within(range))?;
        Some(Self::flip_bit(good, offset, random))
    }

    pub fn output(&self, good: &Good) -> Vec<u8> {
        apply(&self.output, good.output)
    }

    pub fn changed_input(&self, good: &Good) -> Option<Vec<u8>> {
        (!self.input.is_empty()).then(|| apply(&self.input, good.input))
    }

    /// What the checker finds, or `None` if the output cannot even be read.
    pub fn faults(&self, good: &Good) -> Option<Vec<Fault>> {
        let (input, output) = (self.changed_input(good), self.output(good));
        let input = input.as_deref().map(|bytes| Binary::parse(bytes).unwrap());
        let verdict =
            afterlink_verify::verify(input.as_ref().unwrap_or(good.input), &Binary::parse(&output).ok()?);
        Some(verdict.err().unwrap_or_default())
    }

    pub fn is_accepted(&self, good: &Good) -> bool {
        self.faults(good).is_some_and(|faults| faults.is_empty())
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
pub fn aim(good: &Good, branch: &Instruction, target: u64) -> Option<Mutant> {
    let field = immediate_field(good, branch);
    let distance = target.wrapping_sub(branch.next_ip()) as i64;
    let size = (field.end - field.start) as usize;
    (size == 4 || i8::try_from(distance).is_ok()).then_some(())?;
    Mutant::at(good, field.start, &distance.to_le_bytes()[..size])
}

/// Writes `changed` over `instruction`, if it has the same size.
pub fn replace(good: &Good, instruction: &Instruction, changed: &Instruction) -> Option<Mutant> {
    let mut encoder = Encoder::new(64);
    encoder.encode(changed, instruction.ip()).ok().filter(|&size| size == instruction.len())?;
    Mutant::at(good, instruction.ip(), &encoder.take_buffer())
}

//! A good output, taken apart just enough to aim corruptions at it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::map::{self, CODE_SECTION, MAP_SECTION};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};

pub struct Good<'a> {
    pub input: &'a Binary<'a>,
    pub output: &'a Binary<'a>,
    /// Each piece's origin, by its start.
    pub origins: BTreeMap<u64, u64>,
    /// The starts of the pieces that run in place of a call.
    pub inlined: BTreeSet<u64>,
    /// The new code, without `nop`s and filler.
    pub code: Vec<Instruction>,
    /// The jumps written over old code, and the old calls that lead to new code, as they are in the output.
    pub patches: Vec<Instruction>,
    pub retargeted: Vec<Instruction>,
    /// The input's instructions.
    pub old_code: Vec<Instruction>,
}

impl<'a> Good<'a> {
    pub fn new(input: &'a Binary<'a>, output: &'a Binary<'a>) -> Self {
        let pieces = map::decode(output.section(MAP_SECTION).unwrap().data).unwrap();
        let mut code = decode_section(output, CODE_SECTION);
        code.retain(|it| !is_idle(it) && it.mnemonic() != Mnemonic::Int3);
        let old_code = decode_section(input, ".text");
        let origins: BTreeMap<_, _> = pieces.iter().map(|piece| (piece.start.0, piece.origin.0)).collect();
        let (mut patches, mut retargeted) = (Vec::<Instruction>::new(), Vec::new());
        for new in old_code.iter().map(|old| decode(output, old.ip())) {
            let is_covered = patches.last().is_some_and(|patch| patch.next_ip() > new.ip());
            if origins.contains_key(&new.near_branch_target()) && !is_covered {
                if new.is_jmp_near() { &mut patches } else { &mut retargeted }.push(new);
            }
        }
        let inlined = pieces.iter().filter(|it| it.inlined_at.is_some()).map(|it| it.start.0).collect();
        Self { input, output, origins, inlined, code, patches, retargeted, old_code }
    }

    /// The input's address that a branch to `address` stands for.
    pub fn origin(&self, address: u64) -> u64 {
        self.origins.get(&address).copied().unwrap_or(address)
    }

    /// The starts of the pieces that stand for the input's `address`.
    pub fn copies(&self, address: u64) -> Vec<u64> {
        self.origins.iter().filter(|(_, origin)| **origin == address).map(|(&start, _)| start).collect()
    }

    /// The instructions of the input's function that holds `address`.
    pub fn function_at(&self, address: u64) -> &[Instruction] {
        self.input.unwind.fde_at(address).map_or(&[], |fde| within(&self.old_code, &fde.range))
    }

    /// The input's address of the subject's function `name`.
    pub fn symbol(&self, name: &str) -> u64 {
        self.input.symbols.iter().find(|it| it.name == name.as_bytes()).unwrap().address
    }

    pub fn is_function_start(&self, address: u64) -> bool {
        self.input.unwind.fde_at(address).is_some_and(|fde| fde.range.start == address)
    }

    /// The instructions of the input's function that the new code at `address` was copied from.
    pub fn source_of(&self, address: u64) -> &[Instruction] {
        self.function_at(self.origin(self.piece_at(address).start))
    }

    pub fn is_inlined(&self, address: u64) -> bool {
        self.inlined.contains(&self.piece_at(address).start)
    }

    /// The addresses of the piece that holds `address`.
    pub fn piece_at(&self, address: u64) -> Range<u64> {
        let start = self.origins.range(..=address).next_back().map_or(0, |(&start, _)| start);
        let end = self.origins.range(address + 1..).next().map(|(&start, _)| start);
        start..end.unwrap_or_else(|| self.output.section(CODE_SECTION).unwrap().range().end)
    }

    /// The new direct branches, without the calls of the runtime, which the checker takes on trust.
    pub fn branches(&self) -> impl Iterator<Item = &Instruction> {
        let runtime = self.output.section(map::RUNTIME_SECTION).map_or(0..0, |it| it.range());
        let is_wanted = move |target| target != 0 && !runtime.contains(&target);
        self.code.iter().filter(move |it| is_wanted(it.near_branch_target()))
    }
}

fn within<'a>(code: &'a [Instruction], range: &Range<u64>) -> &'a [Instruction] {
    let [start, end] = [range.start, range.end].map(|bound| code.partition_point(|it| it.ip() < bound));
    &code[start..end]
}

fn is_idle(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64)
}

pub fn decoder<'a>(binary: &Binary<'a>, address: u64) -> Decoder<'a> {
    Decoder::with_ip(64, binary.bytes_from(address), address, DecoderOptions::NONE)
}

pub fn decode(binary: &Binary, address: u64) -> Instruction {
    decoder(binary, address).decode()
}

fn decode_section(binary: &Binary, name: &str) -> Vec<Instruction> {
    let range = binary.section(name).unwrap().range();
    decoder(binary, range.start).into_iter().take_while(|it| it.ip() < range.end).collect()
}

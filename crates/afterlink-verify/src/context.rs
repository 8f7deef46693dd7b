//! What all checks share, and the relation that they rest on: which output addresses stand for which input
//! addresses.

use std::ops::Range;

use afterlink_binary::{AddressSet, Binary};
use iced_x86::{Code, Instruction};

use crate::decode::{Reader, Shape};
use crate::old::Patch;
use crate::pieces::Pieces;
use crate::probes::ProbeSections;

/// The longest chain of idle instructions and jumps that is followed. A page of one-byte `nop`s fits.
pub const MAX_CHAIN: usize = 5000;

/// The two files and the tables made from them.
pub struct Context<'a> {
    pub input: &'a Binary<'a>,
    pub output: &'a Binary<'a>,
    pub pieces: Pieces,
    /// Present in an instrumented file.
    pub probes: Option<ProbeSections>,
    /// The pieces that old code or a call leads to, where nothing is known of the registers.
    pub entries: AddressSet,
    /// Where the input's FDEs start.
    pub fde_starts: AddressSet,
    inside_patches: AddressSet,
    old_code: Vec<Range<u64>>,
}

impl<'a> Context<'a> {
    pub fn new(input: &'a Binary<'a>, output: &'a Binary<'a>, pieces: Pieces, patches: &[Patch]) -> Self {
        let fde_starts = AddressSet::new(input.contents());
        input.unwind.fdes.iter().for_each(|fde| fde_starts.insert(fde.range.start));
        let inside_patches = AddressSet::new(input.contents());
        patches.iter().flat_map(Patch::interior).for_each(|address| inside_patches.insert(address));
        Self {
            input,
            output,
            probes: ProbeSections::find(output),
            entries: AddressSet::new(pieces.code.clone()),
            pieces,
            fde_starts,
            inside_patches,
            old_code: input.code_sections().iter().map(|section| section.range()).collect(),
        }
    }

    /// Whether `address` lies in a code section of the input.
    pub fn is_old_code(&self, address: u64) -> bool {
        let index = self.old_code.partition_point(|range| range.end <= address);
        self.old_code.get(index).is_some_and(|range| range.contains(&address))
    }

    /// The input address that arriving at the output's `address` stands for, if control may arrive there.
    pub fn origin_of(&self, address: u64) -> Option<u64> {
        if self.pieces.code.contains(&address) {
            self.pieces.starting_at(address).map(|index| self.pieces.get(index).origin)
        } else {
            (!self.inside_patches.contains(address)).then_some(address)
        }
    }

    /// Where a call or jump leads on every run: a direct one, or one through a constant pointer to code.
    pub fn known_target(&self, branch: &Instruction) -> Option<u64> {
        branch.direct_target().or_else(|| {
            self.input.constant_pointer(branch.slot()?).filter(|&target| self.is_old_code(target))
        })
    }

    /// Where control goes next, if `instruction` does nothing else.
    pub fn skip(&self, instruction: &Instruction) -> Option<u64> {
        match instruction.code() {
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Jmp_rm64 => self.known_target(instruction),
            _ => instruction.is_idle().then(|| instruction.next_ip()),
        }
    }
}

/// One thread's view of the input's code.
pub struct Original<'a> {
    pub context: &'a Context<'a>,
    pub code: Reader<'a>,
}

impl<'a> Original<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, code: Reader::new(context.input) }
    }

    /// The idle instructions and jumps from `address` on, and then the first instruction that does work.
    pub fn chain(&mut self, address: u64) -> impl Iterator<Item = Instruction> {
        let (context, code) = (self.context, &mut self.code);
        let mut next = Some(address);
        let steps = std::iter::from_fn(move || {
            let instruction = code.at(next?);
            next = context.skip(&instruction);
            Some(instruction)
        });
        steps.take(MAX_CHAIN)
    }

    /// The first instruction from `address` on that does work; `None` if the original spins.
    pub fn settle(&mut self, address: u64) -> Option<Instruction> {
        let context = self.context;
        self.chain(address).last().filter(|last| context.skip(last).is_none())
    }

    /// Whether the chain from `address` ends in, or passes, `jmp [rip+slot]`.
    pub fn reaches_slot_jump(&mut self, address: u64, slot: u64) -> bool {
        self.chain(address).any(|step| step.code() == Code::Jmp_rm64 && step.slot() == Some(slot))
    }

    /// Whether arriving at the output's `new` means the same as arriving at the input's `old`.
    pub fn is_equivalent(&mut self, new: u64, old: u64) -> bool {
        self.context.origin_of(new).is_some_and(|origin| origin == old || self.chains_meet(origin, old))
    }

    fn chains_meet(&mut self, first: u64, second: u64) -> bool {
        // If the first chain is a cycle, its last step lies on the cycle, and so on any chain that joins it.
        let end = self.chain(first).last().map(|last| last.ip());
        self.chain(second).any(|step| Some(step.ip()) == end)
    }
}

//! What all checks share.

use std::ops::Range;
use std::sync::OnceLock;

use afterlink_elf::{AddressSet, Binary};
use iced_x86::{Code, Instruction};

use crate::calls::Callers;
use crate::decode::Shape;
use crate::original::Position;
use crate::original_code::Patch;
use crate::pieces::Pieces;
use crate::probes::ProbeSections;
use crate::twins::Twins;

/// The two files and the tables made from them.
pub struct Context<'a> {
    pub input: &'a Binary<'a>,
    pub output: &'a Binary<'a>,
    pub pieces: Pieces,
    /// Present in an instrumented file.
    pub probes: Option<ProbeSections>,
    /// The pieces that old code, a call or a pointer leads to, where nothing is known of the registers.
    pub entries: AddressSet,
    /// Where the input's FDEs start.
    pub fde_starts: AddressSet,
    pub twins: Twins,
    /// Set by the check of the old code.
    pub callers: OnceLock<Callers>,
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
            twins: Twins::default(),
            callers: OnceLock::new(),
            inside_patches,
            old_code: input.code_sections().iter().map(|section| section.range()).collect(),
        }
    }

    pub fn callers(&self) -> &Callers {
        self.callers.get().expect("the old code is checked before the new")
    }

    /// Whether `address` lies in a code section of the input.
    pub fn is_old_code(&self, address: u64) -> bool {
        let index = self.old_code.partition_point(|range| range.end <= address);
        self.old_code.get(index).is_some_and(|range| range.contains(&address))
    }

    /// The position that arriving at the output's `address` stands for, if control may arrive there.
    #[inline]
    pub fn position_of(&self, address: u64) -> Option<Position> {
        if self.pieces.code.contains(&address) {
            self.pieces.starting_at(address).map(|index| self.pieces.get(index).into())
        } else {
            (!self.inside_patches.contains(address)).then(|| address.into())
        }
    }

    /// Where a call or jump of `binary` leads on every run: a direct one, or one through a constant pointer.
    #[inline]
    pub fn known_target(&self, binary: &Binary, branch: &Instruction) -> Option<u64> {
        branch.direct_target().or_else(|| {
            let slot = branch.slot()?;
            self.input.constant_slot(slot).filter(|&target| self.is_old_code(target))?;
            binary.constant_pointer(slot)
        })
    }

    /// Where control goes next in `binary`, if `instruction` does nothing else.
    #[inline]
    pub fn skip(&self, binary: &Binary, instruction: &Instruction) -> Option<u64> {
        match instruction.code() {
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Jmp_rm64 => self.known_target(binary, instruction),
            _ => instruction.is_idle().then(|| instruction.next_ip()),
        }
    }
}

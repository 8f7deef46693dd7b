//! Explains each changed byte of old code as part of a patch or of a retargeted branch.

use std::ops::Range;

use iced_x86::{Code, Instruction};

use crate::fault::{Fault, Problem};
use crate::image::first_difference;

const JUMP_OPCODE: u8 = 0xe9;
const JUMP_SIZE: u64 = 5;
const DISPLACEMENT_SIZE: u64 = 4;

/// A jump written over old code, by its address.
pub struct Patch(pub u64);

impl Patch {
    pub fn bytes(&self) -> Range<u64> {
        self.0..self.0 + JUMP_SIZE
    }

    /// The addresses where control must no longer arrive.
    pub fn interior(&self) -> Range<u64> {
        self.0 + 1..self.0 + JUMP_SIZE
    }
}

/// A transfer from old code: at `site`, the output goes to `new` where the input went to `old`.
pub struct Redirect {
    pub site: u64,
    pub old: u64,
    pub new: u64,
}

/// The changes to old code.
#[derive(Default)]
pub struct Edits {
    pub patches: Vec<Patch>,
    /// Those of patches and of retargeted branches, in groups.
    pub redirects: Vec<Vec<Redirect>>,
    pub faults: Vec<Fault>,
}

impl Edits {
    pub fn join(mut self, later: Self) -> Self {
        self.patches.extend(later.patches);
        self.redirects.extend(later.redirects);
        self.faults.extend(later.faults);
        self
    }
}

/// Compares a stretch of code in both files, in step with a linear decode of the input.
pub struct Comparison<'a> {
    start: u64,
    old: &'a [u8],
    new: &'a [u8],
    /// The first changed byte that is not explained yet.
    next_change: u64,
    redirects: Vec<Redirect>,
    edits: Edits,
}

impl<'a> Comparison<'a> {
    /// `old` and `new` have one length, and lie at `start`.
    pub fn new(start: u64, old: &'a [u8], new: &'a [u8]) -> Self {
        let mut comparison =
            Self { start, old, new, next_change: 0, redirects: Vec::new(), edits: Edits::default() };
        comparison.resume(start);
        comparison
    }

    fn resume(&mut self, address: u64) {
        let offset = (address - self.start) as usize;
        let found = first_difference(&self.old[offset..], &self.new[offset..]);
        self.next_change = found.map_or(u64::MAX, |distance| address + distance as u64);
    }

    /// Accounts for the changes within the input's next instruction.
    #[inline]
    pub fn visit(&mut self, instruction: &Instruction) {
        if self.next_change < instruction.next_ip() {
            self.explain(instruction);
        }
    }

    fn explain(&mut self, instruction: &Instruction) {
        let (site, end) = (instruction.ip(), instruction.next_ip());
        let has_displacement = matches!(instruction.code(), Code::Call_rel32_64 | Code::Jmp_rel32_64)
            || instruction.is_jcc_near();
        let patch = Patch(site);
        if has_displacement && self.next_change >= end - DISPLACEMENT_SIZE {
            // What a patch leaves of a branch is never run.
            if !self.has_patch_past(site) {
                let new = self.target_of_branch_ending_at(end);
                self.redirects.extend(new.map(|new| Redirect {
                    site,
                    old: instruction.near_branch64(),
                    new,
                }));
            }
            self.resume(end);
        } else if self.next_change == site
            && self.new[(site - self.start) as usize] == JUMP_OPCODE
            && let Some(new) = self.target_of_branch_ending_at(patch.bytes().end)
        {
            self.redirects.push(Redirect { site, old: site, new });
            self.resume(patch.bytes().end);
            self.edits.patches.push(patch);
            self.visit(instruction);
        } else {
            self.edits.faults.push(Problem::ChangedByte.between(self.next_change, site));
            self.resume(end);
        }
    }

    fn target_of_branch_ending_at(&self, end: u64) -> Option<u64> {
        let displacement = self.new.get(..(end - self.start) as usize)?.last_chunk()?;
        Some(end.wrapping_add_signed(i32::from_le_bytes(*displacement).into()))
    }

    /// Whether a patch that was found so far reaches past `address`.
    pub fn has_patch_past(&self, address: u64) -> bool {
        self.edits.patches.last().is_some_and(|last| last.bytes().end > address)
    }

    pub fn finish(mut self) -> Edits {
        self.redirects.shrink_to_fit();
        self.edits.redirects.push(self.redirects);
        self.edits
    }
}

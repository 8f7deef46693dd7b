//! Explains each changed byte of old code as part of a patch or of a retargeted branch.

use std::ops::Range;

use crate::fault::{Fault, Problem};
use crate::file::first_difference;
use crate::isa::Isa;
use crate::processor::Instruction;

/// A jump written over old code.
pub struct Patch {
    pub bytes: Range<u64>,
}

impl Patch {
    /// The addresses where control must no longer arrive.
    pub fn interior(&self) -> Range<u64> {
        self.bytes.start + 1..self.bytes.end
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

    /// Accounts for the changes within the input's next instruction, which has the addresses `extent`.
    #[inline]
    pub fn visit<I: Isa>(&mut self, instruction: &I::Instruction, extent: Range<u64>) {
        while self.next_change < extent.end {
            self.explain::<I>(instruction, extent.start, extent.end);
        }
    }

    /// Whether no change before `address` is left to explain.
    #[inline]
    pub fn is_unchanged_before(&self, address: u64) -> bool {
        address <= self.next_change
    }

    fn explain<I: Isa>(&mut self, instruction: &I::Instruction, site: u64, end: u64) {
        let bytes = &self.new[(site - self.start) as usize..];
        let is_under_patch = self.has_patch_past(site);
        let changed = (self.next_change - site) as usize;
        if let Some(old) = instruction.control().direct_target()
            && let Some(new) = I::retargeted(instruction, &bytes[..(end - site) as usize], changed)
        {
            // What a patch leaves of a branch is never run.
            if !is_under_patch {
                self.redirects.push(Redirect { site, old, new });
            }
            self.resume(end);
        } else if !is_under_patch && let Some(new) = I::patch_target(bytes, site) {
            self.redirects.push(Redirect { site, old: site, new });
            self.edits.patches.push(Patch { bytes: site..site + I::PATCH_SIZE });
            self.resume(site + I::PATCH_SIZE);
        } else {
            self.edits.faults.push(Problem::ChangedByte.between(self.next_change, site));
            self.resume(end);
        }
    }

    /// Checks the tables that may start at the addresses `named`, among the `code` that they lead to. The linear decode
    /// can take an entry for a branch, so one that was retargeted may have changed the table.
    pub fn check_tables(&mut self, named: &mut Vec<u64>, code: Range<u64>, is_fixed: bool) {
        named.sort_unstable();
        named.dedup();
        let mut labels_end = 0;
        for &table in named.iter() {
            let offset = (table - self.start) as usize;
            let (old, new) = (&self.old[offset..], &self.new[offset..]);
            if is_fixed && table >= labels_end {
                let words = old.as_chunks().0.iter();
                let size = 8 * words.take_while(|&&word| code.contains(&u64::from_le_bytes(word))).count();
                labels_end = table + size as u64;
                if let Some(distance) = first_difference(&old[..size], &new[..size]) {
                    let entry = table + (distance - distance % 8) as u64;
                    self.edits.faults.push(Problem::ChangedByte.between(entry, entry));
                }
            }
            // Code often reads as a few offsets, so a patch at a label says nothing.
            let later = &self.redirects[self.redirects.partition_point(|it| it.site <= table)..];
            if let Some(branch) = later.iter().find(|it| it.site != it.old) {
                let mut entries = old.as_chunks().0.iter().take((branch.site - table) as usize / 4 + 2);
                let is_label =
                    |&entry| code.contains(&table.wrapping_add_signed(i32::from_le_bytes(entry).into()));
                if branch.site < code.end && entries.all(is_label) {
                    self.edits.faults.push(Problem::ChangedByte.between(branch.site, branch.site));
                }
            }
        }
    }

    /// Whether a patch that was found so far reaches past `address`.
    pub fn has_patch_past(&self, address: u64) -> bool {
        self.edits.patches.last().is_some_and(|last| last.bytes.end > address)
    }

    pub fn finish(mut self) -> Edits {
        self.redirects.shrink_to_fit();
        self.edits.redirects.push(self.redirects);
        self.edits
    }
}

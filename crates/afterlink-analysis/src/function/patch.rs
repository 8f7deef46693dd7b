//! Where original code may be overwritten with a jump to its copy.

use super::{BlockId, Function};

impl Function<'_> {
    /// The address of a jump that would divert all arrivals at `block`, if nothing else reaches its bytes.
    ///
    /// The caller must still see to it that no copy exits to the bytes under the jump.
    pub fn patch_site(&self, block: BlockId) -> Option<u64> {
        let (block, targets) = (self.block(block), &self.program.targets);
        let part = &self.parts[block.part as usize];
        let rest = &self.instructions[block.instructions.start as usize..part.instructions.end as usize];
        let rest = &rest[usize::from(rest.first()?.is_landing_marker())..];
        // Two labels in a row. Control runs on into the second, which has its own patch.
        if rest.first()?.is_landing_marker() {
            return None;
        }
        if rest.first()?.doubles_as_landing_marker() && self.program.binary.enforces_landing_markers() {
            return None;
        }
        let (site, end) = (rest.first()?.address(), rest.first()?.address() + self.program.abi.patch_size);
        let covered = &rest[..rest.iter().take_while(|instruction| instruction.address() < end).count()];

        let is_reached = |address: u64| {
            self.computes_with_labels
                || targets.guessed.contains(address)
                || self.block_at(address).is_some_and(|block| self.block(block).is_target)
        };
        if covered[1..].iter().any(|instruction| is_reached(instruction.address()))
            || self.program.is_probe(site)
        {
            return None;
        }
        // What nothing is known to enter may be a hash before a function, or a part with landing pads.
        let is_entered = targets.entered.contains(block.address) || targets.taken.contains(block.address);
        let is_plausible = part
            .rule_at(block.address)
            .map_or(targets.guessed.contains(block.address), |rule| rule.is_frameless());
        if (block.address == part.region.range.start && !is_entered && !is_plausible)
            || targets.entered.first_in(site + 1..end).is_some()
        {
            return None;
        }
        let padding = part.region.range.end..end;
        let padding_is_free = end <= part.region.padded_end
            && !covered.last()?.control().continues()
            && [&targets.taken, &targets.guessed].iter().all(|set| set.first_in(padding.clone()).is_none());
        let binary = self.program.binary;
        let next_symbol = binary.symbols.get(binary.symbols.partition_point(|symbol| symbol.address <= site));
        ((padding.is_empty() || padding_is_free) && next_symbol.is_none_or(|symbol| symbol.address >= end))
            .then_some(site)
    }

    /// Whether the targets of the open junction may be patched. They may if tables name them all.
    pub fn has_patchable_labels(&self) -> bool {
        self.open_junction.is_some() && !self.computes_with_labels
    }
}

//! Where control enters a copy: from calls, from patches over the original, and from the unwinder.

use afterlink_analysis::{Function, function};
use afterlink_elf::InputAddress;

use super::{BlockId, Body, Target};

/// Where control enters a copy for one block of the input.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EntryPoint {
    pub source: function::BlockId,
    /// The block for arrivals from original code.
    pub from_original: BlockId,
    /// The block for calls from other copies; none if the source is only a label.
    pub from_copy: Option<BlockId>,
    /// Whether a jump over the original code leads here, where one is legal.
    pub is_patched: bool,
}

impl Body<'_, '_> {
    /// Adds to the `wanted` blocks of `function` those that their patches would cover. A copy could not exit there.
    pub fn with_covered_blocks(function: &Function, mut wanted: Vec<bool>) -> Vec<bool> {
        for (wanted, block) in wanted.iter_mut().zip(&function.blocks) {
            *wanted &= block.is_code();
        }
        let called = function.entries.iter().filter(|entry| entry.is_called).map(|entry| entry.block);
        for entry in called.chain(patchable_labels(function)) {
            if wanted[entry as usize]
                && let Some(site) = function.patch_site(entry)
            {
                let patch = site..site + function.program.abi.patch_size;
                for covered in patch.filter_map(|address| function.block_at(address)) {
                    wanted[covered as usize] = true;
                }
            }
        }
        wanted
    }

    /// Lets control into every copied entry, landing pad and patchable label with no code in between.
    pub fn add_plain_entry_points(&mut self) {
        for entry in &self.function.entries {
            if let Target::Block(block) = self.target(entry.block) {
                self.add_entry(entry, block, block);
            }
        }
        self.add_label_entry_points(|body, label| body.target(label));
    }

    /// Lets control in at `entry`: at the block `outer` from original code, and at `inner` from copies and unwinders.
    pub fn add_entry(&mut self, entry: &function::Entry, outer: BlockId, inner: BlockId) {
        self.landing_pads
            .insert(InputAddress(self.function.block(entry.block).address), Target::Block(inner));
        if entry.is_called {
            let source = entry.block;
            self.entry_points.push(EntryPoint {
                source,
                from_original: outer,
                from_copy: Some(inner),
                is_patched: true,
            });
        }
    }

    /// Lets control in at the labels that original jump tables lead to. `route` gives the block for each.
    pub fn add_label_entry_points(&mut self, route: impl Fn(&Self, function::BlockId) -> Target) {
        let entries = self.entry_points.len();
        for source in patchable_labels(self.function) {
            // A block that only leads back to the original would meet its own patch there.
            if self.is_copied[source as usize]
                && let Target::Block(from_original) = route(self, source)
                && self.entry_points[..entries].binary_search_by_key(&source, |entry| entry.source).is_err()
            {
                self.entry_points.push(EntryPoint {
                    source,
                    from_original,
                    from_copy: None,
                    is_patched: true,
                });
            }
        }
    }

    /// Where an exception resumes that the original would take to `pad`.
    pub fn landing_pad(&self, pad: InputAddress) -> Target {
        self.landing_pads.get(&pad).copied().unwrap_or(Target::Original(pad))
    }
}

fn patchable_labels(function: &Function) -> impl Iterator<Item = function::BlockId> {
    let junction = function.open_junction.filter(|_| function.has_patchable_labels());
    junction.into_iter().flat_map(|junction| function.block(junction).successors())
}

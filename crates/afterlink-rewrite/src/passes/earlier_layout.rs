//! Respects a layout that another tool has made from a profile.
//!
//! That profile is likely to be broader than one training run. Copies would pack our paths closer and send all others
//! far away, which makes other inputs slower. So such code moves only if our profile has seen most of it run.

use std::ops::Range;

use afterlink_analysis::{PinReason, Program};
use afterlink_elf::Binary;
use afterlink_profile::Profile;

use crate::counts::CountSource;

/// The share of the earlier hot code that must have run.
const BROAD: f64 = 2.0 / 3.0;

/// Hot code that was laid out from a profile before afterlink saw the file.
#[derive(Clone, Debug)]
pub struct EarlierLayout {
    /// What made it.
    pub maker: &'static str,
    /// The share of its bytes that our profile saw run.
    pub share_seen: f64,
    range: Range<u64>,
}

impl EarlierLayout {
    pub(crate) fn find(binary: &Binary, profile: &Profile) -> Option<Self> {
        // BOLT leaves only hot code in `.text`. Linkers keep `.text.hot` apart on request, as builds with a profile ask.
        let (maker, section) = match binary.section(".note.bolt_info") {
            Some(_) => ("BOLT", binary.section(".text")?),
            None => ("the compiler", binary.section(".text.hot")?),
        };
        let (range, mut seen) = (section.range(), 0);
        for function in &profile.functions {
            for (block, count) in function.blocks.iter().zip(function.block_counts()) {
                if count > 0 && range.contains(&block.address) {
                    seen += u64::from(block.size);
                }
            }
        }
        let share_seen = (seen as f64 / (range.end - range.start) as f64).min(1.0);
        (!range.is_empty()).then_some(Self { maker, share_seen, range })
    }

    /// Whether our evidence is too narrow to replace it.
    pub fn is_kept(&self) -> bool {
        self.share_seen < BROAD
    }

    /// Keeps its functions where they are, if it is to be kept.
    pub(crate) fn pin(&self, program: &Program, counts: &dyn CountSource, pins: &mut [Option<PinReason>]) {
        for (id, pin) in program.function_ids().zip(pins) {
            if self.is_kept() && counts.has_run(id) && self.range.contains(&program.functions[id].address) {
                pin.get_or_insert(PinReason::EarlierLayout);
            }
        }
    }
}

//! The origin of every instruction of a fragment, from which debug information is made.

use std::ops::Range;

use afterlink_arch::Control;
use afterlink_elf::OutputAddress;
use afterlink_elf::instruction_map::{self, MappedRange};

use super::stale;
use crate::ir::{Body, Exit, FrameState, Node, Op, Origin, Target};

/// A range of a fragment, with its start counted from the fragment's.
pub(crate) struct OriginRange {
    pub range: MappedRange,
    /// Where it calls or jumps directly. Until the linker has resolved that, the range says that it is indirect.
    pub target: Option<Target>,
}

pub(super) struct Origins<'b, 'f, 'a> {
    body: &'b Body<'f, 'a>,
    stale: stale::Finder<'a>,
    ranges: Vec<OriginRange>,
}

/// Where an instruction sends control.
enum Transfer {
    None,
    Direct(Target),
    Indirect,
}

impl<'b, 'f, 'a> Origins<'b, 'f, 'a> {
    pub fn new(body: &'b Body<'f, 'a>) -> Self {
        Self { body, stale: stale::Finder::default(), ranges: Vec::new() }
    }

    pub fn finish(self) -> Vec<OriginRange> {
        self.ranges
    }

    pub fn add_node(&mut self, code: Range<u32>, node: &Node) {
        let transfer = match node.op {
            Op::Call(target) | Op::LateCall(target, _) => Transfer::Direct(target),
            Op::CallThrough(_) | Op::JumpThrough(_) => Transfer::Indirect,
            Op::Original(it) | Op::LoadEntry(it, _) if it.control() != Control::Next => Transfer::Indirect,
            _ => Transfer::None,
        };
        self.add(code, (node.origin, node.frame), transfer);
    }

    pub fn add_jump(&mut self, code: Range<u32>, origin: Origin, frame: FrameState, target: Target) {
        self.add(
            code,
            (origin, frame),
            if origin.is_synthetic { Transfer::None } else { Transfer::Direct(target) },
        );
    }

    /// Notes that the layout has made a jump needless.
    pub fn add_omitted_jump(&mut self, offset: u32, exit: &Exit) {
        self.add(offset..offset, (exit.origin, exit.frame), Transfer::None);
    }

    fn add(&mut self, code: Range<u32>, (origin, frame): (Origin, FrameState), transfer: Transfer) {
        if code.is_empty() && origin.is_synthetic {
            return;
        }
        let site = origin.inlined.map(|site| self.body.inlines[site]);
        let [stale, stale_in_caller] = self.stale.find(self.body, origin, frame);
        let range = MappedRange {
            start: OutputAddress(code.start.into()),
            size: code.len() as u32,
            origin: origin.address.shifted(site.map_or(0, |site| site.twin_distance)),
            origin_size: origin.size.into(),
            inlined_at: site.map(|site| site.call.following().address.shifted(-1)),
            is_synthetic: origin.is_synthetic,
            stale,
            stale_in_caller,
            transfer: (!matches!(transfer, Transfer::None)).then_some(instruction_map::Transfer::Indirect),
        };
        let is_verbatim =
            |it: &MappedRange| it.size == it.origin_size && !it.is_synthetic && it.transfer.is_none();
        if let Some(OriginRange { range: last, .. }) = self.ranges.last_mut()
            && is_verbatim(last)
            && is_verbatim(&range)
            && (last.original().end, last.inlined_at, &last.stale, &last.stale_in_caller)
                == (range.origin, range.inlined_at, &range.stale, &range.stale_in_caller)
        {
            last.size += range.size;
            last.origin_size += range.size;
        } else {
            let target = if let Transfer::Direct(target) = transfer { Some(target) } else { None };
            self.ranges.push(OriginRange { range, target });
        }
    }
}

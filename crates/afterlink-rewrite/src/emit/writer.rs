//! Writes the code of one fragment, and notes what each byte needs and stands for.

use afterlink_analysis::PinReason;
use afterlink_arch::{Code, Referent, Unencodable};
use afterlink_elf::{InputAddress, OutputAddress, map};

use super::cfi::{self, Span};
use super::fixups::{Fixup, Fixups};
use super::origins::Origins;
use super::relax::{Jump, Jumps};
use super::{Fragment, Place};
use crate::ids::IdVec;
use crate::ir::{BlockId, Body, FrameState, Node, Op, Sequence, Target};

pub(super) fn write(
    body: &Body,
    sequence: &Sequence,
    jumps: &[Jumps],
    places: &IdVec<BlockId, Place>,
    lists_origins: bool,
) -> Result<Fragment, PinReason> {
    let mut writer = Writer { body, code: Code::default(), fixups: Vec::new(), spans: Vec::new() };
    let last = sequence.blocks.last().map(|&id| places[id].offset + body.blocks[id].size());
    writer.code.bytes.reserve(last.map_or(0, |end| end as usize + LONGEST_JUMPS));
    let mut origins = lists_origins.then(|| Origins::new(body));
    let (mut pieces, mut static_probes) = (Vec::with_capacity(jumps.len()), Vec::new());
    let mut claims = Vec::new();
    for (&id, jumps) in sequence.blocks.iter().zip(jumps) {
        let block = &body.blocks[id];
        for node in &block.nodes {
            let start = writer.code.offset();
            writer.write_node(node)?;
            if matches!(node.op, Op::Original(it) if it.is_nop()) {
                static_probes.push((start, node.origin.address));
            }
            if let Some(origins) = &mut origins {
                origins.add_node(start..writer.code.offset(), node);
            }
        }
        for (index, jump) in jumps.iter().enumerate() {
            let start = writer.code.offset();
            writer.write_jump(jump, block.exit.frame, places[id], places)?;
            if let Some(origins) = &mut origins {
                // Only a block's first jump can be the original's.
                let origin = if index == 0 { block.exit.origin } else { block.exit.origin.synthetic() };
                origins.add_jump(start..writer.code.offset(), origin, block.exit.frame, jump.edge.target);
            }
        }
        if let Some(origins) = origins.as_mut().filter(|_| jumps.is_empty() && block.edges().next().is_some())
        {
            origins.add_omitted_jump(writer.code.offset(), &block.exit);
        }
        if writer.code.offset() > places[id].offset {
            pieces.push(map::Piece {
                start: OutputAddress(places[id].offset.into()),
                origin: block.origin.address,
                inlined_at: body.inlined_calls(block.origin).last().map(|call| call.address),
            });
            claims.extend(body.claims_at(block.origin, places[id].offset.into()));
        }
    }
    let Writer { code, fixups, spans, .. } = writer;
    let (frames, origins) =
        (cfi::frames(body, &spans, code.offset())?, origins.map_or(Vec::new(), Origins::finish));
    Ok(Fragment {
        alignment: sequence.alignment,
        bytes: code.bytes,
        fixups: Fixups::new(InputAddress(body.function.address()), &fixups),
        pieces: pieces.into(),
        claims,
        origins,
        static_probes,
        frames,
    })
}

/// Enough bytes for the jumps that end a block.
const LONGEST_JUMPS: usize = 16;

struct Writer<'b, 'f, 'a> {
    body: &'b Body<'f, 'a>,
    code: Code,
    fixups: Vec<Fixup>,
    spans: Vec<Span>,
}

impl Writer<'_, '_, '_> {
    fn write_node(&mut self, node: &Node) -> Result<(), Unencodable> {
        let start = self.code.offset();
        self.body.encode(node, &mut self.code)?;
        if self.code.offset() == start {
            return Ok(());
        }
        self.start_span(start, node.frame, 0);
        // An unwinder looks a return address up by the call's last byte. By then the callee has restored what it saved.
        if let Op::LateCall(_, rule) = node.op {
            self.start_span(start + 1, FrameState { rule, ..node.frame }, 0);
        }
        for index in 0..self.code.stack_depths.len() {
            let (offset, depth) = self.code.stack_depths[index];
            if offset < self.code.offset() {
                self.start_span(offset, node.frame, depth);
            }
        }
        self.code.stack_depths.clear();
        for reference in self.code.references.drain(..) {
            let target = match reference.referent {
                Referent::Target => node.target().ok_or(Unencodable)?,
                Referent::CountHook => Target::CountHook,
                Referent::Input(address) => Target::Original(InputAddress(address)),
            };
            self.fixups.push(Fixup { offset: reference.offset, encoding: reference.encoding, target });
        }
        Ok(())
    }

    fn write_jump(
        &mut self,
        jump: &Jump,
        frame: FrameState,
        from: Place,
        places: &IdVec<BlockId, Place>,
    ) -> Result<(), Unencodable> {
        self.start_span(self.code.offset(), frame, 0);
        self.body.function.program.arch.jump(jump.condition, jump.form, &mut self.code);
        for reference in self.code.references.drain(..) {
            let (offset, encoding) = (reference.offset, reference.encoding);
            match jump.edge.target {
                Target::Block(to) if places[to].fragment == from.fragment => {
                    let distance = i64::from(places[to].offset) - i64::from(offset);
                    encoding
                        .write(distance, &mut self.code.bytes[offset as usize..])
                        .map_err(|_| Unencodable)?;
                }
                target => self.fixups.push(Fixup { offset, encoding, target }),
            }
        }
        Ok(())
    }

    fn start_span(&mut self, offset: u32, frame: FrameState, stack_depth: u32) {
        if self.spans.last().is_none_or(|last| (last.frame, last.stack_depth) != (frame, stack_depth)) {
            self.spans.push(Span { offset, frame, stack_depth });
        }
    }
}

//! Call frame information (CFI) for copied code. Each instruction's rule is written out afresh, because a CFI
//! program only makes sense in its own order.

use std::ops::Range;

use afterlink_analysis::PinReason;
use afterlink_elf::unwind::{Cfa, CfiWriter, FrameRule, Saved};

use super::lsda::Lsda;
use crate::ir::{Body, FrameState};

/// What becomes one FDE.
pub(crate) struct Frame {
    /// Offsets within the fragment.
    pub code: Range<u32>,
    /// The index of the original's CIE, which the copy shares.
    pub cie: u32,
    pub program: Box<[u8]>,
    pub lsda: Option<Box<Lsda>>,
}

/// The code from `offset` to the next span has one frame state.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub offset: u32,
    pub frame: FrameState,
    /// How far added code has lowered the stack pointer.
    pub stack_depth: u32,
}

/// The frames of a fragment of `size` bytes.
///
/// Each part of a function has its own LSDA, so a new frame starts where that changes.
pub(super) fn frames(body: &Body, spans: &[Span], size: u32) -> Result<Vec<Frame>, PinReason> {
    let binary = body.function.program.binary;
    let part = |span: &Span| &body.function.parts[span.frame.part as usize];
    let key = |span: &Span| {
        (part(span).fde.map(|fde| fde.cie), part(span).exceptions.is_some().then_some(span.frame.part))
    };
    // Most fragments have one frame, and a growing vector would make room for four.
    let (mut frames, mut consumed) = (Vec::with_capacity(spans.len().min(1)), 0);
    for run in spans.chunk_by(|a, b| key(a) == key(b)) {
        consumed += run.len();
        let code = run[0].offset..spans.get(consumed).map_or(size, |next| next.offset);
        let Some(cie) = part(&run[0]).fde.map(|fde| fde.cie) else { continue };
        let (entry, with_links) =
            (&binary.unwind.cies[cie as usize].entry, rules_with_saved_links(body, run)?);
        let mut writer =
            CfiWriter::new(code.start, entry.code_alignment_factor() as u32, entry.data_alignment_factor());
        let mut with_links = with_links.iter().peekable();
        for span in run {
            let Some(rule) = span.frame.rule.map(|rule| &*body.rules[rule]) else { continue };
            let rule = with_links.next_if(|it| it.0 == span.offset).map_or(rule, |it| &it.1);
            if span.stack_depth != 0 && !rule.can_follow_stack_pointer() {
                return Err(PinReason::OddUnwindEntry);
            }
            let cfa = match rule.cfa {
                Cfa::Register(register, offset) if register == binary.machine.stack_pointer => {
                    Cfa::Register(register, offset.wrapping_add(span.stack_depth.into()))
                }
                other => other,
            };
            writer.set_rule(span.offset, cfa, rule);
        }
        let ends = run.iter().skip(1).map(|next| next.offset).chain([code.end]);
        let sites =
            run.iter().zip(ends).map(|(span, end)| (span.offset - code.start..end - code.start, span.frame));
        let lsda = part(&run[0]).exceptions.as_ref().map(|table| Box::new(Lsda::new(body, table, sites)));
        frames.push(Frame { code, cie, program: writer.finish().as_slice().into(), lsda });
    }
    Ok(frames)
}

/// The offset and the rule of each span where added code keeps the return address on the stack, and uses its register.
fn rules_with_saved_links<'a>(
    body: &Body<'_, 'a>,
    spans: &[Span],
) -> Result<Vec<(u32, FrameRule<'a>)>, PinReason> {
    let mut rules = Vec::new();
    for span in spans.iter().filter(|span| span.stack_depth != 0) {
        let Some(rule) = span.frame.rule.map(|rule| &*body.rules[rule]).filter(|it| it.reads_link_register())
        else {
            continue;
        };
        let offset = match rule.cfa {
            Cfa::Register(base, offset) if base == rule.machine.stack_pointer && offset % 8 == 0 => offset,
            _ => return Err(PinReason::OddUnwindEntry),
        };
        let mut rule = rule.clone();
        rule.set(rule.machine.return_address, Saved::At((-8i64).wrapping_sub(offset)));
        rules.push((span.offset, rule));
    }
    Ok(rules)
}

//! Unwind information for copied code. Each instruction gets the rule and the handler of its original,
//! written out afresh, because a frame program only makes sense in its own order.

use std::ops::Range;

use afterlink_analysis::function::Part;
use afterlink_elf::unwind::{Cfa, FrameRule, PointerField, STACK_POINTER, Saved, TableFormat};
use gimli::constants::*;
use gimli::leb128::write::Leb128;

use crate::draft::{Context, Draft, Span, Target};

/// What becomes one FDE.
pub(crate) struct Frame {
    /// Offsets within the fragment.
    pub code: Range<u32>,
    /// The index of the original's CIE, which the copy shares.
    pub cie: u32,
    pub program: Vec<u8>,
    pub handlers: Option<Box<Handlers>>,
}

/// What becomes one exception table.
pub(crate) struct Handlers {
    /// The original's, which its personality routine is known to read.
    pub format: TableFormat,
    pub sites: Vec<Site>,
    /// The original's actions and types, with the pointers in them; empty if no site needs them.
    pub tail: Vec<u8>,
    /// Where in the tail the types end.
    pub type_base: usize,
    pub pointers: Vec<PointerField>,
}

/// A call site, at offsets from the start of its frame.
pub(crate) struct Site {
    pub code: Range<u32>,
    pub landing_pad: Option<Target>,
    pub action: u64,
}

/// The frames of a fragment of `size` bytes.
///
/// Parts of a function have separate exception tables, so a new frame starts where the table changes.
pub(crate) fn describe(draft: &Draft, spans: &[Span], size: u32) -> Vec<Frame> {
    let part = |span: &Span| &draft.function.parts[span.context.part as usize];
    let key = |span: &Span| {
        (part(span).fde.map(|fde| fde.cie), part(span).exceptions.is_some().then_some(span.context.part))
    };
    let mut consumed = 0;
    let frames = spans.chunk_by(|a, b| key(a) == key(b)).filter_map(|run| {
        consumed += run.len();
        let code = run[0].offset..spans.get(consumed).map_or(size, |next| next.offset);
        let cie = part(&run[0]).fde?.cie;
        let data_factor =
            draft.function.program.binary.unwind.cies[cie as usize].entry.data_alignment_factor();
        let mut program = Program { bytes: Vec::new(), offset: code.start, data_factor };
        let mut previous = None;
        for span in run {
            let Context { row, pushed, .. } = span.context;
            let rule = &part(span).rows[row as usize].rule;
            let cfa = match rule.cfa {
                Cfa::Register(STACK_POINTER, offset) => {
                    Cfa::Register(STACK_POINTER, offset.wrapping_add(pushed.into()))
                }
                other => other,
            };
            program.change(span.offset, previous, (cfa, rule));
            previous = Some((cfa, rule));
        }
        Some(Frame {
            handlers: handlers(draft, part(&run[0]), run, code.end),
            code,
            cie,
            program: program.bytes,
        })
    });
    frames.collect()
}

fn handlers(draft: &Draft, part: &Part, spans: &[Span], end: u32) -> Option<Box<Handlers>> {
    let table = part.exceptions.as_ref()?;
    let start = spans[0].offset;
    let ends = spans.iter().skip(1).map(|next| next.offset).chain([end]);
    let mut sites: Vec<Site> = Vec::new();
    for (span, end) in spans.iter().zip(ends) {
        let Some(original) = span.context.call_site.map(|index| &table.sites[index as usize]) else {
            continue;
        };
        let landing_pad = original.landing_pad.map(|pad| draft.landing_pad(pad));
        let site = Site { code: span.offset - start..end - start, landing_pad, action: original.action };
        match sites.last_mut() {
            Some(last)
                if (last.code.end, last.landing_pad, last.action)
                    == (site.code.start, landing_pad, site.action) =>
            {
                last.code.end = site.code.end;
            }
            _ => sites.push(site),
        }
    }
    let mut handlers =
        Handlers { format: table.format, sites, tail: Vec::new(), type_base: 0, pointers: Vec::new() };
    if handlers.sites.iter().any(|site| site.action != 0) {
        handlers.tail = table.tail.to_vec();
        handlers.type_base = table.types.map_or(0, |types| types.base);
        handlers.pointers = table.pointers().collect();
    }
    Some(Box::new(handlers))
}

/// A rule, with its frame address adjusted for added code.
type State<'r, 'a> = (Cfa<'a>, &'r FrameRule<'a>);

/// A frame program under construction.
struct Program {
    bytes: Vec<u8>,
    offset: u32,
    data_factor: i64,
}

impl Program {
    /// Makes `new` the rule from `offset` on. With no `old` rule, nothing is assumed of the CIE's.
    fn change(&mut self, offset: u32, old: Option<State>, new: State) {
        let (old_cfa, old_rule) = old.unzip();
        let (cfa, rule) = new;
        if old_cfa != Some(cfa) {
            self.advance(offset);
            self.define_cfa(old_cfa, cfa);
        }
        if old_rule.is_some_and(|old| std::ptr::addr_eq(old, rule)) {
            return;
        }
        for &(register, saved) in &rule.registers {
            if old_rule.is_none_or(|old| old.saved(register) != Some(saved)) {
                self.advance(offset);
                self.save(register, saved);
            }
        }
        // A register that has no rule in some row has none in the CIE either.
        for &(register, _) in
            old_rule.iter().flat_map(|old| &old.registers).filter(|it| rule.saved(it.0).is_none())
        {
            self.advance(offset);
            match u8::try_from(register) {
                Ok(small @ ..0x40) => self.bytes.push(DW_CFA_restore.0 | small),
                _ => self.operation(DW_CFA_restore_extended, [register.into()]),
            }
        }
        if old_rule.map_or(0, |old| old.args_size) != rule.args_size {
            self.advance(offset);
            self.operation(DW_CFA_GNU_args_size, [rule.args_size]);
        }
    }

    fn advance(&mut self, offset: u32) {
        let delta = offset - std::mem::replace(&mut self.offset, offset);
        let (opcode, width) = match delta {
            0 => return,
            1..0x40 => (DW_CFA_advance_loc.0 | delta as u8, 0),
            0x40..0x100 => (DW_CFA_advance_loc1.0, 1),
            0x100..0x1_0000 => (DW_CFA_advance_loc2.0, 2),
            _ => (DW_CFA_advance_loc4.0, 4),
        };
        self.bytes.push(opcode);
        self.bytes.extend_from_slice(&delta.to_le_bytes()[..width]);
    }

    fn define_cfa(&mut self, old: Option<Cfa>, new: Cfa) {
        match new {
            Cfa::Expression(bytes) => self.expression(DW_CFA_def_cfa_expression, [], bytes),
            Cfa::Register(register, offset @ ..0) => self.factored(DW_CFA_def_cfa_sf, register, offset),
            Cfa::Register(register, offset) if matches!(old, Some(Cfa::Register(same, _)) if same == register) =>
            {
                self.operation(DW_CFA_def_cfa_offset, [offset as u64]);
            }
            Cfa::Register(register, offset) => {
                self.operation(DW_CFA_def_cfa, [register.into(), offset as u64])
            }
        }
    }

    fn save(&mut self, register: u16, saved: Saved) {
        let number = u64::from(register);
        match saved {
            Saved::At(offset) if register < 0x40 && self.factor(offset) >= 0 => {
                self.operation(DwCfa(DW_CFA_offset.0 | register as u8), [self.factor(offset) as u64]);
            }
            Saved::At(offset) => self.factored(DW_CFA_offset_extended_sf, register, offset),
            Saved::Offset(offset) => self.factored(DW_CFA_val_offset_sf, register, offset),
            Saved::Undefined => self.operation(DW_CFA_undefined, [number]),
            Saved::Unchanged => self.operation(DW_CFA_same_value, [number]),
            Saved::InRegister(other) => self.operation(DW_CFA_register, [number, other.into()]),
            Saved::AtExpression(bytes) => self.expression(DW_CFA_expression, [number], bytes),
            Saved::Expression(bytes) => self.expression(DW_CFA_val_expression, [number], bytes),
        }
    }

    /// The original wrote each such offset as a multiple of the same factor.
    fn factor(&self, offset: i64) -> i64 {
        offset.checked_div(self.data_factor).unwrap_or(0)
    }

    fn operation<const N: usize>(&mut self, opcode: DwCfa, operands: [u64; N]) {
        self.bytes.push(opcode.0);
        operands.into_iter().for_each(|operand| self.bytes.extend(Leb128::unsigned(operand).bytes()));
    }

    fn factored(&mut self, opcode: DwCfa, register: u16, offset: i64) {
        self.operation(opcode, [register.into()]);
        self.bytes.extend(Leb128::signed(self.factor(offset)).bytes());
    }

    fn expression<const N: usize>(&mut self, opcode: DwCfa, operands: [u64; N], bytes: &[u8]) {
        self.operation(opcode, operands);
        self.bytes.extend(Leb128::unsigned(bytes.len() as u64).bytes());
        self.bytes.extend(bytes);
    }
}

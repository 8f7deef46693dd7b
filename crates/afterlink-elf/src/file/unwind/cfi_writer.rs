//! Writes the program of an FDE: the instructions that lead from each CFI row to the next.

use gimli::constants::*;
use gimli::leb128::write::Leb128;

use super::{Cfa, FrameRule, Saved};

/// A CFI program under construction.
pub struct CfiWriter<'r, 'a> {
    bytes: Vec<u8>,
    offset: u32,
    code_factor: u32,
    data_factor: i64,
    current: Option<(Cfa<'a>, &'r FrameRule<'a>)>,
}

impl<'r, 'a> CfiWriter<'r, 'a> {
    /// An empty program for code that starts at `offset`. Nothing is assumed of the CIE's own rule, but that it
    /// does not sign the return address. The factors are the CIE's, and the first must divide every instruction's size.
    pub fn new(offset: u32, code_factor: u32, data_factor: i64) -> Self {
        Self { bytes: Vec::new(), offset, code_factor, data_factor, current: None }
    }

    /// The program.
    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }

    /// Makes `rule` hold from `offset` on, with `cfa` in place of its own frame address.
    pub fn set_rule(&mut self, offset: u32, cfa: Cfa<'a>, rule: &'r FrameRule<'a>) {
        let (old_cfa, old_rule) = self.current.replace((cfa, rule)).unzip();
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
        for &(register, saved) in
            old_rule.iter().flat_map(|old| &old.registers).filter(|it| rule.saved(it.0).is_none())
        {
            self.advance(offset);
            match u8::try_from(register) {
                _ if saved == Saved::Signed => self.save(register, saved),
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
        let delta = (offset - std::mem::replace(&mut self.offset, offset)) / self.code_factor;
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
            Saved::Signed => self.operation(DW_CFA_AARCH64_negate_ra_state, []),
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

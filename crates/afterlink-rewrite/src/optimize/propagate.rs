//! Constant and copy propagation along a piece and the tails that are duplicated into it.
//!
//! Every register has its original value again by the end of the piece, so a move is removed only if the
//! piece itself overwrites its result. No calling convention or liveness beyond the piece is involved.

use afterlink_analysis::x86::{self, Effect, Instruction};
use afterlink_elf::unwind::{Cfa, STACK_POINTER};
use iced_x86::{Code, FlowControl, Mnemonic, OpKind, Register};

use crate::draft::{self, Context, Draft, Exit, Fixup, Piece, PieceId};

/// The DWARF number of `rbp`.
const FRAME_POINTER: u16 = 6;

/// One instruction of a trace.
struct Step {
    instruction: Instruction,
    /// Empty once it is removed.
    bytes: Vec<u8>,
    context: Context,
    /// With its offset counted from the instruction.
    fixup: Option<Fixup>,
}

/// What is known about a register.
#[derive(Clone, Copy)]
enum Fact {
    /// Its low `bytes` bytes have this value.
    Constant { value: u64, bytes: usize },
    /// Its low bytes equal this register.
    Copy(Register),
}

/// The decoded code of some pieces in a row.
pub(super) struct Trace {
    steps: Vec<Step>,
    /// How many steps belong to the first piece.
    head: usize,
    last: Piece,
    has_added_code: bool,
}

/// The register that `instruction` sets, if it sets one to a constant or to another register.
fn definition(instruction: &Instruction) -> Option<(Register, Fact)> {
    let (to, from) = (instruction.op0_register(), instruction.op1_register());
    let is_whole = to.is_gpr32() || to.is_gpr64();
    let constant =
        |value: u64| Fact::Constant { value: value & ones(to.size()), bytes: if is_whole { 8 } else { 1 } };
    let fact = match (instruction.mnemonic(), instruction.op1_kind()) {
        (Mnemonic::Xor, OpKind::Register) if to == from && to.is_gpr32() => constant(0),
        (Mnemonic::Mov, OpKind::Register) if is_whole && from.is_gpr() && to != from => Fact::Copy(from),
        (Mnemonic::Mov, _) if is_whole || is_low_byte(to) => constant(instruction.try_immediate(1).ok()?),
        _ => return None,
    };
    Some((to, fact))
}

fn is_low_byte(register: Register) -> bool {
    register.is_gpr8() && !matches!(register, Register::AH | Register::BH | Register::CH | Register::DH)
}

fn ones(bytes: usize) -> u64 {
    u64::MAX >> (64 - 8 * bytes.clamp(1, 8))
}

/// Whether `condition` holds after `test` or `cmp` of `a` and `b`, which are `bytes` wide.
fn holds(condition: u8, mnemonic: Mnemonic, a: u64, b: u64, bytes: usize) -> bool {
    let is_negative = |value: u64| value >> (8 * bytes - 1) & 1 == 1;
    let (result, carry, overflow) = if mnemonic == Mnemonic::Test {
        (a & b, false, false)
    } else {
        let difference = a.wrapping_sub(b) & ones(bytes);
        (difference, a < b, is_negative((a ^ b) & (a ^ difference)))
    };
    let (zero, sign, parity) =
        (result == 0, is_negative(result), (result as u8).count_ones().is_multiple_of(2));
    let plain =
        [overflow, carry, zero, carry || zero, sign, parity, sign != overflow, zero || sign != overflow];
    plain[usize::from(condition >> 1)] != (condition & 1 == 1)
}

impl Trace {
    pub fn new(draft: &Draft, head: PieceId, tails: &[PieceId]) -> Self {
        let mut trace = Self { steps: Vec::new(), head: 0, last: Piece::default(), has_added_code: false };
        for &id in [head].iter().chain(tails) {
            let piece = &draft.pieces[id as usize];
            let (mut spans, mut fixups) =
                (draft.spans_of(piece).iter().peekable(), draft.fixups_of(piece).iter().peekable());
            let mut context = Context::default();
            for instruction in x86::decoder(draft.code_of(piece), piece.code.start.into()) {
                let (start, end) = (instruction.ip() as u32, instruction.next_ip() as u32);
                context = spans.next_if(|span| span.offset <= start).map_or(context, |span| span.context);
                let fixup = fixups
                    .next_if(|fixup| fixup.offset < end)
                    .map(|it| Fixup { offset: it.offset - start, ..*it });
                trace.steps.push(Step {
                    instruction,
                    bytes: draft.bytes[start as usize..end as usize].to_vec(),
                    context,
                    fixup,
                });
            }
            if id == head {
                trace.head = trace.steps.len();
            }
            trace.has_added_code |= piece.has_added_code;
            trace.last = piece.clone();
        }
        trace
    }

    /// Whether the closing branch is taken, if constants decide it.
    pub fn decided_exit(&self) -> Option<bool> {
        let (Exit::Branch { condition, .. }, false) = (self.last.exit, self.has_added_code) else {
            return None;
        };
        let (mut known, mut outcome) = ([None::<(u64, usize)>; 16], None);
        for Step { instruction, .. } in &self.steps {
            let value = |operand: u32| match instruction.op_register(operand) {
                Register::None => instruction.try_immediate(operand).ok(),
                register if register.is_gpr32() || register.is_gpr64() || is_low_byte(register) => known
                    [register.full_register().number()]
                .filter(|&(_, bytes)| bytes >= register.size())
                .map(|it| it.0),
                _ => None,
            };
            let (mnemonic, first) = (instruction.mnemonic(), instruction.op0_register());
            if Effect::on_flags(instruction).writes != 0 {
                let is_simple = first.is_gpr()
                    && (instruction.op1_kind() != OpKind::Register
                        || (mnemonic == Mnemonic::Test && instruction.op1_register() == first));
                let operands = (matches!(mnemonic, Mnemonic::Test | Mnemonic::Cmp) && is_simple)
                    .then(|| value(0).zip(value(1)));
                let (bytes, mask) = (first.size(), ones(first.size()));
                outcome =
                    operands.flatten().map(|(a, b)| holds(condition, mnemonic, a & mask, b & mask, bytes));
            }
            let defined = definition(instruction).and_then(|(to, fact)| match fact {
                Fact::Constant { value, bytes } => Some((to, (value, bytes))),
                Fact::Copy(_) => Some((to, (value(1)? & ones(to.size()), 8))),
            });
            let writes = Effect::on_registers(instruction).writes;
            (0..16).filter(|number| writes >> number & 1 == 1).for_each(|number| known[number] = None);
            if let Some((to, fact)) = defined {
                known[to.full_register().number()] = Some(fact);
            }
            if instruction.flow_control() != FlowControl::Next {
                (known, outcome) = ([None; 16], None);
            }
        }
        outcome
    }

    /// Removes the head's moves whose every use can take the source instead. Returns how many.
    pub fn remove_moves(&mut self, draft: &Draft) -> u64 {
        let mut removed = 0;
        // One register's new source could be another's removed value, so changes must not overlap.
        let mut from = 0;
        while from < self.head && !self.has_added_code {
            let Some((end, replacements)) = self.uses(draft, from) else {
                from += 1;
                continue;
            };
            for (at, instruction) in replacements {
                self.steps[at].bytes = draft::encode(&instruction, 0).0;
            }
            self.steps[from].bytes.clear();
            (removed, from) = (removed + 1, end + 1);
        }
        removed
    }

    /// If the move at `at` can go: the step that overwrites its result, and the new forms of its uses.
    fn uses(&self, draft: &Draft, at: usize) -> Option<(usize, Vec<(usize, Instruction)>)> {
        let mover = &self.steps[at].instruction;
        let (register, fact) = definition(mover)?;
        let own = x86::mask(register);
        if register.is_gpr8() || own & (x86::mask(Register::RSP) | x86::mask(Register::RBP)) != 0 {
            return None;
        }
        let source = if let Fact::Copy(from) = fact { x86::mask(from) } else { 0 };
        let (mut stale_flags, mut source_is_intact, mut replacements) =
            (Effect::on_flags(mover).writes, true, Vec::new());
        for (index, step @ Step { instruction, context, .. }) in self.steps.iter().enumerate().skip(at + 1) {
            let part = &draft.function.parts[context.part as usize];
            let has_pad =
                context.call_site.is_some_and(|site| part.call_sites()[site as usize].landing_pad.is_some());
            let unwinds_by_stack = part
                .rows
                .get(context.row as usize)
                .is_some_and(|row| matches!(row.rule.cfa, Cfa::Register(STACK_POINTER | FRAME_POINTER, _)));
            let (effect, flags) = (Effect::on_registers(instruction), Effect::on_flags(instruction));
            if has_pad
                || !unwinds_by_stack
                || instruction.flow_control() != FlowControl::Next
                || flags.reads & stale_flags != 0
            {
                return None;
            }
            stale_flags &= !flags.always_writes;
            if effect.reads & own != 0 {
                let replacement = substitute(instruction, register, fact)
                    .filter(|_| source_is_intact && step.fixup.is_none())?;
                replacements
                    .push((index, Some(replacement).filter(|it| !Effect::on_registers(it).touches(own))?));
            } else if effect.writes & own != 0 {
                let target = instruction.op0_register();
                let is_whole =
                    effect.always_writes & own != 0 && x86::mask(target) == own && target.size() >= 4;
                // Of two equal moves, the checker would take the one that stays for the first.
                let is_distinct = step.bytes != self.steps[at].bytes;
                return (is_whole && is_distinct && stale_flags == 0 && index >= self.head)
                    .then_some((index, replacements));
            }
            source_is_intact &= effect.writes & source == 0;
        }
        None
    }

    /// Makes this the code of `piece`.
    pub fn write(self, draft: &mut Draft, piece: PieceId, exit: Exit) {
        let Piece { origin, inlined_at, count, .. } = draft.pieces[piece as usize];
        draft.open(piece, origin, count);
        (draft.current().inlined_at, draft.current().has_added_code) = (inlined_at, self.has_added_code);
        for step in self.steps.iter().filter(|step| !step.bytes.is_empty()) {
            draft.context = step.context;
            match step.fixup {
                Some(fixup) => draft.emit_with(&step.bytes, fixup.offset as usize, fixup.form, fixup.target),
                None => draft.emit(&step.bytes),
            }
        }
        draft.context = self.last.exit_context;
        draft.close(exit);
    }
}

/// `instruction` with what `fact` says about `register` in place of its second operand.
fn substitute(instruction: &Instruction, register: Register, fact: Fact) -> Option<Instruction> {
    use Mnemonic::{Add, And, Cmp, Mov, Or, Sub, Xor};
    let (used, mut new) = (instruction.op1_register(), *instruction);
    // Only the accumulator can be stored at a 64-bit address.
    let has_absolute_address = matches!(instruction.code(), Code::Mov_moffs32_EAX | Code::Mov_moffs64_RAX);
    if x86::mask(used) != x86::mask(register) || used.size() < 4 || has_absolute_address {
        return None;
    }
    match (fact, instruction.mnemonic()) {
        (Fact::Copy(from), Mov | Add | Sub | And | Or | Xor | Cmp) if used.size() <= from.size() => {
            new.set_op1_register(if used.is_gpr32() { from.full_register32() } else { from });
        }
        (Fact::Constant { value, .. }, Mov) if used.is_gpr32() => {
            new.set_code(if new.op0_kind() == OpKind::Register {
                Code::Mov_r32_imm32
            } else {
                Code::Mov_rm32_imm32
            });
            new.set_op1_kind(OpKind::Immediate32);
            new.set_immediate32(value as u32);
        }
        (Fact::Constant { value, .. }, Mov) => {
            new.set_code(Code::Mov_rm64_imm32);
            new.set_op1_kind(OpKind::Immediate32to64);
            new.set_immediate32to64(i32::try_from(value as i64).ok()?.into());
        }
        _ => return None,
    }
    let target = instruction.op0_register();
    (target == Register::None || target.is_gpr()).then_some(new)
}

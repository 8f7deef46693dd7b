//! Pairs new instructions with their originals, as far as that is easy.

use iced_x86::{FlowControl, Instruction, Mnemonic};

use crate::good::{Good, decode};

/// An instruction of the new code, and the original's at the same point.
pub struct Pair {
    pub new: Instruction,
    pub old: Instruction,
    pub is_inlined: bool,
}

/// The pairs of each piece. Unless they are branches or moves, only a piece's last pair may differ.
pub fn pairs(good: &Good) -> Vec<Pair> {
    let mut pairs = Vec::new();
    for &start in good.origins.keys() {
        let mut position = good.position(start);
        let mut code = good.code_in(good.piece_at(start)).iter().peekable();
        while let Some(&&new) = code.peek() {
            let (address, after) = good.settle(position);
            let old = decode(good.input, address);
            position = (old.next_ip(), after);
            let is_move = matches!(old.mnemonic(), Mnemonic::Mov | Mnemonic::Xor);
            let has_same_effect =
                (new.mnemonic(), new.op0_register()) == (old.mnemonic(), old.op0_register());
            if is_move && !has_same_effect {
                continue;
            }
            pairs.push(Pair { new, old, is_inlined: after.is_some() });
            code.next();
            if new.is_jcc_short_or_near() && old.is_jcc_short_or_near() {
                if new.condition_code() != old.condition_code() {
                    position.0 = old.near_branch_target();
                }
            } else if !(new == old || is_move) || new.flow_control() != FlowControl::Next {
                break;
            }
        }
    }
    pairs
}

//! Sequences that show something about their function or their program.

use super::access::Access;
use super::word::{Group, Word};
use super::{ABI, LR, PAGE, X8, effects, operation};
use crate::{Control, Idiom, Operand, Operation};

/// The system call that ends a signal handler.
const RT_SIGRETURN: u64 = 139;
/// The instruction that sets a system call's number is seldom more instructions before it.
const NUMBER_DISTANCE: usize = 16;
/// How many instructions of a function are searched for a use of its return address.
const WINDOW: usize = 16;
/// `xpaclri`, which takes the signature off the return address.
const STRIP: Word = Word(0xd503_20ff);

/// What is special about a system call that comes after the code `before`.
pub(super) fn of_system_call(before: &[u8]) -> Option<Idiom> {
    let number = |word| match operation::of(word) {
        Operation::Move(Operand::Register(X8, _), Operand::Constant(number)) => Some(number),
        _ => None,
    };
    if number(Word::all_in(before).next_back()?) == Some(RT_SIGRETURN) {
        return Some(Idiom::SignalReturn);
    }
    let mut numbers = Word::all_in(before).rev().take(NUMBER_DISTANCE).filter_map(number);
    numbers.any(|number| ABI.protecting_calls.contains(&number)).then_some(Idiom::MayProtect)
}

/// Whether the function that starts with `bytes` hands out its return address, steps it, or reads through it.
pub(super) fn fetches_return_address(bytes: &[u8]) -> bool {
    let (mut holders, mut only_moves) = (LR.mask(), true);
    for word in Word::all_in(bytes).take(WINDOW).filter(|&word| word != STRIP) {
        let reads = Access::of(word).is_some_and(|it| it.base.mask() & holders != 0 && it.offset >= 0);
        let steps = word.is_offset() && word.or_sp(0) == LR && word.or_sp(5).mask() & holders != 0;
        match word.control(0) {
            _ if reads || steps => return true,
            Control::Return => return only_moves && holders & ABI.results != 0,
            Control::Next | Control::Branch(_) => {}
            _ => break,
        }
        let copy = match operation::of(word) {
            Operation::Move(to, from) if from.mask() & holders != 0 => to.mask(),
            _ => 0,
        };
        only_moves &= copy != 0 || word.hint().is_some();
        holders = holders & !effects::on_registers(word).writes | copy;
    }
    false
}

/// Whether `code` at `address` may meet erratum 843419 of the Cortex-A53, by which a load or store uses a wrong address:
/// an `adrp` in the last two words of a page, any load or store, and within two more one that uses that page.
pub(super) fn meets_erratum(code: &[u8], address: u64) -> bool {
    let first = (PAGE - 8).wrapping_sub(address) % PAGE;
    let starts = (first as usize..code.len()).step_by(PAGE as usize).flat_map(|start| [start, start + 4]);
    let at_page_end = (address % PAGE == PAGE - 4).then_some(0);
    starts.chain(at_page_end).any(|start| {
        let mut words = Word::all_in(code.get(start..).unwrap_or_default());
        words.next().zip(words.next()).is_some_and(|(page, between)| {
            page.is_adrp()
                && between.group() == Group::Memory
                && words.take(2).any(|it| it.is_offset_access() && it.or_sp(5) == page.or_sp(0))
        })
    })
}

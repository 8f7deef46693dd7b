//! The letters of a CIE's augmentation that have no data. gimli refuses those of AArch64: `B` says that return addresses
//! are signed with the second key, and `G` that the frame is tagged.

use std::borrow::Cow;

use super::RECORD_HEADER_SIZE;
use crate::Machine;

/// The first marks a signal frame.
const LETTERS: &[u8; 3] = b"SBG";

/// One bit for each such letter in `augmentation`.
pub(super) fn marks(augmentation: &[u8]) -> u8 {
    LETTERS.iter().rev().fold(0, |marks, letter| marks << 1 | u8::from(augmentation.contains(letter)))
}

/// `records` without the letters that gimli refuses. Each gives its byte to the number that follows, so nothing else moves.
///
/// The few files that have such letters keep this copy until the process ends, since parsed CIEs borrow from it.
pub(super) fn without_marks<'a>(records: &'a [u8], machine: &Machine) -> &'a [u8] {
    let (mut readable, mut rest) = (Cow::Borrowed(records), records);
    while machine.vendor == gimli::Vendor::AArch64
        && let Some((length, body)) = rest.split_first_chunk()
        && let Some((body, next)) = body.split_at_checked(u32::from_le_bytes(*length) as usize)
    {
        if let [0, 0, 0, 0, _version, text @ ..] = body
            && let Some(length) = text.iter().position(|&byte| byte == 0)
            && let Some(&factor @ ..0x80) = text.get(length + 1)
        {
            let mut kept: Vec<u8> =
                text[..length].iter().copied().filter(|it| !LETTERS[1..].contains(it)).collect();
            if kept.len() < length {
                kept.extend([0, factor | 0x80]);
                kept.resize(length + 1, 0x80);
                kept.push(0);
                let start = records.len() - rest.len() + RECORD_HEADER_SIZE + 1;
                readable.to_mut()[start..][..kept.len()].copy_from_slice(&kept);
            }
        }
        rest = next;
    }
    match readable {
        Cow::Borrowed(records) => records,
        Cow::Owned(copy) => copy.leak(),
    }
}

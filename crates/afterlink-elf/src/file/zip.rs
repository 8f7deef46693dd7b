//! A ZIP archive as a payload.
//!
//! Its last record gives the offset of the directory before it. After `zip -A` that counts from the start of the
//! file, and `unzip` ends with a warning's status if the directory is not there.

const END_SIGNATURE: &[u8] = b"PK\x05\x06";
/// The size of the last record, without the comment that follows it.
const END_SIZE: usize = 22;
/// Where that record holds the directory's size and offset, and the comment's size.
const DIRECTORY_SIZE: usize = 12;
const DIRECTORY_OFFSET: usize = 16;
const COMMENT_SIZE: usize = 20;

/// If `payload` is such an archive at file offset `old`: the place of the directory's offset in it, and the bytes
/// that a copy at `new` needs there. The entries are still found in the original.
pub(super) fn directory_offset_in_copy(payload: &[u8], old: u64, new: u64) -> Option<(usize, [u8; 4])> {
    let last = payload.len().checked_sub(END_SIZE)?;
    let comment = (0..=u16::MAX).take(last + 1).find(|&size| {
        let record = &payload[last - usize::from(size)..];
        record.starts_with(END_SIGNATURE) && record[COMMENT_SIZE..].starts_with(&size.to_le_bytes())
    })?;
    let end = last - usize::from(comment);
    let field = |place| payload[end + place..].first_chunk().map(|&it| u64::from(u32::from_le_bytes(it)));
    let offset = field(DIRECTORY_OFFSET)?;
    if offset + field(DIRECTORY_SIZE)? != old + end as u64 {
        return None;
    }
    let moved = u32::try_from(offset.checked_sub(old)? + new).ok()?;
    Some((end + DIRECTORY_OFFSET, moved.to_le_bytes()))
}

//! What a stored profile says of the rest of its run, if its binary held little of the time.
//!
//! Counts cannot tell a launcher from a program that works, so whoever watched the whole run appends this:
//!
//! ```text
//! the stored profile | share, then share and path of each rival | the size of those, in 4 bytes | magic
//! ```
//!
//! A share is a little-endian `f64`, which is NaN if it is unknown. A path ends with a zero byte.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const MAGIC: [u8; 8] = *b"AFTLELSE";
/// Enough for a dozen paths of the greatest length.
const MAX_SIZE: u64 = 64 << 10;

/// The files that held the time of a run in which a binary held little. Shares are of all processor time, from 0 to 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Overshadowed {
    /// The binary's own share. `None` if it is only known to be small.
    pub share: Option<f64>,
    /// The files that held more, the largest first. Those with no share are only likely to.
    pub rivals: Vec<(PathBuf, Option<f64>)>,
}

impl Overshadowed {
    /// The bytes to append to a stored profile.
    pub fn to_trailer(&self) -> Vec<u8> {
        let encode = |share: Option<f64>| share.unwrap_or(f64::NAN).to_le_bytes();
        let mut bytes = Vec::from(encode(self.share));
        for (path, share) in &self.rivals {
            bytes.extend(encode(*share));
            bytes.extend(path.as_os_str().as_bytes());
            bytes.push(0);
        }
        bytes.extend((bytes.len() as u32).to_le_bytes());
        bytes.extend(MAGIC);
        bytes
    }

    /// What the profile at `path` ends with, if it can be read and has this.
    pub fn read(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        let size = file.metadata().ok()?.len();
        let mut tail = vec![0; size.min(MAX_SIZE) as usize];
        file.read_exact_at(&mut tail, size.saturating_sub(MAX_SIZE)).ok()?;

        let decode = |bytes: &[u8; 8]| Some(f64::from_le_bytes(*bytes)).filter(|it| (0.0..=1.0).contains(it));
        let (own, mut rest) = split(&tail)?.1.split_first_chunk()?;
        let mut rivals = Vec::new();
        while let Some((share, text)) = rest.split_first_chunk() {
            let end = text.iter().position(|&byte| byte == 0)?;
            rivals.push((OsStr::from_bytes(&text[..end]).into(), decode(share)));
            rest = &text[end + 1..];
        }
        Some(Self { share: decode(own), rivals })
    }
}

/// The stored profile with which `bytes` start.
pub(crate) fn without_trailer(bytes: &[u8]) -> &[u8] {
    split(bytes).map_or(bytes, |(profile, _)| profile)
}

fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (rest, size) = bytes.strip_suffix(&MAGIC)?.split_last_chunk()?;
    rest.split_at_checked(rest.len().checked_sub(u32::from_le_bytes(*size) as usize)?)
}

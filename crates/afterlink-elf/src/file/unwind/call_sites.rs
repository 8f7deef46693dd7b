//! The call sites of an exception table: the only part of it that names code.

use std::ops::Range;

use gimli::leb128::write::Leb128;
use gimli::{DwEhPe, Reader};

use super::Slice;

/// What happens when an exception passes through a range of code. Outside all ranges, C++ terminates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallSite {
    /// The code.
    pub range: Range<u64>,
    /// Where execution resumes; with `None` the exception passes by.
    pub landing_pad: Option<u64>,
    /// One more than the offset of the first action; zero for a plain clean-up.
    pub action: u64,
}

/// How a call site stores its start, its length and its landing pad.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SiteEncoding(DwEhPe);

impl SiteEncoding {
    /// Returns `None` for an encoding that no compiler for x86-64 uses.
    pub(super) fn new(encoding: DwEhPe) -> Option<Self> {
        let known = [gimli::DW_EH_PE_uleb128, gimli::DW_EH_PE_udata4, gimli::DW_EH_PE_sdata4];
        known.contains(&encoding).then_some(Self(encoding))
    }

    /// The byte that names this encoding.
    pub fn byte(self) -> u8 {
        self.0.0
    }

    /// Appends `offset`. Returns `None` if it is too large.
    pub fn write(self, bytes: &mut Vec<u8>, offset: u64) -> Option<()> {
        let word = i32::try_from(offset).ok()?;
        match self.0 {
            gimli::DW_EH_PE_uleb128 => bytes.extend(Leb128::unsigned(offset).bytes()),
            _ => bytes.extend(word.to_le_bytes()),
        }
        Some(())
    }

    /// Personality routines differ on the width and the sign of an offset, but agree on those of 31 bits.
    fn read(self, reader: &mut Slice) -> Option<u64> {
        let offset = match self.0 {
            gimli::DW_EH_PE_uleb128 => reader.read_uleb128().ok()?,
            _ => reader.read_u32().ok()?.into(),
        };
        i32::try_from(offset).is_ok().then_some(offset)
    }
}

/// Reads the sites of `code`, after which `reader` may hold up to `max_padding` bytes.
///
/// Returns `None` unless they are disjoint and in order. DMD nests them, and its runtime combines all that match.
pub(super) fn read(
    mut reader: Slice,
    max_padding: usize,
    encoding: SiteEncoding,
    code: &Range<u64>,
    pad_base: u64,
) -> Option<Vec<CallSite>> {
    let mut sites: Vec<CallSite> = Vec::new();
    while reader.len() > max_padding {
        let start = code.start.checked_add(encoding.read(&mut reader)?)?;
        let range = start..start.checked_add(encoding.read(&mut reader)?)?;
        let landing_pad = match encoding.read(&mut reader)? {
            0 => None,
            offset => Some(pad_base.checked_add(offset)?),
        };
        let is_in_order = sites.last().is_none_or(|last| last.range.end <= range.start);
        // Empty sites are legal, but not without end.
        if !is_in_order || range.end > code.end || sites.len() as u64 > code.end - code.start {
            return None;
        }
        sites.push(CallSite { range, landing_pad, action: reader.read_uleb128().ok()? });
    }
    sites.retain(|site| !site.range.is_empty());
    Some(sites)
}

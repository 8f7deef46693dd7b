//! What a program's runtime learns from the unwinder beyond how to unwind, as far as the file shows it.

use std::sync::OnceLock;

use gimli::DwEhPe;
use memchr::memmem;

use super::Fde;
use crate::Binary;

/// The personality routines of LDC, DMD and GDC.
const D_PERSONALITIES: [&[u8]; 3] = [b"_d_eh_personality", b"__dmd_personality_v0", b"__gdc_personality_v0"];
/// The exception classes by which those know their own exceptions. A stripped runtime still holds its own.
const D_CLASSES: [&[u8; 8]; 2] = [b"DMD\0D\0\0\0", b"GNUCD\0\0\0"];

/// Answers that take a search of the file, which few files need.
#[derive(Default)]
pub(super) struct Evidence {
    has_d_runtime: OnceLock<bool>,
}

impl Binary<'_> {
    /// Whether the personality routine of `fde` takes the address of an exception table for its function's identity.
    ///
    /// D's do. They chain an exception from a `finally` to the one in flight if they meet the table that caught it.
    pub fn compares_exception_tables(&self, fde: &Fde) -> bool {
        let Some(personality) = self.unwind.cie(fde).personality else { return false };
        let slot = if DwEhPe(personality.encoding.byte()).is_indirect() {
            Some(personality.target)
        } else {
            crate::x86::stub_slot(self, personality.target)
        };
        match slot.and_then(|slot| self.imported_name(slot)) {
            Some(name) => D_PERSONALITIES.contains(&name),
            None => *self.unwind.evidence.has_d_runtime.get_or_init(|| self.has_d_runtime()),
        }
    }

    fn has_d_runtime(&self) -> bool {
        let imports = self.section(".dynstr").map_or(&[][..], |section| section.data);
        let holds = |class: &[u8; 8]| {
            let immediate = u64::from_be_bytes(*class).to_le_bytes();
            self.code_sections().iter().any(|section| memmem::find(section.data, &immediate).is_some())
        };
        D_PERSONALITIES.iter().any(|name| memmem::find(imports, name).is_some())
            || D_CLASSES.into_iter().any(holds)
    }
}

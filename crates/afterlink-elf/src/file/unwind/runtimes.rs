//! What a program's runtime learns from the unwinder beyond how to unwind, as far as the file shows it.

use std::sync::OnceLock;

use gimli::DwEhPe;
use memchr::memmem;

use super::Fde;
use crate::Binary;

/// The personality routines of LDC, DMD and GDC.
const D_PERSONALITIES: [&[u8]; 3] = [b"_d_eh_personality", b"__dmd_personality_v0", b"__gdc_personality_v0"];
/// The exception classes by which those know their own exceptions, reversed as in an operand. A stripped runtime still
/// holds its own.
const D_CLASSES: [&[u8]; 2] = [b"\0\0\0D\0DMD", b"\0\0\0DCUNG"];
/// Parts of the names of the functions that tell where the function around an address starts.
const START_FINDERS: [&[u8]; 4] =
    [b"_Unwind_FindEnclosingFunction", b"_Unwind_GetRegionStart", b"_get_proc_info", b"dladdr"];
/// Rust's standard library calls the first of them. It holds this text even if it is stripped and static.
const RUST_MARK: &[u8] = b"RUST_BACKTRACE";

/// Answers that take a search of the file.
#[derive(Default)]
pub(super) struct Evidence {
    has_d_runtime: OnceLock<bool>,
    looks_up_starts: OnceLock<bool>,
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
            self.stub_slot(personality.target)
        };
        match slot.and_then(|slot| self.imported_name(slot)) {
            Some(name) => D_PERSONALITIES.contains(&name),
            None => *self.unwind.evidence.has_d_runtime.get_or_init(|| self.has_d_runtime()),
        }
    }

    /// Whether the program may ask where the function of a frame starts.
    #[inline]
    pub fn looks_up_function_starts(&self) -> bool {
        *self.unwind.evidence.looks_up_starts.get_or_init(|| {
            START_FINDERS.iter().any(|name| self.mentions(".dynstr", name))
                || self.symbols.iter().any(|symbol| symbol.name == START_FINDERS[0])
                || self.mentions(".rodata", RUST_MARK)
        })
    }

    /// Whether this is glibc's dynamic loader, which tells the unwinder that it ends where the linker said.
    pub fn is_glibc_loader(&self) -> bool {
        self.dynamic_entries().all(|(_, tag, _)| tag != object::elf::DT_NEEDED)
            && self.mentions(".dynstr", b"_rtld_global")
    }

    fn mentions(&self, section: &str, text: &[u8]) -> bool {
        self.section(section).is_some_and(|section| memmem::find(section.data, text).is_some())
    }

    fn has_d_runtime(&self) -> bool {
        let holds = |class| self.code_sections().iter().any(|it| memmem::find(it.data, class).is_some());
        D_PERSONALITIES.iter().any(|name| self.mentions(".dynstr", name)) || D_CLASSES.into_iter().any(holds)
    }
}

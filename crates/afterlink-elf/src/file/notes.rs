//! Notes: the build id and static trace probes.

use std::ops::Range;

use object::read::elf::NoteIterator;
use object::{LittleEndian as LE, elf};

use super::{Binary, Section};

/// The section whose notes describe static probes. Each descriptor starts with the probe's address.
pub const PROBE_SECTION: &str = ".note.stapsdt";

/// The headers and the notes that linkers put behind them end before this offset.
const FIRST_NOTES_END: u64 = 16 << 10;

/// One record of a note section.
pub struct Note<'a> {
    /// Who defines it, such as `GNU`.
    pub owner: &'a [u8],
    /// The owner's number for its kind.
    pub kind: u32,
    /// Its contents, borrowed from the file.
    pub descriptor: &'a [u8],
}

impl Note<'_> {
    /// Whether its kind is known to hold only text, versions and flags. Another, such as Crashpad's, may hold the
    /// distance from itself to something else.
    pub fn is_plain(&self) -> bool {
        let gnu = [
            elf::NT_GNU_ABI_TAG,
            elf::NT_GNU_HWCAP,
            elf::NT_GNU_BUILD_ID,
            elf::NT_GNU_GOLD_VERSION,
            elf::NT_GNU_PROPERTY_TYPE_0,
        ];
        match self.owner {
            b"GNU" => gnu.iter().any(|kind| kind.0 == self.kind),
            b"Android" | b"FDO" | b"Go" => true,
            _ => false,
        }
    }
}

impl<'a> Section<'a> {
    /// Whether it holds notes or the interpreter's name, which a program header leads to.
    pub fn is_note_or_interpreter(&self) -> bool {
        self.header.sh_type == elf::SHT_NOTE || self.name == b".interp"
    }

    /// Whether its notes fill it, so that [`Self::notes`] misses nothing.
    pub fn has_only_notes(&self) -> bool {
        let records = NoteIterator::<elf::FileHeader64<LE>>::new(LE, self.header.sh_addralign, self.data);
        self.header.sh_type == elf::SHT_NOTE && records.is_ok_and(|mut all| all.all(|note| note.is_ok()))
    }

    /// The section's notes, up to the first malformed one.
    pub fn notes(&self) -> impl Iterator<Item = Note<'a>> + use<'a> {
        let data = if self.header.sh_type == elf::SHT_NOTE { self.data } else { &[] };
        let records = NoteIterator::<elf::FileHeader64<LE>>::new(LE, self.header.sh_addralign, data);
        records.into_iter().flatten().map_while(Result::ok).map(|note| Note {
            owner: note.name(),
            kind: note.n_type(LE).0,
            descriptor: note.desc(),
        })
    }
}

impl<'a> Binary<'a> {
    /// The addresses from the first to the last of the notes, and the interpreter's name, near the file's start.
    pub fn first_notes(&self) -> Range<u64> {
        self.first_notes.clone()
    }

    pub(super) fn find_first_notes(&self) -> Range<u64> {
        let early = self.sections.iter().filter(|it| {
            let is_early = it.header.sh_offset < FIRST_NOTES_END && !it.data.is_empty();
            is_early && it.is_loaded() && it.is_note_or_interpreter()
        });
        early.map(Section::range).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }

    /// Whether an indirect branch faults unless it lands on a marker. That holds for all code in the file, old or new.
    pub fn enforces_landing_markers(&self) -> bool {
        self.enforces_landing_markers
    }

    pub(super) fn has_landing_property(&self) -> bool {
        let Some((wanted, bit)) = self.machine.landing_property else { return false };
        let notes = self.sections.iter().flat_map(Section::notes);
        for note in notes.filter(|it| it.owner == b"GNU" && it.kind == elf::NT_GNU_PROPERTY_TYPE_0.0) {
            let mut rest = note.descriptor;
            while let Some(&[kind, size, value]) = rest.as_chunks().0.first_chunk() {
                if u32::from_le_bytes(kind) == wanted && u32::from_le_bytes(value) & bit != 0 {
                    return true;
                }
                rest = rest
                    .get(8 + (u32::from_le_bytes(size) as usize).next_multiple_of(8)..)
                    .unwrap_or_default();
            }
        }
        false
    }

    /// The build id, borrowed from the file.
    pub fn build_id(&self) -> Option<&'a [u8]> {
        let mut notes = self.sections.iter().flat_map(Section::notes);
        notes
            .find(|note| note.owner == b"GNU" && note.kind == elf::NT_GNU_BUILD_ID.0)
            .map(|note| note.descriptor)
    }

    /// Each static probe's address and note.
    pub fn probes(&self) -> impl Iterator<Item = (u64, Note<'a>)> {
        let notes = self.section(PROBE_SECTION).into_iter().flat_map(Section::notes);
        notes.filter_map(|note| Some((u64::from_le_bytes(*note.descriptor.first_chunk()?), note)))
    }
}

//! Notes: the build id and static trace probes.

use object::read::elf::NoteIterator;
use object::{LittleEndian as LE, elf};

use super::{Binary, Section};

/// The section whose notes describe static probes. Each descriptor starts with the probe's address.
pub const PROBE_SECTION: &str = ".note.stapsdt";

/// One record of a note section.
pub struct Note<'a> {
    /// Who defines it, such as `GNU`.
    pub owner: &'a [u8],
    /// The owner's number for its kind.
    pub kind: u32,
    /// Its contents, borrowed from the file.
    pub descriptor: &'a [u8],
}

impl<'a> Section<'a> {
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

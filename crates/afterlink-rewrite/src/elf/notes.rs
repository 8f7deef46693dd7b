//! Notes that must follow the code: the build id and static probes.

use afterlink_elf::file::PROBE_SECTION;
use object::elf;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3;

use super::{Image, segment};

const NEW_BUILD_ID_SIZE: usize = 16;
const NOTE_ALIGNMENT: u64 = 4;

fn push_note(bytes: &mut Vec<u8>, owner: &[u8], kind: u32, descriptor: &[&[u8]]) {
    let descriptor = descriptor.concat();
    bytes
        .extend([owner.len() as u32 + 1, descriptor.len() as u32, kind].map(u32::to_le_bytes).as_flattened());
    for field in [&[owner, &[0]].concat(), &descriptor] {
        bytes.extend(field);
        bytes.resize(bytes.len().next_multiple_of(NOTE_ALIGNMENT as usize), 0);
    }
}

impl Image<'_> {
    /// Finds the build id in the output, once sections have been displaced, or adds one.
    pub(super) fn place_build_id(&mut self) {
        let Some(id) = self.binary.build_id() else {
            let mut note = Vec::new();
            push_note(&mut note, b"GNU", elf::NT_GNU_BUILD_ID.0, &[&[0; NEW_BUILD_ID_SIZE]]);
            let size = note.len() as u64;
            let address = self.add_section(".note.gnu.build-id", elf::SHT_NOTE, NOTE_ALIGNMENT, size);
            let offset = self.file_offset(address);
            self.bytes_at(address, note.len()).copy_from_slice(&note);
            self.others.push(segment(
                elf::PT_NOTE,
                elf::PF_R.0,
                offset as u64,
                address,
                size,
                NOTE_ALIGNMENT,
            ));
            self.build_id = Some((self.sections.len() - 1, note.len() - NEW_BUILD_ID_SIZE..note.len()));
            return;
        };
        self.build_id = self.binary.sections.iter().enumerate().find_map(|(index, section)| {
            let start = section.data.element_offset(id.first()?)?;
            Some((index, start..start + id.len()))
        });
    }

    /// Derives the build id from the finished file, so that no tool pairs it with the input's debug data.
    pub(super) fn renew_build_id(&mut self) {
        let Some((section, within)) = self.build_id.clone() else { return };
        let hash = xxh3::xxh3_128(&self.bytes).to_le_bytes();
        let id = &mut self.bytes[self.sections[section].header.sh_offset as usize..][within];
        for (chunk, seed) in id.chunks_mut(8).zip(0..) {
            chunk.copy_from_slice(&xxh3::xxh3_64_with_seed(&hash, seed).to_le_bytes()[..chunk.len()]);
        }
    }

    /// Repeats the note of each probe for each of its copies. Tracers arm all probes of one name.
    pub(super) fn add_probes(&mut self, copies: &[(u64, u64)]) {
        let section = self.sections.iter_mut().find(|section| *section.name == *PROBE_SECTION.as_bytes());
        let Some(contents) = section.and_then(|section| section.contents.as_mut()) else { return };
        let notes: FxHashMap<u64, _> = self.binary.probes().collect();
        let mut added = Vec::new();
        for (note, copy) in copies.iter().filter_map(|(original, copy)| Some((notes.get(original)?, copy))) {
            push_note(&mut added, note.owner, note.kind, &[&copy.to_le_bytes(), &note.descriptor[8..]]);
        }
        contents.push(added.into());
    }
}

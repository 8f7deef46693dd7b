//! What every output says of its original, in a section that is not loaded.

use std::path::{Path, PathBuf};

use afterlink_elf::map::MAP_SECTION;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use serde::{Deserialize, Serialize};

use super::stored_path::StoredPath;
use crate::fs::atomic_file::resolve_directory_of;
use crate::fs::digest::Digest;
use crate::fs::input::Input;

pub(crate) const SECTION: &str = ".afterlink.origin";

/// The contents of [`SECTION`], which are JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stamp {
    /// The version that wrote the file.
    pub afterlink: String,
    /// An absolute path, or one from a directory above the output.
    pub original: StoredPath,
    pub original_xxh3: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocator: Option<StoredPath>,
}

impl Stamp {
    pub fn new(input: &Input, original: PathBuf, allocator: Option<&Path>) -> Self {
        Self {
            afterlink: env!("CARGO_PKG_VERSION").into(),
            original: StoredPath(original),
            original_xxh3: Digest::of(input.bytes()),
            allocator: allocator.map(|path| StoredPath(path.into())),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every field has a form in JSON")
    }
}

/// The path of `input` from the last directory that it shares with `output`, unless that is the root. So an output is the
/// same wherever its project is built.
pub(crate) fn path_for(input: &Path, output: &Path) -> PathBuf {
    let input = resolve_directory_of(input).unwrap_or_else(|_| input.into());
    let mut shared = output.ancestors().skip(1).filter(|directory| directory.parent().is_some());
    shared.find_map(|directory| input.strip_prefix(directory).ok()).unwrap_or(&input).into()
}

/// Who made a file.
pub(crate) enum Maker {
    /// afterlink. Early versions left no stamp, and some kinds of `strip` remove it.
    Afterlink(Option<Stamp>),
    /// A linker, or another tool that writes ELF.
    Other,
    /// The file is not ELF, or is damaged.
    Unknown,
}

impl Maker {
    /// Reads only the section headers, and so starts no thread: a process with threads cannot enter a user namespace.
    pub fn of(bytes: &[u8]) -> Self {
        let Ok(file) = ElfFile64::<LittleEndian>::parse(bytes) else { return Self::Unknown };
        if file.section_by_name(MAP_SECTION).is_none() {
            return Self::Other;
        }
        let text = file.section_by_name(SECTION).and_then(|section| section.data().ok());
        Self::Afterlink(text.and_then(|text| serde_json::from_slice(text).ok()))
    }

    /// Whether afterlink made the file from the one with this digest.
    pub fn rewrote(&self, original: Digest) -> bool {
        matches!(self, Self::Afterlink(Some(stamp)) if stamp.original_xxh3 == original)
    }
}

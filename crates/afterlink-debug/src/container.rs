//! An ELF file as a holder of debug sections, which may be compressed. It need have no code.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::OnceLock;

use afterlink_elf::file::SectionHeader;
use afterlink_elf::file::write::{Rope, length};
use afterlink_elf::snapshot::Snapshot;
use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;
use gimli::{LittleEndian, SectionId};
use object::read::elf::{ElfFile64, SectionHeader as _};
use object::{LittleEndian as LE, Object, elf, pod};
use rayon::prelude::*;

use crate::error::{Result, Trouble};
use crate::{Dwarf, Slice};

/// New units use 32-bit offsets.
pub(crate) const MAX_SECTION_SIZE: u64 = u32::MAX as u64;
pub(crate) const TOO_LARGE: Trouble = Trouble::Unsupported("a section exceeds 4 GiB; use split DWARF");
const BAD_COMPRESSION: Trouble = Trouble::Unsupported("a compressed section is damaged");
/// Higher levels take several times as long for a few percent.
const ZLIB_LEVEL: u32 = 2;
const ZSTD_LEVEL: i32 = 3;

pub(crate) struct Container {
    bytes: Snapshot,
    pub sections: Vec<Section>,
    pub build_id: Option<Vec<u8>>,
}

pub(crate) struct Section {
    /// With `.zdebug_` spelled `.debug_`.
    pub name: String,
    pub header: SectionHeader,
    /// Whether it has the old kind of compression, which its name announced.
    pub is_zdebug: bool,
    stored: Range<usize>,
    expanded: OnceLock<Option<Vec<u8>>>,
}

impl Container {
    pub fn parse(bytes: Snapshot) -> io::Result<Self> {
        let (sections, build_id) =
            read_headers(&bytes).map_err(|_| io::Error::other("it is not a sound 64-bit ELF file"))?;
        Ok(Self { bytes, sections, build_id })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The last section of this name that has contents. In a `.dwo` file, those before it hold type units.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().rfind(|section| section.name == name && !section.stored.is_empty())
    }

    /// The bytes of `section` as they lie in the file.
    pub fn stored(&self, section: &Section) -> &[u8] {
        &self.bytes[section.stored.clone()]
    }

    /// The plain contents of a section; none if there is no such section.
    pub fn contents(&self, name: &str) -> Result<&[u8]> {
        let Some(section) = self.section(name) else { return Ok(&[]) };
        let Some((method, size, data)) = self.compression(section)? else { return Ok(self.stored(section)) };
        section.expanded.get_or_init(|| expand(method, size, data)).as_deref().ok_or(BAD_COMPRESSION)
    }

    pub fn slice(&self, section: SectionId, is_split: bool) -> Result<Slice<'_>> {
        let name = if is_split { section.dwo_name() } else { Some(section.name()) };
        Ok(Slice::new(name.map_or(Ok(&[][..]), |name| self.contents(name))?, LittleEndian))
    }

    pub fn dwarf(&self, is_split: bool) -> Result<Dwarf<'_>> {
        // Expands them side by side. An error comes again below.
        let compressed = self.sections.par_iter().filter(|it| matches!(self.compression(it), Ok(Some(_))));
        compressed.for_each(|section| drop(self.contents(&section.name)));
        Dwarf::load(|section| self.slice(section, is_split))
    }

    /// The method, the plain size and the compressed bytes of a section that is compressed.
    fn compression(&self, section: &Section) -> Result<Option<(elf::CompressionType, u64, &[u8])>> {
        let stored = self.stored(section);
        let found = if section.is_zdebug {
            let rest = stored.strip_prefix(b"ZLIB").and_then(<[u8]>::split_first_chunk);
            rest.map(|(size, data)| (elf::ELFCOMPRESS_ZLIB, u64::from_be_bytes(*size), data))
        } else if section.header.sh_flags.0 & elf::SHF_COMPRESSED.0 != 0 {
            let rest = pod::from_bytes::<elf::CompressionHeader64<LE>>(stored).ok();
            rest.map(|(header, data)| (header.ch_type.get(LE), header.ch_size.get(LE), data))
        } else {
            return Ok(None);
        };
        match found {
            Some((_, size, _)) if size > MAX_SECTION_SIZE => Err(TOO_LARGE),
            found => found.map(Some).ok_or(BAD_COMPRESSION),
        }
    }

    /// `contents`, compressed as `.debug_info` is; `None` if that is plain.
    pub fn compress(&self, contents: &Rope) -> Option<Rope<'static>> {
        let (method, ..) = self.compression(self.section(".debug_info")?).ok()??;
        let fields = [u64::from(method.0), length(contents), 1];
        let mut parts: Rope = vec![fields.map(u64::to_le_bytes).concat().into()];
        if method == elf::ELFCOMPRESS_ZSTD {
            let plain = contents.concat();
            let mut packed = Vec::with_capacity(zstd_safe::compress_bound(plain.len()));
            zstd_safe::compress(&mut packed, &plain, ZSTD_LEVEL).ok()?;
            parts.push(packed.into());
        } else {
            let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::new(ZLIB_LEVEL));
            contents.iter().try_for_each(|part| encoder.write_all(part)).ok()?;
            parts.push(encoder.finish().ok()?.into());
        }
        Some(parts)
    }
}

fn read_headers(bytes: &[u8]) -> object::read::Result<(Vec<Section>, Option<Vec<u8>>)> {
    /// Longer than the name of any section that matters here. Any number of sections may share one name.
    const MAX_NAME: usize = 64;
    let file = ElfFile64::<LE>::parse(bytes)?;
    let table = file.elf_section_table();
    let sections = table.iter().map(|raw| {
        let name = table.section_name(LE, raw)?;
        let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME)]);
        let data = if raw.sh_type(LE) == elf::SHT_NULL { &[] } else { raw.data(LE, bytes)? };
        let start = if data.is_empty() { 0 } else { raw.sh_offset(LE) as usize };
        let plain_name = name.strip_prefix(".zdebug_").map(|rest| format!(".debug_{rest}"));
        Ok(Section {
            is_zdebug: plain_name.is_some(),
            name: plain_name.unwrap_or_else(|| name.into_owned()),
            header: SectionHeader::from_raw(LE, raw),
            stored: start..start + data.len(),
            expanded: OnceLock::new(),
        })
    });
    Ok((sections.collect::<object::read::Result<_>>()?, file.build_id().ok().flatten().map(<[u8]>::to_vec)))
}

/// Memory is touched only as far as the data really reaches, whatever size the header claims.
fn expand(method: elf::CompressionType, size: u64, data: &[u8]) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    plain.try_reserve_exact(size as usize).ok()?;
    match method {
        elf::ELFCOMPRESS_ZLIB => ZlibDecoder::new(data).take(size).read_to_end(&mut plain).ok()?,
        elf::ELFCOMPRESS_ZSTD => zstd_safe::decompress(&mut plain, data).ok()?,
        _ => return None,
    };
    (plain.len() as u64 == size).then_some(plain)
}

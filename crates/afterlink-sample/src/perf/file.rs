//! The container: a header, the events' attributes, a stream of records and a table of build ids.
//!
//! A file that `perf record -o -` wrote has a short header, and everything else in the stream. With `-z`
//! the kernel's records lie in one zstd stream, cut into records of its own at arbitrary places.

use std::mem::offset_of;

use perf_event_open_sys::bindings::perf_event_attr;
use rustc_hash::FxHashMap;
use zstd_safe::{DCtx, InBuffer, OutBuffer};

use crate::record::{Fields, Layout, Record};

pub const MAGIC: &[u8] = b"PERFILE2";
const PIPE_HEADER_SIZE: u64 = 16;
const SAMPLE_ID_ALL: u64 = 1 << 18;

const FEATURE_BUILD_IDS: u32 = 2;
const FEATURE_DIRECTORY: u32 = 24;

const ATTRIBUTES: u32 = 64;
const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
const AUXILIARY_TRACE: u32 = 71;
const COMPRESSED: u32 = 81;
const COMPRESSED_WITH_SIZE: u32 = 83;
const BUILD_ID_HAS_SIZE: u16 = 1 << 15;

/// Room for several of the largest records.
const INFLATE_BUFFER: usize = 1 << 18;

/// What is wrong with a file, and the remedy.
pub type Problem = &'static str;
pub const DAMAGED: Problem = "the file is damaged or cut short; record it again";

pub struct PerfFile<'a> {
    layouts: Vec<Layout>,
    layout_of_id: FxHashMap<u64, usize>,
    /// The build id that perf found at each path.
    pub build_ids: FxHashMap<&'a [u8], &'a [u8]>,
    stream: &'a [u8],
}

impl<'a> PerfFile<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Problem> {
        let mut header =
            Fields(bytes.strip_prefix(MAGIC).ok_or("this is not perf.data from a little-endian machine")?);
        let mut file = Self {
            layouts: Vec::new(),
            layout_of_id: FxHashMap::default(),
            build_ids: FxHashMap::default(),
            stream: &[],
        };
        if header.u64() == Some(PIPE_HEADER_SIZE) {
            file.stream = header.0;
            file.read_piped_header().ok_or(DAMAGED)?;
        } else {
            let features = file.read_header(bytes, header).ok_or(DAMAGED)?;
            if features & 1 << FEATURE_DIRECTORY != 0 {
                return Err("the samples lie in other files; record without --threads");
            }
        }
        if file.layouts.is_empty() { Err(DAMAGED) } else { Ok(file) }
    }

    /// Returns the first bits of the feature set.
    fn read_header(&mut self, bytes: &'a [u8], mut header: Fields) -> Option<u64> {
        let section = |fields: &mut Fields| {
            let mut from = Fields(bytes);
            from.bytes(fields.u64()?)?;
            Some((from.bytes(fields.u64()?)?, from))
        };
        let attribute_size = header.u64()?.checked_sub(16)?;
        let mut attributes = Fields(section(&mut header)?.0);
        while let Some(event) = attributes.bytes(attribute_size) {
            self.add_event(event, section(&mut attributes)?.0)?;
        }
        let (stream, mut feature_table) = section(&mut header)?;
        let _event_types = header.bytes(16)?;
        let features = header.u64()?;
        if stream.is_empty() {
            // perf was killed before it could fill in the size. Its last record may be incomplete.
            let mut rest = feature_table.0;
            while take_outer(&mut rest).is_some() {}
            self.stream = &feature_table.0[..feature_table.0.len() - rest.len()];
            return Some(features);
        }
        self.stream = stream;
        if features & 1 << FEATURE_BUILD_IDS != 0 {
            feature_table.bytes(16 * u64::from((features & ((1 << FEATURE_BUILD_IDS) - 1)).count_ones()))?;
            let mut table = section(&mut feature_table)?.0;
            while let Some(record) = Record::take(&mut table) {
                self.add_build_id(&record)?;
            }
        }
        Some(features)
    }

    fn read_piped_header(&mut self) -> Option<()> {
        let mut stream = self.stream;
        while let Some(record) = take_outer(&mut stream) {
            match record.kind {
                ATTRIBUTES => {
                    let size = Fields(record.body.get(offset_of!(perf_event_attr, size)..)?).u32()?;
                    let (event, ids) = record.body.split_at_checked(size as usize)?;
                    self.add_event(event, ids)?;
                }
                BUILD_ID => self.add_build_id(&record)?,
                _ => {}
            }
        }
        Some(())
    }

    fn add_event(&mut self, attributes: &[u8], ids: &[u8]) -> Option<()> {
        let field = |offset: usize| Fields(attributes.get(offset..)?).u64();
        let mut ids = Fields(ids);
        self.layout_of_id.extend(std::iter::from_fn(|| ids.u64()).map(|id| (id, self.layouts.len())));
        self.layouts.push(Layout {
            sample_type: field(offset_of!(perf_event_attr, sample_type))?,
            read_format: field(offset_of!(perf_event_attr, read_format))?,
            sample_id_all: field(offset_of!(perf_event_attr, _bitfield_1))? & SAMPLE_ID_ALL != 0,
            // The attributes of old kernels end before these.
            branch_sample_type: field(offset_of!(perf_event_attr, branch_sample_type)).unwrap_or(0),
            user_registers: field(offset_of!(perf_event_attr, sample_regs_user)).unwrap_or(0),
        });
        Some(())
    }

    fn add_build_id(&mut self, record: &Record<'a>) -> Option<()> {
        let mut fields = Fields(record.body);
        let (_pid, id) = (fields.u32()?, fields.bytes(24)?);
        let size = if record.misc & BUILD_ID_HAS_SIZE != 0 { id[20].min(20) } else { 20 };
        self.build_ids.insert(fields.text(), &id[..size.into()]);
        Some(())
    }

    /// Calls `visit` with each record in the order of the file. It returns `None` for a damaged one.
    pub fn for_each(&self, mut visit: impl FnMut(&Record, &Layout) -> Option<()>) -> Result<(), Problem> {
        let mut visit = |record: &Record| visit(record, self.layout(record));
        let (mut stream, mut inflater) = (self.stream, None);
        while !stream.is_empty() {
            let record = take_outer(&mut stream).ok_or(DAMAGED)?;
            let mut body = Fields(record.body);
            let compressed = match record.kind {
                COMPRESSED => Some(record.body),
                COMPRESSED_WITH_SIZE => body.u64().and_then(|size| body.bytes(size)),
                _ => {
                    visit(&record).ok_or(DAMAGED)?;
                    continue;
                }
            };
            let inflater = inflater.get_or_insert_with(Inflater::new);
            compressed.and_then(|bytes| inflater.feed(bytes, &mut visit)).ok_or(DAMAGED)?;
        }
        Ok(())
    }

    fn layout(&self, record: &Record) -> &Layout {
        let id = if self.layouts.len() > 1 { self.layouts[0].id(record) } else { None };
        &self.layouts[id.and_then(|id| self.layout_of_id.get(&id).copied()).unwrap_or(0)]
    }
}

/// Takes a record off the file's stream, with the data that follows some kinds uncounted.
fn take_outer<'a>(stream: &mut &'a [u8]) -> Option<Record<'a>> {
    let mut rest = Fields(stream);
    let record = Record::take(&mut rest.0)?;
    rest.bytes(match record.kind {
        TRACING_DATA => Fields(record.body).u32()?.into(),
        AUXILIARY_TRACE => Fields(record.body).u64()?,
        _ => 0,
    })?;
    *stream = rest.0;
    Some(record)
}

struct Inflater {
    context: DCtx<'static>,
    /// The start of a record whose end is still compressed.
    pending: Vec<u8>,
}

impl Inflater {
    fn new() -> Self {
        Self { context: DCtx::create(), pending: Vec::with_capacity(INFLATE_BUFFER) }
    }

    fn feed(&mut self, compressed: &[u8], visit: &mut impl FnMut(&Record) -> Option<()>) -> Option<()> {
        let mut input = InBuffer::around(compressed);
        loop {
            let kept = self.pending.len();
            self.context
                .decompress_stream(&mut OutBuffer::around_pos(&mut self.pending, kept), &mut input)
                .ok()?;
            let was_full = self.pending.len() == self.pending.capacity();
            let mut rest = &self.pending[..];
            while let Some(record) = Record::take(&mut rest) {
                visit(&record)?;
            }
            if rest.len() > u16::MAX.into() {
                return None;
            }
            self.pending.drain(..self.pending.len() - rest.len());
            if !was_full && input.pos() == compressed.len() {
                return Some(());
            }
        }
    }
}

//! The kernel's records, as `perf_event_open(2)` lays them out in a ring buffer and perf.data keeps them.

use perf_event_open_sys::bindings as abi;

/// The size of the header of every record.
pub const HEADER_SIZE: usize = 8;
const BRANCH_SIZE: usize = 24;
/// The place of the two bits in a branch's flags that tell whether it was only speculated.
const SPECULATION_SHIFT: u32 = 24;

/// Reads little-endian fields in turn. Each method gives `None` if too few bytes are left.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, size: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(size).ok()?)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N as u64)?.try_into().ok()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn words(&mut self, count: u64) -> Option<&'a [u8]> {
        self.bytes(count.checked_mul(8)?)
    }

    /// What is left, up to a zero byte.
    pub fn text(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// A record whose body has not been looked at.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// Takes the first record off `bytes`, if all of it is there.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (kind, misc, size) = (fields.u32()?, fields.u16()?, fields.u16()?);
        let body = fields.bytes(u64::from(size).checked_sub(HEADER_SIZE as u64)?)?;
        *bytes = fields.0;
        Some(Self { kind, misc, body })
    }

    /// Whether this sample interrupted something other than user code.
    pub fn is_in_kernel(&self) -> bool {
        u32::from(self.misc) & abi::PERF_RECORD_MISC_CPUMODE_MASK != abi::PERF_RECORD_MISC_USER
    }

    /// How many records this one says were dropped.
    pub fn lost(&self) -> u64 {
        let after_id = self.body.get(8..).filter(|_| self.kind == abi::PERF_RECORD_LOST);
        after_id.and_then(|rest| Fields(rest).u64()).unwrap_or(0)
    }

    /// The thread whose start or end this announces, and the time.
    pub fn task(&self) -> Option<(u32, u64)> {
        matches!(self.kind, abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT).then_some(())?;
        let mut fields = Fields(self.body);
        let (_processes, tid, _parent) = (fields.u64()?, fields.u32()?, fields.u32()?);
        Some((tid, fields.u64()?))
    }

    fn has(&self, flag: u32) -> bool {
        u32::from(self.misc) & flag != 0
    }
}

/// The fields of an event's attributes that decide what its records hold.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
    /// Whether records other than samples end with a time and ids.
    pub sample_id_all: bool,
}

/// One sample. What its event does not ask for is zero or empty.
#[derive(Default)]
pub struct Sample<'a> {
    pub address: u64,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    branches: &'a [u8],
    /// The registers of a 64-bit thread, in the order of their bits in [`Layout::user_registers`].
    pub registers: &'a [u8],
    /// The memory from the stack pointer up.
    pub stack: &'a [u8],
}

impl Sample<'_> {
    /// The source and target of the last branches taken, oldest first.
    pub fn branches(&self) -> impl Iterator<Item = (u64, u64)> {
        let entries = self.branches.chunks_exact(BRANCH_SIZE).rev().map(Fields);
        entries.filter_map(|mut entry| {
            let (pair, flags) = ((entry.u64()?, entry.u64()?), entry.u64()?);
            // AMD's processors also record branches on a path that they guessed, and then gave up.
            let was_taken = flags >> SPECULATION_SHIFT & 3 != abi::PERF_BR_SPEC_WRONG_PATH.into();
            (was_taken && pair != (0, 0)).then_some(pair)
        })
    }
}

/// What tells a mapped file from others, beside its path.
#[derive(Clone, Copy)]
pub enum FileId<'a> {
    Unknown,
    Inode { major: u32, minor: u32, inode: u64 },
    Build(&'a [u8]),
}

/// Memory that has become executable.
pub struct Mapped<'a> {
    pub start: u64,
    pub size: u64,
    pub offset: u64,
    pub id: FileId<'a>,
    pub path: &'a [u8],
}

impl Mapped<'_> {
    /// The path that the file has, or had before it was replaced.
    pub fn file_path(&self) -> &[u8] {
        self.path.strip_suffix(b" (deleted)").unwrap_or(self.path)
    }
}

/// A change to the address space of a process.
pub enum Change<'a> {
    Map(Mapped<'a>),
    Fork {
        parent: u32,
    },
    Exec,
    /// The first thread has ended, and most likely the process.
    Exit,
}

/// When and where a [`Change`] happened.
pub struct Notice<'a> {
    pub pid: u32,
    pub time: u64,
    pub change: Change<'a>,
}

impl Layout {
    pub fn has(&self, field: impl Into<u64>) -> bool {
        self.sample_type & field.into() != 0
    }

    pub fn has_branch(&self, flag: impl Into<u64>) -> bool {
        self.branch_sample_type & flag.into() != 0
    }

    fn count(&self, fields: &[abi::perf_event_sample_format]) -> u64 {
        fields.iter().filter(|&&field| self.has(field)).count() as u64
    }

    /// The id of the event that `record` is from. All events of a file keep it in the same place.
    pub fn id(&self, record: &Record) -> Option<u64> {
        let words = (record.body.len() / 8) as u64;
        let index = match (record.kind == abi::PERF_RECORD_SAMPLE, self.has(abi::PERF_SAMPLE_IDENTIFIER)) {
            (false, _) if !self.sample_id_all => return None,
            (true, true) => 0,
            (false, true) => words.checked_sub(1)?,
            _ if !self.has(abi::PERF_SAMPLE_ID) => return None,
            (true, false) => self.count(&[
                abi::PERF_SAMPLE_IP,
                abi::PERF_SAMPLE_TID,
                abi::PERF_SAMPLE_TIME,
                abi::PERF_SAMPLE_ADDR,
            ]),
            (false, false) => {
                words.checked_sub(1 + self.count(&[abi::PERF_SAMPLE_STREAM_ID, abi::PERF_SAMPLE_CPU]))?
            }
        };
        Fields(record.body.get(index as usize * 8..)?).u64()
    }

    /// Parses the body of a sample; `None` if it is too short.
    pub fn sample<'a>(&self, body: &'a [u8]) -> Option<Sample<'a>> {
        let (mut fields, mut sample) = (Fields(body), Sample::default());
        fields.words(self.count(&[abi::PERF_SAMPLE_IDENTIFIER]))?;
        if self.has(abi::PERF_SAMPLE_IP) {
            sample.address = fields.u64()?;
        }
        if self.has(abi::PERF_SAMPLE_TID) {
            (sample.pid, sample.tid) = (fields.u32()?, fields.u32()?);
        }
        if self.has(abi::PERF_SAMPLE_TIME) {
            sample.time = fields.u64()?;
        }
        fields.words(self.count(&[
            abi::PERF_SAMPLE_ADDR,
            abi::PERF_SAMPLE_ID,
            abi::PERF_SAMPLE_STREAM_ID,
            abi::PERF_SAMPLE_CPU,
            abi::PERF_SAMPLE_PERIOD,
        ]))?;
        if self.has(abi::PERF_SAMPLE_READ) {
            self.skip_counters(&mut fields)?;
        }
        if self.has(abi::PERF_SAMPLE_CALLCHAIN) {
            let depth = fields.u64()?;
            fields.words(depth)?;
        }
        if self.has(abi::PERF_SAMPLE_RAW) {
            let size = fields.u32()?;
            fields.bytes(size.into())?;
        }
        if self.has(abi::PERF_SAMPLE_BRANCH_STACK) {
            let count = fields.u64()?;
            fields.words((count > 0 && self.has_branch(abi::PERF_SAMPLE_BRANCH_HW_INDEX)).into())?;
            let branches = fields.bytes(count.checked_mul(BRANCH_SIZE as u64)?)?;
            // In this mode the hardware keeps the open calls, which is no history.
            if !self.has_branch(abi::PERF_SAMPLE_BRANCH_CALL_STACK) {
                sample.branches = branches;
            }
            // Nothing tells where the next field starts: an empty stack has its index only if the driver gave a
            // stack at all, and counters follow only if it gave them. Only traces need those fields.
            return Some(sample);
        }
        if self.has(abi::PERF_SAMPLE_REGS_USER) {
            let kind = fields.u64()?;
            let registers =
                fields.words(if kind == 0 { 0 } else { self.user_registers.count_ones().into() })?;
            if kind == abi::PERF_SAMPLE_REGS_ABI_64.into() {
                sample.registers = registers;
            }
        }
        if self.has(abi::PERF_SAMPLE_STACK_USER) {
            let size = fields.u64()?;
            if size > 0 {
                let room = fields.bytes(size)?;
                sample.stack = Fields(room).bytes(fields.u64()?)?;
            }
        }
        Some(sample)
    }

    fn skip_counters(&self, fields: &mut Fields) -> Option<()> {
        let count = |flags: u32| u64::from((self.read_format & u64::from(flags)).count_ones());
        let counters = if count(abi::PERF_FORMAT_GROUP) > 0 { fields.u64()? } else { 1 };
        fields.words(count(abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING))?;
        fields.words(counters.checked_mul(1 + count(abi::PERF_FORMAT_ID | abi::PERF_FORMAT_LOST))?).map(drop)
    }

    /// What `record` says about an address space, if anything.
    pub fn notice<'a>(&self, record: &Record<'a>) -> Option<Notice<'a>> {
        let mut fields = Fields(record.body);
        let (pid, other) = (fields.u32()?, fields.u32()?);
        let change = match record.kind {
            abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2
                if !record.has(abi::PERF_RECORD_MISC_MMAP_DATA) =>
            {
                Change::Map(mapped(record, fields)?)
            }
            abi::PERF_RECORD_COMM if record.has(abi::PERF_RECORD_MISC_COMM_EXEC) => Change::Exec,
            // perf makes up flagged forks for processes that it finds running, and then lists their maps.
            abi::PERF_RECORD_FORK if pid != other && !record.has(abi::PERF_RECORD_MISC_FORK_EXEC) => {
                Change::Fork { parent: other }
            }
            abi::PERF_RECORD_EXIT if record.task()?.0 == pid => Change::Exit,
            _ => return None,
        };
        Some(Notice { pid, time: self.trailing_time(record.body).unwrap_or(0), change })
    }

    fn trailing_time(&self, body: &[u8]) -> Option<u64> {
        let later = self.count(&[
            abi::PERF_SAMPLE_ID,
            abi::PERF_SAMPLE_STREAM_ID,
            abi::PERF_SAMPLE_CPU,
            abi::PERF_SAMPLE_IDENTIFIER,
        ]);
        let start = body.len().checked_sub(8 * (later as usize + 1))?;
        Fields(&body[start..]).u64().filter(|_| self.sample_id_all && self.has(abi::PERF_SAMPLE_TIME))
    }
}

fn mapped<'a>(record: &Record, mut fields: Fields<'a>) -> Option<Mapped<'a>> {
    let (start, size, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let mut id = FileId::Unknown;
    if record.kind == abi::PERF_RECORD_MMAP2 {
        let mut union = Fields(fields.bytes(24)?);
        id = if record.has(abi::PERF_RECORD_MISC_MMAP_BUILD_ID) {
            let size = union.u32()? & 0xff;
            FileId::Build(union.bytes(size.into())?)
        } else {
            FileId::Inode { major: union.u32()?, minor: union.u32()?, inode: union.u64()? }
        };
        let _protection_and_flags = fields.u64()?;
    }
    Some(Mapped { start, size, offset, id, path: fields.text() })
}

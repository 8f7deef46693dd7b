//! Builds perf.data files to the kernel's layout, with branch stacks, which few machines can record.

use perf_event_open_sys::bindings as abi;

const HEADER_SIZE: u64 = 104;
const ATTRIBUTES_SIZE: usize = 128;
const EVENT_ID: u64 = 77;

/// A file with one event. Each record is a microsecond after the one before, unless `time` is set back.
pub struct Writer {
    branch_type: u32,
    records: Vec<u8>,
    pub time: u64,
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn padded(text: &str) -> Vec<u8> {
    text.bytes().chain(std::iter::repeat_n(0, 8 - text.len() % 8)).collect()
}

impl Writer {
    pub fn new(branch_type: u32) -> Self {
        Self { branch_type, records: Vec::new(), time: 1_000_000 }
    }

    fn record(&mut self, kind: u32, misc: u32, body: &[u8]) {
        let size = 8 + body.len() as u32;
        self.records.extend(words(&[pair(kind, size << 16 | misc | abi::PERF_RECORD_MISC_USER)]));
        self.records.extend(body);
        self.time += 1000;
    }

    fn notice(&mut self, kind: u32, misc: u32, pid: u32, body: &[u8]) {
        self.record(kind, misc, &[body, &words(&[pair(pid, pid), self.time, EVENT_ID])].concat());
    }

    /// Maps `size` bytes of the file at `path`, from `offset`. An empty `build_id` is left out.
    pub fn map(&mut self, pid: u32, [start, size, offset]: [u64; 3], path: &str, build_id: &[u8]) {
        let mut id = [0; 24];
        id[0] = build_id.len() as u8;
        id[4..][..build_id.len()].copy_from_slice(build_id);
        let misc = if build_id.is_empty() { 0 } else { abi::PERF_RECORD_MISC_MMAP_BUILD_ID };
        let protection = words(&[pair((libc::PROT_READ | libc::PROT_EXEC) as u32, libc::MAP_PRIVATE as u32)]);
        let body = [words(&[pair(pid, pid), start, size, offset]), id.into(), protection, padded(path)];
        self.notice(abi::PERF_RECORD_MMAP2, misc, pid, &body.concat());
    }

    pub fn exec(&mut self, pid: u32) {
        let body = [words(&[pair(pid, pid)]), padded("subject")].concat();
        self.notice(abi::PERF_RECORD_COMM, abi::PERF_RECORD_MISC_COMM_EXEC, pid, &body);
    }

    pub fn fork(&mut self, parent: u32, child: u32) {
        let ids = pair(child, parent);
        self.notice(abi::PERF_RECORD_FORK, 0, child, &words(&[ids, ids, self.time]));
    }

    pub fn lost(&mut self, count: u64) {
        self.notice(abi::PERF_RECORD_LOST, 0, 0, &words(&[EVENT_ID, count]));
    }

    /// `branches` are oldest first.
    pub fn sample(&mut self, pid: u32, address: u64, branches: &[(u64, u64)]) {
        let mut stack = vec![branches.len() as u64];
        stack.extend((self.branch_type & abi::PERF_SAMPLE_BRANCH_HW_INDEX != 0).then_some(31));
        stack.extend(branches.iter().rev().flat_map(|&(from, to)| [from, to, 2]));
        self.sample_with_stack(pid, address, &stack);
    }

    /// A counter's value and a call chain stand before the words of the branch `stack`.
    pub fn sample_with_stack(&mut self, pid: u32, address: u64, stack: &[u64]) {
        let mut body = vec![EVENT_ID, address, pair(pid, pid), self.time, 1];
        body.extend([self.time, 5, EVENT_ID]);
        body.extend([2, abi::PERF_CONTEXT_USER, address]);
        body.extend(stack);
        self.record(abi::PERF_RECORD_SAMPLE, 0, &words(&body));
    }

    pub fn finish(&self) -> Vec<u8> {
        let sample_type = abi::PERF_SAMPLE_IDENTIFIER
            | abi::PERF_SAMPLE_IP
            | abi::PERF_SAMPLE_TID
            | abi::PERF_SAMPLE_TIME
            | abi::PERF_SAMPLE_PERIOD
            | abi::PERF_SAMPLE_READ
            | abi::PERF_SAMPLE_CALLCHAIN
            | abi::PERF_SAMPLE_BRANCH_STACK;
        let read_format = abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_ID;
        let sample_id_all = 1 << 18;
        let mut attributes = words(&[pair(abi::PERF_TYPE_HARDWARE, ATTRIBUTES_SIZE as u32), 0, 1000]);
        attributes.extend(words(&[sample_type.into(), read_format.into(), sample_id_all, 0, 0, 0]));
        attributes.extend(words(&[self.branch_type.into()]));
        attributes.resize(ATTRIBUTES_SIZE, 0);
        attributes.extend(words(&[HEADER_SIZE, 8]));

        let (start, size) = (HEADER_SIZE + 8, attributes.len() as u64);
        let sections =
            words(&[HEADER_SIZE, size, start, size, start + size, self.records.len() as u64, 0, 0]);
        [b"PERFILE2".into(), sections, words(&[0; 4]), words(&[EVENT_ID]), attributes, self.records.clone()]
            .concat()
    }
}

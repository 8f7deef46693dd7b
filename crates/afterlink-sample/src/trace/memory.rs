//! A private copy of the parts of a process's memory that a trace touches.

use std::io;

use rustc_hash::FxHashMap;

/// How much is fetched at once. It divides a page, so a fetch succeeds or fails as a whole.
const CHUNK: usize = 2048;
/// The size of the table of recent chunks.
const RECENT: usize = 256;
/// The most bytes that one access may have: those of a vector register.
pub const WIDEST: usize = 64;

/// One bit for each byte of a value, set if the byte is known.
pub type Known = u64;

/// Whether the kernel lets us read the memory of process `pid`.
pub fn may_read(pid: u32) -> bool {
    // Permission is checked before the address is.
    !fetch(pid, 0, &mut [0])
        .is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)))
}

/// The mask in which the first `size` bytes are known.
#[inline]
pub fn all(size: usize) -> Known {
    if size >= WIDEST { Known::MAX } else { (1 << size) - 1 }
}

/// Fills `buffer` from the memory of process `pid`.
pub fn fetch(pid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: the call writes only to `buffer`, and checks the remote address itself.
    let size = unsafe { libc::process_vm_readv(pid as i32, &local, 1, &remote, 1, 0) };
    size.try_into().map_err(|_| io::Error::last_os_error())
}

struct Chunk {
    /// Whether any bit of `unknown` may be set.
    has_unknown: bool,
    bytes: [u8; CHUNK],
    unknown: [u64; CHUNK / 64],
}

impl Chunk {
    #[inline(always)]
    fn is_known(&self, offset: usize, size: usize) -> bool {
        !self.has_unknown || self.known(offset, size) == all(size)
    }

    fn known(&self, offset: usize, size: usize) -> Known {
        if !self.has_unknown {
            return all(size);
        }
        let next = self.unknown.get(offset / 64 + 1).copied().unwrap_or(0);
        let pair = u128::from(next) << 64 | u128::from(self.unknown[offset / 64]);
        !(pair >> (offset % 64)) as u64 & all(size)
    }

    fn set_known(&mut self, offset: usize, size: usize, known: Known) {
        if !self.has_unknown {
            if !known & all(size) == 0 {
                return;
            }
            (self.has_unknown, self.unknown) = (true, [0; _]);
        }
        let [changed, unknown] =
            [all(size), !known & all(size)].map(|mask| u128::from(mask) << (offset % 64));
        for (word, shift) in self.unknown[offset / 64..].iter_mut().zip([0, 64]) {
            *word = *word & !(changed >> shift) as u64 | (unknown >> shift) as u64;
        }
    }
}

/// Reads come from the process when they are first needed. Writes stay here.
pub struct Memory {
    pid: u32,
    /// The place in `chunks` of each chunk of the process that has been touched.
    places: FxHashMap<u64, u32>,
    /// The number and the place of the last chunk that was used, of those with the same remainder.
    recent: [(u64, u32); RECENT],
    /// Kept between traces, so some may be unused.
    chunks: Vec<Chunk>,
}

impl Memory {
    pub fn new() -> Self {
        Self { pid: 0, places: FxHashMap::default(), recent: [(u64::MAX, 0); _], chunks: Vec::new() }
    }

    /// Forgets everything, and turns to process `pid`.
    pub fn reset(&mut self, pid: u32) {
        self.pid = pid;
        self.places.clear();
        self.recent.fill((u64::MAX, 0));
    }

    /// Takes `bytes` as the contents at `address`, and fetches only what they leave of a chunk.
    pub fn preload(&mut self, mut address: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let offset = address as usize % CHUNK;
            let (part, rest) = bytes.split_at(bytes.len().min(CHUNK - offset));
            let place = if part.len() == CHUNK { self.claim(address) } else { self.place(address) };
            self.chunks[place].bytes[offset..][..part.len()].copy_from_slice(part);
            (address, bytes) = (address.wrapping_add(part.len() as u64), rest);
        }
    }

    fn claim(&mut self, address: u64) -> usize {
        let place = self.places.len();
        if place == self.chunks.len() {
            self.chunks.push(Chunk { has_unknown: false, bytes: [0; _], unknown: [0; _] });
        }
        self.places.insert(address / CHUNK as u64, place as u32);
        self.chunks[place].has_unknown = false;
        place
    }

    #[inline]
    fn place(&mut self, address: u64) -> usize {
        let number = address / CHUNK as u64;
        match self.recent[number as usize % RECENT] {
            (recent, place) if recent == number => place as usize,
            _ => self.look_up(address),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, address: u64) -> usize {
        let number = address / CHUNK as u64;
        let place = match self.places.get(&number) {
            Some(&place) => place as usize,
            None => self.fetch_chunk(address),
        };
        self.recent[number as usize % RECENT] = (number, place as u32);
        place
    }

    #[cold]
    fn fetch_chunk(&mut self, address: u64) -> usize {
        let place = self.claim(address);
        let chunk = &mut self.chunks[place];
        if fetch(self.pid, address & !(CHUNK as u64 - 1), &mut chunk.bytes).is_err() {
            (chunk.has_unknown, chunk.unknown) = (true, [u64::MAX; _]);
        }
        place
    }

    /// Reads at most [`WIDEST`] bytes.
    pub fn read(&mut self, address: u64, buffer: &mut [u8]) -> Known {
        let (place, offset) = (self.place(address), address as usize % CHUNK);
        let (first, rest) = buffer.split_at_mut(buffer.len().min(CHUNK - offset));
        first.copy_from_slice(&self.chunks[place].bytes[offset..][..first.len()]);
        let known = self.chunks[place].known(offset, first.len());
        if rest.is_empty() {
            return known;
        }
        known | self.read(address.wrapping_add(first.len() as u64), rest) << first.len()
    }

    /// Fills `buffer` as far as the bytes are known, and returns how far that is.
    pub fn read_known(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let mut size = 0;
        for part in buffer.chunks_mut(WIDEST) {
            let known = self.read(address.wrapping_add(size as u64), part).trailing_ones() as usize;
            size += known;
            if known < part.len() {
                break;
            }
        }
        size
    }

    /// Writes at most [`WIDEST`] bytes.
    pub fn write(&mut self, address: u64, bytes: &[u8], known: Known) {
        let (place, offset) = (self.place(address), address as usize % CHUNK);
        let (first, rest) = bytes.split_at(bytes.len().min(CHUNK - offset));
        self.chunks[place].bytes[offset..][..first.len()].copy_from_slice(first);
        self.chunks[place].set_known(offset, first.len(), known);
        if !rest.is_empty() {
            self.write(address.wrapping_add(first.len() as u64), rest, known >> first.len());
        }
    }

    /// Reads an integer of 1 to 8 bytes.
    #[inline(always)]
    pub fn load(&mut self, address: u64, size: usize) -> Option<u64> {
        let (place, offset) = (self.place(address), address as usize % CHUNK);
        let chunk = &self.chunks[place];
        match chunk.bytes[offset..].first_chunk() {
            Some(word) if chunk.is_known(offset, size) => Some(u64::from_le_bytes(*word) & bits(size)),
            _ => self.load_bytes(address, size),
        }
    }

    #[cold]
    fn load_bytes(&mut self, address: u64, size: usize) -> Option<u64> {
        let mut word = [0; 8];
        (self.read(address, &mut word[..size]) == all(size)).then_some(u64::from_le_bytes(word))
    }

    /// Writes an integer of 1 to 8 bytes.
    #[inline(always)]
    pub fn store(&mut self, address: u64, size: usize, value: Option<u64>) {
        let (place, offset) = (self.place(address), address as usize % CHUNK);
        let chunk = &mut self.chunks[place];
        match (value.filter(|_| chunk.is_known(offset, size)), chunk.bytes[offset..].first_chunk_mut()) {
            (Some(value), Some(word)) => {
                *word = (u64::from_le_bytes(*word) & !bits(size) | value & bits(size)).to_le_bytes();
            }
            _ => self.store_bytes(address, size, value),
        }
    }

    #[cold]
    fn store_bytes(&mut self, address: u64, size: usize, value: Option<u64>) {
        let known = if value.is_some() { all(size) } else { 0 };
        self.write(address, &value.unwrap_or(0).to_le_bytes()[..size], known);
    }
}

/// The bits of an integer of 1 to 8 bytes.
#[inline]
pub fn bits(size: usize) -> u64 {
    u64::MAX >> (64 - 8 * size)
}

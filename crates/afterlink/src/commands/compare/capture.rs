//! What is kept of a stream of any length: a hash of all of it, and its start.

use std::io::{self, Read};

use xxhash_rust::xxh3::Xxh3Default;

const HEAD_BYTES: usize = 1 << 16;
/// How much of what a command printed is shown when it fails.
const EXCERPT_LINES: usize = 10;
const EXCERPT_LINE_BYTES: usize = 400;

#[derive(Default, PartialEq, Eq)]
pub(super) struct Capture {
    hash: u128,
    length: u64,
    head: Vec<u8>,
}

impl Capture {
    /// Reads `stream` to its end.
    pub fn read(mut stream: impl Read) -> io::Result<Self> {
        let (mut hasher, mut capture) = (Xxh3Default::new(), Self::default());
        let mut buffer = [0; HEAD_BYTES];
        loop {
            let bytes = match stream.read(&mut buffer) {
                Ok(0) => return Ok(Self { hash: hasher.digest128(), ..capture }),
                Ok(count) => &buffer[..count],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            hasher.update(bytes);
            capture.length += bytes.len() as u64;
            capture.head.extend(&bytes[..bytes.len().min(HEAD_BYTES - capture.head.len())]);
        }
    }

    pub fn of_text(text: &str) -> Self {
        Self { hash: 0, length: text.len() as u64, head: text.into() }
    }

    /// The first lines, each indented after a line break.
    pub fn excerpt(&self) -> String {
        let lines = self.lines().known.into_iter().take(EXCERPT_LINES);
        lines.flat_map(|line| ["\n  ".into(), quote(line, 0, EXCERPT_LINE_BYTES)]).collect()
    }

    pub fn lines(&self) -> Lines<'_> {
        let is_whole = self.length == self.head.len() as u64;
        let lines = self.head.split_inclusive(|&byte| byte == b'\n');
        Lines { known: lines.filter(|line| is_whole || line.ends_with(b"\n")).collect(), is_whole }
    }
}

/// The complete lines at the start of a stream, with their line breaks.
pub(super) struct Lines<'a> {
    pub known: Vec<&'a [u8]>,
    is_whole: bool,
}

impl Lines<'_> {
    /// A line past the stream's end is empty, and one past what was kept is `None`.
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        self.known.get(index).copied().or(self.is_whole.then_some(&[]))
    }

    /// Whether line `index` is known of both streams, and is not the same.
    pub fn differs(&self, other: &Self, index: usize) -> bool {
        self.get(index).zip(other.get(index)).is_some_and(|(one, other)| one != other)
    }

    pub fn all_differing(&self, other: &Self) -> impl Iterator<Item = usize> {
        (0..self.known.len().max(other.known.len())).filter(|&index| self.differs(other, index))
    }
}

/// At most `width` bytes of `line` as text, among them the byte at `offset`.
pub(super) fn quote(line: &[u8], offset: usize, width: usize) -> String {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let start = if offset < width { 0 } else { offset - width / 2 };
    let end = line.len().min(start + width);
    let dots = |is_cut: bool| if is_cut { "..." } else { "" };
    format!("{}{}{}", dots(start > 0), String::from_utf8_lossy(&line[start..end]), dots(end < line.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_shows_the_byte_that_matters() {
        assert_eq!(quote(b"abc\n", 3, 4), "abc");
        assert_eq!(quote(b"abcdefghij", 1, 4), "abcd...");
        assert_eq!(quote(b"abcdefghij", 6, 4), "...efgh...");
        assert_eq!(quote(b"abcdefghij\n", 11, 4), "...j");
    }

    #[test]
    fn lines_past_the_head_are_not_taken_for_differences() {
        let read =
            |first: &str| Capture::read(format!("{first}{}", "line\n".repeat(20_000)).as_bytes()).unwrap();
        let (one, other) = (read("short\n"), read("a much longer first line\n"));
        assert_eq!(one.lines().all_differing(&other.lines()).collect::<Vec<_>>(), [0]);
    }
}

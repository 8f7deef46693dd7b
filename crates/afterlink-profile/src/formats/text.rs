//! Lines and fields of the text formats.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Error;
use crate::model::counts::MAX_COUNT;

/// Small enough to stay in the processor's cache.
const CHUNK: usize = 128 << 10;
const LONGEST_LINE: usize = 16 << 20;
/// How much of a wrong field an error quotes.
const QUOTED: usize = 40;

/// What is wrong with a line.
pub(crate) type Problem = String;

/// The text of `source`, without its byte order mark.
pub(crate) fn decoded(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// Hands each line that is not blank to `parse`, which must take all its fields.
pub(crate) fn for_each_line(
    source: impl Read,
    mut parse: impl FnMut(&mut Fields) -> Result<(), Problem>,
) -> Result<(), Error> {
    let (mut source, mut buffer) = (decoded(source), vec![0; CHUNK]);
    let (mut filled, mut line) = (0, 1);
    loop {
        let mut added = source.read(&mut buffer[filled..])?;
        let is_last = added == 0;
        if is_last {
            (buffer[filled], added) = (b'\n', 1);
        }
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &buffer[filled..filled + added]).map(|end| filled + end) {
            let mut fields = Fields(buffer[start..end].trim_ascii());
            // Such a file is all one line, which a header would swallow whole.
            if line == 1 && fields.0.contains(&b'\r') {
                let problem = "lines end in a carriage return alone; save the file with LF or CRLF".into();
                return Err(Error::Line { line, problem });
            }
            if !fields.0.is_empty() {
                let parsed = parse(&mut fields).and_then(|()| fields.finish());
                parsed.map_err(|problem| Error::Line { line, problem })?;
            }
            (start, line) = (end + 1, line + 1);
        }
        if is_last {
            return Ok(());
        }
        buffer.copy_within(start..filled + added, 0);
        filled = filled + added - start;
        if filled == LONGEST_LINE {
            return Err(Error::Line { line, problem: "it is longer than 16 MiB".into() });
        }
        if filled == buffer.len() {
            buffer.resize(2 * filled, 0);
        }
    }
}

/// The rest of a line. It starts with a field or is empty.
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    fn take(&mut self, length: usize) -> &'a [u8] {
        let (field, rest) = self.0.split_at(length);
        self.0 = rest.trim_ascii_start();
        field
    }

    /// The next field, or nothing at the end of the line.
    #[inline]
    pub fn word(&mut self) -> &'a [u8] {
        self.take(self.0.iter().position(u8::is_ascii_whitespace).unwrap_or(self.0.len()))
    }

    /// Takes the next field if it is `word`.
    #[inline]
    pub fn skip(&mut self, word: &[u8]) -> bool {
        let matches = self.0.get(word.len()).is_none_or(u8::is_ascii_whitespace) && self.0.starts_with(word);
        matches && !self.take(word.len()).is_empty()
    }

    /// The next field, in which a backslash protects the next byte. The backslashes remain.
    pub fn escaped_word(&mut self) -> &'a [u8] {
        let mut length = 0;
        loop {
            let rest = &self.0[length..];
            length += memchr::memchr3(b' ', b'\t', b'\\', rest).unwrap_or(rest.len());
            if self.0.get(length) != Some(&b'\\') {
                return self.take(length);
            }
            length = (length + 2).min(self.0.len());
        }
    }

    /// A hexadecimal field.
    #[inline]
    pub fn offset(&mut self) -> Result<u64, Problem> {
        let word = self.word();
        hexadecimal(word).ok_or_else(|| expected("a hexadecimal offset", word))
    }

    /// A decimal field.
    #[inline]
    pub fn count(&mut self) -> Result<u64, Problem> {
        let word = self.word();
        number(word, 10).filter(|&it| it <= MAX_COUNT).ok_or_else(|| expected("a count below 2^63", word))
    }

    fn finish(&mut self) -> Result<(), Problem> {
        if self.0.is_empty() { Ok(()) } else { Err(expected("the end of the line", self.0)) }
    }
}

#[inline]
pub(crate) fn hexadecimal(word: &[u8]) -> Option<u64> {
    number(word.strip_prefix(b"0x").unwrap_or(word), 16)
}

#[inline]
fn number(digits: &[u8], radix: u32) -> Option<u64> {
    digits.first()?;
    digits.iter().try_fold(0u64, |value, &digit| {
        value.checked_mul(radix.into())?.checked_add(char::from(digit).to_digit(radix)?.into())
    })
}

#[cold]
pub(crate) fn expected(what: &str, found: &[u8]) -> Problem {
    if found.is_empty() {
        return format!("expected {what}, but the line ends");
    }
    format!("expected {what}, but found `{}`", found[..found.len().min(QUOTED)].escape_ascii())
}

#[cfg(test)]
mod tests {
    #[test]
    fn bare_carriage_returns_are_named() {
        let swallow = |fields: &mut super::Fields| {
            fields.0 = &[];
            Ok(())
        };
        let error = super::for_each_line(&b"E cycles\rS 10 1\r"[..], swallow).unwrap_err();
        assert!(error.to_string().contains("carriage return"), "{error}");
        super::for_each_line(&b"E cycles\r\nS 10 1\r\n"[..], swallow).unwrap();
    }
}

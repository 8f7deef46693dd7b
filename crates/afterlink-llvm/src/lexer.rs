//! The tokens of LLVM IR. Line ends are tokens too, since printed IR has one instruction to a line.

use std::borrow::Cow;
use std::ops::Range;

use crate::Fault;

/// A name as it is written, without its sigil and quotes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Name<'a> {
    raw: &'a [u8],
    quoted: bool,
}

impl<'a> Name<'a> {
    /// The number of an unnamed value. `%"7"` is a name, and not the same as `%7`.
    pub fn number(self) -> Option<u32> {
        if self.quoted { None } else { number(self.raw) }
    }

    /// The name with `\\` and `\XX` decoded.
    pub fn text(self) -> Cow<'a, str> {
        if !self.quoted || !self.raw.contains(&b'\\') {
            return String::from_utf8_lossy(self.raw);
        }
        let digit = |byte: &u8| char::from(*byte).to_digit(16);
        let (mut bytes, mut rest) = (Vec::new(), self.raw);
        while let Some(&first) = rest.first() {
            let (byte, length) = match rest {
                [b'\\', b'\\', ..] => (first, 2),
                [b'\\', high, low, ..] => match digit(high).zip(digit(low)) {
                    Some((high, low)) => ((high * 16 + low) as u8, 3),
                    None => (first, 1),
                },
                _ => (first, 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
        String::from_utf8_lossy(&bytes).into_owned().into()
    }
}

pub(crate) fn number(digits: &[u8]) -> Option<u32> {
    digits.first().filter(|first| first.is_ascii_digit())?;
    str::from_utf8(digits).ok()?.parse().ok()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    /// A keyword, a type or a number.
    Word(&'a [u8]),
    /// `name:`
    Label(Name<'a>),
    /// `%name`
    Local(Name<'a>),
    /// `@name`
    Global(Name<'a>),
    /// `!name`. The name is empty before a brace or a string.
    Metadata(&'a [u8]),
    Text(&'a [u8]),
    /// Any other byte.
    Mark(u8),
    LineEnd,
    End,
}

impl Token<'_> {
    /// How the token changes the depth of brackets.
    pub fn nesting(self) -> i32 {
        match self {
            Token::Mark(b'(' | b'[' | b'{' | b'<') => 1,
            Token::Mark(b')' | b']' | b'}' | b'>') => -1,
            _ => 0,
        }
    }
}

const IN_WORD: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0u8;
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'$' | b'.' | b'_');
        byte += 1;
    }
    table
};

#[derive(Clone)]
pub(crate) struct Lexer<'a> {
    /// The module up to the end of the part to read, so that offsets are those of the whole.
    text: &'a [u8],
    /// Where the next token is looked for.
    pub offset: usize,
    /// Where the last token began.
    pub start: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8], part: Range<usize>) -> Self {
        Self { text: &text[..part.end], offset: part.start, start: part.start }
    }

    pub fn next(&mut self) -> Result<Token<'a>, Fault> {
        self.take_while(|byte| matches!(byte, b' ' | b'\t'));
        if self.text.get(self.offset) == Some(&b';') {
            self.skip_line();
        }
        self.start = self.offset;
        let Some(&first) = self.text.get(self.offset) else { return Ok(Token::End) };
        if first == b'"' || IN_WORD[usize::from(first)] {
            let name = self.name()?;
            if self.text.get(self.offset) == Some(&b':') {
                self.offset += 1;
                return Ok(Token::Label(name));
            }
            return Ok(if name.quoted { Token::Text(name.raw) } else { Token::Word(name.raw) });
        }
        self.offset += 1;
        Ok(match first {
            b'\n' | b'\r' => Token::LineEnd,
            b'%' => Token::Local(self.name()?),
            b'@' => Token::Global(self.name()?),
            b'!' => Token::Metadata(self.word()),
            _ => Token::Mark(first),
        })
    }

    /// The next token, on whichever line.
    pub fn next_across_lines(&mut self) -> Result<Token<'a>, Fault> {
        loop {
            match self.next()? {
                Token::LineEnd => {}
                token => return Ok(token),
            }
        }
    }

    /// Moves to just before the end of the line.
    pub fn skip_line(&mut self) {
        let rest = &self.text[self.offset..];
        self.offset += memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
    }

    /// A fault at the last token.
    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::at(self.start, message)
    }

    fn name(&mut self) -> Result<Name<'a>, Fault> {
        let Some(rest) = self.text[self.offset..].strip_prefix(b"\"") else {
            return Ok(Name { raw: self.word(), quoted: false });
        };
        let length = memchr::memchr3(b'"', b'\n', b'\r', rest).filter(|&end| rest[end] == b'"');
        let length = length.ok_or_else(|| self.fault("a quotation mark is not closed"))?;
        self.offset += length + 2;
        Ok(Name { raw: &rest[..length], quoted: true })
    }

    fn word(&mut self) -> &'a [u8] {
        self.take_while(|byte| IN_WORD[usize::from(byte)])
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = &self.text[self.offset..];
        let length = rest.iter().position(|&byte| !wanted(byte)).unwrap_or(rest.len());
        self.offset += length;
        &rest[..length]
    }
}

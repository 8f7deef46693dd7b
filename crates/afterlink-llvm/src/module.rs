//! The top level of a module: where its functions begin, and its branch weights.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::Fault;
use crate::lexer::{Lexer, Token, number};

pub(crate) struct Module<'a> {
    text: &'a [u8],
    /// The offset of each line that starts with `define`.
    definitions: Vec<usize>,
    /// For each numbered metadata tuple, the offset of its opening brace.
    tuples: FxHashMap<u32, usize>,
}

impl<'a> Module<'a> {
    /// Looks only at the start of each line.
    pub fn index(text: &'a [u8]) -> Self {
        let mut module = Self { text, definitions: Vec::new(), tuples: FxHashMap::default() };
        for start in std::iter::once(0).chain(memchr::memchr2_iter(b'\n', b'\r', text).map(|end| end + 1)) {
            let indent = text[start..].iter().take_while(|&&byte| byte == b' ' || byte == b'\t').count();
            let mut lexer = module.lexer(start..text.len());
            match text.get(start + indent) {
                Some(b'd') if matches!(lexer.next(), Ok(Token::Word(b"define"))) => {
                    module.definitions.push(start);
                }
                Some(b'!') => module.tuples.extend(tuple_definition(lexer)),
                _ => {}
            }
        }
        module
    }

    pub fn lexer(&self, part: Range<usize>) -> Lexer<'a> {
        Lexer::new(self.text, part)
    }

    pub fn function_count(&self) -> usize {
        self.definitions.len()
    }

    /// Where a function begins. Past the last one, this is the end of the text.
    pub fn start_of(&self, function: usize) -> usize {
        self.definitions.get(function).copied().unwrap_or(self.text.len())
    }

    /// Checks that each line between two functions starts as something that may stand there.
    pub fn check_top_level(&self, part: Range<usize>) -> Result<(), Fault> {
        let mut lexer = self.lexer(part.clone());
        let mut previous = None;
        loop {
            match lexer.next_across_lines()? {
                Token::End => return Ok(()),
                Token::Global(_) | Token::Local(_) | Token::Metadata(_) | Token::Mark(b'^') => {}
                Token::Word(
                    b"declare"
                    | b"attributes"
                    | b"target"
                    | b"source_filename"
                    | b"module"
                    | b"uselistorder"
                    | b"uselistorder_bb"
                    | [b'$', ..],
                ) => {}
                _ => {
                    let end = previous.take().and_then(|start| end_of_brackets(self.lexer(start..part.end)));
                    lexer.offset = end.filter(|&end| end > lexer.start).ok_or_else(|| {
                        lexer.fault("expected a function, a declaration, a global or metadata of LLVM IR")
                    })?;
                    continue;
                }
            }
            previous = Some(lexer.start);
            lexer.skip_line();
        }
    }

    /// Reads the node that follows `!prof`. Returns `None` for other data than branch weights.
    pub fn branch_weights(&self, lexer: &mut Lexer<'a>) -> Result<Option<Vec<f64>>, Fault> {
        match lexer.next()? {
            Token::Metadata(b"") => weights_in(lexer.clone()),
            Token::Metadata(name) => {
                let start = number(name).and_then(|id| self.tuples.get(&id)).ok_or_else(|| {
                    lexer.fault(format!("the profile data !{} is not defined", name.escape_ascii()))
                })?;
                weights_in(self.lexer(*start..self.text.len()))
            }
            _ => Err(lexer.fault("expected metadata after !prof")),
        }
    }
}

/// Reads `!7 = !{`, and returns the number and the offset of the brace.
fn tuple_definition(mut lexer: Lexer<'_>) -> Option<(u32, usize)> {
    let Token::Metadata(id) = lexer.next().ok()? else { return None };
    let mut tokens = std::iter::from_fn(|| lexer.next().ok());
    let node = tokens.find(|token| !matches!(token, Token::Mark(b'=') | Token::Word(b"distinct")))?;
    (node == Token::Metadata(b"")).then_some((number(id)?, lexer.offset))
}

/// The end of the first line on which no bracket is open.
fn end_of_brackets(mut lexer: Lexer<'_>) -> Option<usize> {
    let mut depth = 0;
    loop {
        match lexer.next().ok()? {
            Token::LineEnd | Token::End if depth <= 0 => return Some(lexer.start),
            Token::End => return None,
            token => depth += token.nesting(),
        }
    }
}

/// Reads `{!"branch_weights", !"expected", i32 2000, i32 1}`, where the second string is optional.
fn weights_in(mut lexer: Lexer<'_>) -> Result<Option<Vec<f64>>, Fault> {
    for expected in [Token::Mark(b'{'), Token::Metadata(b""), Token::Text(b"branch_weights")] {
        if lexer.next_across_lines()? != expected {
            return Ok(None);
        }
    }
    let mut weights = Vec::new();
    loop {
        let weight = match lexer.next_across_lines()? {
            Token::Mark(b'}') => return Ok(Some(weights)),
            Token::Mark(b',') => continue,
            Token::Metadata(b"") if matches!(lexer.next()?, Token::Text(_)) => continue,
            Token::Word([b'i', bits @ ..]) => unsigned(bits, lexer.next_across_lines()?),
            _ => None,
        };
        weights.push(weight.ok_or_else(|| lexer.fault("expected a branch weight, such as `i32 7`"))? as f64);
    }
}

/// Weights are unsigned, but LLVM prints those with the top bit set as negative numbers.
fn unsigned(bits: &[u8], value: Token<'_>) -> Option<u64> {
    let bits = number(bits).filter(|bits| (1..=64).contains(bits))?;
    let Token::Word(digits) = value else { return None };
    let value: i128 = str::from_utf8(digits).ok()?.parse().ok()?;
    (-(1 << (bits - 1))..1 << bits).contains(&value).then_some(value as u64 & (u64::MAX >> (64 - bits)))
}

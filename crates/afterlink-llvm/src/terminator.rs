//! The instructions that end a block. Whatever their kind, each successor is written `label %name`.

use std::ops::RangeInclusive;

use crate::Fault;
use crate::lexer::{Lexer, Name, Token};
use crate::module::Module;

/// An edge whose target has yet to be looked up.
pub(crate) struct Edge<'a> {
    pub target: Name<'a>,
    /// Where the target is named.
    pub offset: usize,
    pub weight: f64,
}

pub(crate) struct Terminator<'a> {
    opcode: &'a [u8],
    successors: RangeInclusive<usize>,
}

impl<'a> Terminator<'a> {
    /// Recognizes the `opcode` that `lexer` has just read.
    pub fn named(opcode: &'a [u8], lexer: &Lexer<'a>) -> Option<Self> {
        let successors = match opcode {
            b"br" if matches!(lexer.clone().next(), Ok(Token::Word(b"label"))) => 1..=1,
            b"br" | b"invoke" => 2..=2,
            b"ret" | b"resume" | b"unreachable" => 0..=0,
            b"switch" | b"callbr" | b"catchswitch" => 1..=usize::MAX,
            b"indirectbr" => 0..=usize::MAX,
            b"catchret" => 1..=1,
            b"cleanupret" => 0..=1,
            _ => return None,
        };
        Some(Self { opcode, successors })
    }

    /// Reads the operands, and adds an edge for each successor.
    pub fn read(
        &self,
        module: &Module<'a>,
        lexer: &mut Lexer<'a>,
        edges: &mut Vec<Edge<'a>>,
    ) -> Result<(), Fault> {
        let (start, first) = (lexer.start, edges.len());
        let fault = |what: String| Fault::at(start, format!("this `{}` {what}", self.opcode.escape_ascii()));
        let (mut depth, mut braces, mut previous, mut weights) = (0, 0, Token::End, None);
        loop {
            let before = lexer.offset;
            let token = lexer.next()?;
            match token {
                Token::Word(b"label") => {
                    let Token::Local(target) = lexer.next_across_lines()? else {
                        return Err(fault("lacks a block's name, such as %exit, after `label`".into()));
                    };
                    edges.push(Edge { target, offset: lexer.start, weight: 1.0 });
                }
                Token::Metadata(b"prof") => weights = module.branch_weights(lexer)?,
                Token::LineEnd if depth > 0 || previous == Token::Mark(b',') || continues(lexer) => continue,
                Token::Mark(b'{') => braces += 1,
                Token::Mark(b'}') if braces > 0 => braces -= 1,
                Token::Label(_) if depth > 0 && is_field(previous) => {}
                Token::LineEnd | Token::End | Token::Label(_) | Token::Mark(b'}') => {
                    lexer.offset = before;
                    break;
                }
                _ => {}
            }
            depth += token.nesting();
            previous = token;
        }
        if depth != 0 {
            return Err(fault("has brackets that do not match".into()));
        }
        let edges = &mut edges[first..];
        let count = edges.len();
        if !self.successors.contains(&count) {
            let (least, most) = (*self.successors.start(), *self.successors.end());
            let needed = match count < least {
                _ if least == most => format!("{least}"),
                true => format!("at least {least}"),
                false => format!("at most {most}"),
            };
            return Err(fault(format!("needs {needed} `label` operands, but has {count}")));
        }
        match weights {
            Some(weights) if weights.len() == count => {
                edges.iter_mut().zip(weights).for_each(|(edge, weight)| edge.weight = weight);
            }
            // A single weight on a call is the number of calls.
            Some(weights) if weights.len() == 1 && self.opcode == b"invoke" => {}
            Some(weights) => {
                return Err(fault(format!("has {count} successors, but {} branch weights", weights.len())));
            }
            None => {}
        }
        Ok(())
    }
}

/// Whether a `name:` after this token is a field of inline metadata, as in `!DILocation(line: 3)`.
fn is_field(previous: Token<'_>) -> bool {
    matches!(previous, Token::Mark(b'(' | b','))
}

/// Whether the next line belongs to the same instruction, as `to label %ok unwind label %failed` does.
fn continues(lexer: &Lexer<'_>) -> bool {
    let next = lexer.clone().next_across_lines();
    matches!(next, Ok(Token::Word(b"to" | b"unwind") | Token::Mark(b'[' | b',')))
}

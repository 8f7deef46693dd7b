//! A function's header, from `define` to the brace that opens its body.

use crate::Fault;
use crate::lexer::{Lexer, Name, Token};

pub(crate) struct Header<'a> {
    pub name: Name<'a>,
    /// The number of the first unnamed value after the parameters.
    pub next_number: u32,
}

pub(crate) fn read<'a>(lexer: &mut Lexer<'a>) -> Result<Header<'a>, Fault> {
    let start = lexer.offset;
    let expected = |what: &str| Fault::at(start, format!("expected {what} in this function's header"));
    let name = loop {
        match lexer.next_across_lines()? {
            Token::Global(name) => break name,
            Token::End | Token::Label(_) => return Err(expected("a name, such as @main,")),
            _ => {}
        }
    };
    if lexer.next_across_lines()? != Token::Mark(b'(') {
        return Err(expected("`(` after the name"));
    }
    let next_number = parameters(lexer)?.ok_or_else(|| expected("`)` after the parameters"))?;

    let (mut depth, mut has_data, mut previous) = (0, false, Token::End);
    loop {
        let token = lexer.next_across_lines()?;
        match token {
            Token::Word(b"prefix" | b"prologue") => has_data = true,
            Token::Mark(b'{') if previous == Token::Metadata(b"") => {}
            // The data before a function may be a structure, in braces of its own.
            Token::Mark(b'{') if depth == 0 && (!has_data || lexer.clone().next()? == Token::LineEnd) => {
                return Ok(Header { name, next_number });
            }
            Token::End => return Err(expected("`{`")),
            Token::Label(_) if depth == 0 => return Err(expected("`{`")),
            _ => {}
        }
        depth += token.nesting();
        previous = token;
    }
}

/// Reads to the closing parenthesis, if there is one, and returns the first number that is still free.
fn parameters(lexer: &mut Lexer<'_>) -> Result<Option<u32>, Fault> {
    let (mut next_number, mut depth) = (0u32, 0);
    let (mut length, mut last) = (0, Token::End);
    loop {
        let token = lexer.next_across_lines()?;
        if token == Token::End {
            return Ok(None);
        }
        if depth > 0 || !matches!(token, Token::Mark(b',' | b')')) {
            depth += token.nesting();
            (length, last) = (length + 1, token);
            continue;
        }
        next_number = match last {
            Token::End | Token::Word(b"...") => next_number,
            // A `%name` on its own is a type.
            Token::Local(name) if length > 1 => name.number().map_or(next_number, |it| it.saturating_add(1)),
            _ => next_number.saturating_add(1),
        };
        if token == Token::Mark(b')') {
            return Ok(Some(next_number));
        }
        (length, last) = (0, Token::End);
    }
}

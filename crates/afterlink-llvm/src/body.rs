//! A function's body: its blocks, and the edges between them.

use std::borrow::Cow;
use std::ops::Range;

use afterlink_flow::Cfg;
use rustc_hash::FxHashMap;

use crate::lexer::{Name, Token};
use crate::module::Module;
use crate::terminator::{Edge, Terminator};
use crate::{Fault, Function, header};

/// Reads the function at the start of `part`, and returns it with the offset after its closing brace.
pub(crate) fn read<'a>(module: &Module<'a>, part: Range<usize>) -> Result<(Function<'a>, usize), Fault> {
    let mut lexer = module.lexer(part.clone());
    let header = header::read(&mut lexer)?;
    let mut body = Body { next_number: header.next_number, ..Body::default() };
    loop {
        let mut token = lexer.next_across_lines()?;
        let start = lexer.start;
        match token {
            Token::End => return Err(Fault::at(part.start, "this function has no closing `}`")),
            Token::Mark(b'}') => break,
            Token::Label(name) => {
                body.begin(Key::of(name), start)?;
                continue;
            }
            // These directives follow the last terminator.
            Token::Word(b"uselistorder") => {
                lexer.skip_line();
                continue;
            }
            _ if !body.is_open() => body.begin(Key::Number(body.next_number), start)?,
            _ => {}
        }
        if let Token::Local(result) = token
            && lexer.clone().next()? == Token::Mark(b'=')
        {
            result.number().into_iter().for_each(|number| body.take_number(number));
            lexer.next()?;
            token = lexer.next_across_lines()?;
        }
        if let Token::Word(opcode) = token
            && let Some(terminator) = Terminator::named(opcode, &lexer)
        {
            terminator.read(module, &mut lexer, &mut body.edges)?;
            body.edge_ends.push(body.edges.len());
        } else {
            lexer.skip_line();
            body.last_line = start;
        }
    }
    if body.names.is_empty() {
        return Err(lexer.fault("the function has no blocks"));
    }
    Ok((body.finish(header.name)?, lexer.offset))
}

/// What identifies a block.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key<'a> {
    Number(u32),
    Name(Cow<'a, str>),
}

impl<'a> Key<'a> {
    fn of(name: Name<'a>) -> Self {
        name.number().map_or_else(|| Self::Name(name.text()), Self::Number)
    }
}

#[derive(Default)]
struct Body<'a> {
    names: Vec<Cow<'a, str>>,
    blocks: FxHashMap<Key<'a>, u32>,
    edges: Vec<Edge<'a>>,
    /// For each block that has its terminator, where its edges end.
    edge_ends: Vec<usize>,
    /// The number that an unnamed block would get.
    next_number: u32,
    /// An offset in the last line of the open block.
    last_line: usize,
}

impl<'a> Body<'a> {
    fn is_open(&self) -> bool {
        self.edge_ends.len() < self.names.len()
    }

    fn take_number(&mut self, number: u32) {
        self.next_number = number.saturating_add(1);
    }

    fn require_closed(&self) -> Result<(), Fault> {
        let Some(name) = self.names.get(self.edge_ends.len()) else { return Ok(()) };
        let message = format!("block {name:?} ends without a terminator, such as `br` or `ret`");
        Err(Fault::at(self.last_line, message))
    }

    fn begin(&mut self, key: Key<'a>, offset: usize) -> Result<(), Fault> {
        self.require_closed()?;
        let name = match &key {
            Key::Name(name) => name.clone(),
            &Key::Number(number) => {
                self.take_number(number);
                number.to_string().into()
            }
        };
        if self.blocks.insert(key, self.names.len() as u32).is_some() {
            return Err(Fault::at(offset, format!("the function already has a block {name:?}")));
        }
        self.names.push(name);
        self.last_line = offset;
        Ok(())
    }

    fn finish(self, name: Name<'a>) -> Result<Function<'a>, Fault> {
        self.require_closed()?;
        let resolve = |edge: &Edge<'a>| {
            self.blocks.get(&Key::of(edge.target)).copied().ok_or_else(|| {
                Fault::at(edge.offset, format!("the function has no block {:?}", edge.target.text()))
            })
        };
        let targets = self.edges.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
        let starts = std::iter::once(&0).chain(&self.edge_ends);
        let lists: Vec<_> = starts.zip(&self.edge_ends).map(|(&start, &end)| &targets[start..end]).collect();
        let weights = self.edges.iter().map(|edge| edge.weight).collect();
        Ok(Function { name: name.text(), blocks: self.names, cfg: Cfg::from_lists(&[0], &lists), weights })
    }
}

//! Reads the events of a YAML parser as a profile. Unknown keys are passed over, as by BOLT.

use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use saphyr_parser::{Event, Parser, StrInput};

use super::{Block, Call, Counts, Function, Header, Yaml};
use crate::Error;
use crate::error::check_limit;
use crate::formats::text::{self, expected};
use crate::model::counts::MAX_COUNT;

const MAX_SIZE: u64 = 1 << 30;
/// How deep the value of an unknown key may nest.
const MAX_DEPTH: usize = 64;

impl Yaml {
    /// Adds `weight` times the counts of the text in `source`.
    pub fn add_text(&mut self, source: impl Read, weight: u64) -> Result<(), Error> {
        let mut bytes = Vec::new();
        text::decoded(source).take(MAX_SIZE + 1).read_to_end(&mut bytes)?;
        check_limit(bytes.len() as u64, MAX_SIZE, "bytes")?;
        let text = String::from_utf8_lossy(&bytes);
        self.add(Reader { parser: Parser::new_from_str(&text), line: 1 }.profile()?, weight)
    }
}

/// A function whose callees are still numbers.
#[derive(Default)]
struct Listed {
    name: Option<Arc<str>>,
    id: u64,
    function: Function,
    /// The number of the block, that of the callee, and the rest of each call.
    calls: Vec<(u64, u64, Call, Counts)>,
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// That of the last event.
    line: u64,
}

impl<'a> Reader<'a> {
    fn profile(&mut self) -> Result<Yaml, Error> {
        while matches!(self.peek()?, Event::StreamStart | Event::DocumentStart(_)) {
            self.next()?;
        }
        let (mut header, mut listed) = (None, Vec::new());
        self.mapping(|reader, key| match key {
            "header" => reader.header().map(|it| header = Some(it)),
            "functions" => reader.sequence(|reader| reader.function().map(|it| listed.push(it))),
            _ => reader.skip(),
        })?;
        if header.is_none() {
            return Err(Error::NotAProfile);
        }
        self.next()?;
        if !matches!(self.next()?, Event::StreamEnd) {
            return Err(
                self.refuse("a second profile starts here, and YAML files cannot be joined as text".into())
            );
        }

        let names: FxHashMap<u64, Arc<str>> =
            listed.iter().filter_map(|it| Some((it.id, it.name.clone()?))).collect();
        let mut yaml = Yaml { header, ..Yaml::default() };
        for Listed { name, mut function, calls, .. } in listed {
            for (block, callee, call, counts) in calls {
                let call = Call { callee: names.get(&callee).filter(|_| callee != 0).cloned(), ..call };
                function.blocks.entry(block).or_default().calls.push((call, counts));
            }
            yaml.add_function(name.unwrap_or_default(), function, 1)?;
        }
        Ok(yaml)
    }

    fn header(&mut self) -> Result<Header, Error> {
        let mut header = Header { is_depth_first: true, ..Header::default() };
        self.mapping(|reader, key| match key {
            "profile-version" => match reader.number()? {
                1 => Ok(()),
                version => Err(Error::Version(version.try_into().unwrap_or(u32::MAX))),
            },
            "binary-name" => reader.scalar().map(|it| header.binary_name = it.into()),
            "binary-build-id" => reader.scalar().map(|it| header.build_id = it.into()),
            "profile-events" => reader.scalar().map(|it| header.events = it.into()),
            "hash-func" => reader.scalar().map(|it| header.hash_function = it.into()),
            "dfs-order" => reader.scalar().map(|it| header.is_depth_first = it == "true"),
            "profile-flags" => {
                reader.sequence(|reader| reader.scalar().map(|it| header.holds_samples |= it == "sample"))
            }
            _ => reader.skip(),
        })?;
        Ok(header)
    }

    fn function(&mut self) -> Result<Listed, Error> {
        let mut listed = Listed::default();
        self.mapping(|reader, key| match key {
            "name" => reader.scalar().map(|it| listed.name = Some(it.into())),
            "fid" => reader.number().map(|it| listed.id = it),
            "hash" => reader.number().map(|it| listed.function.hash = it),
            "exec" => reader.count().map(|it| listed.function.calls = it),
            "extern" => reader.count().map(|it| listed.function.external_calls = it),
            "nblocks" => reader.count().map(|it| listed.function.block_count = it),
            "blocks" => reader.sequence(|reader| reader.block(&mut listed)),
            _ => reader.skip(),
        })?;
        if listed.name.is_none() { Err(self.lacks("function", "name")) } else { Ok(listed) }
    }

    fn block(&mut self, listed: &mut Listed) -> Result<(), Error> {
        let (mut number, mut instructions, mut block, mut calls) = (None, None, Block::default(), Vec::new());
        self.mapping(|reader, key| match key {
            "bid" => reader.count().map(|it| number = Some(it)),
            "insns" => reader.count().map(|it| instructions = Some(it)),
            "hash" => reader.number().map(|it| block.hash = it),
            "exec" => reader.count().map(|it| block.entries = it),
            "events" => reader.count().map(|it| block.samples = it),
            "calls" => {
                reader.sequence(|reader| reader.counted(["off", "fid", "disc"]).map(|it| calls.push(it)))
            }
            "succ" => reader
                .sequence(|reader| reader.counted(["bid"]).map(|([to], it)| block.successors.push((to, it)))),
            _ => reader.skip(),
        })?;
        let number = number.ok_or_else(|| self.lacks("block", "bid"))?;
        block.instructions = instructions.ok_or_else(|| self.lacks("block", "insns"))?;
        for ([offset, callee, entry], counts) in calls {
            listed.calls.push((number, callee, Call { offset, callee: None, entry }, counts));
        }
        match listed.function.blocks.insert(number, block) {
            None => Ok(()),
            Some(_) => Err(self.refuse(format!("the function before this has block {number} twice"))),
        }
    }

    /// A call or an edge: the numbers under `keys`, of which the first must be there, and its counts.
    fn counted<const N: usize>(&mut self, keys: [&str; N]) -> Result<([u64; N], Counts), Error> {
        let (mut numbers, mut count, mut mispredictions) = ([None; N], None, 0);
        self.mapping(|reader, key| match (key, keys.iter().position(|&it| it == key)) {
            ("cnt", _) => reader.count().map(|it| count = Some(it)),
            ("mis", _) => reader.count().map(|it| mispredictions = it),
            (_, Some(index)) => reader.count().map(|it| numbers[index] = Some(it)),
            _ => reader.skip(),
        })?;
        numbers[0].ok_or_else(|| self.lacks("entry", keys[0]))?;
        let count = count.ok_or_else(|| self.lacks("entry", "cnt"))?;
        Ok((numbers.map(Option::unwrap_or_default), Counts { count, mispredictions }))
    }

    /// Calls `value` with each key, and that must read the key's value.
    fn mapping(&mut self, mut value: impl FnMut(&mut Self, &str) -> Result<(), Error>) -> Result<(), Error> {
        if !matches!(self.next()?, Event::MappingStart(..)) {
            return Err(self.refuse("expected keys and values".into()));
        }
        while !matches!(self.peek()?, Event::MappingEnd) {
            let key = self.scalar()?;
            value(self, &key)?;
        }
        self.next().map(drop)
    }

    fn sequence(&mut self, mut item: impl FnMut(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        match self.next()? {
            Event::SequenceStart(..) => {}
            Event::Scalar(text, ..) if matches!(&*text, "" | "~") => return Ok(()),
            _ => return Err(self.refuse("expected a list".into())),
        }
        while !matches!(self.peek()?, Event::SequenceEnd) {
            item(self)?;
        }
        self.next().map(drop)
    }

    fn scalar(&mut self) -> Result<Cow<'a, str>, Error> {
        match self.next()? {
            Event::Scalar(text, ..) => Ok(text),
            _ => Err(self.refuse("expected a word or a number".into())),
        }
    }

    fn number(&mut self) -> Result<u64, Error> {
        let text = self.scalar()?;
        let number =
            text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
        number.map_err(|_| self.refuse(expected("a number", text.as_bytes())))
    }

    fn count(&mut self) -> Result<u64, Error> {
        Ok(self.number()?.min(MAX_COUNT))
    }

    fn skip(&mut self) -> Result<(), Error> {
        let mut depth = 0usize;
        loop {
            match self.next()? {
                Event::MappingStart(..) | Event::SequenceStart(..) => depth += 1,
                Event::MappingEnd | Event::SequenceEnd => depth = depth.saturating_sub(1),
                _ => {}
            }
            match depth {
                0 => return Ok(()),
                MAX_DEPTH.. => {
                    return Err(self.refuse(format!("values nest {MAX_DEPTH} deep, which is the limit")));
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<Event<'a>, Error> {
        let (event, span) = self.parser.next_event().ok_or(Error::TRUNCATED)?.map_err(malformed)?;
        self.line = span.start.line() as u64;
        Ok(event)
    }

    fn peek(&mut self) -> Result<&Event<'a>, Error> {
        Ok(&self.parser.peek().ok_or(Error::TRUNCATED)?.map_err(malformed)?.0)
    }

    fn lacks(&self, what: &str, key: &str) -> Error {
        self.refuse(format!("the {what} that ends here has no `{key}`"))
    }

    fn refuse(&self, problem: String) -> Error {
        Error::Line { line: self.line, problem }
    }
}

fn malformed(error: saphyr_parser::ScanError) -> Error {
    Error::Line { line: error.marker().line() as u64, problem: error.info().into() }
}

//! Lists of functions, as `-funcs`, `-skip-funcs` and their kin give them.

use std::collections::BTreeSet;
use std::fs;

use afterlink::Selector;
use regex_lite::Regex;

use super::Failure;
use super::lexer::{Flag, Lexer};

/// Names and regular expressions. Each must match the whole of one of BOLT's names for a function.
#[derive(Default)]
pub struct Patterns {
    /// Kept apart because a file may list thousands.
    names: BTreeSet<String>,
    expressions: Vec<Regex>,
}

impl Patterns {
    /// Adds the value of `flag`, whose name tells whether that is a file, and whether of plain names.
    pub fn add(&mut self, flag: &Flag, lexer: &mut Lexer) -> Result<(), Failure> {
        let value = lexer.value(flag)?;
        let (list, separator) = if flag.name.contains("-file") {
            let text = fs::read_to_string(&value);
            (text.map_err(|cause| afterlink::Error::Read { path: value.into(), cause })?, '\n')
        } else {
            (value.to_string_lossy().into_owned(), ',')
        };
        for pattern in list.split(separator).map(str::trim).filter(|pattern| !pattern.is_empty()) {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_/".contains(&byte);
            if flag.name.ends_with("-no-regex") || pattern.bytes().all(is_plain) {
                self.names.insert(pattern.into());
                continue;
            }
            self.expressions.push(Regex::new(&format!("^(?:{pattern})$")).map_err(|cause| {
                Failure::Usage(format!("-{}: `{pattern}` is no regular expression: {cause}", flag.name))
            })?);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.expressions.is_empty()
    }

    /// Those of the named addresses that match. A list may be meant for several files, so none need.
    pub fn select(&self, functions: &[(String, u64)]) -> Vec<Selector> {
        let matches = |name| self.names.contains(name) || self.expressions.iter().any(|it| it.is_match(name));
        let chosen = functions.iter().filter(|(name, _)| matches(name));
        chosen.map(|&(_, address)| Selector::Address(address)).collect()
    }
}

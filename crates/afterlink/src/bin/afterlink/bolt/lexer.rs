//! Command lines as LLVM's tools read them: one dash or two, `=value` or a separate value, `@FILE` for more
//! words, and operands anywhere.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::str::FromStr;
use std::{fs, vec};

use super::Failure;

/// The rest of a command line.
pub struct Lexer {
    rest: vec::IntoIter<OsString>,
    /// What has been passed over that is no flag.
    pub operands: Vec<PathBuf>,
}

/// A flag, without its dashes.
pub struct Flag {
    pub name: String,
    /// What followed `=`.
    pub attached: Option<OsString>,
}

impl Lexer {
    pub fn new(words: impl Iterator<Item = OsString>) -> Result<Self, Failure> {
        let mut all = Vec::new();
        for word in words {
            let Some(path) = word.as_bytes().strip_prefix(b"@").map(OsStr::from_bytes) else {
                all.push(word);
                continue;
            };
            let text = fs::read(path).map_err(|cause| afterlink::Error::Read { path: path.into(), cause })?;
            let unclosed = || Failure::Usage(format!("{} has a quote that is not closed", path.display()));
            all.extend(shlex::bytes::split(&text).ok_or_else(unclosed)?.into_iter().map(OsString::from_vec));
        }
        Ok(Self { rest: all.into_iter(), operands: Vec::new() })
    }

    pub fn next_flag(&mut self) -> Option<Flag> {
        while let Some(word) = self.rest.next() {
            match word.as_bytes() {
                // Clang's build passes an empty word in place of a flag that it does not need.
                [] => {}
                b"--" => self.operands.extend(self.rest.by_ref().map(PathBuf::from)),
                [b'-', b'-', flag @ ..] | [b'-', flag @ ..] => {
                    let mut parts = flag.splitn(2, |&byte| byte == b'=');
                    let name = String::from_utf8_lossy(parts.next()?).into_owned();
                    return Some(Flag {
                        name,
                        attached: parts.next().map(|it| OsStr::from_bytes(it).into()),
                    });
                }
                _ => self.operands.push(word.into()),
            }
        }
        None
    }

    /// The value of a flag that must have one.
    pub fn value(&mut self, flag: &Flag) -> Result<OsString, Failure> {
        let value = flag.attached.clone().or_else(|| self.rest.next());
        value.ok_or_else(|| Failure::Usage(format!("-{} needs a value", flag.name)))
    }

    pub fn parsed<T: FromStr>(&mut self, flag: &Flag, expected: &str) -> Result<T, Failure> {
        let value = self.value(flag)?;
        value.to_str().and_then(|text| text.parse().ok()).ok_or_else(|| flag.refuse(&value, expected))
    }

    /// The value of a flag, which must be one of the words of `choices`.
    pub fn choice(&mut self, flag: &Flag, choices: &'static str) -> Result<&'static str, Failure> {
        let value = self.value(flag)?;
        let choice = choices.split(' ').find(|&choice| choice == value);
        choice.ok_or_else(|| flag.refuse(&value, &format!("one of {}", choices.replace(' ', ", "))))
    }
}

impl Flag {
    /// The state of a switch. `also_on` are the values that it takes besides the usual ones.
    pub fn is_on(&self, also_on: &[&str]) -> Result<bool, Failure> {
        let Some(value) = &self.attached else { return Ok(true) };
        match value.to_string_lossy().to_lowercase().as_str() {
            "" | "1" | "true" => Ok(true),
            "0" | "false" | "none" => Ok(false),
            other if also_on.contains(&other) => Ok(true),
            _ => Err(self.refuse(value, &format!("one of {}", [&["0", "1"], also_on].concat().join(", ")))),
        }
    }

    pub fn unknown(&self) -> Failure {
        Failure::Usage(format!("unknown flag -{}", self.name))
    }

    fn refuse(&self, value: &OsStr, expected: &str) -> Failure {
        Failure::Usage(format!("-{} takes {expected}, not `{}`", self.name, value.display()))
    }
}

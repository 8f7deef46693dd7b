//! The user's command line, in which `{}` stands for a binary.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use memchr::memmem;

use super::child::{self, Ended, Leftovers};
use crate::Error;
use crate::fs::atomic_file::resolve_directory_of;

pub(super) const PLACEHOLDER: &[u8] = b"{}";

/// Gives a command its standard streams.
pub(crate) type Connect<'a> = dyn Fn(&mut Command) -> io::Result<()> + 'a;

pub(crate) fn has_placeholder(words: &[OsString]) -> bool {
    words.iter().any(|word| memmem::find(word.as_bytes(), PLACEHOLDER).is_some())
}

/// `words` with `binary` itself for `{}`.
pub(crate) fn with_original(words: &[OsString], binary: &Path) -> Result<Vec<OsString>, Error> {
    if !has_placeholder(words) {
        return Ok(words.to_vec());
    }
    let path = resolve_directory_of(binary).map_err(Error::reading(binary))?;
    Ok(words.iter().map(|word| substitute(word, &path)).collect())
}

/// `word` with each `{}` replaced by `path`.
pub(super) fn substitute(word: &OsStr, path: &Path) -> OsString {
    let mut result = Vec::new();
    let mut rest = word.as_bytes();
    while let Some(at) = memmem::find(rest, PLACEHOLDER) {
        result.extend_from_slice(&rest[..at]);
        result.extend_from_slice(path.as_os_str().as_bytes());
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    result.extend_from_slice(rest);
    OsString::from_vec(result)
}

pub(super) fn build(words: &[OsString], connect: &Connect<'_>) -> Result<Command, Error> {
    let (program, arguments) = words.split_first().ok_or(Error::NoCommand)?;
    let mut command = Command::new(program);
    connect(command.args(arguments)).map_err(|cause| Error::Launch { program: program.into(), cause })?;
    Ok(command)
}

pub(super) fn run(command: &mut Command, leftovers: Leftovers) -> Result<Ended, Error> {
    child::run(command, leftovers)
        .map_err(|cause| Error::Launch { program: command.get_program().into(), cause })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_placeholder_in_a_word_is_replaced() {
        let replaced = |word: &str| substitute(word.as_ref(), Path::new("/a{}"));
        assert_eq!(replaced("{}"), "/a{}");
        assert_eq!(replaced("CC={} && {} {x}"), "CC=/a{} && /a{} {x}");
        assert_eq!(replaced("{ }"), "{ }");
    }
}

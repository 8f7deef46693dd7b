//! Commands that cannot start, told apart by the slip that is their likely cause.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::LittleEndian;

use super::command::PLACEHOLDER;
use crate::Error;
use crate::fs::input;

const NO_ENTRY: &str = "it is a library; give a program that loads it, as in `-- ./app` \
    or `-- env LD_PRELOAD={} ./app`";

/// Refuses to run a library as the `program`. The system would start it, and it would crash.
pub(super) fn require_entry(program: &OsStr, binary: &Path) -> Result<(), Error> {
    if program.as_bytes() != PLACEHOLDER {
        return Ok(());
    }
    let head = input::head(binary)?;
    match object::from_bytes::<object::elf::FileHeader64<LittleEndian>>(&head) {
        Ok((header, _))
            if header.e_type.get(LittleEndian) == object::elf::ET_DYN
                && header.e_entry.get(LittleEndian) == 0 =>
        {
            Err(Error::Launch { program: binary.into(), cause: io::Error::other(NO_ENTRY) })
        }
        _ => Ok(()),
    }
}

/// Words a failure to start with the `program` as it was typed, and with the remedy if it shows one.
pub(super) fn explain(program: &OsStr, error: Error) -> Error {
    let Error::Launch { cause, .. } = error else { return error };
    Error::Launch { program: program.into(), cause: with_remedy(program, cause) }
}

/// The `cause` why `program` did not start, with the remedy if it shows one.
pub(crate) fn with_remedy(program: &OsStr, cause: io::Error) -> io::Error {
    match remedy(program) {
        Some(remedy) if cause.kind() == io::ErrorKind::NotFound => {
            io::Error::new(cause.kind(), format!("{cause}; {remedy}"))
        }
        _ => cause,
    }
}

fn remedy(program: &OsStr) -> Option<&'static str> {
    let bytes = program.as_bytes();
    if Path::new(program).is_file() {
        (!bytes.contains(&b'/')).then_some("write ./ before a program in this directory")
    } else if bytes.contains(&b' ') || bytes.contains(&b'=') {
        Some(
            "no shell reads the command, so give each word apart, set variables with env, or use sh -c '...'",
        )
    } else {
        None
    }
}

//! `merge-fdata`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use afterlink::Error;
use afterlink::bolt::Merged;

use super::lexer::Lexer;
use super::{Failure, Tool};

pub fn run(mut lexer: Lexer) -> Result<(), Failure> {
    let (mut output, mut quiet, mut lists) = (None, false, false);
    while let Some(flag) = lexer.next_flag() {
        match flag.name.as_str() {
            "o" => output = Some(PathBuf::from(lexer.value(&flag)?)),
            "q" => quiet = flag.is_on(&[])?,
            "print" => lists = lexer.choice(&flag, "none exec branches")? != "none",
            _ => return Err(flag.unknown()),
        }
    }
    if lists {
        Tool::MergeFdata.say("-print has no effect; see `afterlink profile show`");
    }
    if lexer.operands.is_empty() {
        return Err(Failure::Usage(
            "name the profiles; if there are none, the instrumented program never ran".into(),
        ));
    }
    let merged = Merged::read(&lexer.operands)?;
    match output.filter(|path| path != "-") {
        Some(path) => Ok(merged.store(&path)?),
        // BOLT writes the sum of `.fdata` files in spite of `-q`, and scripts count on that.
        None if quiet && io::stdout().is_terminal() => Ok(()),
        None if io::stdout().is_terminal() && !merged.is_text() => {
            Err(Failure::Usage("the sum is not text; redirect it, or name a file with -o".into()))
        }
        None => {
            let mut out = BufWriter::new(io::stdout().lock());
            let written = merged.write(&mut out).and_then(|()| out.flush());
            Ok(written.map_err(|cause| Error::Write { path: "standard output".into(), cause })?)
        }
    }
}

//! Running the checker on a file that was written earlier.

use std::path::Path;

use afterlink_profile::samples::is_output;

use crate::fs::input::Input;
use crate::{Error, Report};

/// Checks that `output`, which afterlink made from `input`, means the same.
///
/// ```no_run
/// let report = afterlink::verify("server".as_ref(), "server.fast".as_ref())?;
/// println!("{} instructions match", report.instructions);
/// # Ok::<(), afterlink::Error>(())
/// ```
pub fn verify(input: &Path, output: &Path) -> Result<Report, Error> {
    let (original, rewritten) = (Input::open(input)?, Input::open(output)?);
    let (original, rewritten) = (original.parse()?, rewritten.parse()?);
    if !is_output(&rewritten) {
        return Err(Error::NotAnOutput(output.into()));
    }
    afterlink_verify::verify(&original, &rewritten).map_err(|faults| Error::Mismatch {
        input: input.into(),
        output: output.into(),
        faults,
    })
}

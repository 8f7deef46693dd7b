//! BOLT's command lines.

use std::process::ExitCode;

pub fn run_if_called_as_tool() -> Option<ExitCode> {
    None
}

//! What `cargo afterlink` runs. It only starts `afterlink cargo`, so that the program is not linked twice.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let mut words = env::args_os().skip(1).peekable();
    // Cargo repeats the name of its subcommand.
    words.next_if(|word| word == "afterlink");
    let program = env::current_exe().unwrap_or_default().with_file_name("afterlink");
    let cause = Command::new(&program).arg("cargo").args(words).exec();
    eprintln!(
        "cargo-afterlink: cannot run {}: {cause}; install the two programs together",
        program.display()
    );
    ExitCode::FAILURE
}

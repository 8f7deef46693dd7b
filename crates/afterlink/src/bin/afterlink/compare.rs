//! The `compare` command.

use crate::output::Status;

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(command: &Command, _json: bool) -> Status {
    match *command {}
}

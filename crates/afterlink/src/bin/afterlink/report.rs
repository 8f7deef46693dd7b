//! The commands that explain a profile and a rewrite.

use crate::output::Status;

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(command: &Command, _json: bool) -> Status {
    match *command {}
}

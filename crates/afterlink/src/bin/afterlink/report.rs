//! The commands that explain a profile and a rewrite.

use afterlink::{Error, Stage};

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(command: &Command, _json: bool, _progress: &dyn Fn(Stage)) -> Result<(), Error> {
    match *command {}
}

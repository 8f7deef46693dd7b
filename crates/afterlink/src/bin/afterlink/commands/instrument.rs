//! The `instrument` command.

use std::path::PathBuf;

use afterlink::{InstrumentOptions, ProfileAccess, RewriteOptions};

use crate::flags::Rewrite;
use crate::output::{self, Rewritten, Status, progress};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    afterlink instrument ./server -o server.counting --profile /var/lib/server/live")]
pub struct Arguments {
    #[command(flatten)]
    rewrite: Rewrite,
    /// The live profile to create. Every run of OUT adds to it
    #[arg(long, value_name = "FILE")]
    profile: PathBuf,
    /// Let every user write to the live profile, for a program that runs as another user. Any of them can
    /// then also crash the program, so restrict the profile's directory
    #[arg(long)]
    share_profile: bool,
}

pub fn run(arguments: &Arguments, json: bool) -> Status {
    let Arguments { rewrite, profile, share_profile } = arguments;
    let profile_access = if *share_profile { ProfileAccess::Shared } else { ProfileAccess::Private };
    let options = InstrumentOptions {
        binary: rewrite.binary.clone(),
        output: rewrite.output.clone(),
        profile: profile.clone(),
        rewrite: RewriteOptions { profile_access, ..rewrite.options() },
    };
    let outcome = afterlink::instrument(&options, progress::display())?;
    output::show(&Rewritten::one(&rewrite.output, outcome, rewrite.list), json)
}

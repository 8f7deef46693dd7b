//! The `optimize` command.

use afterlink::OptimizeOptions;

use crate::flags::{Profiles, Rewrite};
use crate::output::{self, Rewritten, Status, progress};

#[derive(clap::Args)]
// `--profile` takes all that follows, so the order in clap's own usage line would fail.
#[command(override_usage = "afterlink optimize [OPTIONS] <BINARY> --profile <FILE>... --output <OUT>")]
#[command(after_help = "Examples:\n  \
    afterlink optimize ./server --profile /var/lib/server/live -o server.fast\n  \
    afterlink optimize ./app --profile perf.data --recorded-on app.old -o app.fast")]
pub struct Arguments {
    #[command(flatten)]
    rewrite: Rewrite,
    #[command(flatten)]
    profiles: Profiles,
}

pub fn run(arguments: &Arguments, json: bool) -> Status {
    let Arguments { rewrite, profiles: Profiles { profiles, recorded_on } } = arguments;
    let options = OptimizeOptions {
        binary: rewrite.binary.clone(),
        output: rewrite.output.clone(),
        profiles: profiles.clone(),
        recorded_on: recorded_on.clone(),
        rewrite: rewrite.options(),
    };
    let outcome = afterlink::optimize(&options, progress::display())?;
    output::show(&Rewritten::one(&rewrite.output, outcome, rewrite.list), json)
}

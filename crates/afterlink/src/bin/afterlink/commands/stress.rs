//! The `stress` command.

use afterlink::StressOptions;

use crate::flags::Rewrite;
use crate::output::{self, Rewritten, Status, progress};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    afterlink stress ./app -o app.shuffled --seed 7 && ./run-tests app.shuffled")]
pub struct Arguments {
    #[command(flatten)]
    rewrite: Rewrite,
    /// Chooses the order
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

pub fn run(arguments: &Arguments, json: bool) -> Status {
    let Arguments { rewrite, seed } = arguments;
    let options = StressOptions {
        binary: rewrite.binary.clone(),
        output: rewrite.output.clone(),
        seed: *seed,
        rewrite: rewrite.options(),
    };
    let outcome = afterlink::stress(&options, progress::display())?;
    output::show(&Rewritten::one(&rewrite.output, outcome, rewrite.list), json)
}

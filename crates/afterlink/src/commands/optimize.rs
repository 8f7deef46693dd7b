//! Laying a binary out by profiles.

use std::path::PathBuf;

use crate::fs::atomic_file::Destination;
use crate::fs::input::Input;
use crate::pipeline::load_profiles::Profiles;
use crate::pipeline::scan;
use crate::pipeline::verified::Rewriter;
use crate::{Error, Outcome, RewriteOptions, Stage};

/// The arguments of [`optimize`].
#[derive(Clone, Debug, Default)]
pub struct OptimizeOptions {
    /// The original file, not its instrumented copy.
    pub binary: PathBuf,
    /// Where the optimized file goes.
    pub output: PathBuf,
    /// Profiles in any format. Their counts are added up. Those in afterlink's own formats may be of another
    /// build, and are then matched by content.
    pub profiles: Vec<PathBuf>,
    /// The file that perf.data and BOLT's formats speak of, if it is not `binary`: an optimized copy of it, its
    /// unstripped twin, or another build.
    pub recorded_on: Option<PathBuf>,
    /// What to optimize.
    pub rewrite: RewriteOptions,
}

/// Writes a binary with its hot code laid out by one or more profiles.
///
/// ```no_run
/// let options = afterlink::OptimizeOptions {
///     binary: "server".into(),
///     output: "server.fast".into(),
///     profiles: vec!["monday.profile".into(), "server.live".into()],
///     ..Default::default()
/// };
/// let outcome = afterlink::optimize(&options, |_| {})?;
/// println!("coverage: {:?}", outcome.summary.coverage);
/// # Ok::<(), afterlink::Error>(())
/// ```
pub fn optimize(options: &OptimizeOptions, progress: impl Fn(Stage)) -> Result<Outcome, Error> {
    let input = Input::open(&options.binary)?;
    let profiles = Profiles::unweighted(&options.profiles, options.recorded_on.as_deref());
    let destination = Destination::check(&options.output, &profiles.protected(Some(&options.binary)))?;
    let binary = input.parse()?;
    let program = scan(&binary, &progress);
    progress(Stage::ReadingProfile);
    let (profile, matches) = profiles.load(&program, &options.binary)?;
    let rewriter = Rewriter::new(&input, &program, &options.rewrite, &progress)?;
    Ok(Outcome { matches, ..rewriter.optimize(&profile, &destination)? })
}

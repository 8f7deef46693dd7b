//! Whether optimizing will help, and what it does. Neither step writes or runs a binary.
//!
//! ```no_run
//! use afterlink::report::{self, Options};
//!
//! let options = Options { binary: "app".into(), profiles: vec!["app.profile".into()], ..Options::default() };
//! let outlook = report::forecast(&options, |_| {})?;
//! println!("{}", outlook.forecast.reading().headline());
//! report::write(&options, "app.html".as_ref(), &[], |_| {})?;
//! # Ok::<(), afterlink::Error>(())
//! ```

use std::path::{Path, PathBuf};

use afterlink_analysis::Program;
use afterlink_elf::Binary;
use afterlink_profile::{Profile, Recording};
pub use afterlink_report::{Change, Forecast, LINE, PAGE, Reading};
use afterlink_report::{Heading, Measurements, Source, Study};
use afterlink_sample::{Events, perf};

use crate::debug::Wanted;
use crate::destination::Destination;
use crate::input::Input;
use crate::{
    DebugInfo, Error, Match, RewriteOptions, Selector, Stage, TailDuplication, demangle, matching, steps,
};

/// The arguments of [`forecast`] and [`write()`]. They mean what they do for [`optimize`](crate::optimize).
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The original file.
    pub binary: PathBuf,
    /// Profiles in any format.
    pub profiles: Vec<PathBuf>,
    /// The file that the profiles speak of, if it is not `binary`.
    pub recorded_on: Option<PathBuf>,
    /// What to optimize.
    pub rewrite: RewriteOptions,
}

/// A forecast, with how well the profiles that it rests on fitted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outlook {
    /// The figures.
    pub forecast: Forecast,
    /// One for each profile.
    pub matches: Vec<Match>,
}

/// What a report holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Written {
    /// The forecast at its top.
    pub outlook: Outlook,
    /// Its size in bytes.
    pub size: u64,
    /// How many functions its table lists.
    pub functions_listed: usize,
    /// How many of those have graphs.
    pub functions_drawn: usize,
}

/// Tells what optimizing would do to the hot code's footprint and to its taken branches.
pub fn forecast(options: &Options, progress: impl Fn(Stage)) -> Result<Outlook, Error> {
    let unneeded = |_: &Binary, _: &Profile, _: &[Match]| Ok(Measurements::Unavailable);
    study(options, &progress, unneeded, |_, study, matches| {
        Ok(Outlook { forecast: study.forecast(), matches })
    })
}

/// Writes one self-contained HTML page to `output`, which shows what optimizing does.
///
/// Graphs go to the functions that `draw` names, and then to the hottest that fit.
pub fn write(
    options: &Options,
    output: &Path,
    draw: &[Selector],
    progress: impl Fn(Stage),
) -> Result<Written, Error> {
    let protected = steps::profiled_inputs(&options.binary, &options.recorded_on, &options.profiles);
    let destination = Destination::check(output, &protected)?;
    let measured = |binary: &Binary, profile: &Profile, matches: &[Match]| {
        measurements(options, binary, profile, matches)
    };
    let (page, outlook) = study(options, &progress, measured, |program, study, matches| {
        let favourites = addresses(draw, program).map_err(refusal(options))?;
        let page = study.page(&heading(options, &matches), &favourites, demangle);
        Ok((page, Outlook { forecast: study.forecast(), matches }))
    })?;
    destination.draft(page.html.as_bytes(), 0o666)?.publish()?;
    let size = page.html.len() as u64;
    Ok(Written { outlook, size, functions_listed: page.listed, functions_drawn: page.drawn })
}

fn study<T>(
    options: &Options,
    progress: &dyn Fn(Stage),
    measurements: impl FnOnce(&Binary, &Profile, &[Match]) -> Result<Measurements, Error>,
    conclude: impl FnOnce(&Program, &Study, Vec<Match>) -> Result<T, Error>,
) -> Result<T, Error> {
    let input = Input::open(&options.binary)?;
    let binary = input.parse()?;
    let rewrite = Wanted::find(&input, &binary, &options.rewrite)?.adjust(&options.rewrite);
    let program = steps::scan(&binary, progress);
    progress(Stage::ReadingProfile);
    let files: Vec<_> = options.profiles.iter().map(|path| (path.as_path(), 1)).collect();
    let (profile, matches) =
        matching::sum(&files, &program, &options.binary, options.recorded_on.as_deref())?;
    let measurements = measurements(&binary, &profile, &matches)?;
    progress(Stage::Optimizing);
    let study = Study::new(&program, &profile, measurements, &rewrite).map_err(refusal(options))?;
    conclude(&program, &study, matches)
}

fn refusal(options: &Options) -> impl Fn(afterlink_rewrite::Error) -> Error {
    |cause| Error::Rewrite { path: options.binary.clone(), cause }
}

/// The addresses of the functions that `selectors` name.
fn addresses(selectors: &[Selector], program: &Program) -> Result<Vec<u64>, afterlink_rewrite::Error> {
    let mut addresses = Vec::new();
    for selector in selectors {
        let named = selector.resolve(program)?;
        addresses.extend(named.into_iter().map(|index| program.outlines[index].address));
    }
    Ok(addresses)
}

/// Reads the profiles again for their raw records, which matching has turned into counts.
fn measurements(
    options: &Options,
    binary: &Binary,
    profile: &Profile,
    matches: &[Match],
) -> Result<Measurements, Error> {
    match matches.iter().filter(|it| it.format == "afterlink").count() {
        0 => {}
        stored if stored < matches.len() => return Ok(Measurements::Unavailable),
        _ if profile.is_estimate => return Ok(earlier_counters(&options.profiles)),
        _ => return Ok(Measurements::Counters),
    }
    let other_input = options.recorded_on.as_deref().map(Input::open).transpose()?;
    let other = other_input.as_ref().map(Input::parse).transpose()?;
    if other.as_ref().is_some_and(|other| other.identity() != binary.identity()) {
        return Ok(Measurements::Unavailable);
    }
    let (profiled, path) =
        (other.as_ref().unwrap_or(binary), options.recorded_on.as_ref().unwrap_or(&options.binary));
    let mut events = Events::default();
    for file in &options.profiles {
        events.merge(if matching::is_perf_data(file)? {
            perf::read(file, profiled, path).map_err(Error::PerfData)?.events
        } else {
            Recording::read(file, 1)?.events(profiled).unwrap_or_default()
        });
    }
    Ok(Measurements::Events(events))
}

/// Profiles of several builds or binaries have no sum of their own, and so no measurements to show.
fn earlier_counters(profiles: &[PathBuf]) -> Measurements {
    let files: Vec<_> = profiles.iter().map(|path| (path, 1)).collect();
    match Recording::sum(&files) {
        Ok(Some(Recording::Shaped(sum))) if !sum.is_estimate => Measurements::Earlier(sum),
        _ => Measurements::Unavailable,
    }
}

/// Reports get passed around, so files go by their names alone.
fn heading(options: &Options, matches: &[Match]) -> Heading {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let sources = options.profiles.iter().zip(matches);
    let sources = sources.map(|(path, it)| Source { name: name(path), format: it.format, matched: it.share });
    let mut flags = flags(&options.rewrite);
    flags.extend(options.recorded_on.as_deref().map(|path| format!("--recorded-on {}", name(path))));
    Heading { binary: name(&options.binary), options: flags, sources: sources.collect() }
}

fn flags(
    RewriteOptions { selection, disabled, tail_duplication, debug_info, .. }: &RewriteOptions,
) -> Vec<String> {
    let mut flags: Vec<_> = selection.only.iter().map(|it| format!("--only {it}")).collect();
    flags.extend(selection.skip.iter().map(|it| format!("--skip {it}")));
    flags.extend(selection.max_functions.map(|most| format!("--max-functions {most}")));
    flags.extend(disabled.iter().map(|pass| format!("--disable {}", pass.name())));
    if *tail_duplication != TailDuplication::default() {
        flags.push(format!("--tail-duplication {tail_duplication:?}").to_lowercase());
    }
    flags.extend(matches!(debug_info, DebugInfo::Drop).then(|| "--strip-debug".into()));
    flags
}

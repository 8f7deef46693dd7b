//! What optimizing would change, in figures and as a page. Neither step writes or runs a binary.
//!
//! ```no_run
//! use afterlink::report::{self, Options};
//!
//! let options = Options { binary: "app".into(), profiles: vec!["app.profile".into()], ..Options::default() };
//! let outlook = report::forecast(&options, |_| {})?;
//! println!("{}", outlook.forecast.hot_pages.after);
//! report::write(&options, "app.html".as_ref(), &[], |_| {})?;
//! # Ok::<(), afterlink::Error>(())
//! ```

mod heading;
mod measurements;

use std::io::Write;
use std::path::{Path, PathBuf};

use afterlink_analysis::Program;
use afterlink_report::Study;
pub use afterlink_report::{Change, FOOTPRINT_PAGE as PAGE, Forecast, LINE};

use self::heading::heading;
use self::measurements::RawRecords;
use crate::fs::atomic_file::Destination;
use crate::fs::input::Input;
use crate::pipeline::debug_info::DebugInput;
use crate::pipeline::load_profiles::Profiles;
use crate::pipeline::{ranking, scan};
use crate::{Error, Match, Overshadowed, RewriteOptions, Selector, Stage, demangle};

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
    /// Where the time went, if every profile says that the binary held little of it.
    pub overshadowed: Option<Overshadowed>,
}

impl Outlook {
    fn new(forecast: Forecast, matches: Vec<Match>, binary: &Path) -> Self {
        let each = matches.iter().map(|matched| ranking::overshadowed_in(matched, binary));
        let overshadowed = each.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().next());
        Self { forecast, matches, overshadowed }
    }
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
    study(options, Detail::Figures, &progress, |_, study, matches| {
        Ok(Outlook::new(study.forecast(), matches, &options.binary))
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
    let destination = Destination::check(output, &profiles(options).protected(Some(&options.binary)))?;
    let (page, outlook) = study(options, Detail::Page, &progress, |program, study, matches| {
        let favourites = addresses(draw, program).map_err(refusal(options))?;
        let page = study.page(&heading(options, &matches), &favourites, demangle);
        Ok((page, Outlook::new(study.forecast(), matches, &options.binary)))
    })?;
    destination.write(|out| out.write_all(page.html.as_bytes()))?;
    let size = page.html.len() as u64;
    Ok(Written { outlook, size, functions_listed: page.listed, functions_drawn: page.drawn })
}

#[derive(PartialEq)]
enum Detail {
    Figures,
    /// Also what was measured, beside what was inferred from it.
    Page,
}

fn profiles(options: &Options) -> Profiles<'_> {
    Profiles::unweighted(&options.profiles, options.recorded_on.as_deref())
}

fn study<T>(
    options: &Options,
    detail: Detail,
    progress: &dyn Fn(Stage),
    conclude: impl FnOnce(&Program, &Study, Vec<Match>) -> Result<T, Error>,
) -> Result<T, Error> {
    let input = Input::open(&options.binary)?;
    let binary = input.parse()?;
    let rewrite = DebugInput::find(&input, &binary, &options.rewrite)?.adjust(&binary, &options.rewrite);
    let program = scan(&binary, progress);
    progress(Stage::ReadingProfile);
    let mut records = RawRecords::default();
    let (profile, matches) =
        profiles(options).load_observed(&program, &options.binary, |contents, profiled| {
            if detail == Detail::Page {
                records.add(contents, profiled, &binary);
            }
        })?;
    let measurements = records.measurements(&profile);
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
        addresses.extend(named.into_iter().map(|index| program.functions[index].address));
    }
    Ok(addresses)
}

//! The flags and the kinds of values that several commands take.

use std::path::PathBuf;
use std::time::Duration;

use afterlink::{
    DebugInfo, Pass, RewriteOptions, SampleMethod, SampleOptions, Selection, Selector, TailDuplication,
};
use clap::Args;
use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser};

/// How to sample.
#[derive(Args)]
#[command(next_help_heading = "Sampling")]
pub struct Sampling {
    /// branches (hardware records), traces (followed in software) or samples [default: the best there is]
    #[arg(long)]
    method: Option<SampleMethod>,
    /// Samples for each second that a thread runs [default: suits the method]
    #[arg(long, value_name = "HZ")]
    frequency: Option<u32>,
    /// The time to spend on traces, as a percentage of the program's own
    #[arg(long, value_name = "PERCENT", value_parser = percentage, default_value_t = (SampleOptions::default().overhead * 1000.0).round() / 10.0)]
    overhead: f64,
}

impl Sampling {
    pub fn options(&self) -> SampleOptions {
        SampleOptions { method: self.method, frequency: self.frequency, overhead: self.overhead / 100.0 }
    }
}

/// What all commands that write a binary take.
#[derive(Args)]
pub struct Rewrite {
    /// An x86-64 or AArch64 ELF executable or shared library. A bare name is also looked up in PATH
    #[arg(value_parser = binary())]
    pub binary: PathBuf,
    /// Where the result goes
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// List each function moved, and each left alone with its reason
    #[arg(long, help_heading = "Reporting")]
    pub list: bool,
    /// Make the program load this library first, such as libmimalloc.so.2, and so use its malloc
    #[arg(long, value_name = "LIBRARY")]
    allocator: Option<PathBuf>,
    #[command(flatten)]
    narrowing: Narrowing,
}

impl Rewrite {
    pub fn options(&self) -> RewriteOptions {
        RewriteOptions { allocator: self.allocator.clone(), ..self.narrowing.options() }
    }
}

/// The profiles that guide optimizing.
#[derive(Args)]
pub struct Profiles {
    /// Profiles to add up: afterlink's own, also of an earlier build, perf.data, .fdata or pre-aggregated
    #[arg(long = "profile", value_name = "FILE", required = true, num_args = 1..)]
    pub profiles: Vec<PathBuf>,
    /// The file that was profiled, if it is an optimized copy of BINARY or another build. afterlink's own
    /// formats do not need this
    #[arg(long, value_name = "FILE")]
    pub recorded_on: Option<PathBuf>,
}

/// Which functions move, which passes run, and what becomes of debug information.
#[derive(Args)]
pub struct Narrowing {
    /// Move only this function (repeatable)
    #[arg(long, value_name = "NAME|0xADDRESS", value_parser = selector, help_heading = "Narrowing down")]
    only: Vec<Selector>,
    /// Leave this function alone (repeatable)
    #[arg(long, value_name = "NAME|0xADDRESS", value_parser = selector, help_heading = "Narrowing down")]
    skip: Vec<Selector>,
    /// Move only the first N candidates, in address order
    #[arg(long, value_name = "N", help_heading = "Narrowing down")]
    max_functions: Option<usize>,
    /// Turn a pass off (repeatable)
    #[arg(long, value_name = "PASS", value_parser = pass(), help_heading = "Narrowing down")]
    disable: Vec<Pass>,
    /// Show this function's instructions after each pass, on standard error (repeatable)
    #[arg(long, value_name = "NAME|0xADDRESS", value_parser = selector, help_heading = "Narrowing down")]
    print_ir: Vec<Selector>,
    /// Which tails to duplicate: moderate, aggressive or cache [default: aggressive]
    #[arg(long, value_name = "MODE", help_heading = "Narrowing down")]
    tail_duplication: Option<TailDuplication>,
    /// Let the file grow by this percentage at most, keeping the copies that gain most for their size
    #[arg(long, value_name = "PERCENT", value_parser = growth, help_heading = "Size")]
    max_growth: Option<f64>,
    /// Pack the relative relocations. Only glibc 2.36, musl 1.2.4 and later ones load the output
    #[arg(long, help_heading = "Size")]
    pack_relocations: bool,
    /// Move the hot code to 2 MiB pages at start-up, where the kernel allows. Each process gets its own copy of it
    #[arg(long, help_heading = "Size")]
    huge_pages: bool,
    /// The detached debug file of BINARY, if it is not where gdb would find it. OUT.debug is made from it
    #[arg(long, value_name = "FILE", help_heading = "Debug information")]
    debug_file: Option<PathBuf>,
    /// Leave debug information out of OUT, instead of extending it to the new code
    #[arg(long, conflicts_with = "debug_file", help_heading = "Debug information")]
    strip_debug: bool,
}

impl Narrowing {
    pub fn options(&self) -> RewriteOptions {
        let selection =
            Selection { only: self.only.clone(), skip: self.skip.clone(), max_functions: self.max_functions };
        RewriteOptions {
            selection,
            print_ir: self.print_ir.clone(),
            disabled: self.disable.clone(),
            debug_info: match &self.debug_file {
                Some(path) => DebugInfo::ExtendFile(path.clone()),
                None if self.strip_debug => DebugInfo::Drop,
                None => DebugInfo::Extend,
            },
            max_growth: self.max_growth,
            pack_relocations: self.pack_relocations,
            huge_pages: self.huge_pages,
            tail_duplication: self.tail_duplication.unwrap_or_default(),
            ..RewriteOptions::default()
        }
    }
}

/// A path, or the bare name of a program in `PATH`.
pub fn binary() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(|path| afterlink::locate(&path))
}

pub fn selector(text: &str) -> Result<Selector, &'static str> {
    let Some(digits) = text.strip_prefix("0x") else { return Ok(Selector::Name(text.into())) };
    u64::from_str_radix(digits, 16).map(Selector::Address).map_err(|_| "not a hexadecimal address")
}

pub fn growth(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    number.filter(|it| it.is_finite() && *it >= 0.0).ok_or("not a percentage; give a number such as 10")
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.strip_suffix('s').unwrap_or(text).parse().ok();
    number.and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or("not a number of seconds")
}

pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("not a percentage from 0 to 100")
}

fn pass() -> impl TypedValueParser<Value = Pass> {
    PossibleValuesParser::new(Pass::ALL.iter().map(|pass| pass.name())).try_map(|name| name.parse::<Pass>())
}

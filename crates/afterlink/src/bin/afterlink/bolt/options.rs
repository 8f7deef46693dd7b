//! What a command line of `llvm-bolt` or `perf2bolt` asks for.

use std::path::PathBuf;

use afterlink::{Pass, ProfileAccess, RewriteOptions};

use super::lexer::{Flag, Lexer};
use super::patterns::Patterns;
use super::{Failure, ignored_flags};

const BLOCK_ORDERS: &str = "none reverse normal branch-predictor cache cache+ ext-tsp cluster-shuffle";
const FUNCTION_ORDERS: &str = "none exec-count hfsort hfsort+ cdsort pettis-hansen random user";

#[derive(Default)]
pub struct BoltOptions {
    pub binary: PathBuf,
    pub output: PathBuf,
    pub profiles: Vec<PathBuf>,
    /// Where else the profile is to be written.
    pub saved_profile: Option<PathBuf>,
    pub instrument: bool,
    pub aggregate_only: bool,
    pub instrumentation_file: Option<PathBuf>,
    pub append_pid: bool,
    pub only: Patterns,
    pub skip: Patterns,
    pub threads: Option<usize>,
    /// Every pass runs unless it is turned off by name.
    pub rewrite: RewriteOptions,
    /// The flags that have no counterpart, each once.
    pub unused: Vec<String>,
}

impl BoltOptions {
    pub fn parse(mut lexer: Lexer) -> Result<Self, Failure> {
        let mut request = Self::default();
        while let Some(flag) = lexer.next_flag() {
            request.apply(&flag, &mut lexer)?;
        }
        [request.binary] = lexer.operands.try_into().map_err(|operands: Vec<_>| {
            Failure::Usage(format!("give one executable or library, not {}", operands.len()))
        })?;
        if request.output.as_os_str().is_empty() {
            return Err(Failure::Usage("name the output with -o".into()));
        }
        Ok(request)
    }

    fn apply(&mut self, flag: &Flag, lexer: &mut Lexer) -> Result<(), Failure> {
        match flag.name.as_str() {
            "o" => self.output = lexer.value(flag)?.into(),
            "w" => self.saved_profile = Some(lexer.value(flag)?.into()),
            "data" | "b" | "perfdata" | "p" => self.profiles.push(lexer.value(flag)?.into()),
            "aggregate-only" => self.aggregate_only = flag.is_on(&[])?,
            "instrument" => self.instrument = flag.is_on(&[])?,
            "instrumentation-file" => self.instrumentation_file = Some(lexer.value(flag)?.into()),
            "instrumentation-file-append-pid" => self.append_pid = flag.is_on(&[])?,
            // Not one of BOLT's, whose processes each write a file of their own.
            "share-profile" => {
                self.rewrite.profile_access =
                    if flag.is_on(&[])? { ProfileAccess::Shared } else { ProfileAccess::Private };
            }

            "funcs" | "funcs-no-regex" | "funcs-file" | "funcs-file-no-regex" => {
                self.only.add(flag, lexer)?
            }
            "skip-funcs" | "skip-funcs-file" => self.skip.add(flag, lexer)?,
            "max-funcs" => self.rewrite.selection.max_functions = Some(lexer.parsed(flag, "a number")?),
            "thread-count" => self.threads = Some(lexer.parsed(flag, "a number")?),
            "no-threads" => self.threads = flag.is_on(&[])?.then_some(1),

            "reorder-blocks" => self.set(Pass::BlockOrder, lexer.choice(flag, BLOCK_ORDERS)? != "none"),
            "reorder-functions" => {
                self.set(Pass::FunctionOrder, lexer.choice(flag, FUNCTION_ORDERS)? != "none");
            }
            "split-functions" => self.set(Pass::Split, flag.is_on(&["2", "3"])?),
            "icf" => self.set(Pass::Fold, flag.is_on(&["all", "safe"])?),
            "lite" => self.set(Pass::Select, flag.is_on(&[])?),
            "hugify" => self.rewrite.huge_pages = flag.is_on(&[])?,
            "no-inline" => self.set(Pass::Inline, !flag.is_on(&[])?),
            "plt" => self.set(Pass::DirectCalls, lexer.choice(flag, "none hot all")? != "none"),
            "indirect-call-promotion" | "icp" => {
                let sites = lexer.choice(flag, "none calls jump-tables all")?;
                self.set(Pass::PromoteCalls, matches!(sites, "calls" | "all"));
                self.set(Pass::PromoteCases, matches!(sites, "jump-tables" | "all"));
            }
            "tail-duplication" => {
                let mode = lexer.choice(flag, "none moderate aggressive cache")?.parse();
                self.set(Pass::DuplicateTails, mode.is_ok());
                self.rewrite.tail_duplication = mode.unwrap_or_default();
            }

            // To pass over these would leave a build without a protection or a file that it counts on.
            "insert-retpolines" if !flag.is_on(&[])? => {}
            name @ ("insert-retpolines" | "generate-function-order" | "generate-link-sections") => {
                return Err(Failure::Usage(format!("afterlink cannot do -{name}; use BOLT itself for that")));
            }
            name => {
                let inert = ignored_flags::find(name).ok_or_else(|| flag.unknown())?;
                if inert.takes_value {
                    lexer.value(flag)?;
                }
                if !inert.is_met && !self.unused.contains(&flag.name) {
                    self.unused.push(flag.name.clone());
                }
            }
        }
        Ok(())
    }

    fn set(&mut self, pass: Pass, runs: bool) {
        self.rewrite.disabled.retain(|&other| other != pass);
        self.rewrite.disabled.extend((!runs).then_some(pass));
    }
}

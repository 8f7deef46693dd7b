//! What a command line of `llvm-bolt` or `perf2bolt` asks for.

use std::path::PathBuf;

use afterlink::bolt::Sources;
use afterlink::{DebugInfo, Pass, ProfileAccess, ProfileFormat, RewriteOptions};

use super::lexer::{Flag, Lexer};
use super::patterns::Patterns;
use super::{Failure, ignored_flags};

const BLOCK_ORDERS: &str = "none reverse normal branch-predictor cache cache+ ext-tsp cluster-shuffle";
const FUNCTION_ORDERS: &str = "none exec-count hfsort hfsort+ cdsort pettis-hansen random user";

#[derive(Default)]
pub struct BoltOptions {
    pub sources: Sources,
    pub output: PathBuf,
    /// The format of the output, if that is a profile.
    pub format: Option<ProfileFormat>,
    /// Where else the profile is to be written.
    pub saved_profile: Option<PathBuf>,
    pub instrument: bool,
    pub aggregate_only: bool,
    pub instrumentation_file: Option<PathBuf>,
    pub append_pid: bool,
    pub only: Patterns,
    pub skip: Patterns,
    pub threads: Option<usize>,
    pub function_order: Option<PathBuf>,
    pub generated_order: Option<PathBuf>,
    pub generated_sections: Option<PathBuf>,
    pub omits_note: bool,
    pub list: bool,
    pub json: bool,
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
        [request.sources.binary] = lexer.operands.try_into().map_err(|operands: Vec<_>| {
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
            "data" | "b" => self.sources.profiles.push(lexer.value(flag)?.into()),
            "perfdata" | "p" => {
                let value = PathBuf::from(lexer.value(flag)?);
                match value.to_str().filter(|_| !value.exists()) {
                    Some(list) => self.sources.profiles.extend(list.split(',').map(PathBuf::from)),
                    None => self.sources.profiles.push(value),
                }
            }
            "profile-format" => {
                let is_yaml = lexer.choice(flag, "fdata yaml")? == "yaml";
                self.format = Some(if is_yaml { ProfileFormat::Yaml } else { ProfileFormat::Fdata });
            }
            "ignore-build-id" => self.sources.ignores_build_id = flag.is_on(&[])?,
            "stale-threshold" => {
                let percent: u8 = lexer.parsed(flag, "a percentage")?;
                self.sources.least_match = 1.0 - f64::from(percent.min(100)) / 100.0;
            }
            "bolt-info" => self.omits_note = !flag.is_on(&[])?,
            "update-debug-sections" if !flag.is_on(&[])? => self.rewrite.debug_info = DebugInfo::Drop,
            "function-order" => self.function_order = Some(lexer.value(flag)?.into()),
            "generate-function-order" => self.generated_order = Some(lexer.value(flag)?.into()),
            "generate-link-sections" => self.generated_sections = Some(lexer.value(flag)?.into()),
            "aggregate-only" => self.aggregate_only = flag.is_on(&[])?,
            "instrument" => self.instrument = flag.is_on(&[])?,
            "instrumentation-file" => self.instrumentation_file = Some(lexer.value(flag)?.into()),
            "instrumentation-file-append-pid" => self.append_pid = flag.is_on(&[])?,

            // These are afterlink's own, so that its messages advise nothing that cannot be had here.
            "recorded-on" => self.sources.recorded_on = Some(lexer.value(flag)?.into()),
            "debug-file" => self.rewrite.debug_info = DebugInfo::ExtendFile(lexer.value(flag)?.into()),
            "disable" => self.set(lexer.parsed(flag, "the name of a pass")?, false),
            "max-growth" => {
                let percent = crate::flags::growth(&lexer.value(flag)?.to_string_lossy());
                self.rewrite.max_growth = Some(percent.map_err(|problem| Failure::Usage(problem.into()))?);
            }
            "list" => self.list = flag.is_on(&[])?,
            "json" => self.json = flag.is_on(&[])?,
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

            "reorder-blocks" => self.set_order(Pass::BlockOrder, flag, lexer.choice(flag, BLOCK_ORDERS)?),
            "reorder-functions" => {
                self.set_order(Pass::FunctionOrder, flag, lexer.choice(flag, FUNCTION_ORDERS)?)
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

            // To pass over this would leave a build without a protection that it counts on.
            "insert-retpolines" if !flag.is_on(&[])? => {}
            name @ "insert-retpolines" => {
                return Err(Failure::Usage(format!("afterlink cannot do -{name}; use BOLT itself for that")));
            }
            name => {
                let inert = ignored_flags::find(name).ok_or_else(|| flag.unknown())?;
                if inert.takes_value {
                    lexer.value(flag)?;
                }
                if !inert.is_met {
                    self.note_unused(flag.name.clone());
                } else if ignored_flags::cannot_be_off(name) && !flag.is_on(&[])? {
                    self.note_unused(format!("{name}=0"));
                }
            }
        }
        Ok(())
    }

    fn note_unused(&mut self, flag: String) {
        if !self.unused.contains(&flag) {
            self.unused.push(flag);
        }
    }

    /// afterlink's own method stands in for any that aims at speed.
    fn set_order(&mut self, pass: Pass, flag: &Flag, method: &str) {
        self.set(pass, method != "none");
        if ["reverse", "cluster-shuffle", "random"].contains(&method) {
            self.note_unused(format!("{}={method}", flag.name));
        }
    }

    fn set(&mut self, pass: Pass, runs: bool) {
        self.rewrite.disabled.retain(|&other| other != pass);
        self.rewrite.disabled.extend((!runs).then_some(pass));
    }
}

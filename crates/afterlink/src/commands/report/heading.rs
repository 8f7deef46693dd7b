//! What a page says about the command that made it.

use std::path::Path;

use afterlink_report::{Heading, Source};

use super::Options;
use crate::{DebugInfo, Match, RewriteOptions, TailDuplication};

/// Reports get passed around, so files go by their names alone.
pub(super) fn heading(options: &Options, matches: &[Match]) -> Heading {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let sources = options.profiles.iter().zip(matches);
    let sources = sources.map(|(path, it)| Source { name: name(path), format: it.format, matched: it.share });
    let mut flags = flags(&options.rewrite);
    flags.extend(options.recorded_on.as_deref().map(|path| format!("--recorded-on {}", name(path))));
    Heading { binary: name(&options.binary), options: flags, sources: sources.collect() }
}

fn flags(
    RewriteOptions { selection, disabled, tail_duplication, max_growth, debug_info, .. }: &RewriteOptions,
) -> Vec<String> {
    let mut flags: Vec<_> = selection.only.iter().map(|it| format!("--only {it}")).collect();
    flags.extend(selection.skip.iter().map(|it| format!("--skip {it}")));
    flags.extend(selection.max_functions.map(|most| format!("--max-functions {most}")));
    flags.extend(disabled.iter().map(|pass| format!("--disable {}", pass.name())));
    if *tail_duplication != TailDuplication::default() {
        flags.push(format!("--tail-duplication {tail_duplication:?}").to_lowercase());
    }
    flags.extend(max_growth.map(|percent| format!("--max-growth {percent}")));
    flags.extend(matches!(debug_info, DebugInfo::Drop).then(|| "--strip-debug".into()));
    flags
}

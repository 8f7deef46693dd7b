//! The flags that a file was tuned with. A later build gets them too, since one may work around a fault.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::stored_path::StoredPath;
use crate::{DebugInfo, RewriteOptions, Selection, Selector, TailDuplication};

const TAIL_MODES: [(TailDuplication, &str); 3] = [
    (TailDuplication::Moderate, "moderate"),
    (TailDuplication::Aggressive, "aggressive"),
    (TailDuplication::Cache, "cache"),
];

/// Each field holds the value of the flag of its name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    only: Vec<String>,
    skip: Vec<String>,
    max_functions: Option<usize>,
    disable: Vec<String>,
    tail_duplication: Option<String>,
    max_growth: Option<f64>,
    strip_debug: bool,
    huge_pages: bool,
    pack_relocations: bool,
    allocator: Option<StoredPath>,
}

impl Settings {
    pub fn of(options: &RewriteOptions) -> Self {
        let Selection { only, skip, max_functions } = &options.selection;
        let mode = TAIL_MODES.iter().find(|(mode, _)| *mode == options.tail_duplication);
        Self {
            only: only.iter().map(Selector::to_string).collect(),
            skip: skip.iter().map(Selector::to_string).collect(),
            max_functions: *max_functions,
            disable: options.disabled.iter().map(|pass| pass.name().into()).collect(),
            tail_duplication: mode.map(|(_, name)| name.to_string()),
            huge_pages: options.huge_pages,
            pack_relocations: options.pack_relocations,
            max_growth: options.max_growth,
            strip_debug: options.debug_info == DebugInfo::Drop,
            allocator: options.allocator.clone().map(StoredPath),
        }
    }

    /// The allocator, if the tuned file could not start here for lack of it.
    pub fn missing_allocator(&self) -> Option<PathBuf> {
        self.allocator.as_deref().filter(|library| !library.is_file()).map(PathBuf::from)
    }

    /// The options for another build, or the flag that means nothing there.
    pub fn for_another_build(&self) -> Result<RewriteOptions, String> {
        if let Some(count) = self.max_functions {
            return Err(format!("--max-functions {count}"));
        }
        let by_name = |flag: &str, names: &[String]| match names.iter().find(|name| name.starts_with("0x")) {
            Some(address) => Err(format!("{flag} {address}")),
            None => Ok(names.iter().cloned().map(Selector::Name).collect()),
        };
        let (only, skip) = (by_name("--only", &self.only)?, by_name("--skip", &self.skip)?);
        let disabled = self.disable.iter().map(|name| name.parse().map_err(|_| format!("--disable {name}")));
        let mode = self.tail_duplication.as_deref().and_then(|name| name.parse().ok());
        Ok(RewriteOptions {
            selection: Selection { only, skip, max_functions: None },
            disabled: disabled.collect::<Result<_, _>>()?,
            tail_duplication: mode.unwrap_or_default(),
            huge_pages: self.huge_pages,
            pack_relocations: self.pack_relocations,
            max_growth: self.max_growth,
            debug_info: if self.strip_debug { DebugInfo::Drop } else { DebugInfo::Extend },
            allocator: self.allocator.clone().map(|path| path.0),
            ..RewriteOptions::default()
        })
    }
}

//! Carries an input's debug information over to its output.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use afterlink_debug::{Found, Source};
use afterlink_elf::Binary;

use crate::fs::atomic_file::Destination;
use crate::fs::input::Input;
use crate::{DebugInfo, Error, Loss, RewriteOptions};

/// What became of the input's debug information.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DebugOutcome {
    /// How many copies of functions it describes.
    pub functions: usize,
    /// The detached file that it was read from.
    pub read_from: Option<PathBuf>,
    /// The files that were written beside the output.
    pub written: Vec<PathBuf>,
    /// What was dropped.
    pub losses: Vec<Loss>,
    /// How many entries and labels were left without a jump to their copy, to keep breakpoints safe.
    pub patches_left_out: usize,
}

/// The debug information that `options` ask to keep.
pub(crate) struct DebugInput {
    pub source: Option<Box<Source>>,
    /// What can be said before any rewriting.
    pub outcome: Option<DebugOutcome>,
}

impl DebugInput {
    pub fn find(input: &Input, binary: &Binary, options: &RewriteOptions) -> Result<Self, Error> {
        let find = |named: Option<&Path>| Source::find(binary, input.bytes(), &input.path, named);
        let found = match &options.debug_info {
            DebugInfo::Extend => find(None)?,
            DebugInfo::ExtendFile(path) => find(Some(path))?,
            DebugInfo::Drop => Found::Nothing,
        };
        Ok(match found {
            Found::Nothing => Self { source: None, outcome: None },
            Found::Missing(loss) => Self {
                source: None,
                outcome: Some(DebugOutcome { losses: vec![loss], ..Default::default() }),
            },
            Found::Source(source) => {
                let outcome = DebugOutcome { read_from: source.detached.clone(), ..Default::default() };
                Self { source: Some(source), outcome: Some(outcome) }
            }
        })
    }

    /// `options`, with what the rewriter must know of this debug information of `binary`.
    pub fn adjust(&self, binary: &Binary, options: &RewriteOptions) -> RewriteOptions {
        let statements = self.source.as_ref().map(|source| Arc::new(source.statements(binary)));
        RewriteOptions { is_debuggable: self.source.is_some(), statements, ..options.clone() }
    }

    /// Fails if the output, or the debug file beside it, would replace a file that this is read from.
    pub fn check_destination(&self, output: &Destination) -> Result<(), Error> {
        let protected: Vec<_> = self.protected().collect();
        output.spare(protected.iter().copied())?;
        if self.source.as_ref().is_some_and(|source| source.detached.is_some()) {
            output.beside("debug", &protected)?;
        }
        Ok(())
    }

    /// The files that no output may replace, each with its role.
    pub fn protected(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        self.source.iter().flat_map(|source| source.paths()).map(|path| ("debug file", path))
    }
}

/// What undoes the patches at `sites`: for each, its offset in `output` and the bytes that `input` has there.
pub(super) fn bytes_under_patches<'i>(
    input: &Binary<'i>,
    output: &Binary,
    sites: &BTreeSet<u64>,
    size: u64,
) -> Vec<(usize, &'i [u8])> {
    let mut originals = Vec::new();
    for &site in sites {
        if let Some(offset) = output.file_offset(site) {
            originals.push((offset, &input.bytes_from(site)[..size as usize]));
        }
    }
    originals
}

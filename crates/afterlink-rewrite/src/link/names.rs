//! Gives each function's name to one address that all its calls pass, so that a uprobe fires once for each.
//!
//! That is the copy's entry if the old one leads there, or if nothing reaches the old one any more. Where the name must
//! stay at the old entry, calls keep going there.

use afterlink_elf::file::Exports;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::Link;

/// Where the names of the symbol table go, by original entry.
#[derive(Default)]
pub(super) struct Names {
    /// The entries whose names go to their copies.
    pub moved: FxHashSet<u64>,
    /// The entries that no call may pass by.
    pub unavoidable: FxHashSet<u64>,
}

impl Names {
    pub fn assign(link: &Link) -> Self {
        let (program, mut names) = (link.program, Self::default());
        let binary = program.binary;
        // An instrumented copy has two entries, and must count its calls as they are.
        if binary.section(".symtab").is_none() || link.runtime.is_some() {
            return names;
        }
        // Tracers take a dynamic symbol first. Linkers need those of a library as they are.
        let hides_exports = Exports::read(binary).filter(|exports| exports.is_program);
        let (redirected, left_behind) = (FxHashSet::from_iter(link.redirected), left_behind(link));
        for copy in link.copies.iter() {
            for entry in &copy.entries {
                let (address, symbols) = (entry.address.0, binary.symbols_at(entry.address.0));
                if !symbols.iter().any(|symbol| symbol.is_function) {
                    continue;
                }
                let is_exported = symbols.iter().any(|symbol| symbol.is_exported);
                let is_patched = copy.patches.iter().any(|&(_, block)| block == entry.from_original);
                let is_reached = is_exported
                    || left_behind.contains(&address)
                    || (program.may_be_pointed_to(address) && !redirected.contains(&entry.address));
                let moves = entry.address == copy.address && (is_patched || !is_reached);
                if moves {
                    names.moved.insert(address);
                }
                let is_hidden = hides_exports.as_ref().is_some_and(|it| it.covering(address).is_some());
                if !moves || (is_exported && !is_hidden) {
                    names.unavoidable.insert(address);
                }
            }
        }
        names
    }
}

/// The targets of the old direct branches that cannot be led to a copy.
fn left_behind(link: &Link) -> FxHashSet<u64> {
    let is_pinned = |site| {
        link.program
            .function_at(site)
            .is_some_and(|index| link.pins[index].is_some_and(|pin| !pin.is_choice()))
    };
    let fixed =
        link.program.branches.par_iter().filter(|it| link.far_field(it).is_none() || is_pinned(it.site));
    fixed.map(|branch| branch.target).collect()
}

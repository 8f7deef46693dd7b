//! Finds the addresses at which a debugger stops for a line, so that the rewriter can keep them on every path.

use afterlink_elf::{AddressSet, Binary};
use gimli::UnitHeader;
use rayon::prelude::*;

use crate::{Dwarf, Slice, Source};

impl Source {
    /// The addresses of `input` at which a statement starts.
    ///
    /// What cannot be read is skipped. It cannot be [extended](Self::extend) either, and is reported there.
    pub fn statements(&self, input: &Binary) -> AddressSet {
        let _phase = tracing::info_span!("find statements").entered();
        let statements = AddressSet::new(input.contents());
        if let Ok(dwarf) = self.container.dwarf(false) {
            let headers: Vec<_> = dwarf.units().map_while(Result::ok).collect();
            headers.into_par_iter().for_each(|header| _ = add_unit(&dwarf, header, &statements));
        }
        statements
    }
}

fn add_unit<'a>(
    dwarf: &Dwarf<'a>,
    header: UnitHeader<Slice<'a>>,
    statements: &AddressSet,
) -> gimli::Result<()> {
    let Some(program) = dwarf.unit(header)?.line_program else { return Ok(()) };
    let (mut rows, mut sequence) = (program.rows(), None);
    while let Some((_, row)) = rows.next_row()? {
        // Linkers point the sequences of discarded code at zero or one.
        let is_discarded = *sequence.get_or_insert(row.address()) <= 1;
        if row.end_sequence() {
            sequence = None;
        } else if row.is_stmt() && !is_discarded {
            statements.insert(row.address());
        }
    }
    Ok(())
}

//! Gives fragments their addresses, resolves what they refer to, and diverts original code to them.
//!
//! ```text
//! input | code, runtime | moved headers' sections, tables, unwind data, map | counters
//!         read, execute   read                                                read, write, zero-filled
//! ```

mod addresses;
mod divert;
mod names;
mod unwind;

use afterlink_analysis::{Pin, Program};
use afterlink_elf::file::Symbol;
use afterlink_elf::file::write::NewSymbol;
use afterlink_elf::map;
use object::elf;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use self::addresses::Addresses;
pub(crate) use self::addresses::FragmentId;
use self::names::Names;
use crate::Error;
use crate::assemble::{Assembled, CACHE_LINE, Fragment};
use crate::draft::{Form, PrivateTable, Target};
use crate::elf::{Body, Image};
use crate::runtime::{self, Runtime};

/// Fills the gaps between fragments.
const INT3: u8 = 0xcc;

/// All that goes into an output.
pub(crate) struct Link<'a> {
    pub program: &'a Program<'a>,
    /// For each function of the input, why it must keep its bytes.
    pub pins: &'a [Option<Pin>],
    pub copies: &'a [Assembled],
    /// Every fragment that has code, in the order of their addresses.
    pub order: &'a [FragmentId],
    /// The functions whose pointers are to lead to their copies.
    pub redirected: &'a [u64],
    pub runtime: Option<&'a Runtime>,
    /// Whether the output will get debug information.
    pub is_debuggable: bool,
}

/// The first fragments of all `copies`, then the second ones, and so on. `ranking` orders the copies.
pub(crate) fn by_temperature(copies: &[Assembled], ranking: &[u32]) -> Vec<FragmentId> {
    let fragments = copies.iter().map(|copy| copy.fragments.len() as u32).max().unwrap_or(0);
    let all =
        (0..fragments).flat_map(|fragment| ranking.iter().map(move |&copy| FragmentId { copy, fragment }));
    all.filter(|id| {
        copies[id.copy as usize].fragments.get(id.fragment as usize).is_some_and(|it| !it.bytes.is_empty())
    })
    .collect()
}

impl Link<'_> {
    /// The bytes of the output file.
    pub fn run(&self) -> Result<Vec<u8>, Error> {
        let _phase = tracing::info_span!("link").entered();
        let binary = self.program.binary;
        let mut image =
            Image::new(self.program, 2 + usize::from(self.runtime.is_some()), self.is_debuggable)?;

        image.start_segment(elf::PF_R.0 | elf::PF_X.0);

        let names = Names::assign(self);
        let mut addresses = Addresses::place_code(self, image.next_address(CACHE_LINE), &names.unavoidable);
        image.reserve(map::CODE_SECTION, CACHE_LINE, addresses.code.end - addresses.code.start);
        let runtime_code =
            self.runtime.map(|it| image.reserve(map::RUNTIME_SECTION, CACHE_LINE, it.code_size() as u64));

        image.start_segment(elf::PF_R.0);
        image.add_displaced_sections()?;
        image.add_aliases(self.pieces(&addresses), |entry| {
            !names.unavoidable.contains(&entry) && names.moved.contains(&entry)
        });
        let tables = addresses.place_tables(image.next_address(8));
        image.reserve(map::TABLE_SECTION, 8, tables.end - tables.start);
        let (unwind, map) = rayon::join(
            || unwind::write(self, &addresses, &mut image),
            || map::encode(self.pieces(&addresses)),
        );
        unwind?;
        image.add(map::MAP_SECTION, 1, &map);

        if let Some((runtime, code)) = self.runtime.zip(runtime_code) {
            let constants = image.add(".afterlink.shapes", 8, runtime.constants());
            image.start_segment(elf::PF_R.0 | elf::PF_W.0);
            let zeroed = image.add_zeroed(
                map::COUNTER_SECTION,
                self.program.binary.machine.page_size,
                runtime.zeroed_size(),
            );
            let linked = runtime.link(&runtime::Addresses { code, constants, zeroed, image: binary.image() });
            image.bytes_at(code, linked.code.len()).copy_from_slice(&linked.code);
            addresses.place_runtime(zeroed, &linked);
        }

        self.write_code(&addresses, &mut image)?;
        self.write_tables(&addresses, &mut image)?;
        divert::write(self, &addresses, &mut image)?;
        image.redirect_pointers(&addresses.pointers);
        image.rename_originals(&names.moved)?;
        image.finish(self.symbols(&addresses, &names).into_iter(), &self.probes(&addresses))
    }

    /// Each fragment by rising address, with the index of its copy and its address.
    fn fragments<'s>(&'s self, addresses: &'s Addresses) -> impl Iterator<Item = (u32, &'s Fragment, u64)> {
        self.order.iter().map(|&id| (id.copy, self.fragment(id), addresses.of_fragment(id)))
    }

    fn fragment(&self, id: FragmentId) -> &Fragment {
        &self.copies[id.copy as usize].fragments[id.fragment as usize]
    }

    /// The address map.
    fn pieces<'s>(&'s self, addresses: &'s Addresses) -> impl Iterator<Item = map::Piece> {
        self.fragments(addresses).flat_map(|(_, fragment, address)| {
            fragment.origins.iter().map(move |&piece| map::Piece { start: address + piece.start, ..piece })
        })
    }

    fn write_code(&self, addresses: &Addresses, image: &mut Image) -> Result<(), Error> {
        let mut rest =
            image.bytes_at(addresses.code.start, (addresses.code.end - addresses.code.start) as usize);
        let mut cursor = addresses.code.start;
        let mut tasks = Vec::with_capacity(self.order.len());
        for (copy, fragment, address) in self.fragments(addresses) {
            let (gap, after_gap) = std::mem::take(&mut rest).split_at_mut((address - cursor) as usize);
            let (bytes, after) = after_gap.split_at_mut(fragment.bytes.len());
            gap.fill(INT3);
            tasks.push((copy, fragment, address, bytes));
            (rest, cursor) = (after, address + fragment.bytes.len() as u64);
        }
        tasks.into_par_iter().try_for_each(|(copy, fragment, address, bytes)| {
            bytes.copy_from_slice(&fragment.bytes);
            for fixup in &fragment.fixups {
                let (target, field) =
                    (addresses.resolve(copy, fixup.target), &mut bytes[fixup.offset as usize..]);
                let from = match (fixup.form, fixup.target) {
                    (Form::Relative(trailing), _) => {
                        address + u64::from(fixup.offset) + 4 + u64::from(trailing)
                    }
                    (Form::TableShift, Target::Table(table)) => {
                        let displacement = field.first_chunk().map_or(0, |&word| i32::from_le_bytes(word));
                        self.copies[copy as usize].tables[table as usize]
                            .original
                            .wrapping_sub(displacement as u64)
                    }
                    _ => continue,
                };
                field[..4].copy_from_slice(&distance(from, target)?);
            }
            Ok(())
        })
    }

    fn write_tables(&self, addresses: &Addresses, image: &mut Image) -> Result<(), Error> {
        for (copy, index) in self.copies.iter().zip(0..) {
            for (table @ PrivateTable { base, entries, .. }, number) in copy.tables.iter().zip(0..) {
                let bytes =
                    image.bytes_at(addresses.resolve(index, Target::Table(number)), table.size() as usize);
                for (field, &entry) in bytes.chunks_mut(table.size() as usize / entries.len()).zip(entries) {
                    let target = addresses.resolve(index, entry);
                    match *base {
                        Some(base) => field.copy_from_slice(&distance(base, target)?),
                        None => field.copy_from_slice(&target.to_le_bytes()),
                    }
                }
            }
        }
        Ok(())
    }

    /// A symbol for each fragment. The first of a copy gets all the names that its original gives up.
    fn symbols(&self, addresses: &Addresses, names: &Names) -> Vec<NewSymbol<'_>> {
        let mut symbols = Vec::new();
        for &id in self.order {
            let entry = self.copies[id.copy as usize].address;
            let (address, size) = (addresses.of_fragment(id), self.fragment(id).bytes.len() as u64);
            let originals = self.program.binary.symbols_at(entry);
            if id.fragment == 0 && names.moved.contains(&entry) {
                // A name may be in both of the input's tables. The first of equals is the one that tools print.
                let mut seen = FxHashSet::default();
                let functions = originals.iter().filter(|it| it.is_function && seen.insert(it.name));
                symbols.extend(functions.map(|it| NewSymbol { name: it.name, suffix: "", address, size }));
            } else if let Some(&Symbol { name, .. }) = originals.first() {
                let body = if id.fragment == 0 { Body::Copy } else { Body::Cold };
                let suffix = if self.runtime.is_some() { "" } else { body.suffix(name) };
                symbols.push(NewSymbol { name, suffix, address, size });
            }
        }
        symbols
    }

    /// The original and the new address of each copied static probe.
    fn probes(&self, addresses: &Addresses) -> Vec<(u64, u64)> {
        let per_fragment = self.fragments(addresses).flat_map(|(copy, fragment, address)| {
            let probes = fragment.fixups.iter().filter(|fixup| matches!(fixup.form, Form::Probe));
            probes
                .map(move |probe| (addresses.resolve(copy, probe.target), address + u64::from(probe.offset)))
        });
        per_fragment.collect()
    }
}

/// The 32-bit field that leads from `from` to `to`.
fn distance(from: u64, to: u64) -> Result<[u8; 4], Error> {
    i32::try_from(to.wrapping_sub(from) as i64).map(i32::to_le_bytes).map_err(|_| Error::OutOfReach)
}

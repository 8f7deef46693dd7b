//! Gives fragments their addresses, resolves what they refer to, and diverts original code to them.
//!
//! ```text
//! input | code, runtime | moved headers' sections, tables, unwind data, map | counters
//!         read, execute   read                                                read, write, zero-filled
//! ```

mod addresses;
mod divert;
mod names;
mod origins;
mod reach;
mod unwind;

use std::path::Path;

use afterlink_analysis::program::DirectBranch;
use afterlink_analysis::{PinReason, Program};
use afterlink_arch::Encoding;
use afterlink_elf::file::Symbol;
use afterlink_elf::file::write::NewSymbol;
use afterlink_elf::instruction_map::InstructionMap;
use afterlink_elf::{InputAddress, OutputAddress, claims, map};
use object::elf;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use self::addresses::Addresses;
use self::names::Names;
pub(crate) use self::reach::within_reach;
use crate::Error;
use crate::elf::{Body, Form, Image};
use crate::emit::{CopyId, Emitted, Fragment, FragmentId};
use crate::ids::IdVec;
use crate::ir::Target;
use crate::runtime::{self, Runtime};

/// All that goes into an output.
pub(crate) struct Link<'a> {
    pub program: &'a Program<'a>,
    /// For each function of the input, why it must keep its bytes.
    pub pins: &'a [Option<PinReason>],
    pub copies: &'a IdVec<CopyId, Emitted>,
    /// Every fragment that has code, in the order of their addresses.
    pub order: &'a [FragmentId],
    /// The functions whose pointers are to lead to their copies.
    pub redirected: &'a [InputAddress],
    pub runtime: Option<&'a Runtime<'a>>,
    pub form: Form,
    /// The absolute path of a library that the output loads first.
    pub allocator: Option<&'a Path>,
}

/// The first fragments of all `copies`, then the second ones, and so on. `ranking` orders the copies.
pub(crate) fn by_temperature(copies: &IdVec<CopyId, Emitted>, ranking: &[CopyId]) -> Vec<FragmentId> {
    let fragments = copies.iter().map(|copy| copy.fragments.len() as u32).max().unwrap_or(0);
    let all =
        (0..fragments).flat_map(|fragment| ranking.iter().map(move |&copy| FragmentId { copy, fragment }));
    all.filter(|id| {
        copies[id.copy].fragments.get(id.fragment as usize).is_some_and(|it| !it.bytes.is_empty())
    })
    .collect()
}

impl Link<'_> {
    /// The bytes of the output file, and the origins of its new code.
    pub fn run(&self) -> Result<(Vec<u8>, InstructionMap), Error> {
        let _phase = tracing::info_span!("link").entered();
        let (binary, cache_line) = (self.program.binary, self.program.abi.cache_line);
        let mut image = Image::new(self.program, 2 + usize::from(self.runtime.is_some()), self.form)?;

        image.start_segment(elf::PF_R.0 | elf::PF_X.0);

        let names = Names::assign(self);
        let mut addresses =
            Addresses::place_code(self, OutputAddress(image.next_address(cache_line)), &names.unavoidable);
        // With no copies the segment still needs a section.
        image.reserve(map::CODE_SECTION, cache_line, (addresses.code.end.0 - addresses.code.start.0).max(1));
        let runtime_code =
            self.runtime.map(|it| image.reserve(map::RUNTIME_SECTION, cache_line, it.code_size() as u64));

        if self.form.huge_pages {
            let hot = self.order.iter().rfind(|id| id.fragment == 0);
            let end = hot.map(|&id| addresses.of_fragment(id) + self.fragment(id).bytes.len() as u32);
            image.move_to_huge_pages(end.map_or(0, |end| end.0 - addresses.code.start.0))?;
        }

        image.start_segment(elf::PF_R.0);
        image.add_displaced_sections()?;
        image.add_aliases(self.pieces(&addresses), |entry| {
            !names.unavoidable.contains(&entry) && names.moved.contains(&entry)
        });
        let moves = addresses.pointers.iter().map(|(old, new)| (old.0, new.0)).collect();
        image.pack_relocations(&moves)?;
        if let Some(library) = self.allocator {
            if self.form.pack_relocations {
                return Err(Error::NoPacking("--allocator needs the same dynamic entries"));
            }
            image.load_first(library)?;
        }
        let tables_size = addresses.place_tables(OutputAddress(image.next_address(8)));
        image.reserve(map::TABLE_SECTION, 8, tables_size);
        let (unwind, (map, claims)) = rayon::join(
            || unwind::write(self, &addresses, &mut image),
            || (map::encode(self.pieces(&addresses)), self.claims(&addresses)),
        );
        unwind?;
        image.add(map::MAP_SECTION, 1, &map);
        if let Some(claims) = claims {
            image.add(claims::CLAIMS_SECTION, 1, &claims);
        }

        if let Some((runtime, code)) = self.runtime.zip(runtime_code) {
            let constants = image.reserve(".afterlink.shapes", 8, runtime.constants_size() as u64);
            runtime.write_constants(image.bytes_at(constants, runtime.constants_size()));
            image.start_segment(elf::PF_R.0 | elf::PF_W.0);
            let zeroed =
                image.add_zeroed(map::COUNTER_SECTION, binary.machine.page_size, runtime.zeroed_size());
            let linked = runtime.link(&runtime::Addresses { code, constants, zeroed, image: binary.image() });
            image.bytes_at(code, linked.code.len()).copy_from_slice(&linked.code);
            addresses.place_runtime(&linked);
        }

        self.write_code(&addresses, &mut image)?;
        self.write_tables(&addresses, &mut image)?;
        divert::write(self, &addresses, &mut image)?;
        image.redirect_pointers(&moves);
        image.rename_originals(&names.moved)?;
        let bytes = image.finish(self.symbols(&addresses, &names).into_iter(), &self.probes(&addresses))?;
        Ok((
            bytes,
            if self.form.is_debuggable {
                origins::collect(self, &addresses)
            } else {
                InstructionMap::default()
            },
        ))
    }

    /// Each fragment by rising address, with its copy and its address.
    fn fragments<'s>(
        &'s self,
        addresses: &'s Addresses,
    ) -> impl Iterator<Item = (CopyId, &'s Fragment, OutputAddress)> {
        self.order.iter().map(|&id| (id.copy, self.fragment(id), addresses.of_fragment(id)))
    }

    fn fragment(&self, id: FragmentId) -> &Fragment {
        &self.copies[id.copy].fragments[id.fragment as usize]
    }

    /// The field by which an old `branch` can be led to a copy, and its offset.
    fn far_field(&self, branch: &DirectBranch) -> Option<(u8, Encoding)> {
        let bytes = self.program.binary.bytes_from(branch.site).get(..branch.length.into())?;
        self.program.arch.far_field(bytes)
    }

    /// The first address from `start` on that suits `fragment`.
    fn first_fit(&self, fragment: &Fragment, start: OutputAddress) -> OutputAddress {
        /// Where a fragment may lie repeats after this many bytes.
        const PERIOD: u32 = 1 << 12;
        let step = self.program.abi.instruction_alignment as usize;
        let aligned = |address: OutputAddress| address + fragment.alignment.padding(address.0);
        let mut places = (0..PERIOD).step_by(step).map(|skipped| aligned(start + skipped));
        places
            .find(|place| !self.program.arch.is_misplaced(&fragment.bytes, place.0))
            .unwrap_or(aligned(start))
    }

    /// The address map.
    fn pieces<'s>(&'s self, addresses: &'s Addresses) -> impl Iterator<Item = map::Piece> {
        self.fragments(addresses).flat_map(|(_, fragment, address)| {
            fragment
                .pieces
                .iter()
                .map(move |piece| map::Piece { start: address + piece.start.0 as u32, ..piece })
        })
    }

    /// The section that says how the states differ at the pieces, if they do at any.
    fn claims(&self, addresses: &Addresses) -> Option<Vec<u8>> {
        let records = self.fragments(addresses).flat_map(|(_, fragment, address)| {
            fragment
                .claims
                .iter()
                .map(move |record| claims::Record { start: address.0 + record.start, ..record.clone() })
        });
        let mut records = records.peekable();
        records.peek().is_some().then(|| claims::encode(records))
    }

    fn write_code(&self, addresses: &Addresses, image: &mut Image) -> Result<(), Error> {
        let mut cursor = addresses.code.start;
        let mut rest = image.bytes_at(cursor.0, cursor.distance_to(addresses.code.end) as usize);
        let mut tasks = Vec::with_capacity(self.order.len());
        for (copy, fragment, address) in self.fragments(addresses) {
            let (gap, after_gap) =
                std::mem::take(&mut rest).split_at_mut(cursor.distance_to(address) as usize);
            let (bytes, after) = after_gap.split_at_mut(fragment.bytes.len());
            gap.fill(self.program.abi.trap_byte);
            tasks.push((copy, fragment, address, bytes));
            (rest, cursor) = (after, address + fragment.bytes.len() as u32);
        }
        tasks.into_par_iter().try_for_each(|(copy, fragment, address, bytes)| {
            bytes.copy_from_slice(&fragment.bytes);
            for fixup in fragment.fixups.iter() {
                let from = match (fixup.encoding, fixup.target) {
                    (Encoding::Shift, Target::Table(table)) => {
                        self.copies[copy].tables[table].original.in_output()
                    }
                    _ => address + fixup.offset,
                };
                let distance = fixup.encoding.distance(from.0, addresses.resolve(copy, fixup.target).0);
                fixup.encoding.write(distance, &mut bytes[fixup.offset as usize..])?;
            }
            Ok(())
        })
    }

    fn write_tables(&self, addresses: &Addresses, image: &mut Image) -> Result<(), Error> {
        for (copy, emitted) in self.copies.with_ids() {
            for (id, table) in emitted.tables.with_ids() {
                let start = addresses.resolve(copy, Target::Table(id));
                let bytes = image.bytes_at(start.0, table.size() as usize);
                let offset = Encoding::Distance { size: table.entry_size() as u8, bias: 0 };
                for (field, &entry) in bytes.chunks_mut(table.entry_size() as usize).zip(&table.entries) {
                    let target = addresses.resolve(copy, entry);
                    match table.base {
                        Some(base) => offset.write(base.in_output().distance_to(target), field)?,
                        None if table.counts_from_itself => offset.write(start.distance_to(target), field)?,
                        None => field.copy_from_slice(&target.0.to_le_bytes()),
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
            let entry = self.copies[id.copy].address.0;
            let (address, size) = (addresses.of_fragment(id).0, self.fragment(id).bytes.len() as u64);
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
        let per_fragment = self.fragments(addresses).flat_map(|(_, fragment, address)| {
            fragment.static_probes.iter().map(move |&(offset, original)| (original.0, (address + offset).0))
        });
        per_fragment.collect()
    }
}

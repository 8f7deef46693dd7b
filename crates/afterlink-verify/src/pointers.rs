//! Function pointers in data that name a copy.
//!
//! A program may compare pointers, so a function must have one address only. It can change if the relative
//! relocations are the only source of it, and all of them change.

use afterlink_elf::file::{Section, Stored};
use afterlink_elf::{AddressSet, Binary};
use iced_x86::Code;
use object::{LittleEndian as LE, elf, pod};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::context::Context;
use crate::decode::Reader;
use crate::fault::{Fault, Problem, require};
use crate::old::References;
use crate::original::Original;

type Record = elf::Rela64<LE>;

const WORD: u64 = 8;
/// A function's alignment is kept up to this.
const MAX_ALIGNMENT: u64 = 16;
/// How many words one task searches for self-relative values.
const TASK_WORDS: usize = 1 << 16;

/// The relative relocations that differ between the files.
pub struct Pointers {
    /// The new value of pointers, by their old value.
    values: FxHashMap<u64, u64>,
    /// The keys of `values`, for quick tests.
    functions: AddressSet,
    /// The input addresses of the addends and the relocated words that hold a new value.
    words: AddressSet,
}

impl Pointers {
    pub fn find(input: &Binary, output: &Binary) -> Result<Self, Fault> {
        let set = || AddressSet::new(input.contents());
        let mut found = Self { values: FxHashMap::default(), functions: set(), words: set() };
        let unlike = Problem::Relocations.in_file();
        for (index, old) in input.sections.iter().enumerate() {
            if old.is_loaded() && [elf::SHT_RELA, elf::SHT_RELR].contains(&old.header.sh_type) {
                output
                    .sections
                    .get(index)
                    .and_then(|new| found.add_addends(old, new))
                    .ok_or(unlike.clone())?;
            }
        }
        require(input.relocations.len() == output.relocations.len(), unlike.clone())?;
        for (index, (old, new)) in input.relocations.iter().zip(&output.relocations).enumerate() {
            require(old.site == new.site, unlike.clone())?;
            let (Stored::Address(from), Stored::Address(to)) = (old.value, new.value) else { continue };
            if from == to {
                continue;
            }
            let fault = |why| Problem::Pointer(why).between(old.site, from);
            let near = input.relocations[index.saturating_sub(1)..].iter().take(3);
            let is_alone = near.filter(|it| it.site.abs_diff(old.site) < WORD).count() == 1;
            require(is_alone, fault("is relocated twice"))?;
            require(*found.values.entry(from).or_insert(to) == to, fault("has two new values"))?;
            found.functions.insert(from);
            if (input.word(old.site), output.word(old.site)) == (Some(from), Some(to)) {
                found.words.insert(old.site);
            }
        }
        Ok(found)
    }

    fn add_addends(&self, old: &Section, new: &Section) -> Option<()> {
        let shape = |it: &Section| (it.is_loaded(), it.header.sh_type, it.data.len());
        (shape(old) == shape(new)).then_some(())?;
        if old.header.sh_type == elf::SHT_RELA {
            let [before, after] = [old, new].map(|it| pod::slice_from_all_bytes::<Record>(it.data).ok());
            let first = old.header.sh_addr + std::mem::offset_of!(Record, r_addend) as u64;
            for (addend, (before, after)) in
                (first..).step_by(size_of::<Record>()).zip(before?.iter().zip(after?))
            {
                if before.r_addend != after.r_addend && before.r_type(LE, false) == elf::R_X86_64_RELATIVE {
                    self.words.insert(addend);
                }
            }
        }
        Some(())
    }

    /// The end of the changed word that holds the input's `address`, if there is one.
    pub fn end_of_word_at(&self, address: u64) -> Option<u64> {
        self.words.first_in(address.saturating_sub(WORD - 1)..address + 1).map(|start| start + WORD)
    }

    /// Checks each function whose address changed, and marks its piece as an entry.
    pub fn check(&self, context: &Context, references: &References) -> Vec<Fault> {
        if self.values.is_empty() {
            return Vec::new();
        }
        let _phase = tracing::info_span!("verify pointers").entered();
        let readers = || (Original::new(context), Reader::new(context.output));
        let pieces = self.values.par_iter().map_init(readers, |(original, new_code), (&old, &new)| {
            context.entries.insert(new);
            let loses_mark =
                original.code.at(old).code() == Code::Endbr64 && new_code.at(new).code() != Code::Endbr64;
            require(!loses_mark, "leads to no endbr64")
                .and_then(|()| check_function(original, references, old, new))
                .map_err(|why| self.fault(old, why))
        });
        let mut faults: Vec<_> = pieces.filter_map(Result::err).collect();

        let mut by_piece: Vec<_> = self.values.iter().map(|(&old, &new)| (new, old)).collect();
        by_piece.sort_unstable();
        let shared = by_piece.array_windows().filter(|[first, second]| first.0 == second.0);
        faults.extend(shared.map(|[(_, old), _]| self.fault(*old, "equals that of another function")));

        for (old, new) in context.input.relocations.iter().zip(&context.output.relocations) {
            if let Stored::Address(value) | Stored::Resolved(value) | Stored::Symbol { own: value, .. } =
                old.value
                && self.functions.contains(value)
                && new.value == old.value
            {
                faults.push(self.fault(value, "keeps its old value in another relocation"));
            }
        }
        let exported =
            context.input.symbols.iter().filter(|it| it.is_exported && self.functions.contains(it.address));
        faults.extend(exported.map(|symbol| self.fault(symbol.address, "names an exported function")));
        for section in context.input.sections.iter().filter(|it| may_hold_offsets(it)) {
            self.find_self_relative(section, &mut faults);
        }
        faults
    }

    fn find_self_relative(&self, section: &Section, faults: &mut Vec<Fault>) {
        let start = section.header.sh_addr.next_multiple_of(4);
        let words =
            section.data.get((start - section.header.sh_addr) as usize..).unwrap_or_default().as_chunks().0;
        faults.par_extend(words.par_chunks(TASK_WORDS).enumerate().flat_map_iter(|(task, words)| {
            let first = start + (4 * task * TASK_WORDS) as u64;
            (words.iter().enumerate())
                .map(move |(index, &word)| {
                    (first + 4 * index as u64).wrapping_add_signed(i32::from_le_bytes(word).into())
                })
                .filter(|&target| self.functions.contains(target))
                .map(|function| self.fault(function, "may also be stored as a self-relative offset"))
        }));
    }

    fn fault(&self, function: u64, why: &'static str) -> Fault {
        Problem::Pointer(why).between(self.values[&function], function)
    }
}

fn check_function(
    original: &mut Original,
    references: &References,
    old: u64,
    new: u64,
) -> Result<(), &'static str> {
    let (context, input) = (original.context, original.context.input);
    require(!input.fixed_address, "lies in a file with a fixed address")?;
    let is_function =
        context.fde_starts.contains(old) || input.symbols_at(old).iter().any(|it| it.is_function);
    require(is_function, "names no function")?;
    let is_copy = context.pieces.code.contains(&new) && original.is_equivalent(new, old);
    require(is_copy, "names no copy of its function")?;
    let alignment = 1 << (old | MAX_ALIGNMENT).trailing_zeros().max(1);
    require(new.is_multiple_of(alignment), "loses its alignment")?;
    require(!references.taken.contains(old), "names a function whose address is also taken in code")?;
    require(!references.guessed.contains(old), "may also be stored in a table of offsets")
}

fn may_hold_offsets(section: &Section) -> bool {
    section.is_loaded()
        && !section.is_code()
        && section.header.sh_type == elf::SHT_PROGBITS
        && !section.name.starts_with(b".eh_frame")
}

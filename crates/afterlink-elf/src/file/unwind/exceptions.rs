//! Exception tables in the GCC format, which the compilers built on GCC and LLVM share.
//!
//! ```text
//! header | call sites | action chains | types, growing downwards | exception specifications
//!                     ^ actions                                  ^ type base
//! ```
//!
//! Only the call sites name code. The rest has no stated length: it extends as far as they lead.

use gimli::{DwEhPe, LittleEndian, Reader};

use super::call_sites::{self, CallSite, SiteEncoding};
use super::{Encoding, Fde, PointerField, Slice};
use crate::Binary;
use crate::limits::Budget;

/// The most actions and types that one chain may name. A longer one is taken for a cycle.
const MAX_CHAIN: usize = 1024;
/// How many more all the chains of a table may name, for each byte of its code.
const STEPS_PER_BYTE: usize = 16;
/// The most bytes of actions and types that one table may have.
const MAX_TAIL: usize = 1 << 20;
/// The most zeros between two tables.
const MAX_PADDING: usize = 3;

/// The choices that a table's header makes. A personality routine may read only what its own compiler writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableFormat {
    /// How the base of the landing pads is stored. Without one, they count from the start of the FDE.
    pub pad_base: Option<Encoding>,
    /// How types are stored, if there is a table of them.
    pub types: Option<Encoding>,
    /// How call sites are stored.
    pub sites: SiteEncoding,
}

/// One step of an action chain. A type is the target of its table entry; zero stands for any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Runs destructors.
    CleanUp,
    /// Catches one type, and passes `selector` to the landing pad.
    Catch {
        /// The type's index.
        selector: i64,
        /// The type.
        caught: u64,
    },
    /// Lets only these types pass.
    Allow {
        /// The list's position, negated.
        selector: i64,
        /// The types.
        types: Vec<u64>,
    },
}

/// The types that actions refer to.
#[derive(Clone, Copy, Debug)]
pub struct TypeTable {
    /// How entries are stored.
    pub encoding: Encoding,
    /// The offset just past the first entry, from the start of the actions.
    pub base: usize,
    count: usize,
}

/// The exception table of one FDE.
#[derive(Debug)]
pub struct ExceptionTable<'a> {
    /// Its encodings.
    pub format: TableFormat,
    /// Whether the stated length of its call sites runs on over other tables. The fragments of a function that clang
    /// has split share their actions in this way.
    pub runs_on: bool,
    /// The call sites, by rising address.
    pub sites: Vec<CallSite>,
    /// Everything after the call sites that they lead to.
    pub tail: &'a [u8],
    /// The type table within the tail.
    pub types: Option<TypeTable>,
    tail_address: u64,
}

/// How far the action chains reach.
struct Reach {
    bytes: usize,
    types: usize,
    steps: Budget,
}

impl Reach {
    fn new(code_size: usize) -> Self {
        Self { bytes: 0, types: 0, steps: Budget::new(MAX_CHAIN, STEPS_PER_BYTE, code_size) }
    }
}

impl<'a> ExceptionTable<'a> {
    /// Reads the table of `fde`. Returns `None` if it has none, or one that is not understood.
    pub fn read(binary: &Binary<'a>, fde: &Fde) -> Option<Self> {
        // Without a personality routine the data is some runtime's own, as in .NET.
        binary.unwind.cie(fde).personality?;
        let address = fde.exceptions.filter(|field| !DwEhPe(field.encoding.byte()).is_indirect())?.target;
        let whole = Slice::new(binary.bytes_from(address), LittleEndian);
        let mut reader = whole;
        let (pad_encoding, pad_base) = match DwEhPe(reader.read_u8().ok()?) {
            gimli::DW_EH_PE_omit => (None, fde.range.start),
            encoding => {
                let encoding = Encoding::new(encoding).filter(|_| !encoding.is_indirect())?;
                (Some(encoding), encoding.read(reader.split(encoding.size()).ok()?.slice(), address + 1)?)
            }
        };
        let type_base = match DwEhPe(reader.read_u8().ok()?) {
            gimli::DW_EH_PE_omit => None,
            encoding => {
                let distance = reader.read_uleb128().ok()? as usize;
                Some((Encoding::new(encoding)?, distance.checked_add(reader.offset_from(whole))?))
            }
        };
        let format = TableFormat {
            pad_base: pad_encoding,
            types: type_base.map(|(encoding, _)| encoding),
            sites: SiteEncoding::new(DwEhPe(reader.read_u8().ok()?))?,
        };
        let length = reader.read_uleb128().ok()? as usize;
        let code_size = binary.bytes_in(fde.range.clone())?.len();
        let first_site = address + reader.offset_from(whole) as u64;
        let room = binary.unwind.table_after(address).checked_sub(first_site)? as usize;
        let runs_on = length > room;
        let own = reader.split(length).ok()?.range_to(..length.min(room));
        let padding = if runs_on { MAX_PADDING } else { 0 };
        let sites = call_sites::read(own, padding, format.sites, &fde.range, pad_base)?;

        let start = reader.offset_from(whole);
        let types = match type_base {
            Some((encoding, base)) => Some(TypeTable { encoding, base: base.checked_sub(start)?, count: 0 }),
            None => None,
        };
        let tail = &reader.slice()[..reader.len().min(MAX_TAIL)];
        let mut table = Self { format, runs_on, sites, tail, types, tail_address: address + start as u64 };
        let mut reach = Reach { bytes: types.map_or(0, |types| types.base), ..Reach::new(code_size) };
        table.sites.iter().try_for_each(|site| table.walk(site.action, &mut reach).map(drop))?;
        table.tail = tail.get(..reach.bytes)?;
        table.types = types.map(|types| TypeTable { count: reach.types, ..types });
        // A table that the loader changes cannot be copied.
        binary.relocations_in(address..table.tail_address + reach.bytes as u64).is_empty().then_some(table)
    }

    /// The call site that covers `address`.
    pub fn site_at(&self, address: u64) -> Option<&CallSite> {
        let index = self.sites.partition_point(|site| site.range.end <= address);
        self.sites.get(index).filter(|site| site.range.contains(&address))
    }

    /// Whether any call site may catch an exception, rather than only clean up.
    pub fn may_catch(&self) -> bool {
        let only_cleans_up = |chain: Vec<Action>| chain.iter().all(|action| *action == Action::CleanUp);
        !self.sites.iter().all(|site| self.actions(site.action).is_some_and(only_cleans_up))
    }

    /// The chain that the action of one of this table's call sites names.
    pub fn actions(&self, action: u64) -> Option<Vec<Action>> {
        self.walk(action, &mut Reach::new(0))
    }

    /// Every pointer in the tail.
    pub fn pointers(&self) -> impl Iterator<Item = PointerField> {
        (1..=self.types.map_or(0, |types| types.count)).filter_map(|index| self.type_entry(index))
    }

    fn type_entry(&self, index: usize) -> Option<PointerField> {
        let TypeTable { encoding, base, .. } = self.types?;
        let offset = base.checked_sub(index.checked_mul(encoding.size())?)?;
        let target = encoding.read(self.tail.get(offset..)?, self.tail_address + offset as u64)?;
        Some(PointerField { offset: offset as u32, encoding, target })
    }

    fn reader_at(&self, offset: usize) -> Option<Slice<'a>> {
        Some(Slice::new(self.tail.get(offset..)?, LittleEndian))
    }

    fn walk(&self, action: u64, reach: &mut Reach) -> Option<Vec<Action>> {
        let mut chain = Vec::new();
        let mut next = (action as usize).checked_sub(1);
        while let Some(offset) = next {
            reach.steps.spend(1)?;
            let mut reader = self.reader_at(offset).filter(|_| chain.len() < MAX_CHAIN)?;
            let selector = reader.read_sleb128().ok()?;
            let link_offset = self.tail.len() - reader.len();
            let link = reader.read_sleb128().ok()?;
            reach.bytes = reach.bytes.max(self.tail.len() - reader.len());
            next = if link == 0 { None } else { Some(link_offset.checked_add_signed(link as isize)?) };
            chain.push(match selector {
                0 => Action::CleanUp,
                1.. => Action::Catch { selector, caught: self.reach_type(selector as usize, reach)? },
                _ => Action::Allow { selector, types: self.specification(!selector as usize, reach)? },
            });
        }
        Some(chain)
    }

    fn reach_type(&self, index: usize, reach: &mut Reach) -> Option<u64> {
        reach.types = reach.types.max(index);
        self.type_entry(index).map(|field| field.target)
    }

    fn specification(&self, offset: usize, reach: &mut Reach) -> Option<Vec<u64>> {
        let mut reader = self.reader_at(self.types?.base.checked_add(offset)?)?;
        let mut types = Vec::new();
        while let index @ 1.. = reader.read_uleb128().ok().filter(|_| types.len() < MAX_CHAIN)? {
            reach.steps.spend(1)?;
            types.push(self.reach_type(index as usize, reach)?);
        }
        reach.bytes = reach.bytes.max(self.tail.len() - reader.len());
        Some(types)
    }
}

//! Exception tables in the GCC format, which C, C++ and Rust share.
//!
//! ```text
//! header | call sites | action chains | types, growing downwards | exception specifications
//!                     ^ actions                                  ^ type base
//! ```
//!
//! Only the call sites name code. The rest has no stated length: it extends as far as they lead.

use std::ops::Range;

use gimli::{DwEhPe, LittleEndian, Reader};

use super::{Encoding, Fde, PointerField, Slice};
use crate::Binary;
use crate::limits::Budget;

/// The most actions and types that one chain may name. A longer one is taken for a cycle.
const MAX_CHAIN: usize = 1024;
/// How many more all the chains of a table may name, for each byte of its code.
const STEPS_PER_BYTE: usize = 16;
/// The most bytes of actions and types that one table may have.
const MAX_TAIL: usize = 1 << 20;

/// What happens when an exception passes through a range of code. Outside all ranges, C++ terminates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallSite {
    /// The code.
    pub range: Range<u64>,
    /// Where execution resumes; with `None` the exception passes by.
    pub landing_pad: Option<u64>,
    /// One more than the offset of the first action; zero for a plain clean-up.
    pub action: u64,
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
        let address = fde.exceptions.filter(|field| !DwEhPe(field.encoding.byte()).is_indirect())?.target;
        let whole = Slice::new(binary.bytes_from(address), LittleEndian);
        let mut reader = whole;
        let pad_base = match DwEhPe(reader.read_u8().ok()?) {
            gimli::DW_EH_PE_omit => fde.range.start,
            encoding => {
                let encoding = Encoding::new(encoding).filter(|_| !encoding.is_indirect())?;
                encoding.read(reader.split(encoding.size()).ok()?.slice(), address + 1)?
            }
        };
        let type_base = match DwEhPe(reader.read_u8().ok()?) {
            gimli::DW_EH_PE_omit => None,
            encoding => {
                let distance = reader.read_uleb128().ok()? as usize;
                Some((Encoding::new(encoding)?, distance.checked_add(reader.offset_from(whole))?))
            }
        };
        let site_encoding = DwEhPe(reader.read_u8().ok()?);
        let length = reader.read_uleb128().ok()? as usize;
        let code_size = binary.bytes_in(fde.range.clone())?.len();
        let mut sites = read_sites(reader.split(length).ok()?, site_encoding, &fde.range, pad_base)?;
        // The header of the next fragment's table can pass for a call site, but its "pad" and "action" are noise.
        if whole.first() != Some(&gimli::DW_EH_PE_omit.0) {
            let actions =
                type_base.map_or(0, |(_, base)| base.saturating_sub(reader.offset_from(whole))) as u64;
            let is_real = |site: &&CallSite| {
                !site.range.is_empty()
                    && site.action <= actions
                    && site.landing_pad.is_none_or(|pad| binary.file_offset(pad).is_some())
            };
            sites.truncate(sites.iter().take_while(is_real).count());
        }

        let start = reader.offset_from(whole);
        let types = match type_base {
            Some((encoding, base)) => Some(TypeTable { encoding, base: base.checked_sub(start)?, count: 0 }),
            None => None,
        };
        let tail = &reader.slice()[..reader.len().min(MAX_TAIL)];
        let mut table = Self { sites, tail, types, tail_address: address + start as u64 };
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

fn read_sites(
    mut reader: Slice,
    encoding: DwEhPe,
    code: &Range<u64>,
    pad_base: u64,
) -> Option<Vec<CallSite>> {
    let number = |reader: &mut Slice| match encoding {
        gimli::DW_EH_PE_uleb128 => reader.read_uleb128().ok(),
        gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => reader.read_u32().ok().map(u64::from),
        _ => None,
    };
    if !reader.is_empty() {
        number(&mut reader.clone())?;
    }
    let next_site = |reader: &mut Slice| {
        let start = code.start.checked_add(number(reader)?)?;
        let range = start..start.checked_add(number(reader)?)?;
        let landing_pad = Some(number(reader)?).filter(|&pad| pad != 0).map(|pad| pad_base.wrapping_add(pad));
        Some(CallSite { range, landing_pad, action: reader.read_uleb128().ok()? })
    };
    // The fragments of a function that clang has split share their actions, so the stated length of each
    // fragment's call sites runs on over the tables of those that follow.
    let mut sites: Vec<CallSite> = Vec::new();
    while let Some(site) = next_site(&mut reader)
        && site.range.start >= sites.last().map_or(code.start, |last| last.range.end)
        && site.range.end <= code.end
    {
        // Empty sites are legal, but not without end.
        if sites.len() as u64 > code.end - code.start {
            return None;
        }
        sites.push(site);
    }
    // The padding before such a table reads as an empty site with a wild action.
    sites.retain(|site| !site.range.is_empty());
    Some(sites)
}

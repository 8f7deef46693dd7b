//! Resolves what new entries refer to. Most lead back into the input's units. What cannot is imported: written
//! again in the new unit.

use gimli::constants::*;
use gimli::{AttributeValue, UnitOffset};
use rustc_hash::FxHashMap;

use super::Describer;
use super::attributes::NAMING;
use super::tree::{Home, Tree};
use crate::encode::{Buffer, Key, Link, Part};
use crate::error::{Result, Trouble};
use crate::survey::NAMED_TYPES;

/// How many pointers, qualifiers and typedefs may lie between a variable and its array of variable size.
const MAX_TYPE_CHAIN: usize = 8;
const DANGLING: Trouble = Trouble::Unsupported("a reference leads to no entry");

/// Offsets in the new unit.
#[derive(Default)]
pub(super) struct References {
    /// What stands for an entry in the function that is being described.
    copies: FxHashMap<Key, usize>,
    imports: FxHashMap<Key, usize>,
    abstracts: FxHashMap<Key, usize>,
    /// How many links of the entries and of the location lists have been resolved.
    resolved: [usize; 2],
}

impl References {
    pub fn note_copy(&mut self, key: Key, offset: usize) {
        self.copies.insert(key, offset);
    }
}

impl<'s, 'a> Describer<'s, 'a> {
    fn linked(&mut self, which: usize) -> &mut Buffer {
        if which == 0 { &mut self.entries.info } else { self.locations.buffer() }
    }

    /// Resolves all links written so far, and those of what that imports. No function may be open.
    pub(super) fn resolve_references(&mut self) -> Result<()> {
        while let Some(which) = (0..2).find(|&it| self.references.resolved[it] < self.linked(it).links.len())
        {
            let index = self.references.resolved[which];
            self.references.resolved[which] += 1;
            let (field, link) = self.linked(which).links[index];
            let (key, own) = match link {
                Link::Own(_) | Link::Function(_) => continue,
                Link::Entry(key) => {
                    (key, self.copy_of(key)?.map_or_else(|| self.if_out_of_reach(key), |it| Ok(Some(it)))?)
                }
                Link::Origin(key) => (key, self.if_out_of_reach(key)?),
                Link::Abstract(key) => (key, Some(self.abstract_function(key)?)),
                Link::BaseType(key) => {
                    let offset = self.imported(key)?;
                    if offset >= 1 << 28 {
                        return Err(Trouble::Unsupported("its copies need more than 256 MiB"));
                    }
                    let digits = [0, 7, 14, 21].map(|shift| (offset >> shift) as u8 | 0x80);
                    self.linked(which).set(field, u32::from_le_bytes(digits) & !(0x80 << 24));
                    continue;
                }
            };
            let buffer = self.linked(which);
            buffer.set(field, own.unwrap_or(key.offset) as u32);
            buffer.links[index].1 = own.map_or(link, |_| Link::Own(Part::Info));
        }
        self.references.copies.clear();
        Ok(())
    }

    fn home_of(&self, key: Key) -> Home<'s, 'a> {
        Home::new(self.survey, key.unit as usize)
    }

    /// The copy of a variable, or of a type that depends on one.
    fn copy_of(&mut self, key: Key) -> Result<Option<usize>> {
        let home = self.home_of(key);
        if !self.references.copies.contains_key(&key)
            && let Ok(offset) = home.offset(key)
            && is_dynamic(home, offset)?
        {
            self.enter(home, &[])?;
            let written = self.import(home, offset)?;
            self.references.copies.extend(written);
        }
        Ok(self.references.copies.get(&key).copied())
    }

    fn if_out_of_reach(&mut self, key: Key) -> Result<Option<usize>> {
        self.home_of(key).surveyed.is_out_of_reach().then(|| self.imported(key)).transpose()
    }

    /// Imports `key` unless that has been done, with the whole type or function that it lies in.
    fn imported(&mut self, key: Key) -> Result<usize> {
        if !self.references.imports.contains_key(&key) {
            let home = self.home_of(key);
            let (offset, outermost) = (home.offset(key)?, &home.surveyed.outline.outermost);
            let around = outermost[..outermost.partition_point(|it| it.0 <= offset)].last();
            if around.is_some_and(|it| self.references.imports.contains_key(&home.key(it.0))) {
                return Err(DANGLING);
            }
            self.enter(home, around.map_or(&[], |it| &it.1))?;
            let written = self.import(home, around.map_or(offset, |it| it.0))?;
            self.references.imports.extend(written);
        }
        self.references.imports.get(&key).copied().ok_or(DANGLING)
    }

    /// Lets a debugger find the entry at `offset` by name, from the code of this unit.
    pub(super) fn make_visible(&mut self, home: Home<'s, 'a>, offset: UnitOffset) -> Result<()> {
        let entry = home.unit.entry(offset)?;
        if !NAMED_TYPES.contains(&entry.tag()) {
            return self.import(home, offset).map(drop);
        }
        self.copy_named(home, &entry, &[DW_AT_name])?;
        self.entries.attribute(DW_AT_type, DW_FORM_ref_addr).link(Link::Origin(home.key(offset)), 0);
        self.entries.open(DW_TAG_typedef);
        self.entries.close();
        Ok(())
    }

    /// Writes the entry at `offset` and its descendants, without their code. Returns where each went.
    fn import(&mut self, home: Home<'s, 'a>, offset: UnitOffset) -> Result<Vec<(Key, usize)>> {
        let root = home.unit.entry(offset)?;
        if [DW_TAG_namespace, DW_TAG_module].contains(&root.tag()) {
            // Its members are imported one by one, if they are needed.
            self.copy_attributes(home, &root, None)?;
            let written = self.entries.open(root.tag());
            self.entries.close();
            return Ok(vec![(home.key(offset), written)]);
        }
        let mut written = Vec::new();
        self.import_below(home, &Tree::read(home, offset)?, 0, &mut written)?;
        Ok(written)
    }

    fn import_below(
        &mut self,
        home: Home<'s, 'a>,
        tree: &Tree<'a>,
        index: usize,
        written: &mut Vec<(Key, usize)>,
    ) -> Result<()> {
        let entry = &tree.entries[index];
        if [DW_TAG_call_site, DW_TAG_GNU_call_site].contains(&entry.tag()) {
            return Ok(());
        }
        self.copy_attributes(home, entry, None)?;
        if entry.tag() == DW_TAG_subprogram && (entry.has_attr(DW_AT_low_pc) || entry.has_attr(DW_AT_ranges))
        {
            self.entries.attribute(DW_AT_declaration, DW_FORM_flag_present);
        }
        written.push((home.key(entry.offset()), self.entries.open(entry.tag())));
        tree.children(index).try_for_each(|child| self.import_below(home, tree, child, written))?;
        self.entries.close();
        Ok(())
    }

    /// Adds to the open scope the static variables of `home` for which this unit has others of the same name. Code
    /// that is inlined from there must still see its own.
    pub(super) fn add_hidden_statics(&mut self, home: Home<'s, 'a>) -> Result<()> {
        if home.index == self.index || !self.has_variables {
            return Ok(());
        }
        let (own, other) = (&self.survey.units[self.index].outline.statics, &home.surveyed.outline.statics);
        let mut hidden: Vec<_> = other.iter().filter(|it| own.contains_key(it.0)).map(|it| *it.1).collect();
        hidden.sort_unstable();
        for variable in hidden {
            let (declared, defined) =
                (home.unit.entry(variable.declaration)?, home.unit.entry(variable.definition)?);
            self.copy_named(home, &declared, &[DW_AT_name])?;
            self.copy_named(
                home,
                if defined.has_attr(DW_AT_type) { &defined } else { &declared },
                &[DW_AT_type],
            )?;
            self.copy_named(home, &defined, &[DW_AT_location, DW_AT_const_value])?;
            self.entries.open(DW_TAG_variable);
            self.entries.close();
        }
        Ok(())
    }

    /// An entry for a function that only we have inlined. The function's own would lend its addresses to each instance.
    fn abstract_function(&mut self, key: Key) -> Result<usize> {
        if let Some(&offset) = self.references.abstracts.get(&key) {
            return Ok(offset);
        }
        let home = self.home_of(key);
        let (offset, functions) = (home.offset(key)?, &home.surveyed.outline.functions);
        let function =
            &functions[functions.binary_search_by_key(&offset, |it| it.offset).map_err(|_| DANGLING)?];
        self.enter(home, &function.path)?;
        let entry = home.unit.entry(offset)?;
        self.copy_named(home, &entry, &NAMING)?;
        self.copy_named(
            home,
            &entry,
            if self.has_variables { &[DW_AT_type, DW_AT_prototyped] } else { &[] },
        )?;
        self.entries.attribute(DW_AT_inline, DW_FORM_data1).push(&[DW_INL_inlined.0]);
        let written = self.entries.open(DW_TAG_subprogram);
        self.entries.close();
        self.references.abstracts.insert(key, written);
        Ok(written)
    }
}

/// Whether the type at `offset` is, or leads to, an array whose size a variable holds.
fn is_dynamic(home: Home, mut offset: UnitOffset) -> Result<bool> {
    let arrays = &home.surveyed.outline.dynamic_arrays;
    for _ in (0..MAX_TYPE_CHAIN).take_while(|_| !arrays.is_empty()) {
        if arrays.binary_search(&offset).is_ok() {
            return Ok(true);
        }
        let entry = home.unit.entry(offset)?;
        let is_type = ![DW_TAG_variable, DW_TAG_formal_parameter, DW_TAG_subprogram].contains(&entry.tag());
        let Some(AttributeValue::UnitRef(next)) = entry.attr_value(DW_AT_type).filter(|_| is_type) else {
            break;
        };
        offset = next;
    }
    Ok(false)
}

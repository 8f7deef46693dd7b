//! Entries of the input, read for copying.

use gimli::{AttributeValue, DwAt, UnitOffset, UnitRef};

use crate::encode::Key;
use crate::error::{Result, Trouble};
use crate::survey::{self, Survey, Surveyed};
use crate::{Entry, Slice};

/// The unit that an entry comes from.
#[derive(Clone, Copy)]
pub(super) struct Home<'s, 'a> {
    pub index: usize,
    pub surveyed: &'s Surveyed<'a>,
    pub unit: UnitRef<'s, Slice<'a>>,
}

impl<'s, 'a> Home<'s, 'a> {
    pub fn new(survey: &'s Survey<'a>, index: usize) -> Self {
        let surveyed = &survey.units[index];
        Self { index, surveyed, unit: surveyed.entries() }
    }

    pub fn key(self, offset: UnitOffset) -> Key {
        self.key_in_section(self.unit.header.offset().0.saturating_add(offset.0))
    }

    pub fn key_in_section(self, offset: usize) -> Key {
        Key { unit: self.index as u32, offset }
    }

    /// The entry that `value` refers to, if it is a reference within the file.
    pub fn target(self, value: &AttributeValue<Slice>) -> Option<Key> {
        match *value {
            AttributeValue::UnitRef(offset) => Some(self.key(offset)),
            AttributeValue::DebugInfoRef(offset) => Some(self.key_in_section(offset.0)),
            _ => None,
        }
    }

    pub fn address(self, entry: &Entry<'a>, name: DwAt) -> Result<Option<u64>> {
        survey::address(self.unit, entry, name)
    }

    /// The offset of `key` in this unit.
    pub fn offset(self, key: Key) -> Result<UnitOffset> {
        let offset = gimli::DebugInfoOffset(key.offset).to_unit_offset(&self.unit.header);
        offset.ok_or(Trouble::Unsupported("it refers to another unit that cannot be reached"))
    }
}

/// An entry and all that lie in it, in the order of the file.
pub(super) struct Tree<'a> {
    pub entries: Vec<Entry<'a>>,
    /// For each entry, the index after its last descendant.
    ends: Vec<usize>,
}

impl<'a> Tree<'a> {
    pub fn read(home: Home<'_, 'a>, root: UnitOffset) -> Result<Self> {
        let (mut tree, mut open) = (Self { entries: Vec::new(), ends: Vec::new() }, Vec::new());
        let mut reader = home.unit.entries_raw(Some(root))?;
        loop {
            let mut entry = Entry::null();
            if reader.read_entry(&mut entry)? {
                open.extend(entry.has_children().then_some(tree.entries.len()));
                tree.entries.push(entry);
                tree.ends.push(tree.entries.len());
            } else {
                let parent = open.pop().ok_or(gimli::Error::NoEntryAtGivenOffset(root.0 as u64))?;
                tree.ends[parent] = tree.entries.len();
            }
            if open.is_empty() {
                return Ok(tree);
            }
        }
    }

    pub fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        let within = move |index: usize| (index < self.ends[parent]).then_some(index);
        std::iter::successors(within(parent + 1), move |&child| within(self.ends[child]))
    }
}

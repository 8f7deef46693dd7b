//! Skims the entries of a unit for those that new units will need.

use std::ops::Range;
use std::sync::Arc;

use afterlink_elf::AddressSet;
use gimli::constants::*;
use gimli::{AttributeValue, UnitOffset, UnitRef};

use rustc_hash::FxHashMap;

use super::ranges;
use crate::error::{Result, Trouble};
use crate::{Entry, Slice};

/// Compilers stay far below this. It bounds the recursion over scopes.
const MAX_DEPTH: usize = 400;

/// Types for which a `typedef` of the same name can stand.
pub(crate) const NAMED_TYPES: [DwTag; 4] =
    [DW_TAG_structure_type, DW_TAG_class_type, DW_TAG_union_type, DW_TAG_typedef];

/// The namespaces and types around an entry, outermost first.
pub(crate) type Path = Arc<[UnitOffset]>;

#[derive(Default)]
pub(crate) struct Outline<'a> {
    /// The functions that have copied code.
    pub functions: Vec<Function>,
    /// What the unit's own code sees and other code does not: static variables, `using` directives, and anonymous
    /// namespaces with their types. Also its first namespace, since gdb gives functions a scope only after it has met one.
    pub private: Vec<(UnitOffset, Path)>,
    /// Those variables, by their unqualified names.
    pub statics: FxHashMap<Name<'a>, Static>,
    /// Array types whose bounds are variables, in rising order.
    pub dynamic_arrays: Vec<UnitOffset>,
    /// For a unit that is imported from, every entry that lies directly in a namespace or the root, in rising order.
    pub outermost: Vec<(UnitOffset, Path)>,
}

/// A name, as far as comparing it goes.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Name<'a> {
    Text(&'a [u8]),
    /// Its offset in the file that `dwz` shares, which holds each text once.
    Shared(usize),
}

/// A variable that only its own unit sees. Both entries may be the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Static {
    pub definition: UnitOffset,
    pub declaration: UnitOffset,
}

pub(crate) struct Function {
    pub offset: UnitOffset,
    pub path: Path,
    pub ranges: Vec<Range<u64>>,
}

impl<'a> Outline<'a> {
    /// `visit` sees each scope and label of a function that has copied code.
    pub fn read(
        unit: UnitRef<Slice<'a>>,
        is_imported: bool,
        copied: &AddressSet,
        mut visit: impl FnMut(&Entry<'a>) -> Result<()>,
    ) -> Result<Self> {
        let (mut outline, mut reader) = (Self::default(), unit.entries_raw(None)?);
        let (mut ancestors, mut entry) = (Vec::<Ancestor>::new(), Entry::null());
        let (mut namespace, mut has_namespace): (Path, _) = (Arc::new([]), false);
        while !reader.is_empty() {
            let offset = reader.next_offset();
            let Some(abbreviation) = reader.read_abbreviation()? else {
                if ancestors.pop().is_some_and(|it| it.is_namespace) {
                    namespace = path(&ancestors);
                }
                continue;
            };
            let (tag, specifications) = (abbreviation.tag(), abbreviation.attributes());
            let has = |name| specifications.iter().any(|it| it.name() == name);
            let has_code = || has(DW_AT_low_pc) || has(DW_AT_ranges);
            let parent = ancestors.last().copied();
            let in_namespace = parent.is_some_and(|it| it.is_namespace);
            let is_namespace =
                parent.is_none() || in_namespace && [DW_TAG_namespace, DW_TAG_module].contains(&tag);
            let mut is_copied = parent.is_some_and(|it| it.is_copied);
            let is_needed = match tag {
                DW_TAG_subprogram => has_code(),
                DW_TAG_inlined_subroutine | DW_TAG_lexical_block | DW_TAG_label => is_copied && has_code(),
                DW_TAG_subrange_type => true,
                _ => false,
            };
            if !is_needed {
                reader.skip_attributes(specifications)?;
            } else {
                (entry.tag, entry.offset) = (tag, offset);
                reader.read_attributes(specifications, &mut entry.attrs)?;
                if tag == DW_TAG_subprogram {
                    let ranges = ranges(unit, &entry)?;
                    is_copied = ranges.iter().any(|range| copied.first_in(range.clone()).is_some());
                    outline.functions.extend(is_copied.then(|| Function {
                        offset,
                        path: path(&ancestors),
                        ranges,
                    }));
                } else if tag == DW_TAG_subrange_type {
                    outline
                        .dynamic_arrays
                        .extend(parent.filter(|_| has_variable_bound(&entry)).map(|it| it.offset));
                } else {
                    visit(&entry)?;
                }
            }
            let is_anonymous = tag == DW_TAG_namespace && !has(DW_AT_name);
            let in_anonymous = parent.is_some_and(|it| it.is_anonymous);
            let is_private = in_namespace
                && match tag {
                    DW_TAG_imported_module => true,
                    DW_TAG_namespace => !std::mem::replace(&mut has_namespace, true) || is_anonymous,
                    DW_TAG_variable if has(DW_AT_external) => false,
                    DW_TAG_variable if has(DW_AT_specification) => {
                        has(DW_AT_location) && !declaration(unit, offset)?.has_attr(DW_AT_external)
                    }
                    DW_TAG_variable => {
                        (has(DW_AT_location) || in_anonymous && has(DW_AT_const_value))
                            && (has(DW_AT_name) || has(DW_AT_abstract_origin))
                    }
                    DW_TAG_enumeration_type => in_anonymous,
                    _ => in_anonymous && NAMED_TYPES.contains(&tag) && has(DW_AT_name),
                };
            if is_private {
                outline.private.push((offset, namespace.clone()));
            }
            if is_private && tag == DW_TAG_variable {
                let declared = declaration(unit, offset)?;
                let name = declared.attr_value(DW_AT_name).and_then(|name| match name {
                    AttributeValue::DebugStrRefSup(shared) => Some(Name::Shared(shared.0)),
                    _ => Some(Name::Text(unit.attr_string(name).ok()?.slice())),
                });
                let variable = Static { definition: offset, declaration: declared.offset() };
                outline.statics.extend(name.map(|name| (name, variable)));
            }
            if in_namespace && is_imported {
                outline.outermost.push((offset, namespace.clone()));
            }
            if abbreviation.has_children() {
                if ancestors.len() == MAX_DEPTH {
                    return Err(Trouble::Unsupported("its entries nest more than 400 deep"));
                }
                let is_anonymous = is_anonymous || in_anonymous;
                ancestors.push(Ancestor { offset, tag, is_namespace, is_anonymous, is_copied });
                if is_namespace {
                    namespace = path(&ancestors);
                }
            }
        }
        outline.dynamic_arrays.sort_unstable();
        Ok(outline)
    }
}

#[derive(Clone, Copy)]
struct Ancestor {
    offset: UnitOffset,
    tag: DwTag,
    /// Whether it is the root, or a namespace with nothing but namespaces around it.
    is_namespace: bool,
    /// Whether it is, or lies in, a namespace that has no name.
    is_anonymous: bool,
    /// Whether it is, or lies in, a function that has copied code.
    is_copied: bool,
}

/// Debuggers qualify a name by what lies between it and the nearest function.
fn path(ancestors: &[Ancestor]) -> Path {
    let is_code = |it: &Ancestor| {
        [DW_TAG_subprogram, DW_TAG_lexical_block, DW_TAG_inlined_subroutine].contains(&it.tag)
    };
    let first = ancestors.iter().rposition(is_code).unwrap_or(0) + 1;
    ancestors.iter().skip(first).map(|it| it.offset).collect()
}

/// The entry that declares the variable at `offset`, which is its own unless the unit has another.
fn declaration<'a>(unit: UnitRef<Slice<'a>>, offset: UnitOffset) -> Result<Entry<'a>> {
    let entry = unit.entry(offset)?;
    match entry.attr_value(DW_AT_specification) {
        Some(AttributeValue::UnitRef(declaration)) => Ok(unit.entry(declaration)?),
        _ => Ok(entry),
    }
}

fn has_variable_bound(subrange: &Entry) -> bool {
    let mut bounds = subrange.attrs().iter().filter(|it| it.name() != DW_AT_type);
    bounds.any(|it| matches!(it.raw_value(), AttributeValue::UnitRef(_)))
}

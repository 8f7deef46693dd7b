//! Copies attributes into a new unit, in forms that do not depend on the unit that they come from.

use afterlink_elf::instruction_map::Transfer;
use gimli::constants::*;
use gimli::{Attribute, AttributeValue as Value};

use super::Describer;
use super::expression::{self, Inlined};
use super::tree::Home;
use crate::address_map::AddressMap;
use crate::encode::{Buffer, Link};
use crate::error::{Result, Trouble};
use crate::{Entry, Slice};

/// The new code in which an entry's locations are to hold.
#[derive(Clone, Copy)]
pub(super) struct Code<'i> {
    pub mappings: &'i AddressMap,
    /// If it runs in its caller's frame, what that has passed.
    pub inlined: Option<Inlined<'i>>,
    /// Where its function starts, in the input and in the copy.
    pub entry: Option<(u64, u64)>,
}

/// These hold addresses of code, which are written anew, or offsets that mean nothing in a new unit.
const POSITIONAL: [DwAt; 10] = [
    DW_AT_sibling,
    DW_AT_low_pc,
    DW_AT_high_pc,
    DW_AT_ranges,
    DW_AT_entry_pc,
    DW_AT_call_pc,
    DW_AT_call_return_pc,
    DW_AT_start_scope,
    DW_AT_GNU_locviews,
    DW_AT_GNU_entry_view,
];

/// These say which function something is, and where in the source.
pub(super) const NAMING: [DwAt; 12] = [
    DW_AT_name,
    DW_AT_linkage_name,
    DW_AT_MIPS_linkage_name,
    DW_AT_abstract_origin,
    DW_AT_specification,
    DW_AT_declaration,
    DW_AT_external,
    DW_AT_decl_file,
    DW_AT_decl_line,
    DW_AT_call_file,
    DW_AT_call_line,
    DW_AT_call_column,
];

impl<'s, 'a> Describer<'s, 'a> {
    /// Gives the next entry the attributes of `entry`. Without `code`, its location lists are left out.
    pub(super) fn copy_attributes(
        &mut self,
        home: Home<'s, 'a>,
        entry: &Entry<'a>,
        code: Option<Code>,
    ) -> Result<()> {
        if !self.has_variables {
            return self.copy_named(home, entry, &NAMING);
        }
        entry.attrs().iter().try_for_each(|attribute| self.copy_attribute(home, attribute, code))
    }

    pub(super) fn copy_named(&mut self, home: Home<'s, 'a>, entry: &Entry<'a>, names: &[DwAt]) -> Result<()> {
        let mut attributes = entry.attrs().iter().filter(|it| names.contains(&it.name()));
        attributes.try_for_each(|attribute| self.copy_attribute(home, attribute, None))
    }

    /// The same for a call that makes `transfer`. gdb believes its entry only if it names the very copy that runs.
    pub(super) fn copy_call_attributes(
        &mut self,
        home: Home<'s, 'a>,
        call: &Entry<'a>,
        transfer: Transfer,
    ) -> Result<()> {
        for attribute in call.attrs() {
            let names_callee = [DW_AT_call_origin, DW_AT_abstract_origin].contains(&attribute.name());
            match home.target(&attribute.value()).filter(|_| names_callee) {
                Some(original) => {
                    let value = self.entries.attribute(attribute.name(), DW_FORM_ref_addr);
                    let field = value.len();
                    value.link(Link::Origin(original), 0);
                    if let Transfer::Direct(target) = transfer {
                        value.links.push((field, Link::Function(target.0)));
                    }
                }
                None => self.copy_attribute(home, attribute, None)?,
            }
        }
        Ok(())
    }

    fn copy_attribute(
        &mut self,
        home: Home<'s, 'a>,
        attribute: &Attribute<Slice<'a>>,
        code: Option<Code>,
    ) -> Result<()> {
        let (name, value) = (attribute.name(), attribute.value());
        if POSITIONAL.contains(&name) {
            return Ok(());
        }
        if let Some(key) = home.target(&value) {
            let is_origin = [DW_AT_abstract_origin, DW_AT_specification].contains(&name);
            let link = if is_origin { Link::Origin(key) } else { Link::Entry(key) };
            self.entries.attribute(name, DW_FORM_ref_addr).link(link, 0);
            return Ok(());
        }
        match value {
            Value::FileIndex(number) => {
                let file = self.lines.file(home, number)?;
                self.entries.attribute(name, DW_FORM_udata).unsigned(file.into());
            }
            Value::Exprloc(old)
                if let Some(code) = code.filter(|it| {
                    [DW_AT_location, DW_AT_frame_base].contains(&name) && it.mappings.has_stale
                }) =>
            {
                self.copy_single_location(home, name, old, code);
            }
            Value::Exprloc(old) => {
                if let Some(new) = expression::copy(home, old, code.and_then(|code| code.inlined), None) {
                    self.entries.attribute(name, DW_FORM_exprloc).block(&new);
                }
            }
            Value::LocationListsRef(_) | Value::DebugLocListsIndex(_) => {
                code.map_or(Ok(()), |code| self.copy_locations(home, name, value, code))?;
            }
            Value::DebugAddrIndex(index) => {
                self.entries.attribute(name, DW_FORM_addr).push(&home.unit.address(index)?.to_le_bytes());
            }
            Value::DebugStrRef(offset) if !home.surveyed.is_split() => {
                self.add_offset(name, DW_FORM_strp, offset.0)
            }
            Value::DebugStrOffsetsIndex(index) if !home.surveyed.is_split() => {
                self.add_offset(name, DW_FORM_strp, home.unit.string_offset(index)?.0);
            }
            Value::String(_)
            | Value::DebugStrRef(_)
            | Value::DebugStrOffsetsIndex(_)
            | Value::DebugLineStrRef(_) => {
                self.entries.attribute(name, DW_FORM_string).string(&home.unit.attr_string(value)?);
            }
            // These lead into the file that `dwz` shares among several debug files.
            Value::DebugStrRefSup(offset) => self.add_offset(name, attribute.form(), offset.0),
            Value::DebugInfoRefSup(offset) if attribute.form() != DW_FORM_ref_sup8 => {
                self.add_offset(name, attribute.form(), offset.0);
            }
            Value::DebugTypesRef(_) if home.surveyed.is_split() => {
                return Err(Trouble::Unsupported("its types lie in type units of a split file"));
            }
            _ => self.copy_constant(name, attribute),
        }
        Ok(())
    }

    fn add_offset(&mut self, name: DwAt, form: DwForm, offset: usize) {
        self.entries.attribute(name, form).push(&(offset as u32).to_le_bytes());
    }

    fn copy_constant(&mut self, name: DwAt, attribute: &Attribute<Slice>) {
        let entries = &mut self.entries;
        match attribute.raw_value() {
            Value::Addr(value) => entries.attribute(name, DW_FORM_addr).push(&value.to_le_bytes()),
            Value::Data1(value) => entries.attribute(name, DW_FORM_data1).push(&[value]),
            Value::Data2(value) => entries.attribute(name, DW_FORM_data2).push(&value.to_le_bytes()),
            Value::Data4(value) => entries.attribute(name, DW_FORM_data4).push(&value.to_le_bytes()),
            Value::Data8(value) => entries.attribute(name, DW_FORM_data8).push(&value.to_le_bytes()),
            Value::Data16(value) => {
                entries.attribute(name, DW_FORM_block1).push(&[&[16], &value.to_le_bytes()[..]].concat());
            }
            Value::Sdata(value @ 0..) if attribute.form() == DW_FORM_implicit_const => {
                entries.attribute(name, DW_FORM_udata).unsigned(value as u64);
            }
            Value::Sdata(value) => entries.attribute(name, DW_FORM_sdata).signed(value),
            Value::Udata(value) => entries.attribute(name, DW_FORM_udata).unsigned(value),
            Value::Flag(true) => drop(entries.attribute(name, DW_FORM_flag_present)),
            Value::Block(bytes) => {
                entries
                    .attribute(name, DW_FORM_block)
                    .block(&Buffer { bytes: bytes.to_vec(), links: Vec::new() });
            }
            Value::DebugTypesRef(signature) => {
                entries.attribute(name, DW_FORM_ref_sig8).push(&signature.0.to_le_bytes())
            }
            _ => {}
        }
    }
}

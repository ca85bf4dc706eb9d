//! The layout of types, from DWARF.

use gimli::{AttributeValue, DebuggingInformationEntry, Dwarf, Reader as _, UnitOffset, UnitRef};

use super::Reader;
use super::layouts::{Layouts, Member, Type, Wanted};

type Entry = DebuggingInformationEntry<Reader>;

/// Reads units until all that is wanted has turned up. Most of it is in a kernel's first few.
pub(super) fn read(dwarf: &Dwarf<Reader>, wanted: Wanted) -> gimli::Result<Layouts> {
    let mut layouts = Layouts::default();
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()?.filter(|_| !layouts.has_all(wanted)) {
        let unit = dwarf.unit(header)?;
        let unit = unit.unit_ref(dwarf);
        each_child(unit, unit.header.root_offset(), |entry| match entry.tag() {
            gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type => {
                if let Some(tag) = name(unit, entry).filter(|tag| wanted.records.contains(&&**tag)) {
                    layouts.add(&tag, entry.offset(), &|offset| describe(unit, offset));
                }
            }
            gimli::DW_TAG_enumeration_type => {
                let _ = each_child(unit, entry.offset(), |constant| {
                    let name = name(unit, constant).filter(|name| wanted.constants.contains(&&**name));
                    layouts.constants.extend(name.zip(number(constant, gimli::DW_AT_const_value)));
                });
            }
            _ => {}
        })?;
    }
    Ok(layouts)
}

fn each_child(unit: UnitRef<Reader>, parent: UnitOffset, mut visit: impl FnMut(&Entry)) -> gimli::Result<()> {
    let mut tree = unit.entries_tree(Some(parent))?;
    let mut children = tree.root()?.children();
    while let Some(child) = children.next()? {
        visit(child.entry());
    }
    Ok(())
}

fn name(unit: UnitRef<Reader>, entry: &Entry) -> Option<String> {
    Some(unit.attr_string(entry.attr_value(gimli::DW_AT_name)?).ok()?.to_string().ok()?.into_owned())
}

fn number(entry: &Entry, attribute: gimli::DwAt) -> Option<u64> {
    entry.attr(attribute)?.udata_value()
}

fn type_of(entry: &Entry) -> Option<UnitOffset> {
    match entry.attr_value(gimli::DW_AT_type)? {
        AttributeValue::UnitRef(offset) => Some(offset),
        _ => None,
    }
}

fn describe(unit: UnitRef<Reader>, offset: UnitOffset) -> Option<Type<UnitOffset>> {
    let entry = unit.entry(offset).ok()?;
    let size = number(&entry, gimli::DW_AT_byte_size);
    Some(match entry.tag() {
        gimli::DW_TAG_pointer_type => Type::Scalar { size: 8 },
        gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => Type::Scalar { size: size? },
        gimli::DW_TAG_array_type => {
            let mut count = 1u64;
            each_child(unit, offset, |range| {
                let from_bound = || number(range, gimli::DW_AT_upper_bound)?.checked_add(1);
                count = count.saturating_mul(number(range, gimli::DW_AT_count).or_else(from_bound).unwrap_or(0));
            })
            .ok()?;
            Type::Array { element: type_of(&entry)?, count }
        }
        gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type => {
            let mut members = Vec::new();
            each_child(unit, offset, |member| {
                if member.tag() == gimli::DW_TAG_member && !member.has_attr(gimli::DW_AT_bit_size) {
                    let offset = number(member, gimli::DW_AT_data_member_location).unwrap_or(0);
                    let name = name(unit, member).unwrap_or_default();
                    members.extend(type_of(member).map(|kind| Member { name, offset, kind }));
                }
            })
            .ok()?;
            Type::Record { size: size?, members }
        }
        // A typedef or a qualifier.
        _ => Type::Alias(type_of(&entry)?),
    })
}

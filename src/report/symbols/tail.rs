//! Recovering a function that ended by jumping to the runtime, and so left no frame.
//!
//! An optimizing compiler does that to a function whose last statement is a call. Its debug information
//! lists every call, with its target. So we look up whom the visible caller called, and then where that
//! function jumps to the runtime.

use std::fs::File;
use std::ops::Range;

use gimli::{AttributeValue, DwAt, EndianSlice, NativeEndian, Operation};
use object::{Object, ObjectSection, ObjectSymbol};

use crate::report::site::Site;

type Bytes<'a> = EndianSlice<'a, NativeEndian>;

enum Target {
    Named(String),
    Register(u16),
}

/// A call or a jump, as the debug information lists it.
struct Listed {
    /// The address after the call, in the file's numbering.
    pc: u64,
    is_jump: bool,
    target: Target,
}

/// The address after each jump that may have led from the function called at `site` to the runtime.
pub(super) fn jumps(path: &str, site: &Site) -> Option<Vec<u64>> {
    // SAFETY: the file is code that a rank has loaded, and linkers replace such a file rather than
    // change it. The symbolizer maps it too.
    let bytes = unsafe { memmap2::Mmap::map(&File::open(path).ok()?) }.ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    // Sections that are compressed or in another file fail to parse, and leave the visible caller.
    let section = |id: gimli::SectionId| {
        let data = file.section_by_name(id.name()).and_then(|section| section.data().ok());
        Ok::<_, ()>(Bytes::new(data.unwrap_or_default(), NativeEndian))
    };
    let dwarf = gimli::Dwarf::load(section).ok()?;
    let mut functions = file.symbols().filter(|symbol| symbol.is_definition());
    let callee = match calls(&dwarf, site.pc.checked_sub(1)?..site.pc)?.pop()?.target {
        Target::Named(name) if site.entry.contains(&name) => return None,
        Target::Named(name) => only(functions.filter(|symbol| symbol.name() == Ok(&name)))?,
        Target::Register(number) => {
            let &(_, address) = site.pointers.iter().find(|(register, _)| *register == number)?;
            functions.find(|symbol| symbol.address() == address && symbol.size() > 0)?
        }
    };
    let calls = calls(&dwarf, callee.address()..callee.address().checked_add(callee.size())?)?;
    let enters =
        |call: &Listed| matches!(&call.target, Target::Named(to) if site.entry.contains(to));
    Some(calls.iter().filter(|call| call.is_jump && enters(call)).map(|call| call.pc).collect())
}

pub(super) fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// The calls whose last byte is in `code`, which is within one function.
fn calls(dwarf: &gimli::Dwarf<Bytes<'_>>, code: Range<u64>) -> Option<Vec<Listed>> {
    let mut headers = dwarf.units();
    let unit = loop {
        let unit = dwarf.unit(headers.next().ok()??).ok()?;
        let mut ranges = dwarf.unit_ranges(&unit).ok()?;
        let mut ranges = std::iter::from_fn(|| ranges.next().ok()?);
        if ranges.any(|range| (range.begin..range.end).contains(&code.start)) {
            break unit;
        }
    };
    let (unit, mut found) = (unit.unit_ref(dwarf), Vec::new());
    let mut entries = unit.entries();
    while let Some(entry) = entries.next_dfs().ok()? {
        if matches!(entry.tag(), gimli::DW_TAG_call_site | gimli::DW_TAG_GNU_call_site) {
            found
                .extend(listed(unit, entry).filter(|call| code.contains(&call.pc.wrapping_sub(1))));
        }
    }
    Some(found)
}

type Entry<'a> = gimli::DebuggingInformationEntry<Bytes<'a>>;

/// The value of the first of these attributes that an entry has. Before DWARF 5 they had GNU's names.
fn attribute<'a>(entry: &Entry<'a>, names: &[DwAt]) -> Option<AttributeValue<Bytes<'a>>> {
    names.iter().find_map(|&name| entry.attr_value(name))
}

fn listed<'a>(unit: gimli::UnitRef<'_, Bytes<'a>>, entry: &Entry<'a>) -> Option<Listed> {
    use gimli::constants::*;
    let pc = unit.attr_address(attribute(entry, &[DW_AT_call_return_pc, DW_AT_low_pc])?).ok()??;
    let target = match attribute(entry, &[DW_AT_call_origin, DW_AT_abstract_origin]) {
        Some(AttributeValue::UnitRef(origin)) => {
            let name = attribute(&unit.entry(origin).ok()?, &[DW_AT_linkage_name, DW_AT_name])?;
            Target::Named(unit.attr_string(name).ok()?.to_string_lossy().into_owned())
        }
        _ => {
            let code = attribute(entry, &[DW_AT_call_target, DW_AT_GNU_call_site_target])?;
            let mut steps = code.exprloc_value()?.operations(unit.encoding());
            let (Operation::RegisterOffset { register, offset: 0, .. }
            | Operation::Register { register }) = steps.next().ok()??
            else {
                return None;
            };
            steps.next().ok()?.is_none().then_some(Target::Register(register.0))?
        }
    };
    let is_jump = attribute(entry, &[DW_AT_call_tail_call, DW_AT_GNU_tail_call]).is_some();
    Some(Listed { pc, is_jump, target })
}

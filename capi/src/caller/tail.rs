//! Recovering a function that ended by jumping to the runtime, and so left no frame.
//!
//! An optimizing compiler does that to a function whose last statement is a call. Its debug information
//! lists every call, with its target. So we look up whom the visible caller called, and then where that
//! function jumps to the runtime.

use std::ffi::CString;
use std::fs::File;
use std::ops::Range;

use gimli::{AttributeValue, DwAt, EndianSlice, NativeEndian, Operation};
use object::{Object, ObjectSection, ObjectSymbol};

use super::stack::Frame;

type Bytes<'a> = EndianSlice<'a, NativeEndian>;

#[derive(Default)]
pub(super) struct Jump {
    /// The address after each jump that it may have been. A compiler may make several of one call.
    pub(super) pcs: Vec<usize>,
    /// The register through which the visible caller called, and its value. Another value may
    /// lead to another jump.
    pub(super) pointer: Option<(u16, usize)>,
}

enum Target {
    Named(String),
    Register(u16),
}

struct Site {
    /// The address after the call, in the file's numbering.
    pc: u64,
    is_jump: bool,
    target: Target,
}

/// Finds the jump between `caller`'s frame and the runtime's function at `entry`.
pub(super) fn find(caller: &Frame, entry: usize) -> Jump {
    let mut jump = Jump::default();
    jump.pcs = follow(caller, entry, &mut jump.pointer).unwrap_or_default();
    jump
}

fn follow(caller: &Frame, entry: usize, pointer: &mut Option<(u16, usize)>) -> Option<Vec<usize>> {
    // SAFETY: the process runs this file's code, so it depends on the file not changing anyway.
    let bytes = unsafe { memmap2::Mmap::map(&File::open(&caller.path).ok()?) }.ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    // Sections that are compressed or in another file fail to parse, and leave the visible caller.
    let section = |id: gimli::SectionId| {
        let data = file.section_by_name(id.name()).and_then(|section| section.data().ok());
        Ok::<_, ()>(Bytes::new(data.unwrap_or_default(), NativeEndian))
    };
    let dwarf = gimli::Dwarf::load(section).ok()?;
    let pc = caller.pc.wrapping_sub(caller.bias) as u64;
    let mut functions = file.symbols().filter(|symbol| symbol.is_definition());
    let callee = match sites(&dwarf, pc - 1..pc)?.pop()?.target {
        Target::Named(name) if is_at(&name, entry) => return None,
        Target::Named(name) => only(functions.filter(|symbol| symbol.name() == Ok(&name)))?,
        Target::Register(number) => {
            let (_, value) = *pointer.insert((number, caller.register(number)?));
            let address = value.wrapping_sub(caller.bias) as u64;
            functions.find(|symbol| symbol.address() == address && symbol.size() > 0)?
        }
    };
    let jumps = sites(&dwarf, callee.address()..callee.address() + callee.size())?.into_iter();
    let enters = |site: &Site| matches!(&site.target, Target::Named(name) if is_at(name, entry));
    let jumps = jumps.filter(|site| site.is_jump && enters(site));
    Some(jumps.map(|site| site.pc as usize + caller.bias).collect())
}

pub(super) fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// Whether the dynamic linker binds `name` to `address`.
fn is_at(name: &str, address: usize) -> bool {
    let Ok(name) = CString::new(name) else { return false };
    // SAFETY: the name is a C string, and the result is only compared.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.addr() == address
}

/// The calls whose last byte is in `code`, which is within one function.
fn sites(dwarf: &gimli::Dwarf<Bytes<'_>>, code: Range<u64>) -> Option<Vec<Site>> {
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
    while let Some((_, entry)) = entries.next_dfs().ok()? {
        if matches!(entry.tag(), gimli::DW_TAG_call_site | gimli::DW_TAG_GNU_call_site) {
            found.extend(site(unit, entry).filter(|site| code.contains(&site.pc.wrapping_sub(1))));
        }
    }
    Some(found)
}

type Entry<'a, 'b, 'c> = gimli::DebuggingInformationEntry<'a, 'b, Bytes<'c>>;

/// The value of the first of these attributes that an entry has. Before DWARF 5 they had GNU's names.
fn attribute<'a>(entry: &Entry<'_, '_, 'a>, names: &[DwAt]) -> Option<AttributeValue<Bytes<'a>>> {
    names.iter().find_map(|&name| entry.attr_value(name).ok()?)
}

fn site<'a>(unit: gimli::UnitRef<'_, Bytes<'a>>, entry: &Entry<'_, '_, 'a>) -> Option<Site> {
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
            let (
                Some(
                    Operation::RegisterOffset { register, offset: 0, .. }
                    | Operation::Register { register },
                ),
                None,
            ) = (steps.next().ok()?, steps.next().ok()?)
            else {
                return None;
            };
            Target::Register(register.0)
        }
    };
    let is_jump = attribute(entry, &[DW_AT_call_tail_call, DW_AT_GNU_tail_call]).is_some();
    Some(Site { pc, is_jump, target })
}

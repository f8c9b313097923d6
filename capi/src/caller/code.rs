//! Which file and function an address is in, from the kernel's list of mappings and the file itself.

use std::fs::{File, Metadata};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;
use object::{Object, ObjectSegment, ObjectSymbol};
use shmfifo::message::Site;

use super::stack::Frame;

pub(super) enum Code {
    /// In one of the runtime's libraries, in a function that has these public names, or none.
    Runtime { names: Vec<String> },
    /// In any other file, which is described if it can be read.
    Program(Option<Loaded>),
}

impl Code {
    /// The code of the call that returns to `pc`, unless that is in no file.
    pub(super) fn before(pc: usize, libraries: &[String]) -> Option<Self> {
        let address = pc.checked_sub(1)? as u64;
        let mapping = Mapping::containing(address)?;
        let name = mapping.path.rsplit('/').next()?;
        Some(match libraries.iter().any(|library| name.starts_with(library)) {
            true => Self::Runtime { names: mapping.names_at(address).unwrap_or_default() },
            false => Self::Program(mapping.describe(address)),
        })
    }
}

/// A file of code, as this process has loaded it.
pub(super) struct Loaded {
    path: String,
    version: u64,
    /// The addresses of its code, and how far those are above the file's own numbering.
    code: Range<u64>,
    bias: u64,
}

impl Loaded {
    /// The site of `frame`'s call, which has led to the runtime's function with the names `entry`.
    pub(super) fn site(&self, frame: &Frame, entry: Vec<String>) -> Site {
        let in_file = |address: u64| address.wrapping_sub(self.bias);
        let pointers = frame.registers().filter(|(_, value)| self.code.contains(value));
        Site {
            path: self.path.clone(),
            version: self.version,
            pc: in_file(frame.pc as u64),
            entry,
            pointers: pointers.map(|(register, value)| (register, in_file(value))).collect(),
        }
    }
}

/// What the kernel adds to the path of a file that has been removed or replaced.
const DELETED: &str = " (deleted)";

/// A line of `/proc/self/maps`.
struct Mapping {
    addresses: Range<u64>,
    /// Where the first of those is in the file.
    offset: u64,
    path: String,
}

impl Mapping {
    fn containing(address: u64) -> Option<Self> {
        let lines = BufReader::new(File::open("/proc/self/maps").ok()?).split(b'\n');
        let parse = |line: Vec<u8>| Self::parse(&String::from_utf8_lossy(&line));
        lines.map_while(Result::ok).filter_map(parse).find(|m| m.addresses.contains(&address))
    }

    /// Reads "START-END PERMISSIONS OFFSET DEVICE INODE PATH".
    fn parse(line: &str) -> Option<Self> {
        let (numbers, path) = line.split_at(line.find('/')?);
        let mut numbers = numbers.split(' ');
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = numbers.next()?.split_once('-')?;
        Some(Self {
            addresses: hex(start)?..hex(end)?,
            offset: hex(numbers.nth(1)?)?,
            path: path.into(),
        })
    }

    /// Maps the whole file. Only the pages that are then read cost memory.
    fn open(&self) -> Option<(Mmap, Metadata)> {
        // This link still leads to a program that has been rebuilt while it runs.
        let is_program = std::env::current_exe().is_ok_and(|path| path == Path::new(&self.path));
        let file = File::open(if is_program { "/proc/self/exe" } else { &self.path }).ok()?;
        // SAFETY: the process runs this file's code, so it depends on the file not changing anyway.
        Some((unsafe { Mmap::map(&file) }.ok()?, file.metadata().ok()?))
    }

    /// An address of this mapping, in the numbering of the file's symbols and debug information.
    fn number(&self, address: u64, file: &object::File<'_>) -> Option<u64> {
        let offset = address - self.addresses.start + self.offset;
        file.segments().find_map(|segment| {
            let (start, len) = segment.file_range();
            let inside = offset.checked_sub(start).filter(|&inside| inside < len)?;
            Some(segment.address() + inside)
        })
    }

    fn names_at(&self, address: u64) -> Option<Vec<String>> {
        let (bytes, _) = self.open()?;
        let file = object::File::parse(&*bytes).ok()?;
        let number = self.number(address, &file)?;
        let around = file.dynamic_symbols().filter(|symbol| {
            symbol.is_definition() && number.wrapping_sub(symbol.address()) < symbol.size()
        });
        Some(around.filter_map(|symbol| symbol.name().ok()).map(String::from).collect())
    }

    fn describe(&self, address: u64) -> Option<Loaded> {
        let (bytes, metadata) = self.open()?;
        let number = self.number(address, &object::File::parse(&*bytes).ok()?)?;
        Some(Loaded {
            path: self.path.trim_end_matches(DELETED).into(),
            version: Site::version_of(&metadata),
            code: self.addresses.clone(),
            bias: address.wrapping_sub(number),
        })
    }
}

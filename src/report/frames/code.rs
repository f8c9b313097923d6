//! Which file and function an address is in, from the kernel's list of mappings and the file itself.

use std::fs::{File, Metadata};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;
use object::{Object, ObjectSegment, ObjectSymbol};

use super::stack::Frame;
use crate::report::site::Site;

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
        let mapping = Mapping::all("self").find(|mapping| mapping.addresses.contains(&address))?;
        let name = mapping.path.rsplit('/').next()?;
        Some(match libraries.iter().any(|library| name.starts_with(library)) {
            true => Self::Runtime { names: mapping.names_at(address).unwrap_or_default() },
            false => Self::Program(mapping.describe(address, "self")),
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
    /// Whether it is the program itself, or has the lines of its source.
    pub(super) is_telling: bool,
}

impl Loaded {
    pub(super) fn site(&self, pc: u64) -> Site {
        let (path, version) = (self.path.clone(), self.version);
        Site { path, version, pc: pc.wrapping_sub(self.bias), ..Site::default() }
    }

    /// The site of `frame`'s call, which has led to the runtime's function with the names `entry`.
    pub(super) fn entering(&self, frame: &Frame, entry: Vec<String>) -> Site {
        let pointers = frame.registers().filter(|(_, value)| self.code.contains(value));
        let pointers = pointers.map(|(register, value)| (register, value.wrapping_sub(self.bias)));
        Site { entry, pointers: pointers.collect(), ..self.site(frame.pc as u64) }
    }
}

/// What the kernel adds to the path of a file that has been removed or replaced.
const DELETED: &str = " (deleted)";

/// A line of `/proc/PID/maps`.
pub(super) struct Mapping {
    pub(super) addresses: Range<u64>,
    /// Where the first of those is in the file.
    offset: u64,
    path: String,
}

impl Mapping {
    pub(super) fn all(process: &str) -> impl Iterator<Item = Self> + use<> {
        let file = File::open(format!("/proc/{process}/maps"));
        let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
        lines.map_while(Result::ok).filter_map(|line| Self::parse(&String::from_utf8_lossy(&line)))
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

    /// The link to the process's program, if this is of that. It leads there even if the program has been rebuilt.
    fn as_program(&self, process: &str) -> Option<String> {
        let link = format!("/proc/{process}/exe");
        std::fs::read_link(&link).is_ok_and(|path| path == Path::new(&self.path)).then_some(link)
    }

    /// Maps the whole file. Only the pages that are then read cost memory.
    pub(super) fn open(&self, process: &str) -> Option<(Mmap, Metadata)> {
        let path = self.as_program(process).unwrap_or(format!("/proc/{process}/root{}", self.path));
        let file = File::open(path).ok()?;
        // SAFETY: a rank runs this file's code, and linkers replace such a file rather than change it.
        Some((unsafe { Mmap::map(&file) }.ok()?, file.metadata().ok()?))
    }

    /// An address of this mapping, in the numbering of the file's symbols and debug information.
    pub(super) fn number(&self, address: u64, file: &object::File<'_>) -> Option<u64> {
        let offset = address - self.addresses.start + self.offset;
        file.segments().find_map(|segment| {
            let (start, len) = segment.file_range();
            let inside = offset.checked_sub(start).filter(|&inside| inside < len)?;
            Some(segment.address() + inside)
        })
    }

    fn names_at(&self, address: u64) -> Option<Vec<String>> {
        let (bytes, _) = self.open("self")?;
        let file = object::File::parse(&*bytes).ok()?;
        let number = self.number(address, &file)?;
        let around = file.dynamic_symbols().filter(|symbol| {
            symbol.is_definition() && number.wrapping_sub(symbol.address()) < symbol.size()
        });
        Some(around.filter_map(|symbol| symbol.name().ok()).map(String::from).collect())
    }

    pub(super) fn describe(&self, address: u64, process: &str) -> Option<Loaded> {
        let (bytes, metadata) = self.open(process)?;
        let file = object::File::parse(&*bytes).ok()?;
        let number = self.number(address, &file)?;
        Some(Loaded {
            is_telling: self.as_program(process).is_some() || file.has_debug_symbols(),
            path: self.path.trim_end_matches(DELETED).into(),
            version: Site::version_of(&metadata),
            code: self.addresses.clone(),
            bias: address.wrapping_sub(number),
        })
    }
}

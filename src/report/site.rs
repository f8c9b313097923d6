//! Where compiled code made a call, before anyone has looked up its function, file and line.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

/// What a report shows for frames that it leaves out.
pub(super) const GAP: &str = "...";

/// The address of a call in a program or a shared library, with what it takes to symbolize it from
/// another process. The default stands for frames that have been left out.
#[derive(Clone, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Site {
    /// The file of the calling code.
    pub path: String,
    /// That file's [version](Self::version_of), so that a rebuilt one gives no wrong lines.
    pub version: u64,
    /// The address that the call returns to, in the file's own numbering.
    pub pc: u64,
    /// All the names of the runtime's function that the call has led to.
    pub entry: Vec<String>,
    /// The caller's registers that point into the file's code: DWARF's number for each, and the address.
    pub pointers: Vec<(u16, u64)>,
}

impl Site {
    /// A number that changes when a file is written again.
    pub fn version_of(file: &Metadata) -> u64 {
        (file.mtime() as u64).wrapping_mul(1_000_000_000).wrapping_add(file.mtime_nsec() as u64)
    }

    /// The call that returns to `pc`, as `addr2line` takes it: "at solver+0x11a4".
    pub fn address(&self, pc: u64) -> String {
        match self.file_name() {
            "" => GAP.into(),
            name => format!("at {name}+{:#x}", pc.wrapping_sub(1)),
        }
    }

    /// The last part of the path.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

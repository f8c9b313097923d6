//! Finding where the program called its runtime, from the current thread's stack, or where another process is.
//!
//! Any thread that waits long does the first, in a job that may be healthy. So it fits a thread's stack of
//! 16 KiB, and reads no debug information: it notes a [`Site`], which whoever prints the call
//! symbolizes. Nor does it ask the dynamic linker, whose lock may be held by a thread that waits for this one.

mod code;
mod sleeper;
mod stack;

use std::collections::BTreeMap;

use self::code::{Code, Mapping};
use super::site::Site;

const MOST_FRAMES: usize = 128;
/// Of a deep stack, these many of the innermost and of the outermost frames are kept.
const INNER: usize = 3;
const OUTER: usize = 5;

/// It is for the C library, and may change in any release.
pub struct Finder {
    /// How the file names of the runtime's shared libraries start.
    libraries: Vec<String>,
    /// The code at each return address that has been seen, since a rank names its call many times.
    known: BTreeMap<usize, Option<Code>>,
}

impl Finder {
    /// A finder of calls into the libraries whose file names start so.
    pub fn new(libraries: Vec<String>) -> Self {
        // The unwinder's first run has the dynamic linker bind its functions, which takes kilobytes of
        // stack. That is better done now than on whichever thread is the first to wait.
        stack::frames(2);
        Self { libraries, known: BTreeMap::new() }
    }

    /// The innermost call into the runtime's libraries: their outermost function that has a public
    /// name, and the frames that led to it, as far as their files can be read.
    pub fn find(&mut self) -> Option<(String, Vec<Site>)> {
        let frames = if self.libraries.is_empty() { vec![] } else { stack::frames(MOST_FRAMES) };
        let (mut function, mut outer) = (Vec::new(), Vec::new());
        for frame in frames {
            let look_up = || Code::before(frame.pc, &self.libraries);
            match self.known.entry(frame.pc).or_insert_with(look_up) {
                Some(Code::Runtime { names }) if outer.is_empty() && !names.is_empty() => {
                    function.clone_from(names)
                }
                Some(Code::Program(Some(file))) if !function.is_empty() => {
                    outer.push(match outer.is_empty() {
                        true => (file.entering(&frame, function.clone()), file.is_telling),
                        false => (file.site(frame.pc as u64), file.is_telling),
                    })
                }
                Some(Code::Program(None)) | None if !function.is_empty() => break,
                _ => {}
            }
        }
        Some((function.into_iter().next()?, choose(outer.into_iter())))
    }
}

fn is_in_libc(site: &Site) -> bool {
    ["libc.", "libc-", "libpthread"].iter().any(|name| site.file_name().starts_with(name))
}

/// The frames to show. Each says whether its file has more to tell than where it was entered.
fn choose(frames: impl Iterator<Item = (Site, bool)>) -> Vec<Site> {
    let mut sites = Vec::<Site>::new();
    // From the C library outwards there are only the frames that start a process or a thread.
    for (site, is_telling) in frames.take_while(|(site, _)| !is_in_libc(site)) {
        sites.pop_if(|inner| !is_telling && inner.path == site.path);
        sites.push(site);
    }
    if sites.len() > INNER + OUTER {
        sites.splice(INNER..sites.len() - OUTER, [Site::default()]);
    }
    sites
}

/// The code of a process, which may be another.
pub(super) struct Process {
    name: String,
    mappings: Vec<Mapping>,
}

impl Process {
    pub(super) fn of(pid: u32) -> Self {
        Self { mappings: Mapping::all(&pid.to_string()).collect(), name: pid.to_string() }
    }

    fn frames(&self, addresses: &[u64]) -> Vec<Option<(Site, bool)>> {
        let mut files = BTreeMap::new();
        let frame = |&pc: &u64| {
            let at = self.mappings.iter().position(|mapping| mapping.addresses.contains(&pc))?;
            let file =
                files.entry(at).or_insert_with(|| self.mappings[at].describe(pc, &self.name));
            file.as_ref().map(|file| (file.site(pc), file.is_telling))
        };
        addresses.iter().map(frame).collect()
    }

    /// The sites of the calls that return to these addresses.
    pub(super) fn sites(&self, addresses: &[u64]) -> Vec<Option<Site>> {
        self.frames(addresses).into_iter().map(|frame| Some(frame?.0)).collect()
    }

    /// Where its first thread is, if that sleeps.
    pub(super) fn sleeper(&self) -> Vec<Site> {
        let addresses =
            sleeper::addresses(&self.name, &self.mappings, MOST_FRAMES).unwrap_or_default();
        let frames = self.frames(&addresses).into_iter().map_while(|frame| frame);
        choose(frames.skip_while(|(site, _)| is_in_libc(site)))
    }
}

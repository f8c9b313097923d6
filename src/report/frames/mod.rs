//! Finding where the program called its runtime, from the current thread's stack.
//!
//! Any thread that waits long does this, in a job that may be healthy. So it needs little stack and
//! reads no debug information: it notes a [`Site`], which whoever prints the call symbolizes. Nor
//! does it ask the dynamic linker, whose lock may be held by a thread that waits for this one.

mod code;
mod stack;

use std::collections::BTreeMap;

use self::code::Code;
pub(super) use self::code::sites_in;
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
    ///
    /// A library with no debug information is shown only where it was entered.
    pub fn find(&mut self) -> Option<(String, Vec<Site>)> {
        let frames =
            stack::frames(if self.libraries.is_empty() { return None } else { MOST_FRAMES });
        let (mut function, mut sites) = (Vec::new(), Vec::<Site>::new());
        let mut has_left = false;
        for frame in frames {
            let look_up = || Code::before(frame.pc, &self.libraries);
            match self.known.entry(frame.pc).or_insert_with(look_up) {
                Some(Code::Runtime { names }) if !has_left && !names.is_empty() => {
                    function.clone_from(names)
                }
                Some(Code::Program(Some(file))) if !function.is_empty() => {
                    let site = match std::mem::replace(&mut has_left, true) {
                        false => file.entering(&frame, function.clone()),
                        true => file.site(frame.pc as u64),
                    };
                    // Beyond this are only the frames that start a process or a thread.
                    if ["libc.", "libc-", "libpthread"]
                        .iter()
                        .any(|name| site.file_name().starts_with(name))
                    {
                        break;
                    }
                    sites.pop_if(|inner| !file.is_telling && inner.path == site.path);
                    sites.push(site);
                }
                Some(Code::Program(None)) | None if !function.is_empty() => break,
                _ => {}
            }
        }
        if sites.len() > INNER + OUTER {
            sites.splice(INNER..sites.len() - OUTER, [Site::default()]);
        }
        Some((function.into_iter().next()?, sites))
    }
}

//! Finding where the program called its runtime, from the current thread's stack.
//!
//! Any thread that waits long does this, in a job that may be healthy. So it needs little stack and
//! reads no debug information: it notes a [`Site`], which whoever prints the call symbolizes. Nor
//! does it ask the dynamic linker, whose lock may be held by a thread that waits for this one.

mod code;
mod stack;

use std::collections::BTreeMap;

use shmfifo::message::Site;

use self::code::Code;

const MOST_FRAMES: usize = 128;

pub(crate) struct Finder {
    /// How the file names of the runtime's shared libraries start.
    libraries: Vec<String>,
    /// The code at each return address that has been seen, since a rank names its call many times.
    known: BTreeMap<usize, Option<Code>>,
}

impl Finder {
    pub(crate) fn new(libraries: Vec<String>) -> Self {
        // The unwinder's first run has the dynamic linker bind its functions, which takes kilobytes of
        // stack. That is better done now than on whichever thread is the first to wait.
        stack::frames(2);
        Self { libraries, known: BTreeMap::new() }
    }

    /// The innermost call into the runtime's libraries: their outermost function that has a public
    /// name, and where the program called it, if the program's file can be read.
    pub(crate) fn find(&mut self) -> Option<(String, Option<Site>)> {
        if self.libraries.is_empty() {
            return None;
        }
        let mut function = Vec::new();
        for frame in stack::frames(MOST_FRAMES) {
            let look_up = || Code::before(frame.pc, &self.libraries);
            match self.known.entry(frame.pc).or_insert_with(look_up).as_ref()? {
                Code::Runtime { names } if !names.is_empty() => function.clone_from(names),
                Code::Program(file) if !function.is_empty() => {
                    let name = function[0].clone();
                    return Some((name, file.as_ref().map(|file| file.site(&frame, function))));
                }
                _ => {}
            }
        }
        None
    }
}

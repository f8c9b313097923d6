//! Finding where the program called its runtime, from the current thread's stack.

mod stack;
mod tail;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Mutex;

use self::stack::Frame;

/// Reading debug information takes memory, and Rust aborts if there is none. This much must be free,
/// and twice the file's length.
const ROOM_FOR_SYMBOLS: usize = 64 << 20;

/// A program's call of a runtime.
pub(crate) struct Entry {
    /// The runtime's outermost function that has a public name.
    pub(crate) function: String,
    /// Such as "exchange at grid.c:36".
    pub(crate) place: String,
}

/// The innermost call into the shared libraries whose file names start with one of `libraries`.
pub(crate) fn find(libraries: &[String]) -> Option<Entry> {
    let is_inside =
        |frame: &Frame| libraries.iter().any(|name| frame.file_name().starts_with(name));
    let mut frames = stack::frames().skip_while(|frame| !is_inside(frame));
    let mut entry = None;
    let caller = loop {
        match frames.next()? {
            frame if is_inside(&frame) => entry = frame.symbol.or(entry),
            frame => break frame,
        }
    };
    let (function, address) = entry?;
    Some(Entry { place: place(&caller, address), function })
}

/// Each place is looked up once, so that a job that often waits long pays for it once.
fn place(caller: &Frame, entry: usize) -> String {
    /// By return address, entry, and the register and value of a call through a pointer.
    type Known = BTreeMap<(usize, usize), Vec<(Option<(u16, usize)>, String)>>;
    static KNOWN: Mutex<Known> = Mutex::new(BTreeMap::new());

    let mut known = KNOWN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let places = known.entry((caller.pc, entry)).or_default();
    let holds = |pointer: Option<_>| pointer.is_none_or(|(at, to)| caller.register(at) == Some(to));
    if let Some((_, place)) = places.iter().find(|(pointer, _)| holds(*pointer)) {
        return place.clone();
    }
    let len = std::fs::metadata(&caller.path).map_or(0, |file| file.len() as usize);
    let room = ROOM_FOR_SYMBOLS.saturating_add(len.saturating_mul(2));
    if std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(room).is_err() {
        return format!("at {}", caller.offset_of(caller.pc));
    }
    let jump = tail::find(caller, entry);
    let lines = BTreeSet::from_iter(jump.pcs.iter().map(|&pc| describe(caller, pc)));
    let place = tail::only(lines.into_iter()).unwrap_or_else(|| describe(caller, caller.pc));
    backtrace::clear_symbol_cache();
    places.push((jump.pointer, place.clone()));
    place
}

/// The function and line of the call that returns to `pc`, or as much as the file knows.
fn describe(frame: &Frame, pc: usize) -> String {
    let (mut function, mut line) = (None, None);
    // Functions that were inlined come first, and the innermost is the one that made the call.
    backtrace::resolve(std::ptr::without_provenance_mut(pc), |symbol| {
        if function.is_none() && line.is_none() {
            function = symbol.name().map(|name| format!("{name:#} "));
            let file = symbol.filename().and_then(Path::file_name);
            line =
                file.zip(symbol.lineno()).map(|(file, line)| format!("{}:{line}", file.display()));
        }
    });
    format!("{}at {}", function.unwrap_or_default(), line.unwrap_or_else(|| frame.offset_of(pc)))
}

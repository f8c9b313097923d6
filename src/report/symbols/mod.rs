//! Symbolizing: looking up the function, file and line of a call's [`Site`].
//!
//! That can take hundreds of megabytes in a large program. So a rank that merely waits never does it.
//! Only the rank that reports a deadlock does, for all the ranks, and whoever takes a snapshot.

mod tail;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Symbolizer};

use super::site::Site;

/// Rust aborts if it runs out of memory. So this much must be free, and twice the file's length.
const ROOM: usize = 64 << 20;
/// The work gets a stack of this size, since the calling thread's may be small.
const STACK: usize = 4 << 20;

/// Every place that has been looked up, since an observer may take a snapshot each second.
static KNOWN: Mutex<BTreeMap<Site, String>> = Mutex::new(BTreeMap::new());

/// Fills in the place of each site, which the process with the given ID has noted. A place stays as
/// it is if the site's file cannot be found.
pub(super) fn fill_in(places: Vec<(Site, u32, &mut Option<String>)>) {
    if places.is_empty() || !has_room(ROOM) {
        return;
    }
    stacker::grow(STACK, || {
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let symbolizer = Symbolizer::new();
        for (site, pid, place) in places {
            if !known.contains_key(&site)
                && let Some(path) = find_file(&site, pid)
            {
                known.insert(site.clone(), look_up(&symbolizer, &path, &site));
            }
            *place = known.get(&site).cloned().or(place.take());
        }
    });
}

fn has_room(bytes: usize) -> bool {
    std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes).is_ok()
}

/// A path to the site's file, if there is the memory to read that. The process may be in a container,
/// or its program may have been rebuilt.
fn find_file(site: &Site, pid: u32) -> Option<String> {
    let paths =
        [site.path.clone(), format!("/proc/{pid}/root{}", site.path), format!("/proc/{pid}/exe")];
    paths.into_iter().find(|path| {
        std::fs::metadata(path).is_ok_and(|file| {
            let room = (file.len() as usize).saturating_mul(2).saturating_add(ROOM);
            file.is_file() && Site::version_of(&file) == site.version && has_room(room)
        })
    })
}

/// Such as "exchange at grid.c:36".
fn look_up(symbolizer: &Symbolizer, path: &str, site: &Site) -> String {
    let source = Source::Elf(Elf::new(path));
    let describe = |pc| describe(symbolizer, &source, site, pc);
    // A compiler may make several jumps of one call, which then have the same line.
    let jumps = BTreeSet::from_iter(tail::jumps(path, site).into_iter().flatten().map(describe));
    tail::only(jumps.into_iter()).unwrap_or_else(|| describe(site.pc))
}

/// The function and line of the call that returns to `pc`, or as much as the file knows.
fn describe(symbolizer: &Symbolizer, source: &Source<'_>, site: &Site, pc: u64) -> String {
    let found = symbolizer.symbolize_single(source, Input::VirtOffset(pc.wrapping_sub(1)));
    let Some(symbol) = found.ok().and_then(|found| found.into_sym()) else {
        return format!("at {}", site.address(pc));
    };
    // The innermost of the functions that were inlined is the one that made the call.
    let (function, code) = match symbol.inlined.last() {
        Some(inlined) => (&inlined.name, inlined.code_info.as_ref()),
        None => (&symbol.name, symbol.code_info.as_deref()),
    };
    let line = code.and_then(|code| {
        Some(format!("{}:{}", Path::new(&code.file).file_name()?.display(), code.line?))
    });
    let place = format!("{function} at {}", line.unwrap_or_else(|| site.address(pc)));
    place.replace(char::is_control, " ")
}

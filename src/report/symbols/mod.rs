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
static KNOWN: Mutex<BTreeMap<Site, Vec<String>>> = Mutex::new(BTreeMap::new());

/// Fills in the frames of each site, which the process with the given ID has noted. They stay as they are
/// if the site's file cannot be found.
pub(super) fn fill_in(all: Vec<(&Site, u32, &mut Vec<String>)>) {
    if all.is_empty() || !has_room(ROOM) {
        return;
    }
    stacker::grow(STACK, || {
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let symbolizer = Symbolizer::new();
        for (site, pid, frames) in all {
            if !known.contains_key(site)
                && let Some(path) = find_file(site, pid)
            {
                known.insert(site.clone(), look_up(&symbolizer, &path, site));
            }
            known.get(site).into_iter().for_each(|known| frames.clone_from(known));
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

/// The frames that a site stands for, such as "exchange at grid.c:36", starting with the innermost.
fn look_up(symbolizer: &Symbolizer, path: &str, site: &Site) -> Vec<String> {
    let source = Source::Elf(Elf::new(path));
    let describe = |pc| describe(symbolizer, &source, site, pc);
    let jumps = (!site.entry.is_empty()).then(|| tail::jumps(path, site)).flatten();
    // A compiler may make several jumps of one call, which then have the same line.
    let jumps = BTreeSet::from_iter(jumps.into_iter().flatten().map(describe));
    [tail::only(jumps.into_iter()).unwrap_or_default(), describe(site.pc)].concat()
}

/// The function and line of the call that returns to `pc`, or as much as the file knows, and then those
/// of each function that it was inlined into.
fn describe(symbolizer: &Symbolizer, source: &Source<'_>, site: &Site, pc: u64) -> Vec<String> {
    let found = symbolizer.symbolize_single(source, Input::VirtOffset(pc.wrapping_sub(1)));
    let Some(symbol) = found.ok().and_then(|found| found.into_sym()) else {
        return vec![site.address(pc)];
    };
    let inlined = symbol.inlined.iter().rev().map(|each| (&each.name, each.code_info.as_ref()));
    let mut frames = Vec::from_iter(inlined.chain([(&symbol.name, symbol.code_info.as_deref())]));
    // A compiler may split a function, and then inline the part into the rest.
    frames.dedup_by_key(|(function, _)| *function);
    let frames = frames.into_iter().map(|(function, code)| {
        let line = code.and_then(|code| {
            Some(format!("at {}:{}", Path::new(&code.file).file_name()?.display(), code.line?))
        });
        format!("{function} {}", line.unwrap_or_else(|| site.address(pc)))
    });
    frames.map(|frame| frame.replace(char::is_control, " ")).collect()
}

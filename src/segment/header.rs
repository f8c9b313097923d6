//! The file's first page: what it is, and its geometry.
//!
//! | Offset | Field |
//! |---|---|
//! | 0 | magic, 8 bytes, of which the last says how far the creator has got |
//! | 8 | format version, ranks and limit, size and count of each class, flags, size of a block: little-endian `u32` |
//! | 128 | how many ranks have attached or never will: a `u32`, and a futex |
//! | 256 | whether ranks have been told that they disagree about a collective: a `u64` |
//! | 384 | when the watchdog last looked, and for how long nothing had then moved and a rank had waited: milliseconds, as `u64` |
//! | 1024 | the names of [recorded](super::recorder) calls, as lines of text |
//!
//! The magic ends in `?` while the creator is at work, and in a newline when it has finished. `!`
//! means that the file did not fit, and is followed by the bytes needed and free, as `u64`.
//!
//! Ranks attach only to a file of the current version. Earlier ones can still be inspected: they have
//! the same layout, except that they have no cells or recorders, and version 1 has shorter notices.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::layout::{BLOCK_SIZES, CLASSES, Class, Layout, NOTICE_WORDS, SHORT_NOTICE_WORDS};
use crate::config::{FRAGMENT_SIZES, FREE_LIST_LIMITS, RANKS};

pub(super) const MAGIC: [u8; 8] = *b"shmfifo\n";
pub(super) const BEGUN: [u8; 8] = *b"shmfifo?";
const NO_SPACE: [u8; 8] = *b"shmfifo!";
/// The version of the files that this library creates.
pub(super) const VERSION: u32 = 3;
const OLDEST_VERSION: u32 = 1;
pub(super) const LEN: usize = MAGIC.len() + 4 * FIELDS;
const FIELDS: usize = 5 + 2 * CLASSES;
const KEPT: u8 = 1;
pub(super) const ATTACHED: usize = 128;

/// What the start of a file says that it is.
pub(super) enum Start {
    /// Nothing, so far.
    Blank,
    Begun,
    NoSpace {
        needed: u64,
        free: u64,
    },
    Finished {
        kept: bool,
    },
    Foreign,
}

pub(super) fn read_start(file: &File) -> io::Result<Start> {
    let (mut magic, mut rest) = ([0; 8], [0; LEN - 8]);
    // Two reads, because the magic vouches only for what was written before it.
    file.read_at(&mut magic, 0)?;
    file.read_at(&mut rest, 8)?;
    let word = |n: usize| u64::from_le_bytes(rest.as_chunks().0[n]);
    Ok(match magic {
        MAGIC => Start::Finished { kept: rest[4 * (FIELDS - 2)] & KEPT != 0 },
        BEGUN => Start::Begun,
        NO_SPACE => Start::NoSpace { needed: word(0), free: word(1) },
        // A read that races with the creator's first write may see only some of its bytes.
        _ if magic.iter().zip(BEGUN).all(|(&read, due)| read == 0 || read == due) => Start::Blank,
        _ => Start::Foreign,
    })
}

/// The format version of a finished file.
pub(super) fn read_version(file: &File) -> io::Result<u32> {
    let mut bytes = [0; 4];
    file.read_exact_at(&mut bytes, MAGIC.len() as u64).map(|()| u32::from_le_bytes(bytes))
}

/// Tells those who wait for the file that it did not fit.
pub(super) fn write_no_space(file: &File, needed: u64, free: u64) -> io::Result<()> {
    file.write_all_at([needed, free].map(u64::to_le_bytes).as_flattened(), 8)?;
    file.write_all_at(&NO_SPACE, 0)
}

/// The bytes that follow the magic.
pub(super) fn encode(layout: &Layout, kept: bool) -> Vec<u8> {
    let classes = layout.classes.iter().flat_map(|class| [class.size, class.count]);
    let fields = [VERSION, layout.ranks as u32, layout.limit as u32].into_iter().chain(classes);
    fields.chain([u32::from(kept), layout.block as u32]).flat_map(u32::to_le_bytes).collect()
}

/// Checks a header against the length of its file, or says what is wrong with it.
pub(super) fn decode(bytes: &[u8; LEN], file_len: u64) -> Result<Layout, String> {
    let (magic, fields) = bytes.split_at(MAGIC.len());
    if magic != MAGIC {
        return Err("it does not start with shmfifo's magic; check the path".into());
    }
    let field = |n: usize| u32::from_le_bytes(fields.as_chunks().0[n]);
    if !(OLDEST_VERSION..=VERSION).contains(&field(0)) {
        return Err(format!(
            "it has format version {} and this library reads versions {OLDEST_VERSION} to {VERSION}; \
             use one release of shmfifo for the whole job",
            field(0)
        ));
    }
    let classes =
        std::array::from_fn(|n| Class { size: field(3 + 2 * n), count: field(4 + 2 * n) });
    let notice_words = if field(0) == 1 { SHORT_NOTICE_WORDS } else { NOTICE_WORDS };
    let [ranks, limit, block] = [1, 2, FIELDS - 1].map(|n| field(n) as usize);
    let layout = Layout { ranks, limit, classes, notice_words, block };
    let fragments: u64 = classes.iter().map(|class| u64::from(class.count)).sum();
    let possible = RANKS.contains(&layout.ranks)
        && FREE_LIST_LIMITS.contains(&layout.limit)
        && classes.iter().all(|class| FRAGMENT_SIZES.contains(&(class.size as usize)))
        && classes.is_sorted_by_key(|class| class.size)
        && classes[CLASSES - 1].count > 0
        && if field(0) < 3 {
            block == 0
        } else {
            BLOCK_SIZES.contains(&block) && block.is_multiple_of(64)
        }
        && fragments <= layout.limit as u64;
    if !possible {
        return Err(format!("its geometry is impossible ({layout:?}); create it again"));
    }
    if layout.file_len() != file_len {
        let needed = layout.file_len();
        return Err(format!(
            "it has {file_len} bytes where its geometry needs {needed}; create it again"
        ));
    }
    Ok(layout)
}

//! The file's first page: what it is, and its geometry.
//!
//! | Offset | Field |
//! |---|---|
//! | 0 | magic, 8 bytes, written last |
//! | 8 | format version, ranks and limit, then size and count of each class: nine little-endian `u32` |
//! | 128 | how many ranks have attached: a `u32`, and a futex |

use super::layout::{CLASSES, Class, Layout};
use crate::config::Bounds;

pub(super) const MAGIC: [u8; 8] = *b"shmfifo\n";
const VERSION: u32 = 1;
pub(super) const LEN: usize = MAGIC.len() + 4 * FIELDS;
const FIELDS: usize = 3 + 2 * CLASSES;
pub(super) const ATTACHED: usize = 128;

/// The bytes that follow the magic.
pub(super) fn encode(layout: &Layout) -> Vec<u8> {
    let classes = layout.classes.iter().flat_map(|class| [class.size, class.count]);
    let fields = [VERSION, layout.ranks as u32, layout.limit as u32].into_iter().chain(classes);
    fields.flat_map(u32::to_le_bytes).collect()
}

/// Checks a header against the length of its file, or says what is wrong with it.
pub(super) fn decode(bytes: &[u8; LEN], file_len: u64) -> Result<Layout, String> {
    let (magic, fields) = bytes.split_at(MAGIC.len());
    if magic != MAGIC {
        return Err("it does not start with shmfifo's magic; check the path".into());
    }
    let field = |n: usize| u32::from_le_bytes(fields.as_chunks().0[n]);
    if field(0) != VERSION {
        return Err(format!(
            "it has format version {} and this library reads version {VERSION}; \
             use one release of shmfifo for the whole job",
            field(0)
        ));
    }
    let classes =
        std::array::from_fn(|n| Class { size: field(3 + 2 * n), count: field(4 + 2 * n) });
    let layout = Layout { ranks: field(1) as usize, limit: field(2) as usize, classes };
    let fragments: u64 = classes.iter().map(|class| u64::from(class.count)).sum();
    let possible = Bounds::RANKS.range.contains(&layout.ranks)
        && Bounds::FREE_LIST_LIMIT.range.contains(&layout.limit)
        && classes.iter().all(|class| Bounds::FRAGMENT_SIZE.range.contains(&(class.size as usize)))
        && classes.is_sorted_by_key(|class| class.size)
        && classes[CLASSES - 1].count > 0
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

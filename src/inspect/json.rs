//! Saving and loading snapshots.

use std::fmt::Write;

use serde::Deserialize;
use serde_json::error::Category;

use super::snapshot::{Snapshot, VERSION};
use crate::config::RANKS;
use crate::error::{Error, Result};
use crate::units::size;

const CURE: &str = "save one with `shmfifo inspect --json`";

/// All that the snapshots of every version have in common.
#[derive(Deserialize)]
#[serde(expecting = "a snapshot")]
struct Versioned {
    version: u32,
}

impl Snapshot {
    /// The most bytes that [`from_json`](Self::from_json) reads. A job of 1,024 ranks that have all
    /// sent to each other takes about half of this.
    pub const MOST_JSON: usize = 1 << 30;

    /// The snapshot as JSON, which is all printable ASCII whatever its strings hold.
    pub fn to_json(&self) -> String {
        let json = serde_json::to_string_pretty(self).expect("every key is a string");
        let mut ascii = String::with_capacity(json.len() + 1);
        for character in json.chars().chain(['\n']) {
            if character <= '~' {
                ascii.push(character);
                continue;
            }
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(ascii, "\\u{unit:04x}");
            }
        }
        ascii
    }

    /// Loads what [`to_json`](Self::to_json) wrote, in UTF-8 or any encoding that a byte-order mark
    /// names. Every rank that the result mentions is an index into its `ranks`.
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        let bad = |why: String| Error::BadSnapshot { why };
        if bytes.len() > Self::MOST_JSON {
            let most = size(Self::MOST_JSON as u64);
            return Err(bad(format!("it has more than {most}, the limit; {CURE}")));
        }
        // The decoder and the parser abort if memory runs out. Together they need less than this.
        let (len, needed) = (size(bytes.len() as u64), most_memory(bytes));
        std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(needed).map_err(|_| {
            bad(format!("its {len} are too much for the memory here; read it where there is more"))
        })?;
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let Versioned { version } = serde_json::from_str(&text).map_err(unreadable)?;
        if !(1..=VERSION).contains(&version) {
            let cure = if version > VERSION { "read it with a newer shmfifo" } else { CURE };
            let why =
                format!("it has version {version} and this reads versions 1 to {VERSION}; {cure}");
            return Err(bad(why));
        }
        let snapshot: Self = serde_json::from_str(&text).map_err(unreadable)?;
        snapshot.check_ranks().map_err(|why| bad(format!("{why}; {CURE}")))?;
        Ok(snapshot)
    }

    fn check_ranks(&self) -> Result<(), String> {
        let ranks = self.ranks.len();
        if !RANKS.contains(&ranks) {
            return Err(format!("it has {ranks} ranks, which no job has"));
        }
        if let Some((place, rank)) = self.ranks.iter().enumerate().find(|(n, r)| r.rank != *n) {
            return Err(format!("it has rank {} where rank {place} belongs", rank.rank));
        }
        match self.mentioned_ranks().find(|&rank| rank >= ranks) {
            Some(rank) => Err(format!("it mentions rank {rank} but has ranks 0 to {}", ranks - 1)),
            None => Ok(()),
        }
    }

    fn mentioned_ranks(&self) -> impl Iterator<Item = usize> {
        let layers = self.ranks.iter().filter_map(|rank| rank.messages.as_ref());
        let waits = || self.ranks.iter().filter_map(|rank| rank.wait.as_ref());
        let operations = waits().filter_map(|wait| wait.operation);
        (self.pairs.iter().flat_map(|pair| [pair.sender, pair.receiver]))
            .chain(layers.flat_map(|layer| &layer.groups).filter_map(|group| group.peer))
            .chain(waits().flat_map(|wait| &wait.awaited).copied())
            .chain(operations.flat_map(|blocked| blocked.peer.into_iter().chain([blocked.rank])))
            .chain(self.findings.iter().flat_map(|f| f.ranks.iter().chain(&f.affected)).copied())
    }
}

/// A bound on what loading takes: a decoded copy, its strings, and a vector that has just doubled,
/// with a number for each comma.
fn most_memory(json: &[u8]) -> usize {
    let commas = json.iter().filter(|&&byte| byte == b',').count();
    json.len().saturating_mul(2).saturating_add(commas.saturating_mul(2 * size_of::<usize>()))
}

fn unreadable(error: serde_json::Error) -> Error {
    let what = match error.classify() {
        Category::Eof => "it is empty or cut short",
        Category::Data => "it is JSON of another shape",
        Category::Syntax | Category::Io => "it is not JSON",
    };
    // The parser quotes its input, which may hold anything.
    let detail = error.to_string().replace(char::is_control, "\u{fffd}");
    Error::BadSnapshot { why: format!("{what} ({detail}); {CURE}") }
}

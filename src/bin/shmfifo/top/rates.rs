//! What moved between two snapshots.

use std::collections::HashMap;

use shmfifo::inspect::{Pair, Snapshot};

/// So many a second.
#[derive(Clone, Copy, Default)]
pub struct Rate {
    pub entries: u64,
    pub bytes: u64,
}

pub struct Rates {
    /// In the order of the later snapshot's pairs.
    pub pairs: Vec<Rate>,
    /// Bytes a second, by rank.
    pub sent: Vec<u64>,
    pub received: Vec<u64>,
}

impl Rates {
    /// `None` if the clock has not advanced.
    pub fn between(earlier: &Snapshot, later: &Snapshot) -> Option<Self> {
        let ms = later.taken_ms.checked_sub(earlier.taken_ms).filter(|&ms| ms > 0)?;
        let each_second = |now: u64, then| now.saturating_sub(then).saturating_mul(1000) / ms;
        let ends = |pair: &Pair| (pair.sender, pair.receiver);
        let before: HashMap<_, _> = earlier.pairs.iter().map(|pair| (ends(pair), pair)).collect();
        let idle = vec![0; later.ranks.len()];
        let mut rates = Self { pairs: Vec::new(), sent: idle.clone(), received: idle };
        for pair in &later.pairs {
            let (entries, bytes) = before.get(&ends(pair)).map_or((0, 0), |p| (p.entries, p.bytes));
            let bytes = each_second(pair.bytes, bytes);
            rates.pairs.push(Rate { entries: each_second(pair.entries, entries), bytes });
            rates.sent[pair.sender] = bytes.saturating_add(rates.sent[pair.sender]);
            rates.received[pair.receiver] = bytes.saturating_add(rates.received[pair.receiver]);
        }
        Some(rates)
    }
}

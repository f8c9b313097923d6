//! The numbers of a rank and of a pair: their names, their units, and which are heaviest.

use std::cmp::Reverse;

use shmfifo::inspect::{Pair, Rank, Snapshot, State};

use crate::text::{UNAVAILABLE, count, plain, size, time, total};

pub struct Measure<T> {
    /// Its name on its own.
    pub name: &'static str,
    /// Its name as a column, beside its neighbours.
    pub title: &'static str,
    pub unit: fn(u64) -> String,
    pub of: fn(&T) -> Option<u64>,
}

impl<T> Measure<T> {
    pub fn show(&self, item: &T) -> String {
        (self.of)(item).map_or(UNAVAILABLE.into(), self.unit)
    }
}

const fn measure<T>(
    name: &'static str,
    title: &'static str,
    unit: fn(u64) -> String,
    of: fn(&T) -> Option<u64>,
) -> Measure<T> {
    Measure { name, title, unit, of }
}

#[rustfmt::skip]
pub const MEMORY: &[Measure<Rank>] = &[
    measure("resident", "resident", size, |r| Some(r.process.as_ref()?.resident.now)),
    measure("most resident", "most", size, |r| Some(r.process.as_ref()?.resident.most)),
    measure("private", "private", size, |r| Some(r.process.as_ref()?.private)),
    measure("transport's heap", "transport", size, |r| Some(r.messages.as_ref()?.heap)),
];

#[rustfmt::skip]
pub const SENDING: &[Measure<Rank>] = &[
    measure("fragments in use", "fragments", count, |r| Some(r.fragments.now)),
    measure("most fragments", "most", count, |r| Some(r.fragments.most)),
    measure("pending sends", "pending", count, |r| Some(r.pending_sends.now)),
    measure("most pending sends", "most", count, |r| Some(r.pending_sends.most)),
    measure("send buffers", "buffers", size, |r| Some(r.send_buffers)),
    measure("time stalled", "stalled", time, |r| Some(r.stalled_ms)),
];

#[rustfmt::skip]
pub const RECEIVING: &[Measure<Rank>] = &[
    measure("unexpected messages", "unexpected", count, |r| Some(r.messages.as_ref()?.unexpected_messages)),
    measure("charged to the budget", "charged", size, |r| Some(r.messages.as_ref()?.unexpected.now)),
    measure("most charged", "most", size, |r| Some(r.messages.as_ref()?.unexpected.most)),
    measure("budget", "budget", size, |r| Some(r.messages.as_ref()?.budget)),
    measure("posted receives", "posted", count, |r| Some(r.messages.as_ref()?.posted_receives)),
    measure("receive buffers", "buffers", size, |r| Some(r.messages.as_ref()?.receive_buffers)),
];

#[rustfmt::skip]
pub const PAIR: &[Measure<Pair>] = &[
    measure("bytes sent", "sent", size, |p| Some(p.bytes)),
    measure("unread entries", "unread", count, |p| Some(p.unread_entries)),
    measure("fragments held", "fragments", count, |p| Some(p.fragments_held)),
    measure("pending sends", "pending", count, |p| Some(p.pending_sends)),
    measure("send buffers", "buffers", size, |p| Some(p.send_buffers.now)),
    measure("unexpected messages", "unexpected", count, |p| Some(p.messages.as_ref()?.unexpected_messages)),
    measure("charged to the budget", "charged", size, |p| Some(p.messages.as_ref()?.unexpected.now)),
    measure("posted receives", "posted", count, |p| Some(p.messages.as_ref()?.posted_receives)),
    measure("time stalled", "stalled", time, |p| Some(p.stalled_ms)),
];

pub fn state(rank: &Rank) -> String {
    match rank.state {
        State::Waiting if rank.wait.as_ref().is_some_and(|wait| wait.is_blocked) => {
            "blocked".into()
        }
        state => format!("{state:?}").to_lowercase(),
    }
}

pub fn name(rank: &Rank) -> String {
    rank.process.as_ref().map_or(UNAVAILABLE.into(), |process| plain(&process.name))
}

pub fn ends(pair: &Pair) -> String {
    format!("{} -> {}", pair.sender, pair.receiver)
}

/// About how many bytes are tied up between a pair. An entry counts as at least a slot.
pub fn queued(pair: &Pair) -> u64 {
    let entries = total([pair.unread_entries, pair.pending_sends]).saturating_mul(64);
    let unexpected = pair.messages.as_ref().map_or(0, |layer| layer.unexpected.now);
    total([entries, pair.send_buffers.now, unexpected])
}

/// Those held back, then by what is queued, then by what has been sent.
pub fn heaviest_pairs(snapshot: &Snapshot) -> Vec<&Pair> {
    let mut pairs: Vec<_> = snapshot.pairs.iter().collect();
    pairs.sort_by_key(|pair| Reverse((pair.is_held_back, queued(pair), pair.bytes)));
    pairs
}

/// Those at fault, then those that suffer, then by what is queued, then by memory.
pub fn heaviest_ranks(snapshot: &Snapshot) -> Vec<&Rank> {
    let mut blame = vec![0; snapshot.ranks.len()];
    for finding in &snapshot.findings {
        // A finding that names few ranks says more about each.
        let share = blame.len().saturating_sub(finding.ranks.len()) + 2;
        finding.ranks.iter().for_each(|&rank| blame[rank] = blame[rank].max(share));
        finding.affected.iter().for_each(|&rank| blame[rank] = blame[rank].max(1));
    }
    let mut ranks: Vec<_> = snapshot.ranks.iter().collect();
    ranks.sort_by_key(|rank| {
        let unexpected = rank.messages.as_ref().map_or(0, |layer| layer.unexpected.now);
        let private = rank.process.as_ref().map(|process| process.private >> 20);
        Reverse((blame[rank.rank], total([unexpected, rank.send_buffers]), private))
    });
    ranks
}

//! The real lock and hand-over between threads, around a rank that only counts what has happened.

use std::time::Duration;

use super::lock::Sharing;
use super::turns::{Shared, Sleep, Turns};
use crate::error::Error;
use crate::fragment::Endpoint;

struct Rank {
    endpoint: Endpoint,
    /// Which tags have arrived, or have been ended by a thread of this rank.
    ended: [bool; 4],
    /// The tags whose end must wake the followers.
    awaited: [bool; 4],
}

impl Sharing for Rank {
    const MAY_SHARE: bool = true;
}

impl Shared for Rank {
    type Changes = [bool; 4];

    fn changes(&self) -> [bool; 4] {
        self.ended
    }

    fn followed_ends(&self) -> u64 {
        (0..4).filter(|&tag| self.ended[tag] && self.awaited[tag]).count() as u64
    }

    fn wake_leader(&self) {
        self.endpoint.outbox.wake(self.endpoint.rank());
    }

    fn note_caller(&mut self) {}
}

impl Rank {
    fn poll(&mut self) -> usize {
        self.endpoint.poll(|_, got| self.ended[usize::from(got.tag)] = true).unwrap()
    }
}

/// An endpoint that threads share, with the calls that the message layer makes.
pub struct Threads(Turns<Rank, Rank>);

impl Threads {
    /// Takes over an endpoint.
    pub fn new(endpoint: Endpoint) -> Self {
        // SAFETY: no other thread can have it until it has been shared.
        let turns =
            unsafe { Turns::new(Rank { endpoint, ended: [false; 4], awaited: [false; 4] }) };
        turns.share();
        Self(turns)
    }

    /// Ends the wait for `tag` with no arrival, as a cancel does.
    pub fn end(&self, tag: usize) {
        self.0.with(|rank| rank.ended[tag] = true);
    }

    /// The same by the short way, or else by the usual one, as a small send is made.
    pub fn end_quickly(&self, tag: usize) {
        self.0.with(|_| ());
        if self.0.try_with(|rank| Some(std::mem::replace(&mut rank.ended[tag], true))).is_none() {
            self.end(tag);
        }
    }

    /// Reads what has arrived, without waiting.
    pub fn poll(&self) {
        self.0.with(Rank::poll);
    }

    /// Waits until `tag` has arrived or been ended. If it never wakes, loom reports a deadlock.
    pub fn wait(&self, tag: usize) {
        while !self.0.with(|rank| {
            rank.poll();
            rank.ended[tag]
        }) {
            self.rest(tag, false);
        }
    }

    /// The same for a thread that leaves all polling to others, and so is never the leader.
    pub fn follow(&self, tag: usize) {
        while !self.0.with(|rank| rank.ended[tag]) {
            self.rest(tag, true);
        }
    }

    /// No time passes in a model, so only a wake-up ends the sleep.
    fn rest(&self, tag: usize, only_follows: bool) {
        let prepare = |rank: &mut Rank, has_leader: bool| {
            if only_follows || has_leader {
                rank.awaited[tag] = only_follows;
                return Ok::<_, Error>((!rank.ended[tag]).then_some(Sleep::Follow(Duration::MAX)));
            }
            let alarm = rank.endpoint.arm(false);
            let has_news = rank.poll() > 0 || rank.ended[tag];
            Ok((!has_news).then_some(Sleep::Lead(|| alarm.wait(Duration::MAX, true))))
        };
        self.0.rest(prepare, |_| ()).unwrap();
    }
}

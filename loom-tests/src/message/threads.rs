//! The real hand-over between threads, around a rank that only counts what has happened.

#[path = "../../../src/message/waits/turns.rs"]
mod turns;

use std::time::Duration;

use self::turns::{Shared, Turns};
use crate::error::Error;
use crate::fragment::Endpoint;

struct Rank {
    endpoint: Endpoint,
    /// Which tags have arrived, or have been ended by a thread of this rank.
    ended: [bool; 4],
}

impl Shared for Rank {
    fn changes(&self) -> impl PartialEq + use<> {
        self.ended
    }

    fn wake_napper(&self) {
        self.endpoint.outbox.wake(self.endpoint.rank());
    }
}

impl Rank {
    fn poll(&mut self) -> usize {
        self.endpoint.poll(|_, got| self.ended[usize::from(got.tag)] = true).unwrap()
    }
}

/// An endpoint that threads share, with the calls that the message layer makes.
pub struct Threads(Turns<Rank>);

impl Threads {
    /// Takes over an endpoint.
    pub fn new(endpoint: Endpoint) -> Self {
        Self(Turns::new(Rank { endpoint, ended: [false; 4] }))
    }

    /// Ends the wait for `tag` with no arrival, as a cancel does.
    pub fn end(&self, tag: usize) {
        self.0.with(|rank| rank.ended[tag] = true);
    }

    /// Reads what has arrived, without waiting.
    pub fn poll(&self) {
        self.0.with(Rank::poll);
    }

    /// Waits until `tag` has arrived or been ended. If it never wakes, loom reports a deadlock.
    pub fn wait(&self, tag: usize) {
        loop {
            let look = |rank: &mut Rank, another_naps: bool| {
                (rank.ended[tag] || !another_naps).then_some(rank.ended[tag])
            };
            let prepare = |rank: &mut Rank| {
                let alarm = rank.endpoint.arm(false);
                let has_news = rank.poll() > 0 || rank.ended[tag];
                Ok::<_, Error>((!has_news).then_some(|| alarm.wait(Duration::MAX, true)))
            };
            match self.0.waiting(look) {
                Some(true) => return,
                Some(false) => self.0.nap(prepare).unwrap(),
                None => {}
            }
        }
    }
}

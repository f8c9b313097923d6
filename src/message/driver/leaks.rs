//! What a rank leaves behind when it closes.

use super::engine::Engine;
use super::maintain::MOST_POLLS;
use super::voice::{envelope, has_room_for_words};
use crate::error::{Named, warn};
use crate::message::address::{ANY, Key};
use crate::message::matching::ClaimId;
use crate::message::requests::Kind;
use crate::segment::tally::totals;
use crate::units::counted;

/// The messages, and the requests, that a warning spells out.
const MOST_SHOWN: usize = 3;

impl Engine {
    /// Counts the requests that are alive, for observers.
    pub fn count_leaks(&self) {
        let leaked = self.parts.requests.with_requests().count();
        self.parts.tallies.set_total(totals::LEAKED_REQUESTS, leaked as u64);
    }

    /// Warns of the messages that have come and not been received, and the requests that are alive.
    #[cold]
    pub fn warn_of_leaks(&mut self) {
        if !self.voice.warns_of_leaks() {
            return;
        }
        // What is still in the lanes counts too. Closing meets any error that matters again.
        self.net.look_everywhere();
        let _ = (0..MOST_POLLS).find(|_| !self.progress().is_ok_and(|moved| moved > 0));
        let parts = &self.parts;
        let arrived = parts.unexpected.queue().iter().map(|(_, entry)| entry.key);
        let claimed = parts.claims.iter_from(ClaimId::new(0)).map(|(_, claim)| claim.key);
        let messages = arrived.chain(claimed).map(|key| ("from", key));
        let requests = parts.requests.with_requests().map(|op| {
            (if op.kind() == Kind::Receive { "a receive from" } else { "a send to" }, op.key())
        });
        if !has_room_for_words() {
            return;
        }
        let leaks = [
            self.some_of(messages, "message", "never received"),
            self.some_of(requests, "request", "never finished"),
        ];
        let leaks = Vec::from_iter(leaks.into_iter().flatten());
        if !leaks.is_empty() {
            let (rank, leaks, setting) = (parts.rank, leaks.join(" and "), Named("leak_warning"));
            warn(format_args!(
                "rank {rank} closes with {leaks}. Set {setting} to off to hide this"
            ));
        }
    }

    /// Such as "2 messages never received (from rank 0 with tag 7)", where like ones are told once.
    fn some_of(
        &self,
        all: impl Iterator<Item = (&'static str, Key)>,
        noun: &str,
        fate: &str,
    ) -> Option<String> {
        let (mut count, mut kinds) = (0, Vec::new());
        // A barrier that has failed leaves messages of its own, and its caller has had an error.
        for leak in all.filter(|(_, key)| key.context() != ANY) {
            count += 1;
            kinds.extend(
                Some(leak).filter(|leak| kinds.len() <= MOST_SHOWN && !kinds.contains(leak)),
            );
        }
        let words = kinds.iter().enumerate().map(|(n, &(what, key))| match n {
            MOST_SHOWN => "and others".into(),
            _ => format!("{what} {} {}", envelope(key).peer_words(), self.voice.words_for(key)),
        });
        let words = Vec::from_iter(words).join("; ");
        (count > 0).then(|| format!("{} {fate} ({words})", counted(count, noun)))
    }
}

//! A receiver with parked senders: finding the messages that it wants among their sends.
//!
//! When a sender parks, we *ask* it about each posted pattern in turn, and then about each new
//! receive and probe. Each offer that comes is taken, declined or kept. See `backlog` for the
//! sender's side.

use super::offers::{Kept, Offer};
use crate::address::{ANY, Key};
use crate::error::Result;
use crate::fragment::RankSet;
use crate::message::wire::{Control, Lanes, Outgoing};

/// The most posted patterns looked at before other work has its turn.
const ASKS_AT_ONCE: usize = 256;
/// Parked senders are asked for an any-source receive once in this many that match without them.
const FAIRNESS: u64 = 64;
/// A probe's odds of asking halve for each this many replies to that sender that wait for room.
/// With a plain cap, the same few of a round of probes would fill it every time.
const QUEUED_PER_HALVING: usize = 16;

/// What one probe or claim looks for.
pub struct Question {
    pub pattern: Key,
    pub is_probe: bool,
    /// The count of lapses when every parked sender had been asked.
    pub asked_at: Option<u64>,
}

impl Question {
    pub fn new(pattern: Key, is_probe: bool) -> Self {
        Self { pattern, is_probe, asked_at: None }
    }
}

#[derive(Clone, Copy, Default)]
struct Sender {
    /// The age from which it has yet to be asked about the posted patterns.
    ask_from: Option<u64>,
    /// The last pattern that a probe asked it about.
    asked: Option<Key>,
    /// Whether it has been asked anything since it parked.
    is_wanted: bool,
}

pub struct Asking {
    parked: RankSet,
    senders: Box<[Sender]>,
    kept: Kept,
    /// How often the answer to a question may have been lost.
    lapses: u64,
    searches: u64,
}

/// The parked senders that `pattern` could match.
fn parked_for(parked: &RankSet, pattern: Key) -> &[usize] {
    let Some(rank) = pattern.source() else { return parked };
    parked.iter().find(|&&other| other == rank).map_or(&[], std::slice::from_ref)
}

impl Asking {
    pub(super) fn new(ranks: usize) -> Self {
        let (parked, senders) = (RankSet::new(ranks), vec![Sender::default(); ranks].into());
        Self { parked, senders, kept: Kept::new(), lapses: 0, searches: 0 }
    }

    #[inline(always)]
    pub fn parked(&self) -> &RankSet {
        &self.parked
    }

    /// Plans to ask a sender that has just parked about everything.
    pub(super) fn begin(&mut self, rank: usize, out: &mut Outgoing) {
        self.parked.insert(rank);
        self.lapses += 1;
        self.senders[rank] = Sender { ask_from: Some(0), ..Sender::default() };
        out.mark_busy(rank);
    }

    /// Forgets a sender that is no longer parked, and its offers.
    pub(super) fn end(&mut self, rank: usize) {
        self.parked.remove(rank);
        self.senders[rank].ask_from = None;
        self.kept.remove(rank, None);
    }

    /// Plans to ask about the youngest posted pattern, which has this `age`.
    pub fn ask_about(&mut self, pattern: Key, age: u64, out: &mut Outgoing) {
        for &rank in parked_for(&self.parked, pattern) {
            self.senders[rank].ask_from.get_or_insert(age);
            out.mark_busy(rank);
        }
    }

    /// The age of the first posted pattern that `rank` must still be asked about.
    pub fn due(&self, rank: usize) -> Option<u64> {
        self.senders[rank].ask_from
    }

    /// Whether some receive or probe has wanted a message from `rank` since it last parked.
    pub fn is_wanted(&self, rank: usize) -> bool {
        self.senders[rank].is_wanted
    }

    /// Asks about the next few of the `patterns` that are due, and counts them.
    pub fn write_queued(
        &mut self,
        lanes: &mut impl Lanes,
        rank: usize,
        patterns: impl Iterator<Item = (u64, Option<Key>)>,
    ) -> Result<usize> {
        let mut passed = 0;
        for (age, pattern) in patterns {
            self.senders[rank].ask_from = Some(age);
            let pattern = pattern.filter(|pattern| pattern.source().is_none_or(|own| own == rank));
            let ask = pattern.map(|pattern| Control::Ask { label: pattern.label, is_probe: false });
            self.senders[rank].is_wanted |= ask.is_some();
            if passed == ASKS_AT_ONCE
                || !ask.map_or(Ok(true), |ask| lanes.write_control(rank, ask))?
            {
                return Ok(passed);
            }
            passed += 1;
        }
        self.senders[rank].ask_from = None;
        Ok(passed)
    }

    /// Asks, unless the question stands. So probes that wait side by side do not ask in turn for ever.
    pub fn ask(&mut self, question: &mut Question, out: &mut Outgoing) {
        if question.asked_at != Some(self.lapses)
            && self.ask_once(question.pattern, question.is_probe, out)
        {
            question.asked_at = Some(self.lapses);
        }
    }

    /// Asks each parked sender, unless that was the last thing asked of it: offers of later sends
    /// come unasked. False if a sender's lane was too full for the question.
    fn ask_once(&mut self, pattern: Key, is_probe: bool, out: &mut Outgoing) -> bool {
        let mut has_asked_all = true;
        for &rank in parked_for(&self.parked, pattern) {
            let Sender { asked, is_wanted, .. } = &mut self.senders[rank];
            *is_wanted = true;
            if *asked != Some(pattern)
                && !out.has_more_than(rank, QUEUED_PER_HALVING * (1 + self.kept.draw()))
            {
                *asked = Some(pattern);
                out.reply(rank, Control::Ask { label: pattern.label, is_probe });
            }
            has_asked_all &= *asked == Some(pattern);
        }
        has_asked_all
    }

    /// Keeps an offer that no receive wants.
    pub fn keep(&mut self, offer: Offer, out: &mut Outgoing) {
        if let Some(other) = self.kept.keep(offer) {
            self.decline(other, false, out);
        }
    }

    /// With `again`, the sender offers its oldest send in the context, and then this one again.
    pub fn decline(&mut self, offer: Offer, again: bool, out: &mut Outgoing) {
        self.lapse(offer.key);
        out.reply(offer.key.rank(), Control::Decline { send: offer.remote.op, again });
    }

    /// Lets a probe ask again, as the answer to its last question may be gone.
    pub fn lapse(&mut self, lost: Key) {
        self.lapses += 1;
        self.senders[lost.rank()].asked.take_if(|pattern| pattern.matches(lost));
    }

    /// Drops the offer of a send, and says whether it was kept.
    pub fn forget(&mut self, rank: usize, send: u32) -> bool {
        self.kept.remove(rank, Some(send))
    }

    /// The oldest kept offer that `pattern` may take. With `has_other`, a message here matches too.
    pub fn find(&mut self, pattern: Key, has_other: bool, out: &mut Outgoing) -> Option<Offer> {
        // The older send that an offer was behind may have gone since, so its sender must say again.
        while pattern.tag() == ANY
            && let Some(offer) = self.kept.take_useless(pattern)
        {
            self.decline(offer, true, out);
        }
        let found = self.kept.find(pattern);
        if pattern.peer == ANY && (has_other || found.is_some()) {
            self.searches += 1;
            if self.searches.is_multiple_of(FAIRNESS) {
                self.ask_once(pattern, false, out);
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::ANY_TAG;
    use crate::message::wire::{Remote, Tape};

    fn with_parked_sender() -> (Asking, Outgoing) {
        let (mut asking, mut out) = (Asking::new(3), Outgoing::new(3));
        asking.begin(1, &mut out);
        (asking, out)
    }

    #[test]
    fn a_sender_is_asked_about_the_patterns_that_could_match_its_sends() {
        let ((mut asking, _), mut tape) = (with_parked_sender(), Tape::default());
        let patterns =
            [Some(Key::new(0, 5, 1)), None, Some(Key::new(0, 6, 2)), Some(Key::new(0, 7, ANY))];
        asking.write_queued(&mut tape, 1, (0..).zip(patterns)).unwrap();
        let asked = tape.controls();
        assert!(matches!(asked[..], [Control::Ask { label: a, .. }, Control::Ask { label: b, .. }]
            if (a >> 32, b >> 32) == (5, 7)));
        assert_eq!(asking.due(1), None);
    }

    #[test]
    fn a_search_for_any_tag_declines_an_offer_that_is_behind_another_send() {
        let ((mut asking, mut out), key) = (with_parked_sender(), Key::new(0, 5, 1));
        asking.keep(Offer::of(key, Remote::new(9, 0)), &mut out);
        assert!(asking.find(key, false, &mut out).is_some());
        assert!(asking.find(key.with_wildcards(ANY_TAG), false, &mut out).is_none());
        assert_eq!(out.take(1), [Control::Decline { send: 9, again: true }]);
        assert!(asking.find(key, false, &mut out).is_none());
    }

    impl Offer {
        fn of(key: Key, remote: Remote) -> Self {
            Self { key, len: 0, remote, traits: Default::default(), age: 0 }
        }
    }
}

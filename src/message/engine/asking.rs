//! A receiver with parked senders: finding the messages that it wants among their sends.
//!
//! When a sender parks, we *ask* it about each posted receive in turn, and then about each new
//! one. An offer goes to the oldest receive that matches it. One that matches none gets a *seat*,
//! where a probe or a later receive finds it. A seated offer is younger than every unexpected
//! message from its sender, and matches no posted receive. See `parking` for the sender's side.

use super::receiving::Found;
use super::sending::write_control;
use super::slab::NONE;
use super::unexpected::{Claim, Unexpected};
use super::wire::{self, Control, Remote};
use super::{Outbox, State};
use crate::error::Result;
use crate::message::address::{ANY, Key, Status};

/// The most offers kept unanswered, from all senders.
pub(super) const SEATS: usize = 32;
/// The most posted receives asked about before other work has its turn.
const ASKS_AT_ONCE: usize = 256;
/// Parked senders are asked for an any-source receive once in this many that match without them.
const FAIRNESS: u64 = 64;
/// A probe's odds of asking halve for each this many replies to that sender that wait for room.
/// With a plain cap, the same few of a round of probes would fill it every time.
const QUEUED_PER_HALVING: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub(super) key: Key,
    pub(super) len: u64,
    pub(super) remote: Remote,
    pub(super) first_in_context: bool,
}

impl Offer {
    /// Whether no older parked send could match `pattern`, which matches this one.
    fn is_oldest_for(&self, pattern: Key) -> bool {
        pattern.tag != ANY || self.first_in_context
    }
}

/// What one probe looks for.
pub(super) struct Question {
    pub(super) pattern: Key,
    /// The count of lapses when every parked sender had been asked.
    asked_at: Option<u64>,
}

impl Question {
    pub(super) fn new(pattern: Key) -> Self {
        Self { pattern, asked_at: None }
    }
}

pub(super) struct Seats {
    /// Each with the age that an unexpected message would have had.
    offers: [Option<(Offer, u64)>; SEATS],
    random: u64,
    searches: u64,
    /// How often the answer to a question may have been lost.
    pub(super) lapses: u64,
}

impl Seats {
    pub(super) fn new() -> Self {
        Self { offers: [None; SEATS], random: 0x9e37_79b9_7f4a_7c15, searches: 0, lapses: 0 }
    }

    /// A number below [`SEATS`], which is `n` with odds of one in 2ⁿ⁺¹.
    fn draw(&mut self) -> usize {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        (self.random.trailing_zeros() as usize).min(SEATS - 1)
    }

    /// Seats an offer, and returns the one that had to leave.
    ///
    /// Seat `n` is chosen with odds of one in 2ⁿ⁺¹. So however many patterns a program probes in
    /// turn, some offers stay until their probe comes round, and the newest always gets a seat.
    fn seat(&mut self, offer: Offer, age: u64) -> Option<Offer> {
        let victim = self.draw();
        let seat = self.offers.iter().rposition(Option::is_none).unwrap_or(victim);
        self.offers[seat].replace((offer, age)).map(|(offer, _)| offer)
    }

    pub(super) fn status(&self, seat: usize) -> Status {
        let (offer, _) = self.offers[seat].expect("a search found it");
        offer.key.status(offer.len)
    }

    pub(super) fn remove(&mut self, rank: usize, send: u32) -> bool {
        let is_it =
            |(offer, _): &mut (Offer, u64)| offer.key.rank() == rank && offer.remote.op == send;
        self.offers.iter_mut().any(|seat| seat.take_if(is_it).is_some())
    }

    pub(super) fn clear(&mut self, rank: usize) {
        for seat in &mut self.offers {
            seat.take_if(|(offer, _)| offer.key.rank() == rank);
        }
    }
}

impl State {
    pub(super) fn on_offer(&mut self, offer: Offer) {
        let rank = offer.key.rank();
        if self.peers[rank].need.is_none() {
            // Our `Resume` crossed it.
            return;
        }
        match self.posted.first_matching(offer.key) {
            Some(entry) if offer.is_oldest_for(self.posted[entry].key) => {
                let id = self.match_posted(entry, offer.key, offer.len);
                self.accept(offer);
                self.begin_rendezvous(id, offer.remote);
            }
            // The oldest receive that matches must get an older send first.
            Some(_) => self.decline(offer, true),
            None => {
                if let Some(unseated) = self.seats.seat(offer, self.unexpected.take_age()) {
                    self.decline(unseated, false);
                }
            }
        }
    }

    fn accept(&mut self, offer: Offer) {
        self.reply(offer.key.rank(), Control::Take { send: offer.remote.op });
        self.resume_with(offer.key.rank(), 0);
    }

    fn decline(&mut self, offer: Offer, again: bool) {
        self.forget_asked(offer.key);
        self.reply(offer.key.rank(), Control::Decline { send: offer.remote.op, again });
    }

    /// Lets a probe ask again, as the answer to its last question may be gone.
    pub(super) fn forget_asked(&mut self, lost: Key) {
        self.seats.lapses += 1;
        self.peers[lost.rank()].asked.take_if(|pattern| pattern.matches(lost));
    }

    pub(super) fn take_seat(&mut self, seat: usize) -> Claim {
        let (offer, _) = self.seats.offers[seat].take().expect("a search found it");
        self.accept(offer);
        Claim { key: offer.key, message: Unexpected::remote(offer.len, offer.remote) }
    }

    /// The older of the `unexpected` match and the seated offers that `pattern` may take.
    pub(super) fn find_among_offers(
        &mut self,
        pattern: Key,
        unexpected: Option<u32>,
    ) -> Option<Found> {
        let mut best = unexpected.map(|id| (self.unexpected[id].age, Found::Unexpected(id)));
        for (seat, seated) in self.seats.offers.iter().enumerate() {
            if let Some((offer, age)) = seated
                && pattern.matches(offer.key)
                && offer.is_oldest_for(pattern)
                && best.is_none_or(|(oldest, _)| *age < oldest)
            {
                best = Some((*age, Found::Seat(seat)));
            }
        }
        if pattern.tag == ANY {
            self.renew_offers(pattern);
        }
        if best.is_some() && pattern.peer == ANY {
            self.seats.searches += 1;
            if self.seats.searches.is_multiple_of(FAIRNESS) {
                self.ask_once(pattern);
            }
        }
        best.map(|(_, found)| found)
    }

    /// Asks again of senders whose seated offers all seem to be behind an older send in the
    /// pattern's context. That one may have gone since, and they would never be served.
    fn renew_offers(&mut self, pattern: Key) {
        for seat in 0..SEATS {
            let Some((offer, _)) = self.seats.offers[seat] else { continue };
            let own = Key { peer: offer.key.peer, ..pattern };
            let is_first = |(o, _): &(Offer, u64)| o.first_in_context && own.matches(o.key);
            if pattern.matches(offer.key) && !self.seats.offers.iter().flatten().any(is_first) {
                self.seats.offers[seat] = None;
                self.decline(offer, true);
            }
        }
    }

    /// Calls `visit` for each parked sender that `pattern` could match.
    fn for_parked(&mut self, pattern: Key, mut visit: impl FnMut(&mut Self, usize)) {
        if pattern.peer != ANY {
            if self.peers[pattern.rank()].need.is_some() {
                visit(self, pattern.rank());
            }
            return;
        }
        for at in 0..self.parked_here.len() {
            visit(self, self.parked_here[at]);
        }
    }

    /// Asks for a probe, unless that was the last thing asked: offers of later sends come unasked.
    ///
    /// False if a sender's lane was too full for the question.
    pub(super) fn ask_once(&mut self, pattern: Key) -> bool {
        let mut has_asked_all = true;
        self.for_parked(pattern, |state, rank| {
            let peer = &mut state.peers[rank];
            if peer.asked != Some(pattern)
                && let most = QUEUED_PER_HALVING * (1 + state.seats.draw())
                && state.replies.iter(peer.replies).nth(most).is_none()
            {
                peer.asked = Some(pattern);
                state.reply(rank, Control::Ask { label: wire::label(pattern) });
            }
            has_asked_all &= state.peers[rank].asked == Some(pattern);
        });
        has_asked_all
    }

    /// Asks, unless the question stands. So probes that wait side by side do not ask in turn for ever.
    pub(super) fn ask(&mut self, question: &mut Question) {
        if question.asked_at != Some(self.seats.lapses) && self.ask_once(question.pattern) {
            question.asked_at = Some(self.seats.lapses);
        }
    }

    /// Plans to ask about a receive that has just been posted.
    pub(super) fn ask_about(&mut self, entry: u32) {
        self.for_parked(self.posted[entry].key, |state, rank| {
            if state.peers[rank].ask_next == NONE {
                state.ask_from(rank, entry);
            }
        });
    }

    /// Plans to ask a sender that has just parked about everything.
    pub(super) fn ask_about_all(&mut self, rank: usize) {
        self.seats.lapses += 1;
        self.peers[rank].asked = None;
        if let Some(oldest) = self.posted.oldest() {
            self.ask_from(rank, oldest);
        }
    }

    fn ask_from(&mut self, rank: usize, entry: u32) {
        self.peers[rank].ask_next = entry;
        self.asking.insert(rank);
        self.mark_busy(rank);
    }

    /// Steps past a receive that is leaving the posted queue.
    #[cold]
    pub(super) fn skip_asking_about(&mut self, entry: u32) {
        for &rank in self.asking.iter() {
            if self.peers[rank].ask_next == entry {
                self.peers[rank].ask_next = self.posted.next(entry);
            }
        }
    }

    /// Asks about the next few posted receives, and counts them.
    pub(super) fn pump_asks(&mut self, outbox: &mut Outbox, rank: usize) -> Result<usize> {
        let (peer, mut last, mut passed) = (&mut self.peers[rank], None, 0);
        while peer.ask_next != NONE && passed < ASKS_AT_ONCE {
            let pattern = self.posted[peer.ask_next].key;
            let label = wire::label(pattern);
            if (pattern.peer == ANY || pattern.rank() == rank) && last != Some(label) {
                if !write_control(outbox, rank, Control::Ask { label })? {
                    break;
                }
                last = Some(label);
            }
            peer.ask_next = self.posted.next(peer.ask_next);
            passed += 1;
        }
        if peer.ask_next == NONE {
            self.asking.remove(rank);
        }
        Ok(passed)
    }
}

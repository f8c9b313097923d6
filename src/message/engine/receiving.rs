//! Matching a new receive or probe against the messages that are here, and posting it if none does.

use super::arrivals::Target;
use super::asking::Question;
use super::op::{Kind, Outcome, Stage};
use super::slab::NONE;
use super::unexpected::{Body, Claim, Unexpected};
use super::{Engine, Started, State};
use crate::copy::copy;
use crate::error::Result;
use crate::message::address::{ANY, Key, Status};
use crate::message::buffer::Held;

/// A longer message is likely to come in chunks, which a ticket cannot take.
const MOST_TICKETED: usize = 8192;
/// More unexpected messages than this are worth describing to observers.
const LONG_QUEUE: usize = 8;

/// Where a match was found.
#[derive(Clone, Copy)]
pub(super) enum Found {
    Unexpected(u32),
    Seat(usize),
}

impl Engine {
    #[inline(always)]
    pub(in crate::message) fn start_recv(
        &mut self,
        pattern: Key,
        buffer: Held,
        scope: u32,
    ) -> Result<Started> {
        let state = &mut self.state;
        if buffer.len() <= MOST_TICKETED
            && state.express.has_room()
            && state.posted.is_empty()
            && state.unexpected.is_empty()
            && state.parked_here.is_empty()
        {
            return Ok(Started::Pending(state.post_ticket(pattern, buffer, scope)));
        }
        self.search_or_post(pattern, buffer, scope)
    }

    #[inline(never)]
    fn search_or_post(&mut self, pattern: Key, buffer: Held, scope: u32) -> Result<Started> {
        self.state.post_tickets()?;
        // A slow consumer finds each message here, and so never waits or keeps house.
        if self.state.unexpected.len() > LONG_QUEUE && self.net.bulletin.is_due() {
            self.post_notice(&NONE, false);
        }
        let state = &mut self.state;
        state.reserve_receive()?;
        let started = if let Some(found) = state.find(pattern) {
            let filling = matches!(found, Found::Unexpected(id) if state.is_filling(id));
            let claim = state.claim(found);
            state.receive(claim, filling, buffer, scope)
        } else {
            let id = state.post(pattern, buffer, scope);
            state.ask_about(state.ops[id].entry);
            Started::Pending(id)
        };
        self.send_replies();
        Ok(started)
    }

    /// It cannot fail, as `claim` set aside the room.
    pub(in crate::message) fn recv_claimed(
        &mut self,
        claim: Claim,
        buffer: Held,
        scope: u32,
    ) -> Started {
        self.state.ops.redeem();
        self.state.transfers.redeem();
        self.state.replies.redeem();
        let started = self.state.receive(claim, false, buffer, scope);
        self.send_replies();
        started
    }

    /// The message that a receive with this pattern would get, if it is known yet.
    pub(super) fn probe(&mut self, question: &mut Question) -> Result<Option<Status>> {
        Ok(self.look_for(question)?.map(|found| match found {
            Found::Unexpected(id) => {
                let entry = &self.state.unexpected[id];
                entry.key.status(entry.value.len)
            }
            Found::Seat(seat) => self.state.seats.status(seat),
        }))
    }

    /// Like `probe`, and takes the message out of matching once it is whole.
    pub(super) fn claim(&mut self, question: &mut Question) -> Result<Option<Claim>> {
        let claim = match self.look_for(question)? {
            Some(Found::Unexpected(id)) if self.state.is_filling(id) => None,
            Some(found) => {
                self.state.reserve_receive()?;
                self.state.ops.promise();
                self.state.transfers.promise();
                self.state.replies.promise();
                Some(self.state.claim(found))
            }
            None => None,
        };
        self.send_replies();
        Ok(claim)
    }

    fn look_for(&mut self, question: &mut Question) -> Result<Option<Found>> {
        self.state.reserving(State::reserve_replies)?;
        let found = self.state.find(question.pattern);
        if found.is_none() {
            self.state.ask(question);
        }
        Ok(found)
    }
}

impl State {
    pub(super) fn reserve_receive(&mut self) -> Result<()> {
        self.reserving(|state| {
            state.reserve_replies()?;
            state.ops.reserve(1)?;
            state.posted.reserve()
        })
    }

    #[inline(always)]
    pub(super) fn post(&mut self, pattern: Key, buffer: Held, scope: u32) -> u32 {
        let id = self.add_op(pattern, buffer, Kind::Receive, scope);
        self.ops[id].entry = self.posted.push(pattern, id);
        id
    }

    #[inline(always)]
    pub(super) fn unpost(&mut self, entry: u32) -> u32 {
        if !self.asking.is_empty() {
            self.skip_asking_about(entry);
        }
        self.posted.remove(entry).value
    }

    /// Gives a posted receive its message's key and length.
    #[inline(always)]
    pub(super) fn match_posted(&mut self, entry: u32, key: Key, len: u64) -> u32 {
        let id = self.unpost(entry);
        let op = &mut self.ops[id];
        let (pattern, room) = (std::mem::replace(&mut op.key, key), op.buffer.len());
        op.len = len;
        if pattern.peer == ANY {
            self.count_out(pattern, Kind::Receive, room);
            self.count_in(key, Kind::Receive, room);
        }
        id
    }

    /// The oldest message here that `pattern` matches.
    fn find(&mut self, pattern: Key) -> Option<Found> {
        let unexpected = self.unexpected.first_matched_by(pattern);
        if self.parked_here.is_empty() {
            return unexpected.map(Found::Unexpected);
        }
        self.find_among_offers(pattern, unexpected)
    }

    fn is_filling(&self, id: u32) -> bool {
        let filling = self.peers[self.unexpected[id].key.rank()].filling;
        filling == Some(Target::Unexpected(id))
    }

    fn claim(&mut self, found: Found) -> Claim {
        match found {
            Found::Unexpected(id) => self.unstore(id),
            Found::Seat(seat) => self.take_seat(seat),
        }
    }

    fn receive(&mut self, claim: Claim, filling: bool, mut buffer: Held, scope: u32) -> Started {
        let Claim { key, message: Unexpected { len, body } } = claim;
        let bytes = match &body {
            Body::Small(bytes) => &bytes[..len as usize],
            Body::Heap(bytes) => bytes,
            Body::Remote(_) => &[],
        };
        let fits = bytes.len().min(buffer.len());
        copy(buffer.part_mut(0, fits), &bytes[..fits]);
        let started = if filling || matches!(body, Body::Remote(_)) {
            let id = self.add_op(key, buffer, Kind::Receive, scope);
            let op = &mut self.ops[id];
            (op.len, op.at, op.stage) = (len, bytes.len(), Stage::Filling);
            match body {
                Body::Remote(remote) => self.begin_rendezvous(id, remote),
                _ => self.peers[key.rank()].filling = Some(Target::Receive(id)),
            }
            self.started(id)
        } else {
            Started::Done(Outcome::moved(key, len))
        };
        drop(body);
        if self.unexpected.is_empty() {
            self.unexpected_drained();
        }
        started
    }
}

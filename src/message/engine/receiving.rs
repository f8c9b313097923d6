//! Matching: arrivals against posted receives, and new receives against unexpected messages.

use super::asking::Question;
use super::ledger::ENVELOPE;
use super::op::{End, Kind, Outcome, Stage};
use super::slab::NONE;
use super::wire::{self, Control, Remote};
use super::{Engine, Started, State, garbled};
use crate::copy::copy;
use crate::error::{Error, Result};
use crate::fragment::{Delivery, Flow};
use crate::message::address::{ANY, Key, Status};
use crate::message::buffer::Held;
use crate::segment::tally::{pair, totals};

/// A payload this small is kept in its queue entry.
const SMALL: usize = 23;
/// A longer message is likely to come in chunks, which a ticket cannot take.
const MOST_TICKETED: usize = 8192;
/// More unexpected messages than this are worth describing to observers.
const LONG_QUEUE: usize = 8;

enum Body {
    Small([u8; SMALL]),
    /// It may still be filling.
    Heap(Vec<u8>),
    Remote(Remote),
}

/// A message that no receive has matched.
pub(super) struct Unexpected {
    pub(super) len: u64,
    body: Body,
}

impl Unexpected {
    pub(super) fn remote(len: u64, remote: Remote) -> Self {
        Self { len, body: Body::Remote(remote) }
    }

    fn charge(&self) -> u64 {
        ENVELOPE + if let Body::Remote(_) = self.body { 0 } else { self.len }
    }

    fn heap_bytes(&self) -> usize {
        if let Body::Heap(bytes) = &self.body { bytes.capacity() } else { 0 }
    }
}

/// A message that has left the queues, for one receive alone.
pub struct Claim {
    pub(super) key: Key,
    pub(super) message: Unexpected,
}

impl Claim {
    pub(in crate::message) fn status(&self) -> Status {
        self.key.status(self.message.len)
    }
}

/// Where the rest of a sender's eager message goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Receive(u32),
    Unexpected(u32),
}

/// Where a match was found.
#[derive(Clone, Copy)]
pub(super) enum Found {
    Unexpected(u32),
    Seat(usize),
}

impl Engine {
    /// The short way to receive a message of one slot, when nothing else is going on.
    #[inline(always)]
    pub(in crate::message) fn recv_small(
        &mut self,
        pattern: Key,
        buffer: &mut [u8],
    ) -> Option<Status> {
        let state = &mut self.state;
        if buffer.len() > 48 || !state.is_idle() {
            return None;
        }
        self.net.catch(
            #[inline(always)]
            |_, got| state.take_directly(pattern, buffer, got),
        )
    }

    /// The same for a message of one entry, which may be there already.
    #[inline(always)]
    pub(in crate::message) fn recv_medium(
        &mut self,
        pattern: Key,
        buffer: &mut [u8],
    ) -> Option<Status> {
        let state = &mut self.state;
        let mut status = None;
        if state.is_idle() {
            self.net.skim(
                pattern.source(),
                #[inline(always)]
                |got| {
                    status = state.take_directly(pattern, buffer, got);
                    if status.is_some() { Flow::Stop } else { Flow::Refuse }
                },
            );
        }
        status
    }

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
    #[inline(always)]
    fn is_idle(&self) -> bool {
        let is_quiet = self.busy.is_empty() && self.parked_here.is_empty() && !self.ledger.is_tight;
        is_quiet && self.express.is_empty() && self.ops.len() == 0 && self.unexpected.is_empty()
    }

    /// Receives a delivery with no operation, if it is a whole message that matches and fits.
    #[inline(always)]
    fn take_directly(
        &mut self,
        pattern: Key,
        buffer: &mut [u8],
        got: Delivery<'_>,
    ) -> Option<Status> {
        let ([label], payload) = wire::split(got.bytes).filter(|_| got.tag == wire::EAGER)?;
        let key = wire::key(label, got.source);
        copy(buffer.get_mut(..payload.len()).filter(|_| pattern.matches(key))?, payload);
        self.peers[got.source].grant(ENVELOPE + payload.len() as u64);
        Some(key.status(payload.len() as u64))
    }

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

    /// A whole eager message has arrived.
    #[inline(always)]
    pub(super) fn on_eager(&mut self, key: Key, payload: &[u8]) -> Result<()> {
        let len = payload.len() as u64;
        let Some(entry) = self.posted.first_matching(key) else {
            return self.store_eager(key, len, payload).map(drop);
        };
        let id = self.match_posted(entry, key, len);
        let op = &mut self.ops[id];
        let fits = op.wanted();
        copy(op.buffer.part_mut(0, fits), &payload[..fits]);
        self.finish(id, End::Moved);
        self.refund(key.rank(), ENVELOPE + len);
        Ok(())
    }

    pub(super) fn on_head(&mut self, key: Key, len: u64, start: &[u8]) -> Result<()> {
        let rank = key.rank();
        let possible = len <= self.ledger.possible_credit() && self.peers[rank].filling.is_none();
        if !possible || start.len() as u64 > len {
            return Err(garbled(rank));
        }
        if start.len() as u64 == len {
            return self.on_eager(key, start);
        }
        let Some(entry) = self.posted.first_matching(key) else {
            self.peers[rank].filling = Some(Target::Unexpected(self.store_eager(key, len, start)?));
            return Ok(());
        };
        let id = self.match_posted(entry, key, len);
        self.ops[id].stage = Stage::Filling;
        self.peers[rank].filling = Some(Target::Receive(id));
        self.refund(rank, ENVELOPE + len);
        self.on_more(rank, start)
    }

    pub(super) fn on_more(&mut self, rank: usize, chunk: &[u8]) -> Result<()> {
        let fits = |have: usize, len: u64| (have + chunk.len()) as u64 <= len;
        match self.peers[rank].filling {
            Some(Target::Receive(id)) if fits(self.ops[id].at, self.ops[id].len) => {
                let op = &mut self.ops[id];
                if let Some(room) = op.buffer.len().checked_sub(op.at) {
                    let chunk = &chunk[..chunk.len().min(room)];
                    copy(op.buffer.part_mut(op.at, chunk.len()), chunk);
                }
                op.at += chunk.len();
                if op.at as u64 == op.len {
                    self.peers[rank].filling = None;
                    self.finish(id, End::Moved);
                }
            }
            Some(Target::Unexpected(id)) => match &mut self.unexpected[id].value {
                Unexpected { len, body: Body::Heap(bytes) } if fits(bytes.len(), *len) => {
                    bytes.extend_from_slice(chunk);
                    if bytes.len() as u64 == *len {
                        self.peers[rank].filling = None;
                    }
                }
                _ => return Err(garbled(rank)),
            },
            _ => return Err(garbled(rank)),
        }
        Ok(())
    }

    pub(super) fn on_announce(&mut self, key: Key, len: u64, remote: Remote) -> Result<()> {
        if let Some(entry) = self.posted.first_matching(key) {
            let id = self.match_posted(entry, key, len);
            self.refund(key.rank(), ENVELOPE);
            self.begin_rendezvous(id, remote);
        } else {
            self.reserving(|state| state.unexpected.reserve())?;
            self.store(key, Unexpected::remote(len, remote));
        }
        Ok(())
    }

    /// Copies an eager message, or its start, out of the lane.
    #[inline(never)]
    fn store_eager(&mut self, key: Key, len: u64, start: &[u8]) -> Result<u32> {
        let body = self.reserving(|state| {
            state.unexpected.reserve()?;
            if len <= SMALL as u64 && start.len() as u64 == len {
                let mut bytes = [0; SMALL];
                copy(&mut bytes[..start.len()], start);
                return Ok(Body::Small(bytes));
            }
            let mut bytes = Vec::new();
            let no_memory = |_| Error::OutOfMemory { what: "an unexpected message" };
            bytes.try_reserve_exact(len as usize).map_err(no_memory)?;
            bytes.extend_from_slice(start);
            Ok(Body::Heap(bytes))
        })?;
        Ok(self.store(key, Unexpected { len, body }))
    }

    fn store(&mut self, key: Key, message: Unexpected) -> u32 {
        self.ledger.hold(&mut self.peers[key.rank()].account, message.charge());
        self.payload_bytes.add(message.heap_bytes());
        self.peers[key.rank()].tally.enter(pair::UNEXPECTED, 1, message.charge());
        self.totals.raise(totals::MOST_UNEXPECTED, self.ledger.held);
        self.totals.set(totals::PAYLOAD_BYTES, self.payload_bytes.now as u64);
        let id = self.unexpected.push(key, message);
        self.count_growth(id);
        id
    }

    pub(super) fn unstore(&mut self, id: u32) -> Claim {
        let entry = self.unexpected.remove(id);
        let (key, message) = (entry.key, entry.value);
        self.ledger.unhold(&mut self.peers[key.rank()].account, message.charge());
        self.payload_bytes.now -= message.heap_bytes();
        self.peers[key.rank()].tally.leave(pair::UNEXPECTED, 1, message.charge());
        self.totals.set(totals::PAYLOAD_BYTES, self.payload_bytes.now as u64);
        self.refund(key.rank(), message.charge());
        Claim { key, message }
    }

    /// The sender wants an announcement or an offer back. If it has matched, that is the answer.
    pub(super) fn on_cancel(&mut self, key: Key, send: u32) {
        let is_it = |message: &Unexpected| matches!(message.body, Body::Remote(r) if r.op == send);
        let found = self.seats.remove(key.rank(), send)
            || self.unexpected.find(key, is_it).map(|id| self.unstore(id)).is_some();
        if found {
            self.forget_asked(key);
            self.reply(key.rank(), Control::Cancelled { send });
        }
    }
}

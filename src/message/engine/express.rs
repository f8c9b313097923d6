//! A short way for the commonest nonblocking receives: small ones that match in the order posted.
//!
//! While nothing else is posted, unexpected or parked, a receive takes a *ticket* in a ring rather
//! than an operation and a queue entry. A whole eager message that matches the oldest ticket fills
//! it. Anything else first turns the waiting tickets into ordinary posted receives, so the rest of
//! the engine never sees one.

use super::ledger::ENVELOPE;
use super::op::{End, Outcome};
use super::slab::MOST;
use super::{Engine, State, wire};
use crate::copy::copy;
use crate::error::Result;
use crate::fragment::{Delivery, Flow};
use crate::message::address::Key;
use crate::message::buffer::Held;
use crate::segment::Member;
use crate::segment::tally::Tickets;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Free,
    Waiting { scope: u32 },
    Filled { len: u32 },
    Cancelled,
    Became { op: u32 },
}

pub(super) struct Ticket {
    buffer: Held,
    /// The pattern, and then the message's key.
    label: u64,
    peer: u32,
    state: Use,
}

impl Ticket {
    #[inline(always)]
    fn key(&self) -> Key {
        wire::key(self.label, self.peer as usize)
    }

    #[inline(always)]
    pub(super) fn is_done(&self) -> bool {
        matches!(self.state, Use::Filled { .. } | Use::Cancelled)
    }
}

pub(super) struct Express {
    tickets: [Ticket; 256],
    /// All that wait are from `oldest` up to `next`.
    oldest: u8,
    next: u8,
    shown: Tickets,
}

/// Whether a request's number is a ticket's, not an operation's.
#[inline(always)]
pub(super) fn is_ticket(id: u32) -> bool {
    id >> 8 == (MOST >> 8) as u32
}

impl Express {
    pub(super) fn new(member: &Member) -> Self {
        let free = |_| Ticket { buffer: Held::empty(), label: 0, peer: 0, state: Use::Free };
        Self { tickets: std::array::from_fn(free), oldest: 0, next: 0, shown: Tickets::of(member) }
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.oldest == self.next
    }

    #[inline(always)]
    pub(super) fn has_room(&self) -> bool {
        matches!(self.tickets[usize::from(self.next)].state, Use::Free)
            && self.next.wrapping_add(1) != self.oldest
    }

    /// How many tickets there are from the oldest that waits to the newest.
    #[inline(always)]
    fn depth(&self) -> u8 {
        self.next.wrapping_sub(self.oldest)
    }

    /// The number and scope of each ticket that waits.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (u8, u32)> {
        (0..self.depth()).map(|n| self.oldest.wrapping_add(n)).filter_map(|at| {
            let Use::Waiting { scope } = self.tickets[usize::from(at)].state else { return None };
            Some((at, scope))
        })
    }

    /// The bytes of the waiting tickets whose pattern names `peer`, which may be the wildcard.
    pub(super) fn bytes_from(&self, peer: u32) -> u64 {
        let tickets = self.waiting().map(|(at, _)| &self.tickets[usize::from(at)]);
        tickets.filter(|ticket| ticket.peer == peer).map(|ticket| ticket.buffer.len() as u64).sum()
    }

    /// How many requests have a ticket and no operation.
    pub(super) fn in_use(&self) -> usize {
        let is_used = |ticket: &&Ticket| !matches!(ticket.state, Use::Free | Use::Became { .. });
        self.tickets.iter().filter(is_used).count()
    }

    /// The operation that a request's number stands for, or else its ticket.
    #[inline(always)]
    pub(super) fn resolve(&self, id: u32) -> Result<u32, &Ticket> {
        match &self.tickets[id as usize % 256] {
            _ if !is_ticket(id) => Ok(id),
            Ticket { state: Use::Became { op }, .. } => Ok(*op),
            ticket => Err(ticket),
        }
    }

    /// Frees the ticket, if any, of a request whose operation goes on without it.
    pub(super) fn surrender(&mut self, id: u32) -> u32 {
        let op = self.resolve(id).ok().expect("a ticket that is cancelled is done");
        if is_ticket(id) {
            self.tickets[id as usize % 256].state = Use::Free;
        }
        op
    }

    #[inline(always)]
    fn skip_to_waiting(&mut self) {
        while !self.is_empty()
            && !matches!(self.tickets[usize::from(self.oldest)].state, Use::Waiting { .. })
        {
            self.oldest = self.oldest.wrapping_add(1);
        }
    }
}

impl Engine {
    /// The short way to wait for a request that has a ticket. False if a wait must follow.
    #[inline(never)]
    pub(in crate::message) fn await_ticket(&mut self, id: u32) -> bool {
        let (state, mut turns) = (&mut self.state, 0);
        while let Err(ticket @ Ticket { state: Use::Waiting { .. }, .. }) =
            state.express.resolve(id)
            && state.busy.is_empty()
            && state.ops.len() == 0
        {
            // An older ticket could be for a sender that stays silent.
            let wanted = ticket.key().source().filter(|_| id as u8 == state.express.oldest);
            let taken = self.net.skim(
                wanted,
                #[inline(always)]
                |delivery| state.fill_ticket(delivery),
            );
            if taken == 0 && !wanted.is_some_and(|source| self.net.give_way(source, &mut turns)) {
                return false;
            }
        }
        state.is_done(id)
    }
}

impl State {
    #[inline(always)]
    pub(super) fn post_ticket(&mut self, key: Key, buffer: Held, scope: u32) -> u32 {
        let (at, room) = (self.express.next, buffer.len());
        self.express.tickets[usize::from(at)] = Ticket {
            buffer,
            label: wire::label(key),
            peer: key.peer,
            state: Use::Waiting { scope },
        };
        self.express.next = at.wrapping_add(1);
        self.express.shown.enter(at, key.peer, room);
        MOST as u32 + u32::from(at)
    }

    /// Gives a delivery to the oldest ticket, if it is a whole eager message that will do.
    ///
    /// After the last ticket it stops, since what follows may soon have a receive of its own.
    #[inline(always)]
    pub(super) fn fill_ticket(&mut self, Delivery { source, tag, bytes }: Delivery<'_>) -> Flow {
        let express = &mut self.express;
        let oldest = express.oldest;
        let ticket = &mut express.tickets[usize::from(oldest)];
        let Some(([label], payload)) = wire::split(bytes) else { return Flow::Refuse };
        let (room, peer) = (ticket.buffer.len(), &self.peers[source]);
        let is_open = matches!(ticket.state, Use::Waiting { .. }) && !self.ledger.is_tight;
        if tag != wire::EAGER || !is_open || payload.len() > room {
            return Flow::Refuse;
        }
        if ticket.label != label || ticket.peer != source as u32 {
            if !ticket.key().matches(wire::key(label, source)) {
                return Flow::Refuse;
            }
            (ticket.label, ticket.peer) = (label, source as u32);
        }
        express.shown.leave(oldest);
        // No sender is parked, or there would be no tickets.
        peer.grant(ENVELOPE + payload.len() as u64);
        ticket.state = Use::Filled { len: payload.len() as u32 };
        express.oldest = oldest.wrapping_add(1);
        let flow = if express.oldest == express.next { Flow::Stop } else { Flow::Continue };
        copy(ticket.buffer.part_mut(0, payload.len()), payload);
        flow
    }

    /// Turns the tickets that wait into posted receives.
    #[inline(always)]
    pub(super) fn post_tickets(&mut self) -> Result<()> {
        if self.express.is_empty() { Ok(()) } else { self.post_each_ticket() }
    }

    #[inline(never)]
    fn post_each_ticket(&mut self) -> Result<()> {
        // All or none, because a ticket must never be younger than a posted receive.
        let tickets = usize::from(self.express.depth());
        self.reserving(|state| state.ops.reserve(tickets).and(state.posted.reserve_many(tickets)))?;
        while let Some((at, scope)) = { self.express.waiting().next() } {
            let (key, buffer) = self.end_wait(at);
            let op = self.post(key, buffer, scope);
            self.express.tickets[usize::from(at)].state = Use::Became { op };
        }
        self.express.skip_to_waiting();
        Ok(())
    }

    /// Marks a waiting ticket cancelled, and returns what it held.
    fn end_wait(&mut self, at: u8) -> (Key, Held) {
        let ticket = &mut self.express.tickets[usize::from(at)];
        let (key, buffer) = (ticket.key(), std::mem::replace(&mut ticket.buffer, Held::empty()));
        ticket.state = Use::Cancelled;
        self.express.skip_to_waiting();
        self.express.shown.leave(at);
        (key, buffer)
    }

    pub(super) fn cancel_ticket(&mut self, id: u32) {
        if !self.express.tickets[id as usize % 256].is_done() {
            self.end_wait(id as u8);
        }
    }

    /// Cancels the waiting tickets of one scope, or of all.
    pub(super) fn cancel_tickets(&mut self, scope: Option<u32>) {
        let is_ours = |&(_, own): &(u8, u32)| scope.is_none_or(|scope| scope == own);
        while let Some((at, _)) = { self.express.waiting().find(is_ours) } {
            self.end_wait(at);
        }
    }

    #[inline(always)]
    pub(super) fn collect_ticket(&mut self, id: u32) -> Option<Outcome> {
        let ticket = &mut self.express.tickets[id as usize % 256];
        let Use::Filled { len } = ticket.state else { return self.collect_odd_ticket(id) };
        ticket.state = Use::Free;
        Some(Outcome::moved(ticket.key(), len.into()))
    }

    #[inline(always)]
    fn collect_odd_ticket(&mut self, id: u32) -> Option<Outcome> {
        let ticket = &self.express.tickets[id as usize % 256];
        let (key, state) = (ticket.key(), ticket.state);
        let outcome = match state {
            Use::Cancelled => Outcome::new(key, 0, End::Cancelled),
            Use::Became { op } => self.collect_op(op)?,
            _ => return None,
        };
        self.express.tickets[id as usize % 256].state = Use::Free;
        Some(outcome)
    }
}

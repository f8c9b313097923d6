//! Short ways for a thread that waits: it spins on one lane, with no poll of the others.
//!
//! They take only [plain](Parts::plain) messages. Anything else is left for a step of progress.

use super::engine::Engine;
use super::parts::Parts;
use crate::address::{Key, Status};
use crate::copy::copy;
use crate::fragment::{Delivery, Flow};
use crate::message::flow::charge;
use crate::message::requests::{OpId, Stage};

/// The longest payload that fits in one slot.
const MOST_SMALL: usize = 48;

impl Engine {
    /// Receives a message of one slot that has yet to arrive, while nothing else is under way.
    #[inline(always)]
    pub fn recv_small(&mut self, pattern: Key, buffer: &mut [u8]) -> Option<Status> {
        if buffer.len() > MOST_SMALL
            || self.parts.has_business_beyond(0)
            || !self.may_read_lane(pattern)
        {
            return None;
        }
        let parts = &self.parts;
        self.net.catch(
            #[inline(always)]
            |_, got| parts.take_directly(pattern, buffer, got),
        )
    }

    /// Receives a message of one fragment, which may be there already, with no operation.
    #[inline(always)]
    pub fn recv_medium(&mut self, pattern: Key, buffer: &mut [u8]) -> Option<Status> {
        let mut status = None;
        if self.may_read_lane(pattern) {
            let parts = &self.parts;
            self.net.read_lane(
                pattern.source(),
                #[inline(always)]
                |got| {
                    status = parts.take_directly(pattern, buffer, got);
                    if status.is_some() { Flow::Stop } else { Flow::Refuse }
                },
            );
        }
        status
    }

    /// Describes a message that is next in its lane, and leaves it there. A receive can then copy it
    /// once, and not twice.
    #[inline(never)]
    pub fn probe_in_lane(&mut self, pattern: Key, may_wait: bool) -> Option<Status> {
        let parts = &self.parts;
        if !parts.knows_of_no_message()
            || !parts.is_easy()
            || !parts.queues.recent.is_empty()
            || !parts.outgoing.busy().is_empty()
        {
            return None;
        }
        self.net.peek(
            pattern.source(),
            may_wait,
            #[inline(always)]
            |got| {
                let (key, payload) = parts.plain(got)?;
                (pattern.matches(key) && !parts.queues.posted.wants(key))
                    .then(|| key.status(payload.len() as u64))
            },
        )
    }

    /// Waits a little for a receive that has not matched, in its sender's lane. False if a wait must follow.
    #[inline(never)]
    pub fn await_in_lane(&mut self, id: OpId) -> bool {
        let (parts, mut turns) = (&mut self.parts, 0);
        loop {
            // A submitted operation is removed at its end.
            let Some(op) = parts.requests.table().get(id) else { return true };
            if !op.is_unmatched() || !parts.outgoing.busy().is_empty() || !parts.is_easy() {
                return op.stage() == Stage::Done
                    || op.stage() == Stage::Collective && self.spin_for(id);
            }
            let wanted = op.key().source();
            if parts.has_business_beyond(1) && self.net.has_arrival_besides(wanted) {
                return false;
            }
            let mut refund = 0;
            let source = self.net.read_lane(
                wanted,
                #[inline(always)]
                |got| parts.match_plain(got, &mut refund),
            );
            if let Some(source) = source {
                parts.credit.refund_easily(source, refund);
            } else if !wanted.is_some_and(|source| self.net.give_way(source, &mut turns)) {
                return false;
            }
        }
    }

    /// Whether a receive's message can only be in a lane, and reading that one neglects nothing.
    #[inline(always)]
    fn may_read_lane(&mut self, pattern: Key) -> bool {
        let parts = &mut self.parts;
        parts.outgoing.busy().is_empty()
            && parts.is_easy()
            && (!parts.has_business_beyond(0)
                || parts.queues.recent.is_empty()
                    && parts.queues.unexpected.find(pattern).is_none()
                    && !self.net.has_arrival_besides(pattern.source()))
    }
}

impl Parts {
    /// Whether there are more operations than the caller's `own`, or signs of other senders.
    #[inline(always)]
    fn has_business_beyond(&self, own: usize) -> bool {
        self.requests.table().len() > own || !self.queues.unexpected.queue().is_empty()
    }

    /// Receives a plain message that matches and fits, unless an older receive wants it.
    #[inline(always)]
    fn take_directly(&self, pattern: Key, buffer: &mut [u8], got: Delivery<'_>) -> Option<Status> {
        let (key, payload) = self.plain(got)?;
        if !pattern.matches(key) || self.queues.posted.wants(key) {
            return None;
        }
        copy(buffer.get_mut(..payload.len())?, payload);
        self.credit.refund_easily(got.source, charge(payload.len() as u64));
        Some(key.status(payload.len() as u64))
    }
}

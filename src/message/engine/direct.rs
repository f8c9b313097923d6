//! A short way for a blocking receive while nothing else is under way: straight from the lane.

use super::ledger::ENVELOPE;
use super::{Engine, State, wire};
use crate::copy::copy;
use crate::fragment::{Delivery, Flow};
use crate::message::address::{Key, Status};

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
}

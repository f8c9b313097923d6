//! Decoding a fragment, and handing it to the protocol that it belongs to.

use super::asking::Offer;
use super::wire::{self, Control, Remote};
use super::{State, garbled};
use crate::error::Result;
use crate::fragment::{Delivery, Flow};

impl State {
    #[inline(always)]
    pub(super) fn on_delivery(&mut self, delivery: Delivery<'_>) -> Result<Flow> {
        match self.fill_ticket(delivery) {
            Flow::Refuse => self
                .on_other(delivery.source, delivery.tag, delivery.bytes)
                .map(|()| Flow::Continue),
            flow => Ok(flow),
        }
    }

    #[inline(never)]
    fn on_other(&mut self, rank: usize, tag: u8, bytes: &[u8]) -> Result<()> {
        self.post_tickets()?;
        self.reserving(Self::reserve_replies)?;
        let garbled = || garbled(rank);
        match tag {
            wire::EAGER => {
                let ([label], payload) = wire::split(bytes).ok_or_else(garbled)?;
                self.on_eager(wire::key(label, rank), payload)
            }
            wire::HEAD => {
                let ([label, len], start) = wire::split(bytes).ok_or_else(garbled)?;
                self.on_head(wire::key(label, rank), len, start)
            }
            wire::MORE => self.on_more(rank, bytes),
            wire::DATA => {
                let ([recv, offset], chunk) = wire::split(bytes).ok_or_else(garbled)?;
                self.on_data(rank, recv as u32, offset, chunk)
            }
            _ => self.on_control(rank, Control::decode(tag, bytes).ok_or_else(garbled)?),
        }
    }

    fn on_control(&mut self, rank: usize, control: Control) -> Result<()> {
        let key = |label| wire::key(label, rank);
        match control {
            Control::Announce { label, len, remote } => {
                self.on_announce(key(label), len, remote)?
            }
            Control::Pull { send, recv, start, end, address, method } => {
                self.on_pull(rank, send, Remote { op: recv, address }, (start, end), method)?;
            }
            Control::Release { send, unread } => self.on_release(rank, send, unread)?,
            Control::Written { recv, len } => self.on_written(rank, recv, len)?,
            Control::Parked { need } => self.on_parked(rank, need),
            Control::Need { need } => self.on_need(rank, need),
            Control::Stalled => self.on_stalled(rank),
            Control::Resume => self.on_resume(rank),
            Control::Ask { label } => self.list_offer(key(label)),
            Control::Offer { label, len, remote, first_in_context } => {
                self.on_offer(Offer { key: key(label), len, remote, first_in_context });
            }
            Control::Take { send } => self.on_take(rank, send)?,
            Control::Decline { send, again } => self.on_decline(rank, send, again)?,
            Control::Recall => self.on_recall(rank),
            Control::Return { credit } => {
                self.refund(rank, credit.min(self.peers[rank].account.available()));
            }
            Control::Cancel { label, send } => self.on_cancel(key(label), send),
            Control::Cancelled { send } => self.on_cancelled(rank, send)?,
        }
        Ok(())
    }
}

//! Matching what arrives against the posted receives.

use super::ledger::ENVELOPE;
use super::op::{End, Stage};
use super::unexpected::{Body, Unexpected};
use super::wire::{Control, Remote};
use super::{State, garbled};
use crate::copy::copy;
use crate::error::Result;
use crate::message::address::Key;

/// Where the rest of a sender's eager message goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Receive(u32),
    Unexpected(u32),
}

impl State {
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

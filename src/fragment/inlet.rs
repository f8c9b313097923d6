//! Everything that a receiver keeps for one sender, and the reading of its lane.

use super::doorbell::Doorbell;
use super::lane::Reader;
use super::pool::Catalogue;
use super::slot::{Header, INLINE_MAX, Kind};
use super::wake::Waker;
use super::{Delivery, Outbox};
use crate::error::{Error, Result};
use crate::segment::Member;
use crate::segment::memory::Region;

/// The most entries taken from one lane before the others have their turn.
pub(crate) const BATCH: usize = 32;

/// What a handler wants done after a delivery.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Flow {
    Continue,
    /// Read no more for now.
    Stop,
    /// Leave this entry in the lane, to be delivered again.
    Refuse,
}

/// Why a batch ended.
#[derive(Clone, Copy, Eq, PartialEq)]
enum End {
    Usual,
    Stopped,
    /// The next entry is a piece, or is impossible.
    Odd,
}

/// What all of a receiver's lanes share.
pub(super) struct Common {
    pub(super) catalogue: Catalogue,
    pub(super) max_len: usize,
    /// The buffer for the next send that comes in pieces.
    pub(super) spare: Vec<u8>,
}

pub(super) struct Inlet {
    pub(super) lane: Reader,
    /// Whether the last look found nothing.
    was_empty: bool,
    /// Whether anything has come since the hot lanes were last reviewed.
    pub(super) active: bool,
    source: usize,
    waker: Waker,
    pool: Region,
    pieces: Vec<u8>,
}

impl Inlet {
    pub(super) fn new(member: &Member, source: usize, light_fences: bool) -> Self {
        Self {
            lane: Reader::new(member, source),
            was_empty: false,
            active: false,
            source,
            waker: Waker::new(member, source, light_fences),
            pool: member.memory().part(member.layout().pool(source)),
            pieces: Vec::new(),
        }
    }

    /// The next header, if there is one.
    #[inline(always)]
    pub(super) fn look(&mut self) -> Option<Header> {
        let header = self.lane.peek();
        if header.is_none() {
            self.lane.fetch_second();
            // Even a store of the same value would slow a loop of polls.
            if !self.was_empty {
                self.was_empty = true;
            }
        }
        header
    }

    /// If the lane is empty, waits up to `spins` looks for an entry of one slot, and offers it to
    /// `take`. Anything else, or the doorbell, ends the wait and is left for a poll.
    ///
    /// All the bookkeeping comes before the wait, because what follows it adds to latency.
    #[inline(always)]
    pub(super) fn catch<T>(
        &mut self,
        spins: u32,
        doorbell: &Doorbell,
        take: impl FnOnce(Delivery<'_>) -> Option<T>,
    ) -> Option<T> {
        if self.look().is_some() {
            return None;
        }
        self.active = true;
        let source = self.source;
        let taken = self.lane.catch(
            patience(spins, doorbell),
            #[inline(always)]
            |tag, bytes| take(Delivery { source, tag, bytes }),
        )?;
        self.waker.made_room();
        Some(taken)
    }

    /// Waits like `catch`, and then offers entries of any size for as long as `take` asks for more.
    /// It returns how many were taken. A poll meets whatever else there is, errors included.
    #[inline(always)]
    pub(super) fn read_lane<B: AsRef<[u8]>>(
        &mut self,
        spins: u32,
        doorbell: &Doorbell,
        catalogue: &Catalogue,
        outbox: &mut Outbox<B>,
        take: &mut impl FnMut(&mut Outbox<B>, Delivery<'_>) -> Flow,
    ) -> usize {
        self.active = true;
        let Some(header) = self.look().or_else(|| self.lane.spin(patience(spins, doorbell))) else {
            return 0;
        };
        let (read, _) = self.deliver_batch(header, catalogue, outbox, take);
        self.release();
        read
    }

    /// Delivers a batch, publishes the cursor, and returns the number of entries read and whether
    /// the handler said to stop.
    #[inline(always)]
    pub(super) fn drain<B: AsRef<[u8]>>(
        &mut self,
        header: Header,
        common: &mut Common,
        outbox: &mut Outbox<B>,
        handler: &mut impl FnMut(&mut Outbox<B>, Delivery<'_>) -> Flow,
    ) -> Result<(usize, bool)> {
        self.active = true;
        let (read, end) = self.deliver_batch(header, &common.catalogue, outbox, handler);
        let pieces =
            if end == End::Odd { self.take_pieces(common, outbox, handler) } else { Ok(0) };
        self.release();
        Ok((read + pieces?, end == End::Stopped))
    }

    #[inline(always)]
    fn deliver_batch<B: AsRef<[u8]>>(
        &mut self,
        mut header: Header,
        catalogue: &Catalogue,
        outbox: &mut Outbox<B>,
        handler: &mut impl FnMut(&mut Outbox<B>, Delivery<'_>) -> Flow,
    ) -> (usize, End) {
        // An entry that finds us waiting is probably alone and urgent. Looking behind it would
        // cost a cache miss before the caller could answer.
        let batch = if std::mem::take(&mut self.was_empty) { 1 } else { BATCH };
        let mut left = batch;
        loop {
            let flow = {
                let bytes = if header.is_single() {
                    self.lane.inline(header.inline_len())
                } else if header.is_inline() {
                    self.lane.fetch(header.inline_len());
                    self.lane.inline(header.inline_len())
                } else {
                    // SAFETY: the header is the pool owner's, and the borrow ends before `release`.
                    let bytes = unsafe { catalogue.bytes(&self.pool, header) };
                    let Some(bytes) = bytes else { return (batch - left, End::Odd) };
                    bytes
                };
                handler(outbox, Delivery { source: self.source, tag: header.tag(), bytes: &bytes })
            };
            if flow == Flow::Refuse {
                return (batch - left, End::Usual);
            }
            if header.is_single() {
                self.lane.advance(0);
            } else if header.is_inline() {
                self.lane.advance(header.inline_len());
            } else {
                self.lane.advance(0);
                // Fragments are scarcer than slots, so each goes back at once.
                self.release();
                outbox.after_fragment(self.source, header.kind());
            }
            left -= 1;
            if flow == Flow::Stop {
                return (batch - left, End::Stopped);
            }
            if left == 0 {
                return (batch - left, End::Usual);
            }
            let Some(next) = self.lane.peek() else { return (batch - left, End::Usual) };
            header = next;
        }
    }

    #[inline(always)]
    fn release(&mut self) {
        self.lane.release();
        self.waker.made_room();
    }

    /// Reads the next entry, which is a piece unless it is impossible, and the pieces that follow.
    #[cold]
    fn take_pieces<B: AsRef<[u8]>>(
        &mut self,
        common: &mut Common,
        outbox: &mut Outbox<B>,
        handler: &mut impl FnMut(&mut Outbox<B>, Delivery<'_>) -> Flow,
    ) -> Result<usize> {
        let is_piece = |header: &Header| {
            matches!(header.kind(), Kind::Piece | Kind::LastPiece) && header.len() <= INLINE_MAX
        };
        let mut header = self.lane.peek().filter(is_piece).ok_or_else(|| self.corrupt())?;
        let mut read = 0;
        while self.take_piece(header, common, outbox, handler)? != Flow::Refuse {
            read += 1;
            let goes_on = header.kind() == Kind::Piece && read < BATCH;
            let Some(next) = self.lane.peek().filter(|next| goes_on && is_piece(next)) else {
                break;
            };
            header = next;
        }
        Ok(read)
    }

    /// Gathers a piece in private memory, and delivers the whole with the last.
    fn take_piece<B: AsRef<[u8]>>(
        &mut self,
        header: Header,
        common: &mut Common,
        outbox: &mut Outbox<B>,
        handler: &mut impl FnMut(&mut Outbox<B>, Delivery<'_>) -> Flow,
    ) -> Result<Flow> {
        let before = self.pieces.len();
        if before == 0 {
            let no_memory = |_| Error::OutOfMemory { what: "the pieces of a fragment" };
            common.spare.try_reserve_exact(common.max_len).map_err(no_memory)?;
            self.pieces = std::mem::take(&mut common.spare);
        }
        if before + header.len() > common.max_len {
            return Err(self.corrupt());
        }
        self.pieces.extend(&*self.lane.inline(header.len()));
        let mut flow = Flow::Continue;
        if header.kind() == Kind::LastPiece {
            // Until the handler accepts it, the last piece is still in the lane.
            let whole = Truncate(&mut self.pieces, before);
            let delivery = Delivery { source: self.source, tag: header.tag(), bytes: whole.0 };
            flow = handler(outbox, delivery);
            drop(whole);
            if flow == Flow::Refuse {
                return Ok(flow);
            }
            common.spare = std::mem::take(&mut self.pieces);
            common.spare.clear();
        }
        self.lane.advance(header.len());
        Ok(flow)
    }

    #[cold]
    fn corrupt(&self) -> Error {
        Error::Corrupt { rank: self.source, what: "an impossible length or fragment" }
    }
}

/// The test of when to stop waiting.
#[inline(always)]
fn patience(mut spins: u32, doorbell: &Doorbell) -> impl FnMut() -> bool {
    let has_rung = doorbell.ring_check();
    move || {
        spins = spins.saturating_sub(1);
        spins == 0 || has_rung()
    }
}

/// Cuts a vector back to a length when dropped, which a panic also does.
struct Truncate<'a>(&'a mut Vec<u8>, usize);

impl Drop for Truncate<'_> {
    fn drop(&mut self) {
        self.0.truncate(self.1);
    }
}

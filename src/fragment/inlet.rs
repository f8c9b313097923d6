//! Everything that a receiver keeps for one sender, and the reading of its lane.

use super::Delivery;
use super::doorbell::Doorbell;
use super::lane::Reader;
use super::pool::Catalogue;
use super::slot::{Header, INLINE_MAX, Kind};
use super::wake::Waker;
use crate::error::{Error, Result};
use crate::segment::Member;
use crate::segment::memory::Region;

/// The most entries taken from one lane before the others have their turn.
const BATCH: usize = 32;

/// What a handler wants done after a delivery.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Flow {
    Continue,
    /// Read no more from this lane for now.
    Stop,
    /// Leave this entry in the lane, to be delivered again.
    Refuse,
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
    /// Whether anything has come since the watched lanes were last reviewed.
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
            self.was_empty = true;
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
        let (source, give_up) = (self.source, self.begin_catch(spins, doorbell)?);
        let taken = self.lane.catch(
            give_up,
            #[inline(always)]
            |tag, bytes| take(Delivery { source, tag, bytes }),
        )?;
        self.waker.made_room();
        Some(taken)
    }

    /// Like `catch`, for an entry of any kind.
    #[inline(always)]
    pub(super) fn catch_any<T>(
        &mut self,
        spins: u32,
        doorbell: &Doorbell,
        common: &mut Common,
        mut take: impl FnMut(Delivery<'_>) -> Option<T>,
    ) -> Option<T> {
        let give_up = self.begin_catch(spins, doorbell)?;
        let header = self.lane.spin(give_up)?;
        let mut taken = None;
        // A poll meets any error again.
        let _ = self.deliver_inlined(header, common, &mut (), &mut |(), delivery| {
            taken = take(delivery);
            if taken.is_some() { Flow::Continue } else { Flow::Refuse }
        });
        self.release();
        taken
    }

    /// If the lane is empty, the test of when to stop waiting.
    #[inline(always)]
    fn begin_catch<'a>(
        &mut self,
        mut spins: u32,
        doorbell: &'a Doorbell,
    ) -> Option<impl FnMut() -> bool + use<'a>> {
        if self.lane.peek().is_some() {
            return None;
        }
        (self.was_empty, self.active) = (true, true);
        let has_rung = doorbell.lookout();
        Some(move || {
            spins = spins.saturating_sub(1);
            spins == 0 || has_rung()
        })
    }

    /// Delivers a batch, publishes the cursor, and returns the number of entries read.
    #[inline(always)]
    pub(super) fn drain<O>(
        &mut self,
        mut header: Header,
        common: &mut Common,
        outbox: &mut O,
        handler: &mut impl FnMut(&mut O, Delivery<'_>) -> Flow,
    ) -> Result<usize> {
        // An entry that finds us waiting is probably alone and urgent. Looking behind it would
        // cost a cache miss before the caller could answer.
        let batch = if std::mem::take(&mut self.was_empty) { 1 } else { BATCH };
        self.active = true;
        let mut read = 0;
        let result = loop {
            let flow = if header.is_single() {
                Ok(self.deliver_single(header, outbox, handler))
            } else {
                self.deliver(header, common, outbox, handler)
            };
            match flow {
                Ok(Flow::Refuse) => break Ok(read),
                Err(error) => break Err(error),
                Ok(flow) => {
                    read += 1;
                    if flow == Flow::Stop || read == batch {
                        break Ok(read);
                    }
                }
            }
            let Some(next) = self.lane.peek() else { break Ok(read) };
            header = next;
        };
        self.release();
        result
    }

    #[inline(always)]
    fn release(&mut self) {
        self.lane.release();
        self.waker.made_room();
    }

    #[inline(always)]
    fn deliver_single<O>(
        &mut self,
        header: Header,
        outbox: &mut O,
        handler: &mut impl FnMut(&mut O, Delivery<'_>) -> Flow,
    ) -> Flow {
        let flow = {
            let bytes = self.lane.inline(header.single_len());
            handler(outbox, Delivery { source: self.source, tag: header.tag(), bytes: &bytes })
        };
        if flow != Flow::Refuse {
            self.lane.advance(0);
        }
        flow
    }

    #[inline(never)]
    fn deliver<O>(
        &mut self,
        header: Header,
        common: &mut Common,
        outbox: &mut O,
        handler: &mut impl FnMut(&mut O, Delivery<'_>) -> Flow,
    ) -> Result<Flow> {
        self.deliver_inlined(header, common, outbox, handler)
    }

    #[inline(always)]
    fn deliver_inlined<O>(
        &mut self,
        header: Header,
        common: &mut Common,
        outbox: &mut O,
        handler: &mut impl FnMut(&mut O, Delivery<'_>) -> Flow,
    ) -> Result<Flow> {
        let kind = header.kind();
        let flow = {
            let bytes = match kind {
                Kind::Fragment(number) => {
                    // SAFETY: the header is the pool owner's, and the loan ends before `release`.
                    unsafe { common.catalogue.bytes(&self.pool, number, header) }
                }
                _ if header.len() > INLINE_MAX => None,
                Kind::Inline => Some(self.lane.inline(header.len())),
                _ => return self.take_piece(header, common, outbox, handler),
            };
            let Some(bytes) = bytes else { return Err(self.corrupt()) };
            handler(outbox, Delivery { source: self.source, tag: header.tag(), bytes: &bytes })
        };
        if flow != Flow::Refuse && kind == Kind::Inline {
            self.lane.advance(header.len());
        } else if flow != Flow::Refuse {
            self.lane.advance(0);
            // Fragments are scarcer than slots, so each goes back at once.
            self.release();
        }
        Ok(flow)
    }

    /// Gathers a piece in private memory, and delivers the whole with the last.
    #[cold]
    fn take_piece<O>(
        &mut self,
        header: Header,
        common: &mut Common,
        outbox: &mut O,
        handler: &mut impl FnMut(&mut O, Delivery<'_>) -> Flow,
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
            flow = handler(
                outbox,
                Delivery { source: self.source, tag: header.tag(), bytes: whole.0 },
            );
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

/// Cuts a vector back to a length when dropped, which a panic also does.
struct Truncate<'a>(&'a mut Vec<u8>, usize);

impl Drop for Truncate<'_> {
    fn drop(&mut self) {
        self.0.truncate(self.1);
    }
}

//! Writing a send in place.

use std::fmt;

use super::link::Route;
use super::outbox::Outbox;
use crate::error::{Error, Result};

/// Room for one send, to be written in place. Nothing is sent, or held, unless it is committed.
///
/// ```
/// # use shmfifo::{Config, Segment, fragment::Endpoint};
/// # let config = Config::new();
/// # let mut endpoint = Endpoint::attach(&Segment::create_unnamed(1, &config)?, 0, &config)?;
/// let mut room = endpoint.reserve(0, 4096)?;
/// room.write(|bytes| bytes[..5].copy_from_slice(b"hello"));
/// room.commit(7, 5)?;
/// endpoint.wait(None, |_, got| assert_eq!((got.tag, got.bytes), (7, &b"hello"[..])))?;
/// # Ok::<(), shmfifo::Error>(())
/// ```
#[must_use = "nothing is sent until the reservation is committed"]
pub struct Reservation<'a, B = Vec<u8>> {
    outbox: &'a mut Outbox<B>,
    dest: usize,
    len: usize,
    route: Route,
}

impl<B: AsRef<[u8]>> Outbox<B> {
    /// Finds room for up to `len` bytes to rank `dest`, as [`try_send`](Self::try_send) would.
    pub fn reserve(&mut self, dest: usize, len: usize) -> Result<Reservation<'_, B>> {
        let Some(route) = self.make_room(dest, len)? else {
            return Err(Error::Full { rank: dest });
        };
        match route {
            Route::Inline => self.links[dest].lane.reserve(len),
            Route::Fragment(_) => {}
            Route::Pieces => self.prepare_stage(len)?,
        }
        Ok(Reservation { outbox: self, dest, len, route })
    }
}

impl<B: AsRef<[u8]>> Reservation<'_, B> {
    /// Shows the reserved bytes to `fill`. At first they hold whatever was there before.
    pub fn write<R>(&mut self, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        match self.route {
            // The room is the parent's, which may have sent it by now.
            _ if self.outbox.lineage.has_forked() => fill(&mut vec![0; self.len]),
            Route::Inline => fill(&mut self.outbox.links[self.dest].lane.reserved(self.len)),
            Route::Fragment(class) => fill(&mut self.outbox.pool.next_free(class, self.len)),
            Route::Pieces => fill(&mut self.outbox.stage),
        }
    }

    /// Sends the first `len` bytes. It fails only if that is more than was reserved, or after a fork.
    pub fn commit(self, tag: u8, len: usize) -> Result<()> {
        if self.outbox.lineage.has_forked() {
            return Err(Error::Forked);
        }
        if len > self.len {
            return Err(Error::TooLong { len, max: self.len });
        }
        if let Route::Inline = self.route {
            self.outbox.links[self.dest].lane.take_back(len);
        }
        self.outbox.publish(self.dest, tag, len, self.route);
        Ok(())
    }
}

impl<B> fmt::Debug for Reservation<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("dest", &self.dest).field("len", &self.len).finish()
    }
}

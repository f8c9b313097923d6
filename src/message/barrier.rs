//! The barrier. In each round every rank hears from one twice as far away, and so of twice as many.

use std::panic::Location;
use std::sync::PoisonError;

use super::endpoint::{Crossing, Endpoint};
use super::requests::{NO_SCOPE, Started};
use super::threading::Threading;
use crate::address::{ANY, Key};
use crate::buffer::Held;
use crate::error::{Error, Result};

impl<T: Threading> Endpoint<T> {
    /// Returns once every rank has called it.
    ///
    /// After an error the rank is still in the barrier, and the next call goes on with it.
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.usable_ranks()?;
        if let Some(&(rank, pid)) = self.missed.get() {
            return Err(Error::PeerDied { rank, pid });
        }
        let kept = || self.crossing.lock().unwrap_or_else(PoisonError::into_inner);
        let mut crossing = std::mem::take(&mut *kept());
        let mut crossed = self.cross(&mut crossing);
        if let Err(Error::PeerClosed { .. }) = crossed {
            // A rank that left because of a death is not the cause.
            crossed = self.access.with(|engine| engine.require_no_death()).and(crossed);
        }
        if let Err(Error::PeerDied { rank, pid }) = crossed {
            self.missed.get_or_init(|| (rank, pid));
        }
        if crossed.is_err() {
            *kept() = crossing;
        }
        crossed
    }

    #[track_caller]
    fn cross(&self, crossing: &mut Crossing) -> Result<()> {
        let (rank, ranks) = (self.rank(), self.ranks());
        for round in crossing.round..ranks.next_power_of_two().ilog2() {
            let key = |peer: usize| Key::new(ANY, round, (peer % ranks) as u32);
            let (to, from) = (key(rank + (1 << round)), key(rank + ranks - (1 << round)));
            // The receive goes first, so that the barrier needs no budget.
            let heard = match &mut crossing.heard {
                Some(heard) => heard,
                none => none.insert(
                    self.access
                        .with(|engine| engine.start_recv(from, Held::empty(), NO_SCOPE, false))?,
                ),
            };
            if !crossing.has_told {
                self.send_and_wait(to, &[], false)?;
                crossing.has_told = true;
            }
            loop {
                match *heard {
                    Started::Done(outcome) => break outcome.result(0).map(drop)?,
                    Started::Pending(id) => {
                        self.block_on(id, Location::caller())?;
                        *heard = self.access.with(|engine| engine.requests().started(id));
                    }
                }
            }
            *crossing = Crossing { round: round + 1, ..Crossing::default() };
        }
        Ok(())
    }
}

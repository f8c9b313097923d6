//! Hearing which requests have ended, without asking each.

use std::panic::Location;

use super::driver::Engine;
use super::endpoint::Endpoint;
use super::requests::OpId;
use super::threading::Threading;
use crate::error::Result;
use crate::wait::{Goal, Report};

impl<T: Threading> Endpoint<T> {
    /// Takes the oldest word from the completion queue: see
    /// [`Request::notify`](super::Request::notify). It makes no progress.
    #[inline]
    pub fn check_completion(&self) -> Result<Option<u64>> {
        self.usable_ranks()?;
        Ok(self.access.with(|engine| engine.requests().next_completion()))
    }

    /// The same, after some progress if the queue is empty. For a caller who polls, this costs less
    /// than the two calls.
    #[inline]
    #[track_caller]
    pub fn test_completion(&self) -> Result<Option<u64>> {
        self.usable_ranks()?;
        let caller = Location::caller();
        self.access.with(
            #[inline(always)]
            |engine| {
                let word = engine.requests().next_completion();
                if word.is_some() || engine.poll(&OpId::NONE, true, caller)? == 0 {
                    return Ok(word);
                }
                Ok(engine.requests().next_completion())
            },
        )
    }

    /// Waits for a word from the completion queue. It gives `None` if no request has one to give.
    ///
    /// ```
    /// # use shmfifo::{Config, Segment, message::Endpoint};
    /// # let config = Config::new();
    /// # let world = Endpoint::attach(&Segment::create_unnamed(1, &config)?, 0, &config)?;
    /// let mut receives = Vec::new();
    /// for tag in 0..3 {
    ///     receives.push(world.owned().irecv((0, tag), vec![0; 8])?);
    ///     receives[tag as usize].notify(tag.into())?;
    /// }
    /// world.send((0, 2), b"hello")?;
    /// assert_eq!(world.wait_completion()?, Some(2));
    /// assert_eq!(receives[2].wait()?.len, 5);
    /// # Ok::<(), shmfifo::Error>(())
    /// ```
    #[track_caller]
    pub fn wait_completion(&self) -> Result<Option<u64>> {
        self.usable_ranks()?;
        let mut next = NextWord(None);
        let waited = self.block(&mut next);
        // A word that has been taken must not be lost to a later error.
        next.0.map_or(waited.map(|()| None), |word| Ok(Some(word)))
    }
}

struct NextWord(Option<u64>);

impl Goal<Engine> for NextWord {
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        self.0 = self.0.or_else(|| engine.requests().next_completion());
        Ok(self.0.is_some() || engine.requests().expected_completions() == 0)
    }

    fn explain(&self, engine: &Engine, report: &mut Report<'_>) {
        engine.operations().to_notify().for_each(|id| id.explain(engine, report));
    }
}

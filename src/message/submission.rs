//! Operations that are *submitted* with a record of the caller's, and that come back in batches.
//!
//! Such an operation has no request, and costs less than one. These calls are for the C library, and may
//! change in any release.

use std::panic::Location;
use std::ptr::NonNull;

use super::driver::{Engine, Submitted};
use super::endpoint::SharedEndpoint;
use super::requests::{Lent, NO_SCOPE, OpId, Record};
use crate::address::{ANY, Address, Key, Pattern};
use crate::buffer::{Held, Span};
use crate::error::Result;
use crate::unwind::AbortOnUnwind;
use crate::wait::IdleCheck;

/// The records of the operations that have ended, as the first of a list.
type Batch = Option<NonNull<Record>>;

fn goal(id: u32, record: NonNull<Record>) -> Submitted {
    Submitted { id: OpId::new(id), word: record.addr().get() as u64, len: 0 }
}

#[doc(hidden)]
impl SharedEndpoint {
    /// Sends a message of one slot if nothing is in its way. It calls no function to find that out.
    #[inline(always)]
    pub fn send_at_once(&self, to: Address, bytes: &[u8]) -> Option<()> {
        // The engine refuses a rank that it does not have, and a forked child.
        let key = Pattern::from(to).checked(usize::MAX)?;
        self.access.try_with(
            #[inline(always)]
            |engine| engine.send_single(key, bytes).then_some(()),
        )
    }

    /// The same for [`submit_recv`](Self::submit_recv), with a pattern in which `u32::MAX` is the wildcard.
    ///
    /// # Safety
    /// As there, if it gives an id.
    #[inline(always)]
    pub unsafe fn submit_at_once(
        &self,
        [rank, tag, context]: [u32; 3],
        room: &mut [u8],
        record: NonNull<Record>,
    ) -> Option<u32> {
        if rank.wrapping_add(1) as usize > self.ranks() || context == ANY || self.is_inherited() {
            std::hint::cold_path();
            return None;
        }
        let pattern = Key::new(context, tag, rank);
        // SAFETY: the caller's promise.
        let (held, record) = unsafe { (Held::new(Span::writing(room)), Lent::new(record)) };
        self.access.try_with(
            #[inline(always)]
            |engine| engine.submit_recent(pattern, held, record).map(OpId::number),
        )
    }

    /// Starts a receive whose outcome goes to `record`, and returns its id.
    ///
    /// # Safety
    /// The room and the record must last, untouched, until a batch has the record or the endpoint is dropped.
    pub unsafe fn submit_recv(
        &self,
        from: Pattern,
        room: &mut [u8],
        record: NonNull<Record>,
    ) -> Result<u32> {
        let (pattern, len) = (from.key(self.usable_ranks()?)?, room.len());
        // SAFETY: the caller's promise.
        let (held, record) = unsafe { (Held::new(Span::writing(room)), Lent::new(record)) };
        let submit = |engine: &mut Engine| {
            let started = engine.start_recv(pattern, held, NO_SCOPE, false)?;
            Ok(engine.submit(&started, record, len).number())
        };
        AbortOnUnwind::during(|| self.access.with(submit))
    }

    /// Makes some progress, and takes a batch. It gives `None` if that is empty and nothing has moved.
    #[inline(always)]
    #[track_caller]
    pub fn poll_ended(&self) -> Result<Option<Batch>> {
        self.usable_ranks()?;
        let caller = Location::caller();
        self.polling(|engine| {
            let has_moved = engine.poll(&OpId::NONE, true, caller)? > 0;
            Ok((has_moved || !engine.operations().ended.is_empty()).then(|| engine.take_ended()))
        })
    }

    /// Takes a batch with no progress.
    #[inline(always)]
    pub fn take_ended(&self) -> Result<Batch> {
        self.usable_ranks()?;
        Ok(self.access.with(Engine::take_ended))
    }

    /// Takes a batch once the operation with this id and record has ended.
    #[inline(always)]
    #[track_caller]
    pub fn wait_ended(&self, id: u32, record: NonNull<Record>) -> Result<Batch> {
        self.usable_ranks()?;
        let mut goal = goal(id, record);
        let batch = self.access.with_spinning(
            #[inline(always)]
            |engine, may_spin| {
                if let Some(op) = goal.find(engine) {
                    goal.len = op.buffer().len();
                    (may_spin && engine.await_in_lane(goal.id)).then_some(())?;
                }
                Some(engine.take_ended())
            },
        );
        if let Some(batch) = batch {
            return Ok(batch);
        }
        self.block(&mut goal)?;
        self.take_ended()
    }

    /// Tries to cancel the operation with this id and record, if it is still under way.
    pub fn cancel_submitted(&self, id: u32, record: NonNull<Record>) -> Result<()> {
        self.usable_ranks()?;
        let submitted = goal(id, record);
        self.access.with(|engine| {
            if submitted.find(engine).is_some() {
                engine.cancel(submitted.id);
            }
        });
        Ok(())
    }

    /// The record of the first submitted operation under way whose id is at least `from`.
    pub fn next_submitted(&self, from: u32) -> Result<Option<*mut Record>> {
        self.usable_ranks()?;
        let word = self.access.with(|engine| {
            engine.operations().unfinished(OpId::new(from)).find_map(|(_, op)| op.submitted_as())
        });
        Ok(word.map(|word| std::ptr::with_exposed_provenance_mut(word as usize)))
    }

    /// The idle check, which `poll_ended`, `try_probe` and `try_claim` arm from now on.
    pub fn idle_check(&self) -> Result<&IdleCheck> {
        self.usable_ranks()?;
        self.access.with(Engine::use_idle_check);
        Ok(&self.access.idle_check)
    }
}

//! Operations that are *submitted* with a record in the caller's memory, and so have no request.
//!
//! As such an operation ends, the engine writes its outcome to that record and adds the record to a list,
//! which the caller takes whole. So an end never needs memory.

use std::ptr::NonNull;

use super::outcome::Outcome;

/// The engine's part of a caller's record. It is for the C library, whose `shmfifo_operation` starts with
/// it, and may change in any release.
#[repr(C)]
pub struct Record {
    outcome: Outcome,
    /// The record whose operation ended next.
    next: Option<NonNull<Record>>,
}

impl Record {
    /// The status of an operation that has ended, or why there is none. Its buffer had `room` bytes.
    pub fn result(&self, room: usize) -> crate::Result<crate::message::Status> {
        self.outcome.result(room)
    }
}

/// A record that the engine may write until it has given it back.
#[derive(Clone, Copy)]
pub struct Lent(NonNull<Record>);

// SAFETY: its maker has given up the record, so whichever thread has the engine may write it.
unsafe impl Send for Lent {}

impl Lent {
    /// # Safety
    /// The record must stay where it is, and be touched by nothing else, until `Ended::take` has given it
    /// back or the engine has been dropped.
    #[inline(always)]
    pub unsafe fn new(record: NonNull<Record>) -> Self {
        Self(record)
    }

    #[inline(always)]
    pub(super) fn into_word(self) -> u64 {
        self.0.as_ptr().expose_provenance() as u64
    }

    /// # Safety
    /// The word is from `into_word`, and its record has not been given back.
    #[inline(always)]
    pub(super) unsafe fn from_word(word: u64) -> Self {
        // SAFETY: by the caller's promise, it is the address of a record.
        Self(unsafe {
            NonNull::new_unchecked(std::ptr::with_exposed_provenance_mut(word as usize))
        })
    }
}

/// The records whose operations have ended, oldest first.
#[derive(Default)]
pub struct Ended {
    first: Option<Lent>,
    last: Option<Lent>,
}

impl Ended {
    #[inline(always)]
    pub(super) fn push(&mut self, record: Lent, outcome: Outcome) {
        // SAFETY: both records are lent, and this list has not given them back.
        unsafe {
            record.0.write(Record { outcome, next: None });
            match self.last.replace(record) {
                Some(last) => (*last.0.as_ptr()).next = Some(record.0),
                None => self.first = Some(record),
            }
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn count(&self) -> usize {
        // SAFETY: each record in the list is lent.
        std::iter::successors(self.first.map(|first| first.0), |one| unsafe { one.as_ref().next })
            .count()
    }

    /// Gives all the records back, as the first of them.
    #[inline(always)]
    pub fn take(&mut self) -> Option<NonNull<Record>> {
        std::mem::take(self).first.map(|first| first.0)
    }
}

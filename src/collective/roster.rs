//! What a rank keeps for the collectives of one group.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::head::NONBLOCKING;
use super::tree::Tree;

/// Its atomics are touched only under the endpoint's lock.
#[derive(Debug)]
pub struct Roster {
    pub(crate) id: u32,
    /// This rank's member, and each member's rank.
    pub(crate) me: usize,
    ranks: Box<[u16]>,
    /// How many collectives of each form have begun, and how many blocking ones in all.
    begun: [AtomicU32; 2 * NONBLOCKING as usize],
    blocking: AtomicU32,
    /// Whether this rank's last step found no cell, so that the next should not wait for one.
    pub(super) is_ahead: AtomicBool,
    pub(super) tree: OnceLock<Tree>,
}

fn next(count: &AtomicU32) -> u32 {
    let number = count.load(Relaxed);
    count.store(number.wrapping_add(1), Relaxed);
    number
}

impl Roster {
    pub(crate) fn new(id: u32, me: usize, ranks: Box<[u16]>) -> Self {
        let (begun, blocking, is_ahead, tree) = Default::default();
        Self { id, me, ranks, begun, blocking, is_ahead, tree }
    }

    #[inline(always)]
    pub(crate) fn members(&self) -> usize {
        self.ranks.len()
    }

    #[inline(always)]
    pub(crate) fn rank(&self, member: usize) -> usize {
        self.ranks[member].into()
    }

    pub(crate) fn ranks(&self) -> impl Iterator<Item = usize> + Clone {
        self.ranks.iter().map(|&rank| rank.into())
    }

    /// Counts a collective of this form, and returns its number and its ordinal.
    ///
    /// Nonblocking ones have no ordinal, since a runtime may start its own at any time among a program's.
    #[inline(always)]
    pub(super) fn begin(&self, form: u8) -> (u32, u8) {
        let ordinal = if form < NONBLOCKING { next(&self.blocking) as u8 } else { 0 };
        (next(&self.begun[usize::from(form)]), ordinal)
    }
}

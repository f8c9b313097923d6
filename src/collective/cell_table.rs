//! A rank's cells, with the collective that last used each.

use std::sync::atomic::Ordering::Relaxed;

use super::cells::{Cells, Given, Label, Room, set_bits};
use super::head::Head;
use super::host::Host;
use super::roster::Roster;
use crate::segment::layout::CELLS;

/// The collective that last filled a cell.
#[derive(Clone, Copy)]
pub(super) struct User {
    pub(super) group: u32,
    /// Its serial, if later collectives of the group may wait for the cell. They may not for a short one with a
    /// root: a mistaken program may never read that, as it may never receive a short message.
    pub(super) serial: Option<u64>,
}

const NOBODY: User = User { group: u32::MAX, serial: None };

pub struct CellTable {
    pub(super) cells: Cells,
    /// How many collectives this rank has begun, which is the *serial* of the last.
    pub(super) serial: u64,
    pub(super) users: [User; CELLS],
    /// The writer and the label of the first cell that was discarded unread.
    discarded: Option<(usize, Label)>,
}

impl CellTable {
    pub(super) fn new(cells: Cells) -> Self {
        Self { cells, serial: 0, users: [NOBODY; CELLS], discarded: None }
    }

    /// Publishes a short step of the last collective, or any step whose serial is then noted.
    #[inline(always)]
    pub(super) fn publish(
        &mut self,
        roster: &Roster,
        (room, head): (Room, Head),
        readers: impl Iterator<Item = usize>,
        fill: impl FnOnce(&mut [u8]),
    ) {
        self.cells.publish(room, head.label(), readers.map(|member| roster.rank(member)), fill);
        let serial = (!head.has_root()).then_some(self.serial);
        self.users[head.cell()] = User { group: head.group, serial };
        roster.is_ahead.store(false, Relaxed);
    }

    /// Passes a moment of a wait that has had so many turns. False if the host should poll instead.
    #[inline(always)]
    pub(super) fn spin_once(&mut self, host: &mut (impl Host + ?Sized), turn: &mut u32) -> bool {
        *turn += 1;
        // Looking for sleepers takes a fence, which would slow the shortest waits.
        if *turn > host.spins().min(8) {
            self.cells.wake_sleepers(|rank| host.wake(rank));
        }
        host.spin_once(*turn)
    }

    /// A rank's cell, if it has the same step as `own`.
    #[inline(always)]
    pub(super) fn peek(&self, own: &Head, rank: usize) -> Option<(Head, Given)> {
        let given = self.cells.peek(rank, own.cell())?;
        Some((Head::from_label(given.label), given)).filter(|(head, _)| own.is_like(head))
    }

    /// The same, if it is also known not to be of an earlier group with the same id.
    #[inline(always)]
    pub(super) fn find(
        &self,
        host: &(impl Host + ?Sized),
        own: &Head,
        rank: usize,
    ) -> Option<(Head, Given)> {
        self.peek(own, rank).filter(|_| !host.may_be_stale(own.group, rank))
    }

    /// Forgets a group and begins a new era. It tells that to each of these ranks, with a bit for each cell
    /// of the group that the rank may still have.
    pub fn retire(
        &mut self,
        group: u32,
        ranks: impl Iterator<Item = usize>,
        mut tell: impl FnMut(usize, u32, u64),
    ) {
        let mut used = 0;
        for (cell, user) in
            self.users.iter_mut().enumerate().filter(|(_, user)| user.group == group)
        {
            (*user, used) = (NOBODY, used | 1 << cell);
        }
        self.cells.era = self.cells.era.wrapping_add(1);
        ranks.for_each(|rank| tell(rank, self.cells.era, self.cells.held_by(rank) & used));
    }

    /// Gives back what is unread of those cells, once both ranks have retired the group.
    pub fn discard(&mut self, group: u32, rank: usize, era: u32, cells: u64) {
        for cell in set_bits(cells) {
            let is_left = |given: &Given| {
                given.is_before(era) && Head::from_label(given.label).group == group
            };
            if let Some(given) = self.cells.peek(rank, cell).filter(is_left) {
                self.discarded.get_or_insert((rank, given.label));
                self.cells.give_back(rank, cell);
            }
        }
    }

    /// A rank that has published a step which this one has not read, with its head.
    pub fn unread(&self) -> Option<(usize, Head)> {
        let (rank, label) = self.discarded.or_else(|| self.cells.unread())?;
        Some((rank, Head::from_label(label)))
    }
}

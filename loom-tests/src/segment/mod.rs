//! A segment in loom's memory, with the real layout and the real presence protocol.

mod atomic;
#[path = "../../../src/segment/counters.rs"]
pub(crate) mod counters;
pub(crate) mod event;
#[path = "../../../src/segment/header.rs"]
mod header;
#[path = "../../../src/segment/layout.rs"]
pub(crate) mod layout;
#[path = "../../../src/segment/member.rs"]
mod member;
pub(crate) mod memory;
#[path = "../../../src/segment/notices.rs"]
pub(crate) mod notices;
pub(crate) mod sys;
mod thread;

use std::ops::{Deref, Range};
use std::rc::Rc;
use std::sync::atomic::Ordering::Acquire;

use self::layout::{Layout, MAX_SPAN, SLOT, board, lane};
use self::memory::{Part, Region};
use crate::error::Result;

/// What ranks share, for one execution of a model.
#[derive(Clone)]
pub struct Segment {
    shared: Rc<Shared>,
}

struct Shared {
    file: (),
    layout: Layout,
    memory: Region,
}

impl Segment {
    /// A segment for at most 32 ranks, whose fragments hold 1 KiB.
    pub fn new(ranks: usize, limit: usize) -> Self {
        let layout = Layout::new(ranks, limit, 1024, 4096);
        let memory = Region::new(parts(&layout));
        Self { shared: Rc::new(Shared { file: (), layout, memory }) }
    }

    pub(crate) fn with_cells(ranks: usize) -> Self {
        let layout = Layout::new(ranks, 1, 1024, 4096);
        let (mut parts, cells) = (parts(&layout), layout.cells());
        for rank in 0..ranks {
            let words =
                (0..ranks).map(|writer| cells.row(rank) + 8 * writer).chain([cells.sleepers(rank)]);
            parts.extend(words.map(|at| (at, Part::word64())));
            let head = cells.head(rank, 0);
            parts.extend([(head, Part::word64()), (head + 8, Part::bytes(cells.inline - 8))]);
            parts.push((head + cells.inline, Part::bytes(cells.most_inline())));
            parts.push((cells.arena(rank), Part::bytes(2 * cells.block)));
        }
        Self { shared: Rc::new(Shared { file: (), layout, memory: Region::new(parts) }) }
    }

    /// How many ranks the segment is for.
    pub fn ranks(&self) -> usize {
        self.shared.layout.ranks
    }

    /// The count on which the real `wait_for_ranks` sleeps, read as it reads it.
    pub fn attached(&self) -> usize {
        self.shared.memory.u32_at(header::ATTACHED).load(Acquire) as usize
    }

    fn reserve(&self, _: Range<usize>) -> Result<()> {
        Ok(())
    }

    fn populate(&self, _: Range<usize>) {}

    fn show_ancestors(&self, _rank: usize) {}

    fn admit_peers(&self, _rank: usize) {}
}

impl Shared {
    fn remove_name(&self) {}
}

/// Every field of the file, by offset. Loom counts making one as a write, so all are made at once.
fn parts(layout: &Layout) -> Vec<(usize, Part)> {
    let mut parts = vec![(header::ATTACHED, Part::word32())];
    for rank in 0..layout.ranks {
        let start = layout.board(rank).start;
        let words = [board::WAKE, board::HOT, board::PRESENCE, board::PID];
        parts.extend(words.map(|offset| (start + offset, Part::word32())));
        parts.push((start + board::DOORBELL, Part::word64()));
        // The epoch and the wait record, whose last words are for ranks that no model has.
        let word = |number: usize| start + board::MESSAGE + 8 * number;
        parts.extend((16..21).map(|number| (word(number), Part::word64())));
        parts.extend((21..36).map(|number| (word(number), Part::zero64())));

        for sender in 0..layout.ranks {
            let start = layout.lane(sender, rank).start;
            let slot = |index: usize| start + lane::SLOTS + index * SLOT;
            parts.extend([lane::CURSOR, lane::DROPPED].map(|at| (start + at, Part::word32())));
            for at in (0..layout.limit).map(slot) {
                parts.extend([(at, Part::word64()), (at + 8, Part::bytes(SLOT - 8))]);
            }
            parts.push((slot(layout.limit), Part::bytes((MAX_SPAN - 1) * SLOT)));
        }

        parts.extend(layout.fragment_offsets().map(|(offset, class)| {
            (layout.pool(rank).start + offset, Part::bytes(layout.classes[class].size as usize))
        }));
    }
    parts
}

/// The real member, less its heartbeat check, which runs by the clock and so cannot be replayed.
pub(crate) struct Member(member::Member);

impl Member {
    pub(crate) fn claim(segment: &Segment, rank: usize) -> Result<Self> {
        member::Member::claim(segment, rank).map(Self)
    }

    pub(crate) fn check_heartbeat(&self, _rank: usize) {}

    pub(crate) fn check_lock(&self, _rank: usize) {}

    /// Every lane has its memory from the start.
    pub(crate) fn reserve_lane(&self, _receiver: usize) -> Result<()> {
        Ok(())
    }
}

impl Deref for Member {
    type Target = member::Member;

    fn deref(&self) -> &member::Member {
        &self.0
    }
}

mod file {
    pub(super) fn reopen(_: &()) -> crate::error::Result<()> {
        Ok(())
    }
}

/// No lock is ever refused or lost, and nothing forks.
mod lock {
    pub(super) struct RankLock;

    impl RankLock {
        pub(super) fn take((): (), _rank: usize) -> std::io::Result<Option<Self>> {
            Ok(Some(Self))
        }
    }

    pub(super) fn is_free(_: &(), _rank: usize) -> bool {
        false
    }
}

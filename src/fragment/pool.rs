//! A rank's fragments: which are free, who holds the rest, and their bytes.
//!
//! The books are private to the owner. A fragment comes back when the cursor of the lane that
//! carried it has passed its slot, so returning one takes no room anywhere.

use super::lane::Writer;
use super::slot::{Header, Kind, Position};
use crate::segment::Member;
use crate::segment::counters::{CounterRow, totals};
use crate::segment::layout::{CLASSES, SLOT};
use crate::segment::memory::{Bytes, BytesMut, Region};

const NONE: u16 = u16::MAX;
const GREED: usize = 3;
/// From a page up, sends come in trains whose lines the CPU prefetches by itself.
const MOST_WARMED: usize = 4095;

/// Where each fragment lies in any rank's pool, and this rank's own pool, for reading.
pub(super) struct Catalogue {
    places: Box<[(usize, usize)]>,
    own: Region,
}

impl Catalogue {
    pub(super) fn new(member: &Member) -> Self {
        let layout = member.layout();
        let place = |(offset, class): (_, usize)| (offset, layout.classes[class].size as usize);
        let own = member.memory().part(layout.pool(member.rank()));
        Self { places: layout.fragment_offsets().map(place).collect(), own }
    }

    /// The bytes of the fragment that a header names, unless it names none or is impossible.
    ///
    /// # Safety
    /// The header must come from the lane of `pool`'s owner, and the borrow must end before that
    /// entry is released.
    #[inline]
    pub(super) unsafe fn bytes<'a>(
        &'a self,
        pool: &'a Region,
        header: Header,
    ) -> Option<Bytes<'a>> {
        let (pool, number) = match header.kind() {
            Kind::Fragment(number) | Kind::ReplyBuffer(number) => (pool, number),
            Kind::Reply(number) => (&self.own, number),
            _ => return None,
        };
        let &(offset, size) = self.places.get(usize::from(number))?;
        // SAFETY: the layout puts `size` bytes at `offset` in every pool, and nobody writes a
        // fragment again until its entry has been read.
        (header.len() <= size).then(|| unsafe { pool.bytes(offset, header.len()) })
    }
}

struct Fragment {
    offset: usize,
    class: u8,
    /// The next fragment that the same destination holds.
    next: u16,
    /// The entry that carried it.
    mark: Position,
}

/// The fragments that one destination holds, oldest first.
pub(super) struct Holding {
    oldest: u16,
    newest: u16,
    counts: [u16; CLASSES],
}

impl Holding {
    pub(super) const EMPTY: Self = Self { oldest: NONE, newest: NONE, counts: [0; CLASSES] };

    pub(super) fn is_empty(&self) -> bool {
        self.oldest == NONE
    }

    pub(super) fn count(&self) -> usize {
        self.counts.iter().map(|&count| usize::from(count)).sum()
    }
}

pub(super) struct Pool {
    memory: Region,
    fragments: Box<[Fragment]>,
    sizes: [usize; CLASSES],
    /// A stack for each class, so that the fragment freed last is used first.
    free: [Vec<u16>; CLASSES],
    /// How many of each class are reply buffers.
    away: [usize; CLASSES],
    held: usize,
    most_held: usize,
    totals: CounterRow,
}

impl Pool {
    pub(super) fn new(member: &Member) -> Self {
        let layout = member.layout();
        let fragments: Box<[_]> = layout
            .fragment_offsets()
            .map(|(offset, class)| Fragment {
                offset,
                class: class as u8,
                next: NONE,
                mark: Position::START,
            })
            .collect();
        let free = std::array::from_fn(|class| {
            let mut numbers = Vec::with_capacity(layout.classes[class].count as usize);
            let all = (0..fragments.len() as u16).rev();
            numbers.extend(all.filter(|&n| usize::from(fragments[usize::from(n)].class) == class));
            numbers
        });
        Self {
            memory: member.memory().part(layout.pool(member.rank())),
            sizes: layout.classes.map(|class| class.size as usize),
            fragments,
            free,
            away: [0; CLASSES],
            held: 0,
            most_held: 0,
            totals: CounterRow::totals(member),
        }
    }

    /// The smallest class that fits `len` and from which this destination may take a fragment.
    ///
    /// It may while it holds fewer than `GREED` times those that are free. So one destination gets at most
    /// three quarters of a class, the next three quarters of the rest, and so on.
    #[inline]
    pub(super) fn class_for(&self, len: usize, holding: &Holding) -> Option<usize> {
        (0..CLASSES).find(|&class| {
            len <= self.sizes[class]
                && usize::from(holding.counts[class]) < GREED * self.free[class].len()
        })
    }

    /// How many fragments that fit `len` this destination may take, one after another.
    pub(super) fn count_for(&self, len: usize, holding: &Holding) -> usize {
        let count = |class: usize| {
            (GREED * self.free[class].len())
                .saturating_sub(holding.counts[class].into())
                .div_ceil(GREED + 1)
        };
        (0..CLASSES).filter(|&class| len <= self.sizes[class]).map(count).sum()
    }

    /// The bytes of the fragment that [`take`](Self::take) would take.
    #[inline]
    pub(super) fn next_free(&mut self, class: usize, len: usize) -> BytesMut<'_> {
        assert!(len <= self.sizes[class].next_multiple_of(SLOT));
        let number = *self.free[class].last().expect("`class_for` found one");
        // SAFETY: the bytes are within the lines of a fragment of this class. No lane refers to a free
        // fragment, so no other rank touches it.
        unsafe { self.memory.bytes_mut(self.fragments[usize::from(number)].offset, len) }
    }

    #[inline]
    pub(super) fn take(&mut self, class: usize) -> u16 {
        self.free[class].pop().expect("`class_for` found one")
    }

    /// Whether one more of `class` may be a reply buffer, and leave no fewer free than are away.
    #[inline]
    pub(super) fn can_spare(&self, class: usize) -> bool {
        self.away[class] + 1 < self.free[class].len()
    }

    pub(super) fn take_reply_buffer(&mut self, class: usize) -> u16 {
        self.away[class] += 1;
        self.take(class)
    }

    pub(super) fn free_reply_buffer(&mut self, number: u16) {
        let class = usize::from(self.fragments[usize::from(number)].class);
        self.away[class] -= 1;
        self.free[class].push(number);
    }

    #[cfg(test)]
    pub(super) fn has_no_reply_buffer(&self) -> bool {
        self.held + self.free.iter().map(Vec::len).sum::<usize>() == self.fragments.len()
    }

    /// The offset and size of a fragment, which are the same in every pool.
    #[inline]
    pub(super) fn place(&self, number: u16) -> (usize, usize) {
        let fragment = &self.fragments[usize::from(number)];
        (fragment.offset, self.sizes[usize::from(fragment.class)])
    }

    /// Asks for the lines that another send like the last would write.
    ///
    /// A receiver's cache still holds them. They are invalidated while we do other things, and not
    /// while the next send is awaited.
    #[inline]
    pub(super) fn warm(&self, class: usize, len: usize) {
        if len <= MOST_WARMED
            && let Some(&number) = self.free[class].last()
        {
            let start = self.fragments[usize::from(number)].offset;
            (start..start + len)
                .step_by(SLOT)
                .for_each(|line| self.memory.prefetch_for_write(line));
        }
    }

    /// Records that a taken fragment went out in the entry that `mark` identifies.
    #[inline]
    pub(super) fn record(&mut self, number: u16, mark: Position, holding: &mut Holding) {
        let fragment = &mut self.fragments[usize::from(number)];
        (fragment.mark, fragment.next) = (mark, NONE);
        holding.counts[usize::from(fragment.class)] += 1;
        if holding.is_empty() {
            holding.oldest = number;
        } else {
            self.fragments[usize::from(holding.newest)].next = number;
        }
        holding.newest = number;
        self.held += 1;
        if self.held > self.most_held {
            self.most_held = self.held;
            self.totals.set(totals::MOST_FRAGMENTS, self.held as u64);
        }
    }

    /// Frees the fragments whose entries `lane` knows to have been read.
    pub(super) fn reclaim(&mut self, holding: &mut Holding, lane: &Writer) {
        self.free_while(holding, |mark| lane.has_returned(mark));
    }

    /// Frees every fragment of a destination that will never read again.
    pub(super) fn reclaim_all(&mut self, holding: &mut Holding) {
        self.free_while(holding, |_| true);
    }

    fn free_while(&mut self, holding: &mut Holding, returned: impl Fn(Position) -> bool) {
        while let Some(fragment) = self.fragments.get(usize::from(holding.oldest))
            && returned(fragment.mark)
        {
            self.free[usize::from(fragment.class)].push(holding.oldest);
            holding.counts[usize::from(fragment.class)] -= 1;
            holding.oldest = fragment.next;
            self.held -= 1;
        }
    }

    /// The fragments in the pool, those out of it, and the most that have been out.
    pub(super) fn usage(&self) -> (usize, usize, usize) {
        (self.fragments.len(), self.held, self.most_held)
    }
}

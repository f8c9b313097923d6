//! The receiving half of an endpoint: which lanes a poll looks at.
//!
//! A poll reads the hot lanes and the doorbell, and now and then sweeps one more lane. Its cost
//! does not depend on the number of ranks.

use super::doorbell::{Doorbell, GROUPS, group_bit};
use super::inlet::{Common, Flow, Inlet};
use super::pool::Catalogue;
use super::slot::Position;
use super::{Delivery, Outbox};
use crate::error::Result;
use crate::segment::Member;
use crate::segment::memory::AtomicU64;

/// The most lanes that are hot.
const MOST_HOT: usize = 8;
/// Polls between steps of the sweep.
const SWEEP_EVERY: u32 = 64;
/// Polls between those that no short way replaces, so that one busy lane cannot starve the others.
const FULL_POLL_EVERY: u32 = 256;
/// Steps of the sweep between reviews of the hot lanes.
const REVIEW_EVERY: u32 = 256;

pub(super) struct Inbox {
    inlets: Box<[Inlet]>,
    hot: Vec<usize>,
    doorbell: Doorbell,
    /// Groups to look at in the next poll.
    due: u64,
    polls: u32,
    swept: usize,
    /// Where the first hot lane was when a peek found something there. That entry is read next.
    peeked: Option<(usize, Position)>,
    common: Common,
}

impl Inbox {
    pub(super) fn new(member: &Member, light_fences: bool) -> Self {
        let layout = member.layout();
        Self {
            inlets: (0..layout.ranks).map(|rank| Inlet::new(member, rank, light_fences)).collect(),
            hot: Vec::with_capacity(MOST_HOT),
            doorbell: Doorbell::new(member),
            due: 0,
            polls: 0,
            swept: 0,
            peeked: None,
            common: Common {
                catalogue: Catalogue::new(member),
                max_len: layout.fragment_size(),
                spare: Vec::new(),
            },
        }
    }

    /// Delivers a batch from each lane known to have one, and returns the number of entries read.
    #[inline(always)]
    pub(super) fn poll<B: AsRef<[u8]>>(
        &mut self,
        outbox: &mut Outbox<B>,
        handler: &mut impl FnMut(&mut Outbox<B>, Delivery<'_>) -> Flow,
    ) -> Result<usize> {
        let mut read = 0;
        self.polls = self.polls.wrapping_add(1);
        let is_full =
            self.due != 0 || self.doorbell.has_rung() || self.polls.is_multiple_of(SWEEP_EVERY);
        if is_full && !self.has_peeked() {
            read = self.poll_other_lanes(outbox, handler)?;
        }
        for (at, &source) in self.hot.iter().enumerate() {
            let inlet = &mut self.inlets[source];
            if let Some(header) = inlet.look() {
                let (batch, stopped) = inlet.drain(header, &mut self.common, outbox, handler)?;
                read += batch;
                if stopped && !is_full {
                    self.send_to_back(at);
                    break;
                }
            }
        }
        Ok(read)
    }

    /// Whether a poll would find nothing. If so, this counts as one.
    #[inline(always)]
    pub(super) fn is_quiet(&mut self) -> bool {
        let polls = self.polls.wrapping_add(1);
        if self.due != 0 || self.doorbell.has_rung() || polls.is_multiple_of(SWEEP_EVERY) {
            return false;
        }
        // The compiler leaves `all` out of line, which costs a tenth of an empty poll.
        for &source in self.hot.iter() {
            if self.inlets.get_mut(source).is_none_or(|inlet| inlet.look().is_some()) {
                return false;
            }
        }
        self.polls = polls;
        true
    }

    /// The words that an arrival would change, each with its value until then, or `None` for one that has.
    #[inline(always)]
    pub(super) fn idle_words(&self) -> impl Iterator<Item = Option<(&AtomicU64, u64)>> {
        let bell = (self.due == 0).then_some((self.doorbell.word(), 0));
        std::iter::once(bell).chain(self.hot.iter().map(|&hot| self.inlets[hot].lane.vacancy()))
    }

    /// Shows `look` the next entry of a hot lane, and leaves it there. If that finds something, no other
    /// lane is polled before that entry has been read, and until then there is no other peek.
    #[inline(always)]
    pub(super) fn peek<T, B: AsRef<[u8]>>(
        &mut self,
        (wanted, spins): (Option<usize>, u32),
        outbox: &mut Outbox<B>,
        mut look: impl FnMut(Delivery<'_>) -> Option<T>,
    ) -> Option<T> {
        if self.has_peeked() {
            return None;
        }
        // The first hot lane may have had the last turn.
        self.send_to_back(0);
        let mut found = None;
        self.read_lane(
            wanted,
            spins,
            outbox,
            #[inline(always)]
            |_, got| {
                found = look(got).map(|found| (got.source, found));
                Flow::Refuse
            },
        );
        let (source, found) = found?;
        let at = self.hot.iter().position(|&hot| hot == source)?;
        if at > 0 {
            self.hot.rotate_left(at);
        }
        self.peeked = Some((source, self.inlets[source].lane.position()));
        Some(found)
    }

    #[inline]
    fn has_peeked(&mut self) -> bool {
        self.peeked.take_if(|(source, position)| self.inlets[*source].lane.position() != *position);
        self.peeked.is_some()
    }

    /// The short way for an idle rank with one hot lane: see [`Inlet::catch`].
    ///
    /// If it returns `None`, a poll must follow, so that nothing else is neglected.
    #[inline(always)]
    pub(super) fn catch<T>(
        &mut self,
        spins: u32,
        take: impl FnOnce(Delivery<'_>) -> Option<T>,
    ) -> Option<T> {
        let &[source] = &self.hot[..] else { return None };
        if !self.may_skip_poll() {
            return None;
        }
        self.inlets[source].catch(spins, &self.doorbell, take)
    }

    /// The same for [`Inlet::read_lane`], and for one of several hot lanes too: that of the `wanted`
    /// sender or, with none named, the next that has something. It returns that sender too.
    #[inline(always)]
    pub(super) fn read_lane<B: AsRef<[u8]>>(
        &mut self,
        wanted: Option<usize>,
        spins: u32,
        outbox: &mut Outbox<B>,
        mut take: impl FnMut(&mut Outbox<B>, Delivery<'_>) -> Flow,
    ) -> Option<(usize, usize)> {
        let (source, spins) = match self.hot[..] {
            [only] => (Some(only), spins),
            // Senders on hot lanes do not ring, so a spin on one would be blind to the others.
            _ => (self.choose(wanted), 0),
        };
        let source = source.filter(|_| self.may_skip_poll())?;
        let (doorbell, catalogue) = (&self.doorbell, &self.common.catalogue);
        Some((source, self.inlets[source].read_lane(spins, doorbell, catalogue, outbox, &mut take)))
    }

    #[inline(never)]
    fn choose(&mut self, wanted: Option<usize>) -> Option<usize> {
        if wanted.is_some() {
            return wanted.filter(|source| self.hot.contains(source));
        }
        let ready = self.hot.iter().position(|&source| self.has_arrival_from(source))?;
        self.send_to_back(ready);
        self.hot.last().copied()
    }

    /// Gives the hot lanes after this one their turn, so that none starves.
    #[inline(always)]
    fn send_to_back(&mut self, at: usize) {
        if at + 1 < self.hot.len() {
            self.hot.rotate_left(at + 1);
        }
    }

    /// Whether no other lane is known to need a poll. If so, this counts as one.
    #[inline(always)]
    fn may_skip_poll(&mut self) -> bool {
        if self.due != 0 {
            return false;
        }
        self.polls = self.polls.wrapping_add(1);
        !self.polls.is_multiple_of(SWEEP_EVERY) || self.sweep_finds_nothing()
    }

    #[cold]
    fn sweep_finds_nothing(&mut self) -> bool {
        self.sweep();
        if self.doorbell.has_rung() || self.polls.is_multiple_of(FULL_POLL_EVERY) {
            // Any bit shuts every short way until a poll has run.
            self.due |= group_bit(self.swept);
        }
        self.due == 0
    }

    /// The ranks that have lately sent the most.
    #[inline(always)]
    pub(super) fn hot(&self) -> &[usize] {
        &self.hot
    }

    /// True on a few polls in a thousand.
    #[inline(always)]
    pub(super) fn is_rare_poll(&self) -> bool {
        self.polls.is_multiple_of(256)
    }

    /// A number that changes whenever an entry is read.
    pub(super) fn progress(&self) -> u64 {
        self.inlets.iter().map(|inlet| u64::from(inlet.lane.position().to_cursor())).sum()
    }

    pub(super) fn has_arrival_from(&self, source: usize) -> bool {
        self.inlets[source].lane.peek().is_some()
    }

    #[inline(always)]
    pub(super) fn has_arrival_besides(&self, wanted: Option<usize>) -> bool {
        let is_waiting = |&other: &usize| Some(other) != wanted && self.has_arrival_from(other);
        self.doorbell.has_rung() || self.hot.len() > 1 && self.hot.iter().any(is_waiting)
    }

    /// Makes the next poll look at every lane.
    pub(super) fn look_everywhere(&mut self) {
        self.due = u64::MAX >> GROUPS.saturating_sub(self.inlets.len());
    }

    #[inline(never)]
    fn poll_other_lanes<B: AsRef<[u8]>>(
        &mut self,
        outbox: &mut Outbox<B>,
        handler: &mut impl FnMut(&mut Outbox<B>, Delivery<'_>) -> Flow,
    ) -> Result<usize> {
        if self.polls.is_multiple_of(SWEEP_EVERY) {
            self.sweep();
        }
        if self.doorbell.has_rung() {
            self.due |= self.doorbell.answer();
        }
        let (mut groups, mut read) = (self.due, 0);
        while groups != 0 {
            let group = groups.trailing_zeros() as usize;
            groups &= groups - 1;
            let mut more = false;
            for source in (group..self.inlets.len()).step_by(GROUPS) {
                if let Some(header) = self.inlets[source].lane.peek()
                    && !self.make_hot(source)
                {
                    read += self.inlets[source].drain(header, &mut self.common, outbox, handler)?.0;
                    more = true;
                }
            }
            if !more {
                self.due &= !group_bit(group);
            }
        }
        Ok(read)
    }

    /// Makes the lane of `source` hot if there is a place for it, and says whether it is hot.
    fn make_hot(&mut self, source: usize) -> bool {
        if self.hot.contains(&source) {
            return true;
        }
        if self.hot.len() == MOST_HOT {
            return false;
        }
        self.hot.push(source);
        self.doorbell.set_hot(source, true);
        true
    }

    fn sweep(&mut self) {
        self.swept = if self.swept + 1 < self.inlets.len() { self.swept + 1 } else { 0 };
        if !self.hot.contains(&self.swept) && self.has_arrival_from(self.swept) {
            self.due |= group_bit(self.swept);
        }
        if self.polls.is_multiple_of(SWEEP_EVERY * REVIEW_EVERY) {
            self.cool_idle_lanes();
        }
    }

    fn cool_idle_lanes(&mut self) {
        self.hot.retain(|&source| {
            let active = std::mem::take(&mut self.inlets[source].active);
            if !active {
                self.doorbell.set_hot(source, false);
                self.due |= group_bit(source);
            }
            active
        });
    }
}

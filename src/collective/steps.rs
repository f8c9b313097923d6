//! One step of a collective: publishing bytes, and reading another member's.
//!
//! An algorithm is an `async` function of these steps. It is polled only under the endpoint's lock, with a
//! [`Turn`] in place of a waker, so it keeps no borrow of the endpoint while it waits.
//!
//! Bytes go in the step's cell if that is free. Otherwise they go to each reader as a message, so no group
//! waits for a cell that another holds. A reader looks in both places.

use std::future::{Future, poll_fn};
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Waker, ready};

use super::call::Lent;
use super::cell_table::CellTable;
use super::cells::{Label, Payload};
use super::failure::{Failure, Step};
pub(super) use super::head::Part;
use super::head::{Difference, Dispute, Head};
use super::host::Host;
use super::roster::Roster;
use crate::address::Key;
use crate::buffer::{Held, Span};
use crate::copy::is_slow_to_take_back;

/// A block of up to this many bytes goes in one step, if a cell's arena is not small.
pub(super) const LEAST_STRIDE: usize = 8 << 10;

/// What a collective that cannot go on is waiting for.
#[derive(Clone, Default, PartialEq)]
pub enum Awaited {
    #[default]
    Transfers,
    /// A member's bytes for the current step, and then those of some more members.
    Bytes { member: usize, more: Range<usize> },
    /// A cell that this rank has yet to give back.
    Cell { rank: usize },
}

/// All of a collective that its algorithm does not keep.
pub struct State {
    pub(super) roster: Arc<Roster>,
    /// This member's head, for the current step.
    pub(super) head: Head,
    pub(super) serial: u64,
    /// The signature that the output expects.
    pub(super) signature: u16,
    pub(super) awaited: Awaited,
    pub(super) dispute: Option<Dispute>,
    /// Each has its rank and, if it is a direct receive, the length that it expects.
    pub(super) transfers: Vec<(u32, usize, Option<usize>)>,
    pub(super) letters: Letters,
    /// The call until the algorithm takes it, and the algorithm's result once it has one.
    pub(super) call: Option<(Seat, Lent)>,
    pub(super) result: Option<Step>,
    /// Whether the short way has published what the algorithm is about to.
    pub(super) has_published: bool,
}

impl State {
    pub(super) fn new(roster: Arc<Roster>) -> Self {
        let (
            head,
            serial,
            signature,
            awaited,
            dispute,
            transfers,
            letters,
            call,
            result,
            has_published,
        ) = Default::default();
        Self {
            roster,
            head,
            serial,
            signature,
            awaited,
            dispute,
            transfers,
            letters,
            call,
            result,
            has_published,
        }
    }
}

/// The messages that stand for cells. Each is a head and a payload, and lasts until its transfers end.
#[derive(Default)]
pub struct Letters {
    sent: Vec<u8>,
    received: Vec<u8>,
    is_receiving: bool,
    asked: Option<u64>,
}

/// One hold of the lock, as a collective sees it.
pub struct Turn<'a> {
    pub(super) cell_table: &'a mut CellTable,
    pub(super) state: &'a mut State,
    pub(super) host: &'a mut dyn Host,
    /// Whether it may spin or yield for a while.
    pub(super) may_spin: bool,
    /// Whether anything has been published, read or collected.
    pub(super) has_moved: bool,
}

pub(super) fn resize(bytes: &mut Vec<u8>, len: usize) -> Step {
    bytes.try_reserve(len.saturating_sub(bytes.len()))?;
    bytes.resize(len, 0);
    Ok(())
}

static NO_WAKING: RawWakerVTable =
    RawWakerVTable::new(|_| unreachable!("no step keeps it"), drop, drop, drop);

impl Turn<'_> {
    /// Takes an algorithm as far as it goes.
    #[inline(always)]
    pub(super) fn poll(&mut self, algorithm: Pin<&mut (dyn Future<Output = ()> + Send)>) {
        // SAFETY: the table's functions do nothing with the pointer.
        let waker = unsafe { Waker::from_raw(RawWaker::new((&raw mut *self).cast(), &NO_WAKING)) };
        let _ = algorithm.poll(&mut Context::from_waker(&std::mem::ManuallyDrop::new(waker)));
    }

    #[inline(always)]
    fn spin_once(&mut self, turn: &mut u32) -> bool {
        self.may_spin
            && self.state.transfers.is_empty()
            && self.cell_table.spin_once(self.host, turn)
    }

    #[inline(always)]
    pub(super) fn wake_sleepers(&mut self) {
        self.cell_table.cells.wake_sleepers(|rank| self.host.wake(rank));
    }

    /// Notes a disagreement with a rank, where this member expected so many bytes.
    #[cold]
    pub(super) fn dispute(
        &mut self,
        how: (Difference, bool),
        rank: usize,
        theirs: Option<Head>,
        len: usize,
    ) {
        let (expected, (difference, is_cut)) = ((len, self.state.signature), how);
        let dispute = self.state.dispute.get_or_insert(Dispute {
            difference,
            rank,
            theirs,
            expected,
            is_cut,
        });
        dispute.is_cut |= is_cut;
        self.state.head.pass_on(dispute);
    }

    /// Collects the transfers that have ended, and is ready once all have.
    pub(super) fn finish_transfers(&mut self) -> Poll<Step> {
        self.state.awaited = Awaited::Transfers;
        while let Some(&(transfer, rank, expected)) = self.state.transfers.last() {
            let Some(result) = self.host.collect(transfer) else { return Poll::Pending };
            self.state.transfers.pop();
            self.has_moved = true;
            if let (len, Some(expected)) = (result?, expected)
                && len != expected as u64
            {
                let theirs = Head { len, ..self.state.head };
                self.dispute(
                    (Difference::Length, len > expected as u64),
                    rank,
                    Some(theirs),
                    expected,
                );
            }
        }
        Poll::Ready(Ok(()))
    }

    fn send(&mut self, to: Key, bytes: Held, is_awaited: bool) -> Step {
        self.state.transfers.try_reserve(1)?;
        let transfer = self.host.send(to, bytes, is_awaited)?;
        self.state.transfers.extend(transfer.map(|transfer| (transfer, to.rank(), None)));
        Ok(())
    }

    fn receive(&mut self, from: Key, room: Held, expected: Option<usize>) -> Step {
        self.state.transfers.try_reserve(1)?;
        self.state.transfers.push((self.host.receive(from, room)?, from.rank(), expected));
        Ok(())
    }

    /// Starts to send a whole block to a member as a message. The collective ends only after that.
    pub(super) fn send_directly(&mut self, member: usize, block: Held, is_awaited: bool) -> Step {
        self.send(self.state.head.direct_key(self.state.roster.rank(member)), block, is_awaited)
    }

    pub(super) fn receive_directly(&mut self, member: usize, block: Held) -> Step {
        let expected = Some(block.len());
        self.receive(self.state.head.direct_key(self.state.roster.rank(member)), block, expected)
    }

    #[inline(always)]
    fn try_publish(
        &mut self,
        part: &Part,
        readers: impl Iterator<Item = usize>,
        fill: impl FnOnce(&mut [u8]),
    ) -> Poll<Step> {
        if std::mem::take(&mut self.state.has_published) {
            return Poll::Ready(Ok(()));
        }
        self.state.head.step = part.step;
        let (head, len, mut turn) = (self.state.head.with(part), part.len, 0);
        let cell = head.cell();
        let room = loop {
            let room = self.cell_table.cells.find_room(cell, len);
            if room.is_some() || !ready!(self.await_cell(cell, len, &mut turn))? {
                break room;
            }
        };
        if let Some(room) = room {
            self.cell_table.publish(&self.state.roster, (room, head), readers, fill);
            self.cell_table.users[cell].serial =
                self.waits_for_readers(len).then_some(self.state.serial);
        } else {
            std::hint::cold_path();
            self.state.roster.is_ahead.store(true, Relaxed);
            fill(ready!(self.new_letter(head, len))?);
            for member in readers {
                // SAFETY: the letter is not touched again until all transfers have ended.
                let letter = unsafe { Held::new(Span::reading(&self.state.letters.sent)) };
                self.send(head.key(self.state.roster.rank(member)), letter, false)?;
            }
        }
        self.has_moved = true;
        Poll::Ready(Ok(()))
    }

    /// Whether the collective must wait for the readers of a step with `len` bytes, since it has no root or is long.
    fn waits_for_readers(&self, len: usize) -> bool {
        let head = &self.state.head;
        !head.has_root() || head.len.max(len as u64) > self.host.eager_limit() as u64
    }

    /// Says whether to look for a cell again, or else to send a message.
    ///
    /// A collective that must wait for its readers anyway waits for them to give back the cells of this group's
    /// earlier such collectives. They need nothing later for that. Any other wait lasts a moment.
    #[cold]
    fn await_cell(&mut self, cell: usize, len: usize, turn: &mut u32) -> Poll<Step<bool>> {
        let (State { head, serial, roster, .. }, CellTable { cells, users, .. }) =
            (&*self.state, &*self.cell_table);
        if len > cells.capacity() {
            return Poll::Ready(Ok(false));
        }
        let is_earlier = |cell: usize| {
            users[cell].group == head.group && users[cell].serial.is_some_and(|its| its <= *serial)
        };
        let holder = self.waits_for_readers(len).then(|| cells.holder(cell, is_earlier)).flatten();
        let goes_on = (holder.is_some() || !roster.is_ahead.load(Relaxed)) && self.spin_once(turn);
        let Some(rank) = holder.filter(|_| !goes_on) else { return Poll::Ready(Ok(goes_on)) };
        self.host.require(rank)?;
        self.state.awaited = Awaited::Cell { rank };
        Poll::Pending
    }

    /// The room for a payload in a message, once the last such message has gone.
    #[cold]
    fn new_letter(&mut self, head: Head, len: usize) -> Poll<Step<&mut [u8]>> {
        ready!(self.finish_transfers())?;
        resize(&mut self.state.letters.sent, size_of::<Label>().saturating_add(len))?;
        let (start, payload) = self.state.letters.sent.split_at_mut(size_of::<Label>());
        start.copy_from_slice(head.label().map(u64::to_le_bytes).as_flattened());
        Poll::Ready(Ok(payload))
    }

    #[inline(always)]
    fn try_read(
        &mut self,
        wanted: &Wanted,
        take: impl FnOnce(&Head, Payload<'_>) -> u64,
    ) -> Poll<Step> {
        let &Wanted { step, member, len, .. } = wanted;
        self.state.head.step = step;
        let (rank, mut turn) = (self.state.roster.rank(member), 0);
        let (head, theirs) = loop {
            if let Some((head, given)) = self.cell_table.find(self.host, &self.state.head, rank) {
                let theirs = self.cell_table.cells.view(&given, |payload| take(&head, payload));
                self.cell_table.cells.give_back(rank, head.cell());
                break (head, theirs.ok_or(Failure::Corrupt(rank as u16))?);
            }
            if turn == 0
                && let Some((head, bytes)) = ready!(self.find_letter(rank))?
            {
                break (head, take(&head, bytes));
            }
            if !self.spin_once(&mut turn) {
                self.state.awaited = Awaited::Bytes { member, more: wanted.more.clone() };
                return Poll::Pending;
            }
        };
        (self.has_moved, self.state.letters.asked) = (true, None);
        let signature = if len == 0 { 0 } else { self.state.signature };
        let difference = self.state.head.difference(&head, signature);
        let length = (theirs != len as u64).then_some(Difference::Length);
        if let Some(difference) = difference.or(length) {
            self.dispute(
                (difference, theirs > len as u64),
                rank,
                Some(Head { len: theirs, ..head }),
                len,
            );
        }
        head.passed_on().into_iter().for_each(|how| self.dispute(how, rank, None, len));
        Poll::Ready(Ok(()))
    }

    /// The message that stands for a rank's cell, which has just been found empty. Any cell that the rank
    /// filled before it sent a known message was visible then, so this cannot be that of a later step.
    #[inline(never)]
    fn find_letter(&mut self, rank: usize) -> Poll<Step<Option<(Head, Payload<'_>)>>> {
        let (key, letters) = (self.state.head.key(rank), &mut self.state.letters);
        if !letters.is_receiving {
            let Some(len) = self.host.probe(key, &mut letters.asked)? else {
                self.host.require(rank)?;
                return Poll::Ready(Ok(None));
            };
            resize(&mut letters.received, len)?;
            letters.is_receiving = true;
            // SAFETY: the room is not touched again until its transfer has ended.
            let room = unsafe { Held::new(Span::writing(&mut letters.received)) };
            self.receive(key, room, None)?;
        }
        // The receive is the last transfer. Earlier ones may need steps that follow this one.
        let &(transfer, ..) = self.state.transfers.last().expect("it is being received");
        self.state.awaited = Awaited::Transfers;
        let Some(result) = self.host.collect(transfer) else { return Poll::Pending };
        (self.state.letters.is_receiving, _) = (false, self.state.transfers.pop());
        result?;
        let letter = self.state.letters.received.split_first_chunk_mut::<{ size_of::<Label>() }>();
        let (label, bytes) = letter.ok_or(Failure::Corrupt(rank as u16))?;
        let label = std::array::from_fn(|n| u64::from_le_bytes(label.as_chunks().0[n]));
        Poll::Ready(Ok(Some((Head::from_label(label), Payload::of(bytes)))))
    }
}

/// A member's bytes to read.
pub(super) struct Wanted {
    pub(super) step: u32,
    pub(super) member: usize,
    /// The length of the whole block that it should have for this member.
    pub(super) len: usize,
    /// Members whose bytes for this step have yet to be read too, for reports.
    pub(super) more: Range<usize>,
}

/// Calls `attempt` in each turn until it is ready.
#[inline(always)]
pub(super) fn until<R>(
    mut attempt: impl FnMut(&mut Turn<'_>) -> Poll<R>,
) -> impl Future<Output = R> {
    poll_fn(
        #[inline(always)]
        move |context| {
            debug_assert!(std::ptr::eq(context.waker().vtable(), &NO_WAKING));
            // SAFETY: only `Turn::poll` polls an algorithm, and the turn is not otherwise used meanwhile.
            attempt(unsafe { &mut *context.waker().data().cast::<Turn<'_>>().cast_mut() })
        },
    )
}

/// Does something that needs the turn and no waiting.
#[inline(always)]
pub(super) fn now<R>(mut act: impl FnMut(&mut Turn<'_>) -> R) -> impl Future<Output = R> {
    until(move |turn| Poll::Ready(act(turn)))
}

/// Has `fill` write a step's bytes, once, for these other members.
#[inline(always)]
pub(super) fn publish(
    part: Part,
    readers: impl Iterator<Item = usize> + Clone,
    mut fill: impl FnMut(&mut [u8]),
) -> impl Future<Output = Step> {
    until(
        #[inline(always)]
        move |turn| turn.try_publish(&part, readers.clone(), &mut fill),
    )
}

/// Shows `take` a member's bytes, once. `take` says how long that member's whole
/// block for this one is.
#[inline(always)]
pub(super) fn read(
    wanted: Wanted,
    mut take: impl FnMut(&Head, Payload<'_>) -> u64,
) -> impl Future<Output = Step> {
    until(
        #[inline(always)]
        move |turn| turn.try_read(&wanted, &mut take),
    )
}

/// This member, and what the algorithms choose by. All but `me` are the same at every member.
#[derive(Clone, Copy)]
pub(super) struct Seat {
    pub(super) me: usize,
    pub(super) members: usize,
    /// The longest payload of a cell.
    pub(super) capacity: usize,
    /// How many ranks can run at once, if that is fewer than the job has, and otherwise `usize::MAX`.
    pub(super) cpus: usize,
}

impl Seat {
    /// Those of some members that are not this one.
    #[inline(always)]
    pub(super) fn others(
        self,
        among: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = usize> + Clone {
        let (Range { start, end }, me) = (among, self.me);
        (start..end.min(me)).chain(start.max(me + 1)..end)
    }

    /// Whether to write a payload for several readers past the caches. A writer could otherwise be several times
    /// slower in filling the same lines again. Ranks that share CPUs mostly read from their writer's cache.
    #[inline(always)]
    pub(super) fn is_non_temporal(self, len: usize) -> bool {
        len >= LEAST_STRIDE && self.members > 2 && self.cpus == usize::MAX && is_slow_to_take_back()
    }

    /// The bytes of a block that go in each step, when the steps can follow each other without an answer.
    /// A reader can then begin before the writer has finished.
    #[inline(always)]
    pub(super) fn stride_of_stream(self, len: usize) -> usize {
        (len / 4).next_multiple_of(64).max(LEAST_STRIDE).min(self.capacity / 4).min(len)
    }
}

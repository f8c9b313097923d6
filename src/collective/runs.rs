//! A rank's collectives, from their start to their end.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use super::call::{Call, Kind, Lent};
use super::cell_table::CellTable;
use super::cells::Cells;
use super::failure::{Failure, Step};
use super::head::{Dispute, Head, NONBLOCKING};
use super::host::Host;
use super::roster::Roster;
use super::short::{self, Reached};
use super::steps::{Awaited, LEAST_STRIDE, Letters, Seat, State, Turn, now, until};
use super::{broadcast, hierarchical, reducing, scatter};
use crate::buffer::Allocation;
use crate::error::Result;
use crate::segment::Member;
use crate::unwind::AbortOnUnwind;

/// How many runs are kept for later collectives, and the most scratch room that each keeps.
const MOST_SPARES: usize = 4;
const MOST_SCRATCH: usize = 64 << 10;

/// In place of a kind's number, any call.
const ANY_CALL: usize = Kind::ALL.len();

/// Performs each call that its run is given, so that one allocation serves them all.
async fn perform() {
    let mut scratch = Vec::new();
    loop {
        let (seat, call) =
            until(|turn| turn.state.call.take().map_or(Poll::Pending, Poll::Ready)).await;
        let result = match (hierarchical::block_len(seat, &call), call.kind) {
            (Some(len), _) => hierarchical::through_tree(seat, &call, &mut scratch, len).await,
            (_, Kind::Broadcast | Kind::Gather | Kind::Allgather) => {
                broadcast::broadcast_blocks(seat, &call).await
            }
            (_, Kind::Scatter | Kind::Alltoall) => scatter::scatter_blocks(seat, &call).await,
            _ => reducing::reduce(seat, &call, &mut scratch).await,
        };
        if scratch.capacity() > MOST_SCRATCH {
            scratch = Vec::new();
        }
        now(|turn| turn.state.result = Some(result)).await;
    }
}

/// What a collective does when it cannot go on.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Returns,
    /// It first spins or yields for a while.
    Spins,
    /// It has the rank that it waits for wake this one.
    Enlists,
}

/// One collective that has not ended by the short way.
pub struct Run {
    state: State,
    algorithm: Pin<Box<dyn Future<Output = ()> + Send>>,
    /// A vector that holds its input.
    pub(crate) input: Option<Allocation>,
}

impl Run {
    pub(crate) fn roster(&self) -> &Roster {
        &self.state.roster
    }

    pub(crate) fn head(&self) -> &Head {
        &self.state.head
    }

    pub(crate) fn dispute(&self) -> Option<&Dispute> {
        self.state.dispute.as_ref()
    }

    /// Ends it as soon as its transfers have been cancelled. Other members may then wait for ever.
    pub(crate) fn fail(&mut self, failure: Failure) {
        self.state.result = Some(self.state.result.unwrap_or(Ok(())).and(Err(failure)));
    }

    /// Its sends and receives that are under way.
    pub(crate) fn transfers(&self) -> impl Iterator<Item = u32> {
        self.state.transfers.iter().map(|&(transfer, ..)| transfer)
    }

    /// The transfer that it waits for, if it waits for one.
    pub(crate) fn awaited_transfer(&self) -> Option<u32> {
        let last = self.state.transfers.last().filter(|_| self.state.awaited == Awaited::Transfers);
        last.map(|&(transfer, ..)| transfer)
    }

    /// The rank that must flip a bit before it can go on.
    fn awaited_rank(&self) -> Option<usize> {
        match self.state.awaited {
            Awaited::Transfers => None,
            Awaited::Bytes { member, .. } => Some(self.roster().rank(member)),
            Awaited::Cell { rank } => Some(rank),
        }
    }
}

/// A rank's cells, and the runs that it keeps for reuse.
pub struct Collectives {
    pub(crate) cell_table: CellTable,
    scratch: Box<[u8]>,
    /// As in a `Seat`.
    cpus: usize,
    #[allow(clippy::vec_box, reason = "runs are handed out as boxes")]
    spares: Vec<Box<Run>>,
}

impl Collectives {
    /// All ranks must give the same number of `cpus`, which are the machine's.
    pub(crate) fn new(member: &Member, cpus: usize) -> Self {
        let cpus = if cpus < member.layout().ranks { cpus } else { usize::MAX };
        let (cell_table, scratch) =
            (CellTable::new(Cells::of(member)), vec![0; LEAST_STRIDE].into());
        Self { cell_table, scratch, cpus, spares: Vec::with_capacity(MOST_SPARES) }
    }

    /// Begins a collective of a group whose ranks are all in this segment, and returns its run unless it has
    /// ended. The run takes the call's lists. If it `blocks`, it meets the other members' blocking calls.
    ///
    /// # Safety
    /// What [`Lent::new`] asks for must hold until [`advance`](Self::advance) says that it has ended.
    #[inline(always)]
    pub(crate) unsafe fn begin(
        &mut self,
        (host, may_spin): (&mut impl Host, bool),
        roster: &Arc<Roster>,
        (call, blocks): (&mut Call, bool),
    ) -> Result<Option<Box<Run>>> {
        call.check(roster.me, roster.members())?;
        let kind = if call.is_simple() { call.kind as usize } else { ANY_CALL };
        macro_rules! each {
            ($($kind:literal)*) => {
                // SAFETY: the caller's promise.
                unsafe {
                    Ok(match kind {
                        $($kind => self.begin_as::<$kind>(host, roster, call, (blocks, may_spin)),)*
                        _ => self.begin_as::<ANY_CALL>(host, roster, call, (blocks, may_spin)),
                    })
                }
            };
        }
        each!(0 1 2 3 4 5 6 7)
    }

    /// `begin`, compiled for the simple calls of one kind, which then take half of the instructions.
    #[inline(never)]
    unsafe fn begin_as<const KIND: usize>(
        &mut self,
        host: &mut impl Host,
        roster: &Arc<Roster>,
        call: &mut Call,
        (blocks, may_spin): (bool, bool),
    ) -> Option<Box<Run>> {
        let seat = Seat {
            me: roster.me,
            members: roster.members(),
            capacity: self.cell_table.cells.capacity(),
            cpus: self.cpus,
        };
        let mut simple = std::mem::ManuallyDrop::new(Kind::ALL.get(KIND).map(
            #[inline(always)]
            |&kind| call.copy_as(kind),
        ));
        // SAFETY: the caller's promise.
        let call = unsafe { Lent::new(simple.as_mut().unwrap_or(call)) };
        let form = call.kind as u8 + if blocks { 0 } else { NONBLOCKING };
        let (number, ordinal) = roster.begin(form);
        let len = match call.kind {
            Kind::ReduceScatter => {
                (0..seat.members).map(|member| call.input.len(member) as u64).sum()
            }
            _ => call.input.len(0) as u64,
        };
        let (group, operator, root, signature) =
            (roster.id, call.fold.code as u8, call.root as u16, call.signatures[0]);
        let head = Head {
            group,
            number,
            form,
            operator,
            root,
            len,
            signature,
            ordinal,
            ..Head::default()
        };
        self.cell_table.serial += 1;
        let reached = AbortOnUnwind::during(
            #[inline(always)]
            || {
                short::attempt(
                    (&mut self.cell_table, &mut self.scratch),
                    (host, may_spin),
                    (roster, seat),
                    (call, &head),
                )
            },
        );
        if reached != Reached::End {
            return Some(self.new_run(
                (roster, seat),
                (call.take(), head),
                reached == Reached::Published,
            ));
        }
        self.cell_table.cells.wake_sleepers(|rank| host.wake(rank));
        None
    }

    #[inline(never)]
    fn new_run(
        &mut self,
        (roster, seat): (&Arc<Roster>, Seat),
        (call, head): (Lent, Head),
        has_published: bool,
    ) -> Box<Run> {
        let first = || Run {
            state: State::new(Arc::clone(roster)),
            algorithm: Box::pin(perform()),
            input: None,
        };
        let mut run = self.spares.pop().unwrap_or_else(|| Box::new(first()));
        let state = &mut run.state;
        if !Arc::ptr_eq(&state.roster, roster) {
            state.roster = Arc::clone(roster);
        }
        (state.head, state.serial, state.signature) =
            (head, self.cell_table.serial, call.signatures[1]);
        (state.call, state.has_published) = (Some((seat, call)), has_published);
        run
    }

    /// Takes a run as far as it goes. It says whether anything moved, and whether the run has ended.
    #[inline(always)]
    pub(crate) fn advance(
        &mut self,
        run: &mut Run,
        host: &mut dyn Host,
        manner: Manner,
    ) -> (bool, bool) {
        let (mut has_moved, mut enlisted_at) = (false, None);
        loop {
            let (cell_table, may_spin) = (&mut self.cell_table, manner == Manner::Spins);
            let mut turn =
                Turn { cell_table, state: &mut run.state, host, may_spin, has_moved: false };
            if turn.state.result.is_none() {
                AbortOnUnwind::during(|| turn.poll(run.algorithm.as_mut()));
            }
            turn.wake_sleepers();
            let has_ended = turn.state.result.is_some()
                && (turn.state.transfers.is_empty() || settle(&mut turn));
            let is_news = turn.has_moved;
            has_moved |= is_news;
            match (manner == Manner::Enlists && !has_ended).then(|| run.awaited_rank()).flatten() {
                Some(rank) if enlisted_at.replace(rank) != Some(rank) || is_news => {
                    self.cell_table.cells.enlist(rank)
                }
                _ => return (has_moved || has_ended, has_ended),
            }
        }
    }

    /// Takes the result of a run that has ended.
    #[inline(always)]
    pub(crate) fn end(&mut self, mut run: Box<Run>) -> Step {
        // After a failure, its algorithm may have stopped anywhere.
        run.state.result.take().expect("it has ended")?;
        if let Some(Dispute { rank, difference, is_cut, .. }) = run.state.dispute {
            return Err(Failure::Mismatch(rank as u16, difference, is_cut));
        }
        (run.input, run.state.letters) = (None, Letters::default());
        if self.spares.len() < MOST_SPARES {
            self.spares.push(run);
        }
        Ok(())
    }

    /// The ranks whose cells a run waits for, starting with the one that it must have next.
    pub(crate) fn missing<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = usize> + 'a {
        let State { roster, head, awaited, .. } = &run.state;
        let more = if let Awaited::Bytes { more, .. } = awaited { more.clone() } else { 0..0 };
        let more = more.filter(|&member| member != roster.me).map(|member| roster.rank(member));
        run.awaited_rank()
            .into_iter()
            .chain(more.filter(|&rank| self.cell_table.peek(head, rank).is_none()))
    }
}

/// Collects the transfers of an algorithm that has ended, and cancels them if it has failed. True once none is left.
fn settle(turn: &mut Turn<'_>) -> bool {
    loop {
        if turn.state.result != Some(Ok(())) {
            turn.state.transfers.iter().for_each(|&(transfer, ..)| turn.host.cancel(transfer));
        }
        let Poll::Ready(finished) = turn.finish_transfers() else { return false };
        turn.state.result = turn.state.result.map(|result| result.and(finished));
        if finished.is_ok() {
            return true;
        }
    }
}

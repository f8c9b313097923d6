//! A rank's collectives, from their start to their end.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use super::call::{Call, Kind, Lent};
use super::cells::Cells;
use super::head::{Dispute, Head, NONBLOCKING};
use super::roster::Roster;
use super::steps::{Awaited, Host, Letters, Seat, Shelf, State, Turn, now};
use super::{climbing, moving, reducing};
use crate::buffer::Allocation;
use crate::error::{Error, Result};
use crate::segment::Member;
use crate::segment::layout::CELLS;
use crate::unwind::AbortOnUnwind;

/// How many runs are kept for later collectives, and the most scratch room that each keeps.
const MOST_SPARES: usize = 4;
const MOST_SCRATCH: usize = 64 << 10;

async fn perform(seat: Seat, call: Lent) -> Result<()> {
    let mut scratch = now(|turn| std::mem::take(&mut turn.state.scratch)).await;
    match (climbing::block_len(seat, &call), call.kind) {
        (Some(len), _) => climbing::climb(seat, &call, &mut scratch, len).await?,
        (_, Kind::Broadcast | Kind::Gather | Kind::Allgather) => {
            moving::spread(seat, &call).await?
        }
        (_, Kind::Scatter | Kind::Alltoall) => moving::deal(seat, &call).await?,
        _ => reducing::reduce(seat, &call, &mut scratch).await?,
    }
    if scratch.capacity() <= MOST_SCRATCH {
        now(|turn| std::mem::swap(&mut turn.state.scratch, &mut scratch)).await;
    }
    Ok(())
}

/// The memory of an algorithm, which the next can use again.
trait Slot: Send {
    fn restart(&mut self, seat: Seat, call: Lent);
    fn poll(&mut self, turn: &mut Turn<'_>) -> Poll<Result<()>>;
}

impl<F: Future<Output = Result<()>> + Send, M: Fn(Seat, Lent) -> F + Send> Slot
    for (Pin<Box<F>>, M)
{
    fn restart(&mut self, seat: Seat, call: Lent) {
        self.0.set(self.1(seat, call));
    }

    fn poll(&mut self, turn: &mut Turn<'_>) -> Poll<Result<()>> {
        turn.poll(self.0.as_mut())
    }
}

/// What a collective does when it cannot go on.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Returns,
    /// It first spins or yields for a while.
    Lingers,
    /// It has the rank that it waits for wake this one.
    Enlists,
}

/// One collective.
pub struct Run {
    state: State,
    algorithm: Box<dyn Slot>,
    /// How the algorithm has ended. The run ends when its transfers have too.
    result: Option<Result<()>>,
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
    pub(crate) fn fail(&mut self, error: Error) {
        if !matches!(self.result, Some(Err(_))) {
            self.result = Some(Err(error));
        }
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
    shelf: Shelf,
    #[allow(clippy::vec_box, reason = "runs are handed out as boxes")]
    spares: Vec<Box<Run>>,
    begun: u64,
}

impl Collectives {
    pub(crate) fn new(member: &Member) -> Self {
        let shelf = Shelf { cells: Cells::of(member), users: [(0, 0); CELLS] };
        Self { shelf, spares: Vec::with_capacity(MOST_SPARES), begun: 0 }
    }

    /// Begins a collective of a group whose ranks are all in this segment.
    ///
    /// # Safety
    /// What [`Lent::new`] asks for must hold until [`advance`](Self::advance) says that it has ended.
    #[inline(always)]
    pub(crate) unsafe fn begin(
        &mut self,
        roster: &Arc<Roster>,
        call: Call,
        blocks: bool,
    ) -> Result<Box<Run>> {
        let seat = Seat {
            me: roster.me,
            members: roster.members(),
            capacity: self.shelf.cells.capacity(),
        };
        call.check(seat.me, seat.members)?;
        let form = call.kind as u8 + if blocks { 0 } else { NONBLOCKING };
        let ((number, ordinal), [sent, expected]) = (roster.begin(form), call.signatures);
        let len = match call.kind {
            Kind::ReduceScatter => {
                (0..seat.members).map(|member| call.input.len(member) as u64).sum()
            }
            _ => call.input.len(0) as u64,
        };
        let (group, operator, root) = (roster.id, call.fold.code(), call.root as u16);
        let head = Head {
            group,
            number,
            form,
            operator,
            root,
            len,
            signature: sent,
            ordinal,
            ..Head::default()
        };
        // SAFETY: the caller's promise.
        let call = unsafe { Lent::new(call) };
        let mut run = match self.spares.pop() {
            Some(mut run) => {
                run.algorithm.restart(seat, call);
                run
            }
            None => new_run(roster, seat, call),
        };
        if !Arc::ptr_eq(&run.state.roster, roster) {
            run.state.roster = Arc::clone(roster);
        }
        self.begun += 1;
        (run.state.head, run.state.serial, run.state.signature) = (head, self.begun, expected);
        Ok(run)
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
            let (may_linger, state) = (manner == Manner::Lingers, &mut run.state);
            let mut turn =
                Turn { shelf: &mut self.shelf, state, host, may_linger, has_moved: false };
            if run.result.is_none()
                && let Poll::Ready(result) = AbortOnUnwind::during(|| run.algorithm.poll(&mut turn))
            {
                run.result = Some(result);
            }
            turn.wake_sleepers();
            let has_ended = match &mut run.result {
                Some(result) => turn.state.transfers.is_empty() || settle(&mut turn, result),
                None => false,
            };
            let (is_news, awaited) = (turn.has_moved, || run.awaited_rank());
            has_moved |= is_news;
            match (manner == Manner::Enlists && !has_ended).then(awaited).flatten() {
                Some(rank) if enlisted_at.replace(rank) != Some(rank) || is_news => {
                    self.shelf.cells.enlist(rank)
                }
                _ => return (has_moved || has_ended, has_ended),
            }
        }
    }

    /// Takes the result of a run that has ended.
    #[inline(always)]
    pub(crate) fn end(&mut self, mut run: Box<Run>) -> Result<()> {
        let (result, dispute) =
            (run.result.take().expect("it has ended"), run.state.dispute.take());
        (run.input, run.state.letters) = (None, Letters::default());
        if self.spares.len() < MOST_SPARES {
            self.spares.push(run);
        }
        match (dispute, result) {
            (Some(Dispute { rank, difference, is_cut, .. }), Ok(())) => {
                Err(Error::Mismatch { rank, what: difference.name(), is_cut })
            }
            (_, result) => result,
        }
    }

    /// The ranks whose cells a run waits for, starting with the one that it must have next.
    pub(crate) fn missing<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = usize> + 'a {
        let State { roster, head, awaited, .. } = &run.state;
        let more = if let Awaited::Bytes { more, .. } = awaited { more.clone() } else { 0..0 };
        let more = more.filter(|&member| member != roster.me).map(|member| roster.rank(member));
        run.awaited_rank()
            .into_iter()
            .chain(more.filter(|&rank| Turn::peek(&self.shelf.cells, head, rank).is_none()))
    }

    /// One of so many ranks that has published a step which this one has not read, with its head.
    pub(crate) fn unread(&self, ranks: usize) -> Option<(usize, Head)> {
        let mut all = (0..CELLS).flat_map(|cell| (0..ranks).map(move |rank| (rank, cell)));
        all.find_map(|(rank, cell)| {
            Some((rank, bytemuck::cast(self.shelf.cells.peek(rank, cell)?.label)))
        })
    }
}

#[cold]
fn new_run(roster: &Arc<Roster>, seat: Seat, call: Lent) -> Box<Run> {
    let (head, serial, signature, awaited, dispute, transfers, letters, scratch) =
        Default::default();
    let roster = Arc::clone(roster);
    let state =
        State { roster, head, serial, signature, awaited, dispute, transfers, letters, scratch };
    let algorithm = Box::new((Box::pin(perform(seat, call)), perform));
    Box::new(Run { state, algorithm, result: None, input: None })
}

/// Collects the transfers of an algorithm that has ended, and cancels them if it has failed. True once none is left.
fn settle(turn: &mut Turn<'_>, result: &mut Result<()>) -> bool {
    loop {
        if result.is_err() {
            turn.state.transfers.iter().for_each(|&(transfer, ..)| turn.host.cancel(transfer));
        }
        match turn.finish_transfers() {
            Poll::Pending => return false,
            Poll::Ready(Ok(())) => return true,
            Poll::Ready(Err(error)) if result.is_ok() => *result = Err(error),
            Poll::Ready(Err(_)) => {}
        }
    }
}

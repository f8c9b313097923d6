//! The engine's state, from attaching to the drop.

use std::time::{Duration, Instant};

use super::parts::Parts;
use super::reserve::Reserve;
use super::voice::Voice;
use crate::config::Config;
use crate::error::Result;
use crate::fragment::{self, Pace, RankSet};
use crate::message::flow::{Allowance, Backlog, Credit};
use crate::message::observe::Tallies;
use crate::message::requests::{OpId, Outcome, Requests, ScopeId, Started};
use crate::message::transfer::{Attention, Cookie, Counter, Route, Tickets, Transfers};
use crate::message::waits::{Board, Callers, Record, Shared, Suspicion};
use crate::segment::Segment;
use crate::segment::layout::lane;
use crate::segment::tally::{RecentWords, totals};

/// How far a rank has got through a barrier.
#[derive(Default)]
pub struct Crossing {
    pub round: u32,
    pub heard: Option<Started>,
    pub has_told: bool,
}

/// When timed work was last done. Plain numbers are coarse milliseconds.
#[derive(Default)]
pub(super) struct Timers {
    /// How many steps of waits there have been, and how many calls that do not wait.
    pub(super) steps: u64,
    pub(super) polls: u64,
    /// What is left of `stride`, the calls that may pass before the next look at the clock.
    pub(super) countdown: u32,
    pub(super) stride: u32,
    pub(super) look: u64,
    pub(super) round: u64,
    pub(super) trim: Option<Instant>,
}

pub struct Engine {
    /// A barrier that an error interrupted.
    pub crossing: Crossing,
    /// Whether the caller must go on waiting whatever it is told.
    pub is_committed: bool,
    /// The thread that was last at work on a shared endpoint.
    pub worker: Option<usize>,
    /// How many turns that thread has had in a row.
    pub turns: u64,
    pub callers: Callers,
    pub(super) net: fragment::Endpoint,
    pub(super) parts: Parts,
    pub(super) board: Board,
    pub(super) cookie: Cookie,
    pub(super) timers: Timers,
    /// How many fragments have been read by steps of progress.
    pub(super) moved: u64,
    /// Whether there has ever been a watch.
    pub(super) is_watched: bool,
    /// The news when the descriptor was last armed.
    pub(super) news_at_watch: Option<u64>,
    /// The ranks that have been probed in vain since the last round of maintenance.
    pub(super) probed: Record,
    pub(super) suspicion: Suspicion,
    /// The probes that have found nothing since the rank was last active, and whether one of them
    /// was for any source.
    pub(super) vain_probes: (Record, bool),
    /// Whether we have written to our own lane since a poll last asked.
    pub(super) has_own_mail: bool,
    /// Receivers on whose budget we may be parked, and those that we have warned about.
    pub(super) parked_at: RankSet,
    pub(super) warned_about: RankSet,
    pub(super) stall_timeout: Duration,
    pub(super) hang_timeout: Duration,
    pub(super) has_other_transports: bool,
    /// Whether the cancelling of some send waits for memory.
    pub(super) has_postponed_cancel: bool,
    /// Whether the board says that this rank is blocked.
    pub(super) is_blocked: bool,
    pub(super) has_warned_of_commitment: bool,
    pub(super) reserve: Reserve,
    pub(super) voice: Voice,
}

impl Engine {
    /// Attaches, and waits for all other ranks to.
    pub fn attach(segment: &Segment, rank: usize, config: &Config) -> Result<Self> {
        let reserve = Reserve::new(config.budget)?;
        // The fragment layer's pending queues stay empty, because backlogs take their place.
        let mut net =
            fragment::Endpoint::unannounced(segment, rank, &config.clone().pending_limit(1))?;
        let (member, ranks) = (&net.member, net.ranks());
        let word = |sender, receiver, offset| {
            member.memory().word64(member.layout().lane(sender, receiver).start + offset)
        };
        let credit_word = |sender, receiver| word(sender, receiver, lane::CREDIT);
        let (tallies, limits) =
            (Tallies::of(member), (config.budget as u64, config.loan_ceiling as u64));
        let credit = Credit::new(limits, (0..ranks).map(|p| credit_word(p, rank)), tallies.clone());
        let (board, cookie) = (Board::of(member, rank), Cookie::new(rank));
        let identity = config.kernel_copy.then(|| cookie.identity());
        board.introduce(credit.ledger().possible_credit(), identity);
        tallies.set_total(totals::HAS_MESSAGES, 1);
        tallies.set_total(totals::BUDGET, config.budget as u64);
        member.announce()?;
        segment.wait_for_ranks(config.attach_timeout)?;
        if config.kernel_copy {
            member.admit_peers();
        }
        net.outbox.open_lanes()?;
        let meet = |peer| {
            let (possible_credit, identity) = Board::of(member, peer).introduction();
            let allowance =
                Allowance::new(credit_word(rank, peer), possible_credit, config.eager_limit);
            let counters =
                [(peer, rank), (rank, peer)].map(|(from, to)| word(from, to, lane::DRAWN));
            let route = Route::new(
                identity.filter(|_| config.kernel_copy),
                counters.map(Counter::new),
                Attention::of(member, peer),
            );
            (Backlog::new(peer, allowance, config.paced_limit as u64), route)
        };
        let (backlogs, routes): (Vec<_>, Vec<_>) = (0..ranks).map(meet).unzip();
        let transfers = Transfers::new(routes.into(), tallies.clone());
        let tickets = |(from, to)| {
            Tickets(member.memory().counters(member.layout().lane(from, to).start + lane::TICKETS))
        };
        let mut parts = Parts::new(
            rank,
            config,
            (credit, backlogs.into(), transfers),
            (0..ranks).map(|peer| [(peer, rank), (rank, peer)].map(tickets)).collect(),
            (tallies, RecentWords::of(member)),
        );
        parts.outgoing.reserve(1 + parts.replies_in_a_step())?;
        Ok(Self {
            crossing: Crossing::default(),
            is_committed: false,
            worker: None,
            turns: 0,
            callers: Callers::default(),
            suspicion: Suspicion::of(member),
            voice: Voice::new(member, config),
            vain_probes: Default::default(),
            net,
            parts,
            board,
            cookie,
            timers: Timers::default(),
            moved: 0,
            is_watched: false,
            news_at_watch: None,
            probed: Record::default(),
            has_own_mail: false,
            parked_at: RankSet::new(ranks),
            warned_about: RankSet::new(ranks),
            stall_timeout: config.stall_timeout,
            hang_timeout: config.hang_timeout,
            has_other_transports: config.other_transports,
            has_postponed_cancel: false,
            is_blocked: false,
            has_warned_of_commitment: false,
            reserve,
        })
    }

    #[inline(always)]
    pub fn requests(&mut self) -> &mut Requests {
        &mut self.parts.requests
    }

    pub fn open_scope(&mut self) -> Result<ScopeId> {
        self.parts.reserving(|parts| parts.requests.open_scope())
    }

    /// Closes a scope if its operations are all done, and says whether a dropped send failed.
    pub fn close_scope(&mut self, scope: ScopeId) -> Option<Result<()>> {
        let Parts { recent, requests, .. } = &mut self.parts;
        let is_waiting = recent.iter().any(|id| requests[id].scope() == scope);
        if is_waiting { None } else { requests.close_scope(scope) }
    }

    /// Has `word` put in the completion queue at an operation's end, and returns its id.
    pub fn notify(&mut self, started: &Started, word: u64) -> Result<OpId> {
        if let Started::Done(_) = started {
            self.parts.reserving(Parts::reserve_op)?;
        }
        let id = self.parts.requests.notify(started, word);
        if self.is_watched && self.parts.requests.is_done(id) {
            self.wake_self();
        }
        Ok(id)
    }

    /// Removes an operation if it is done.
    #[inline(always)]
    pub fn collect(&mut self, id: OpId) -> Option<Outcome> {
        let outcome = self.parts.requests.collect(id)?;
        let table = self.parts.requests.table();
        if table.len() == 0 && table.is_oversized() {
            self.trim_after_burst();
        }
        Some(outcome)
    }

    /// A number that changes whenever a test or a probe may have something new to find.
    pub fn news(&self) -> u64 {
        let parts = &self.parts;
        self.moved + parts.requests.completed() + parts.departures + parts.transfers.steps()
    }

    pub fn attention(&self) -> Attention {
        Attention::of(&self.net.member, self.parts.rank)
    }

    pub fn pace(&mut self) -> &mut Pace {
        &mut self.net.pace
    }

    /// Wakes a thread of this rank that naps, or that sleeps for its descriptor.
    pub(super) fn wake_self(&self) {
        self.net.outbox.wake(self.parts.rank);
    }
}

impl Shared for Engine {
    /// The news, any new output that must wait for room, and whether a completion can still come.
    fn changes(&self) -> impl PartialEq + use<> {
        let parts = &self.parts;
        (self.news(), parts.outgoing.backed_up(), parts.requests.expected_completions() == 0)
    }

    #[inline(always)]
    fn summons(&self) -> u64 {
        self.parts.requests.summons()
    }

    fn wake_napper(&self) {
        self.wake_self();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Peers may have been given addresses here, which are about to be used for something else.
        self.cookie.revoke();
    }
}

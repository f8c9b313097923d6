//! The engine's state, from attaching to the drop.

use std::ptr::NonNull;
use std::time::Instant;

use super::collective_state::CollectiveState;
use super::parts::Parts;
use super::reserve::Reserve;
use crate::collective::{machine_cpus, own_place};
use crate::config::Config;
use crate::error::Result;
use crate::fragment::{self, RankSet};
use crate::message::counters::Counters;
use crate::message::flow::{Allowance, Backlog, Credit};
use crate::message::requests::{Lent, OpId, Outcome, Record, Requests, ScopeId, Started};
use crate::message::transfer::{Attention, Cookie, CopyCounter, Route, Tickets, Transfers};
use crate::message::wire::Identity;
use crate::report::{Labels, Reporter};
use crate::segment::Segment;
use crate::segment::counters::{RecentWords, totals};
use crate::segment::layout::lane;
use crate::wait::{Board, Detector};
use crate::watchdog::Watchdog;

/// When timed work was last done. Plain numbers are coarse milliseconds.
#[derive(Default)]
pub(super) struct Timers {
    /// How many steps of waits there have been, and how many calls that do not wait.
    pub(super) steps: u64,
    pub(super) polls: u64,
    /// What is left of `stride`, the calls that may pass before the next look at the clock.
    pub(super) countdown: u32,
    pub(super) stride: u32,
    /// Whether the caller makes some of those calls through the idle check.
    pub(super) has_idle_check: bool,
    pub(super) look: u64,
    pub(super) round: u64,
    pub(super) trim: Option<Instant>,
}

/// The receivers on whose budget this rank may be parked, and those that it has warned about.
pub(super) struct Stalls {
    pub(super) parked_at: RankSet,
    pub(super) warned_about: RankSet,
}

/// What one call leaves for a later one to do.
#[derive(Default)]
pub(super) struct Reminders {
    /// Whether this rank has written to its own lane since a poll last asked.
    pub(super) has_own_mail: bool,
    /// Whether the cancelling of some send waits for memory.
    pub(super) has_postponed_cancel: bool,
}

pub struct Engine {
    /// It comes first, so that its thread has ended before the rank is marked closed.
    pub watchdog: Watchdog,
    pub(super) net: fragment::Endpoint,
    pub(super) parts: Parts,
    pub(super) detector: Detector,
    pub(super) reporter: Reporter,
    pub(super) timers: Timers,
    pub(super) stalls: Stalls,
    pub(super) cookie: Cookie,
    pub(super) reserve: Reserve,
    /// How many fragments have been read by steps of progress.
    pub(super) moved: u64,
    /// The news when the descriptor was last armed.
    pub(super) news_at_watch: Option<u64>,
    pub(super) reminders: Reminders,
    pub(super) collective_state: CollectiveState,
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
        let (counters, limits) =
            (Counters::of(member), (config.budget as u64, config.loan_ceiling as u64));
        let credit =
            Credit::new(limits, (0..ranks).map(|p| credit_word(p, rank)), counters.clone());
        let cookie = Cookie::new(rank);
        let Identity { pid, cookie_address, cookie: value } = cookie.identity();
        let pid = if config.kernel_copy { pid } else { 0 };
        let (most, place) = (credit.ledger().possible_credit(), own_place(ranks));
        let introduction = [most, pid, cookie_address, value, place, machine_cpus()];
        Board::of(member, rank).introduce(introduction);
        counters.set_total(totals::HAS_MESSAGES, 1);
        counters.set_total(totals::BUDGET, config.budget as u64);
        member.announce()?;
        segment.wait_for_ranks(config.attach_timeout)?;
        if config.kernel_copy {
            member.admit_peers();
        }
        net.outbox.open_lanes()?;
        let meet = |peer| {
            let [possible_credit, pid, cookie_address, cookie, ..] =
                Board::of(member, peer).introduction();
            let allowance =
                Allowance::new(credit_word(rank, peer), possible_credit, config.eager_limit);
            let copy_words =
                [(peer, rank), (rank, peer)].map(|(from, to)| word(from, to, lane::TAKEN));
            let may_copy = pid != 0 && config.kernel_copy;
            let identity = may_copy.then_some(Identity { pid, cookie_address, cookie });
            let attention = Attention::of(member, peer);
            let route = Route::new(identity, copy_words.map(CopyCounter::new), attention);
            (Backlog::new(peer, allowance, config.paced_limit as u64), route)
        };
        let (backlogs, routes): (Vec<_>, Vec<_>) = (0..ranks).map(meet).unzip();
        let transfers =
            Transfers::new(routes.into(), Attention::of(member, rank), counters.clone());
        let tickets = |(from, to)| {
            Tickets(member.memory().counters(member.layout().lane(from, to).start + lane::TICKETS))
        };
        let mut parts = Parts::new(
            rank,
            config,
            (credit, backlogs.into(), transfers),
            (0..ranks).map(|peer| [(peer, rank), (rank, peer)].map(tickets)).collect(),
            (counters, RecentWords::of(member)),
        );
        parts.outgoing.reserve(1 + parts.replies_in_a_step())?;
        Ok(Self {
            watchdog: Watchdog::new(member, config),
            detector: Detector::new(member, config),
            reporter: Reporter::new(config),
            collective_state: CollectiveState::new(member),
            net,
            parts,
            timers: Timers::default(),
            stalls: Stalls { parked_at: RankSet::new(ranks), warned_about: RankSet::new(ranks) },
            cookie,
            reserve,
            moved: 0,
            news_at_watch: None,
            reminders: Reminders::default(),
        })
    }

    #[inline(always)]
    pub fn requests(&mut self) -> &mut Requests {
        &mut self.parts.requests
    }

    #[inline(always)]
    pub fn operations(&self) -> &Requests {
        &self.parts.requests
    }

    /// Returns the labels that these replace.
    pub fn set_labels(&mut self, labels: Box<dyn Labels>) -> Option<Box<dyn Labels>> {
        self.reporter.set_labels(labels)
    }

    pub fn open_scope(&mut self) -> Result<ScopeId> {
        self.parts.reserving(|parts| parts.requests.open_scope())
    }

    /// Closes a scope if its operations are all done, and says whether a dropped send failed.
    pub fn close_scope(&mut self, scope: ScopeId) -> Option<Result<()>> {
        let Parts { queues, requests, .. } = &mut self.parts;
        let is_waiting = queues.recent.iter().any(|id| requests[id].scope() == scope);
        if is_waiting { None } else { requests.close_scope(scope) }
    }

    /// Has `word` put in the completion queue at an operation's end, and returns its id.
    pub fn notify(&mut self, started: &Started, word: u64) -> Result<OpId> {
        if let Started::Done(_) = started {
            self.parts.reserving(Parts::reserve_op)?;
        }
        let id = self.parts.requests.notify(started, word);
        if self.parts.requests.is_done(id) {
            self.tell_watcher();
        }
        Ok(id)
    }

    /// Has the outcome of an operation on `room` bytes go to `record`, and returns its id.
    pub fn submit(&mut self, started: &Started, record: Lent, room: usize) -> OpId {
        let id = self.parts.requests.submit(started, record, room);
        if !self.parts.requests.ended.is_empty() {
            self.tell_watcher();
        }
        id
    }

    /// Removes an operation if it is done.
    #[inline(always)]
    pub fn collect(&mut self, id: OpId) -> Option<Outcome> {
        let outcome = self.parts.requests.collect(id)?;
        self.trim_if_idle();
        Some(outcome)
    }

    /// Gives back the records of the submitted operations that have ended, as the first of them.
    #[inline(always)]
    pub fn take_ended(&mut self) -> Option<NonNull<Record>> {
        self.trim_if_idle();
        self.parts.requests.ended.take()
    }

    #[inline(always)]
    fn trim_if_idle(&mut self) {
        let table = self.parts.requests.table();
        if table.len() == 0 && table.is_oversized() {
            self.trim_after_burst();
        }
    }

    /// A number that changes whenever a test or a probe may have something new to find.
    pub(super) fn news(&self) -> u64 {
        let parts = &self.parts;
        self.moved + parts.requests.completed() + parts.departures.count + parts.transfers.steps()
    }

    pub fn attention(&self) -> Attention {
        Attention::of(&self.net.member, self.parts.rank)
    }

    /// Wakes an event loop or the async tasks, if there are any, for news that no arrival has brought.
    pub(super) fn tell_watcher(&self) {
        if self.detector.is_watched {
            self.net.outbox.wake(self.parts.rank);
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Peers may have been given addresses here, which are about to be used for something else.
        self.cookie.revoke();
    }
}

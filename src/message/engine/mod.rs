//! The message layer's protocols, for one thread at a time.
//!
//! [`Engine::progress`] reads what has arrived, which only changes the [`State`], and then *pumps*
//! each peer for which there is something to write.
//!
//! | Module | Job |
//! |---|---|
//! | `progress`, `wire`, `dispatch` | a step, and what fragments hold |
//! | `op`, `peer`, `queue`, `slab` | the tables |
//! | `sending`, `receiving`, `arrivals`, `unexpected` | eager messages, announcements and matching |
//! | `direct`, `express` | short ways for the commonest receives |
//! | `rendezvous`, `chooser`, `kernel` | moving large messages |
//! | `ledger`, `credit` | the budget |
//! | `parking`, `asking` | matching sends that the budget holds back |
//! | `goal`, `housekeeping`, `waiting`, `board`, `proof` | waiting, sleeping, and proving deadlocks |
//! | `memory`, `summary` | counting, for the caller and for observers |

mod arrivals;
mod asking;
mod board;
mod chooser;
mod credit;
mod direct;
mod dispatch;
mod express;
mod goal;
mod housekeeping;
mod kernel;
mod ledger;
mod memory;
mod op;
mod parking;
mod peer;
mod progress;
mod proof;
mod queue;
mod receiving;
mod rendezvous;
mod sending;
mod slab;
pub(crate) mod summary;
mod unexpected;
mod waiting;
mod wire;

use std::time::{Duration, Instant};

use hashbrown::HashMap;

use self::asking::Seats;
use self::board::Board;
use self::express::Express;
pub(super) use self::goal::{Goal, Search, Settled};
use self::kernel::Cookie;
use self::ledger::Ledger;
use self::memory::Gauge;
pub(super) use self::op::Outcome;
use self::op::{Op, OpenScope, Transfer};
use self::peer::Peer;
use self::queue::Queue;
use self::slab::{NONE, Slab};
pub(super) use self::unexpected::Claim;
use self::unexpected::Unexpected;
use self::wire::Control;
use super::barrier::Crossing;
use crate::config::{BudgetPolicy, Config};
use crate::error::{Error, Result};
use crate::fragment::{self, Pace, RankSet};
use crate::segment::Segment;
use crate::segment::tally::{Tally, totals};

/// The scope of an operation that is in none.
pub(super) const NO_SCOPE: u32 = NONE;

type Outbox = fragment::Outbox;

/// What became of a new send or receive.
pub enum Started {
    Done(Outcome),
    Pending(u32),
}

pub struct Engine {
    /// A barrier that an error interrupted.
    pub(super) crossing: Crossing,
    net: fragment::Endpoint,
    pub(super) state: State,
    polls: u32,
    /// When the peers of all operations were last checked on.
    last_round: u64,
    /// The ranks that have been probed in vain since then.
    probed: proof::Record,
    /// Whether a poll has moved anything since the last watch.
    has_stirred: bool,
    board: Board,
    /// Whether the board says that this rank is blocked.
    is_blocked: bool,
    /// Whether the caller must go on waiting whatever it is told.
    pub(super) is_committed: bool,
    has_warned_of_commitment: bool,
    cookie: Cookie,
}

pub struct State {
    rank: usize,
    peers: Box<[Peer]>,
    /// Peers for which there may be something to write.
    busy: RankSet,
    replies: Slab<Control>,

    ops: Slab<Op>,
    transfers: Slab<Transfer>,
    scopes: Slab<OpenScope>,
    /// The vectors of operations whose requests were dropped.
    orphans: HashMap<u32, Vec<u8>>,
    /// The first send in no scope that failed after its request was dropped.
    lost_send: Option<Outcome>,

    express: Express,
    posted: Queue<u32, 1>,
    unexpected: Queue<Unexpected, 4>,

    ledger: Ledger,
    policy: BudgetPolicy,
    stall_timeout: Duration,
    /// Senders that are parked on our budget.
    parked_here: RankSet,
    /// Those of them that we have more to ask.
    asking: RankSet,
    seats: Seats,
    /// Receivers on whose budget we may be parked.
    parked_at: RankSet,

    /// Unexpected payloads on the heap. The high-water mark is since the last trim.
    payload_bytes: Gauge,
    any_source: Tally,
    totals: Tally,
    rendezvous_finished: u64,
    last_trim: Option<Instant>,
    /// Whether a departure has failed an operation or a probe since the last watch.
    has_bad_news: bool,
    /// Whether a send could not be cancelled for lack of memory.
    has_missed_cancel: bool,
    loans: u64,
    stall_warnings: u64,
}

#[cold]
fn garbled(rank: usize) -> Error {
    Error::Corrupt { rank, what: "a message that makes no sense" }
}

fn report(lost_send: Option<Outcome>) -> Result<()> {
    lost_send.map_or(Ok(()), |outcome| outcome.result(usize::MAX).map(drop))
}

impl Engine {
    /// Attaches, and waits for all other ranks to.
    pub(super) fn attach(segment: &Segment, rank: usize, config: &Config) -> Result<Self> {
        // The fragment layer's pending queues stay empty, because backlogs take their place.
        let net = fragment::Endpoint::unannounced(segment, rank, &config.clone().pending_limit(1))?;
        let (member, ranks) = (&net.member, net.ranks());
        let ledger = Ledger::new(config.budget as u64, config.loan_ceiling as u64, ranks);
        let mut peers: Box<[_]> =
            (0..ranks).map(|peer| Peer::new(member, peer, ledger.base)).collect();
        let (board, cookie) = (Board::of(member, rank), Cookie::new(rank));
        board.introduce(ledger.possible_credit(), config.kernel_copy.then(|| cookie.identity()));
        let totals = Tally::totals(member);
        totals.set(totals::HAS_MESSAGES, 1);
        totals.set(totals::BUDGET, ledger.budget);
        member.announce()?;
        segment.wait_for_ranks(config.attach_timeout)?;
        for (rank, peer) in peers.iter_mut().enumerate() {
            peer.meet(&Board::of(member, rank), config);
        }
        let mut state = State {
            rank,
            peers,
            busy: RankSet::new(ranks),
            replies: Slab::new(),
            ops: Slab::new(),
            transfers: Slab::new(),
            scopes: Slab::new(),
            orphans: HashMap::new(),
            lost_send: None,
            express: Express::new(member),
            posted: Queue::new(),
            unexpected: Queue::new(),
            ledger,
            policy: config.budget_policy,
            stall_timeout: config.stall_timeout,
            parked_here: RankSet::new(ranks),
            asking: RankSet::new(ranks),
            seats: Seats::new(),
            parked_at: RankSet::new(ranks),
            payload_bytes: Gauge::default(),
            any_source: Tally::of(member, ranks),
            totals,
            rendezvous_finished: 0,
            last_trim: None,
            has_bad_news: false,
            has_missed_cancel: false,
            loans: 0,
            stall_warnings: 0,
        };
        state.reserve_spare_replies()?;
        Ok(Self {
            crossing: Crossing::default(),
            net,
            state,
            polls: 0,
            last_round: 0,
            probed: proof::Record::default(),
            has_stirred: false,
            board,
            is_blocked: false,
            is_committed: false,
            has_warned_of_commitment: false,
            cookie,
        })
    }

    pub(super) fn cancel(&mut self, id: u32) {
        self.state.cancel(id);
        self.send_replies();
    }

    /// Cancels the receives, and if `sends` the sends, of one scope or of all.
    pub(super) fn cancel_all(&mut self, scope: Option<u32>, sends: bool) {
        self.state.cancel_tickets(scope);
        let mut next = 0;
        while let Some(id) = self.state.next_unfinished(next, scope) {
            if sends || self.state.ops[id].kind == op::Kind::Receive {
                self.cancel(id);
            }
            next = id + 1;
        }
    }

    /// Gives up on a rank whose lane is damaged, so that borrowed buffers can be handed back.
    pub(super) fn shun(&mut self, rank: usize) {
        self.cookie.revoke();
        self.state.bury(rank, op::End::Corrupt);
    }

    pub(super) fn open_scope(&mut self) -> Result<u32> {
        self.state.reserving(|state| state.scopes.reserve(1))?;
        Ok(self.state.scopes.insert(OpenScope::default()))
    }

    /// Closes a scope if its operations are all done, and says whether a dropped send failed.
    pub(super) fn close_scope(&mut self, scope: u32) -> Option<Result<()>> {
        let done = self.state.scopes[scope].unfinished == 0
            && self.state.express.waiting().all(|(_, own)| own != scope);
        done.then(|| report(self.state.scopes.remove(scope).lost_send))
    }

    /// Reports, once, a send that failed with no request to tell.
    pub(super) fn lost_send(&mut self) -> Result<()> {
        report(self.state.lost_send.take())
    }

    pub(super) fn pace(&mut self) -> &mut Pace {
        &mut self.net.pace
    }

    /// Wakes a thread of this rank that is napping.
    pub(super) fn wake_self(&self) {
        self.net.outbox.wake(self.state.rank);
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // A peer may still be copying to or from the vector of an operation that is not done.
        self.state.orphans.drain().for_each(std::mem::forget);
    }
}

impl State {
    pub(super) fn started(&mut self, id: u32) -> Started {
        self.collect(id).map_or(Started::Pending(id), Started::Done)
    }
}

//! What a rank keeps for each other rank, and what happens when one goes.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::State;
use super::arrivals::Target;
use super::board::Board;
use super::chooser::Chooser;
use super::kernel::Window;
use super::ledger::{Account, ENVELOPE};
use super::op::{End, Stage};
use super::parking::Parked;
use super::queue::Queue;
use super::slab::{List, NONE};
use crate::config::Config;
use crate::message::address::Key;
use crate::segment::Member;
use crate::segment::layout::lane;
use crate::segment::memory::{AtomicU64, Word};
use crate::segment::tally::{Tally, pair};

/// Credit is counted in bytes since the start, in 64 bits, which take centuries to wrap.
pub(super) struct Peer {
    // As our receiver.
    pub(super) spent: u64,
    /// `granted`, or zero while anything is waiting to go first.
    pub(super) clear_to: u64,
    /// Shorter messages are eager.
    pub(super) eager_below: usize,
    /// The credit that we are known to have been granted.
    pub(super) granted: u64,
    granted_to_us: Word<AtomicU64>,
    /// Sends that are not yet in the lane, oldest first.
    pub(super) backlog: Queue<u32, 2>,
    pub(super) parked: Option<Parked>,
    pub(super) offers_to_make: List,
    pub(super) offers_made: List,
    pub(super) offers: u32,
    pub(super) streams: List,
    pub(super) warned: bool,

    // As our sender.
    granted_by_us: Word<AtomicU64>,
    pub(super) account: Account,
    /// While it is parked, the credit that it needs.
    pub(super) need: Option<u64>,
    pub(super) filling: Option<Target>,
    /// The next posted receive to ask it about.
    pub(super) ask_next: u32,
    /// The last pattern that a probe asked it about.
    pub(super) asked: Option<Key>,
    pub(super) pulls: List,
    /// The bytes of the timed transfers under way.
    pub(super) timed: usize,
    pub(super) chooser: Chooser,
    pub(super) kernel_copies: u64,

    /// Control messages, which go ahead of all else.
    pub(super) replies: List,
    pub(super) tally: Tally,
    pub(super) window: Window,
    pub(super) last_pulse: Option<Instant>,
    pub(super) gone: Option<End>,
}

impl Peer {
    /// Grants `rank` its first credit.
    pub(super) fn new(member: &Member, rank: usize, base: u64) -> Self {
        let credit_word = |sender, receiver| {
            member.memory().word64(member.layout().lane(sender, receiver).start + lane::CREDIT)
        };
        let peer = Self {
            spent: 0,
            clear_to: 0,
            eager_below: 0,
            granted: 0,
            granted_to_us: credit_word(member.rank(), rank),
            backlog: Queue::new(),
            parked: None,
            offers_to_make: List::EMPTY,
            offers_made: List::EMPTY,
            offers: 0,
            streams: List::EMPTY,
            warned: false,
            granted_by_us: credit_word(rank, member.rank()),
            account: Account::new(base),
            need: None,
            filling: None,
            ask_next: NONE,
            asked: None,
            pulls: List::EMPTY,
            timed: 0,
            chooser: Chooser::default(),
            kernel_copies: 0,
            tally: Tally::of(member, rank),
            replies: List::EMPTY,
            window: Window::new(None),
            last_pulse: None,
            gone: None,
        };
        peer.grant(base);
        peer
    }

    /// Reads what the peer published before it attached.
    pub(super) fn meet(&mut self, board: &Board, config: &Config) {
        let (possible_credit, identity) = board.introduction();
        let affordable = possible_credit.saturating_add(1).saturating_sub(ENVELOPE);
        self.eager_below = affordable.min(config.eager_limit as u64 + 1) as usize;
        self.window = Window::new(identity.filter(|_| config.kernel_copy));
    }

    /// Credit guards no memory that the sender reads, so it needs no ordering. A parked sender
    /// sees it because our `Resume` is published later.
    #[inline(always)]
    pub(super) fn grant(&self, credit: u64) {
        self.granted_by_us.store(self.granted_by_us.load(Relaxed).wrapping_add(credit), Relaxed);
    }

    /// The credit that its messages have given back by matching.
    pub(super) fn refunded(&self) -> u64 {
        self.granted_by_us.load(Relaxed).wrapping_sub(self.account.share)
    }

    pub(super) fn refresh_credit(&mut self) {
        self.granted = self.granted_to_us.load(Relaxed).min(u64::MAX / 2);
    }

    /// Lets sends go the short way, now that nothing waits to go first.
    pub(super) fn clear(&mut self) {
        self.clear_to = if self.parked.is_none() && self.gone.is_none() { self.granted } else { 0 };
    }

    pub(super) fn can_spend(&mut self, charge: u64) -> bool {
        if self.spent + charge > self.granted {
            self.refresh_credit();
        }
        self.spent + charge <= self.granted
    }
}

impl State {
    /// Fails all that depends on a rank that has gone, and whose lane has been read to its end.
    #[cold]
    pub(super) fn bury(&mut self, rank: usize, end: End) {
        let peer = &mut self.peers[rank];
        self.has_bad_news |= peer.gone.is_none();
        (peer.gone, peer.parked, peer.timed, peer.clear_to) = (Some(end), None, 0, 0);
        peer.tally.stall(pair::NO_CREDIT, false);
        (peer.streams, peer.pulls) = (List::EMPTY, List::EMPTY);
        if let Some(Target::Unexpected(id)) = peer.filling.take() {
            self.unstore(id);
        }
        self.unpark(rank);
        for id in 0..self.ops.end() {
            match self.ops.get(id).filter(|op| op.key.rank() == rank).map(|op| op.stage) {
                None | Some(Stage::Done(_)) => continue,
                Some(Stage::Queued | Stage::Listed | Stage::Offered) => {
                    self.withdraw(id, Stage::Done(end))
                }
                Some(stage) => {
                    if stage == Stage::Posted {
                        self.unpost(self.ops[id].entry);
                    }
                    self.finish(id, end);
                }
            }
            self.has_bad_news = true;
        }
        while let Some(id) = self.peers[rank].replies.first() {
            self.replies.unlink(&mut self.peers[rank].replies, id);
            self.replies.remove(id);
        }
        self.ledger.close(&mut self.peers[rank].account);
    }
}

//! A proved wait cycle, as the user is told of it.

use std::fmt;

/// The ranks that a message spells out before it only counts them.
const MOST_SHOWN: usize = 16;

/// Ranks that wait for each other, and will for ever.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Deadlock {
    /// The rank that found it, then those that it waits for, and so on.
    pub ranks: Vec<Blocked>,
}

/// One rank's part in a [`Deadlock`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Deserialize, serde::Serialize))]
#[non_exhaustive]
pub struct Blocked {
    /// The rank that waits.
    pub rank: usize,
    /// What it is doing.
    pub reason: Reason,
    /// The rank that it waits for, or `None` for any.
    pub peer: Option<usize>,
    /// The context of its message or pattern.
    pub context: u32,
    /// The tag, or `None` for any.
    pub tag: Option<u32>,
    /// The length of its buffer.
    pub len: u64,
}

/// Why a rank is [`Blocked`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "json", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Reason {
    /// Its send does not fit the receiver's budget.
    Budget,
    /// Its send is too large to be buffered.
    Rendezvous,
    /// Its send is synchronous, or was claimed while parked, and has not been received.
    Synchronous,
    /// Its receive has not been matched.
    Receive,
    /// Its probe has found nothing.
    Probe,
    /// It is in a barrier.
    Barrier,
}

impl Reason {
    pub(crate) const ALL: [Self; 5] =
        [Self::Budget, Self::Rendezvous, Self::Synchronous, Self::Receive, Self::Probe];
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, len, context, .. } = *self;
        let peer = self.peer.map_or("any rank".into(), |peer| format!("rank {peer}"));
        let mut label = self.tag.map_or("any tag".into(), |tag| format!("tag {tag}"));
        if context != 0 {
            label += &format!(" in context {context}");
        }
        let send = format!("rank {rank} sends {len} bytes with {label} to {peer}");
        match self.reason {
            Reason::Budget => write!(f, "{send}, whose budget is full"),
            Reason::Rendezvous => write!(f, "{send}, too many to buffer"),
            Reason::Synchronous => write!(f, "{send}, synchronously"),
            Reason::Receive => {
                write!(f, "rank {rank} receives up to {len} bytes with {label} from {peer}")
            }
            Reason::Probe => write!(f, "rank {rank} probes for {label} from {peer}"),
            Reason::Barrier => write!(f, "rank {rank} is in a barrier, waiting for {peer}"),
        }
    }
}

impl fmt::Display for Deadlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("deadlock: ")?;
        for (n, blocked) in self.ranks.iter().take(MOST_SHOWN).enumerate() {
            write!(f, "{}{blocked}", if n == 0 { "" } else { "; " })?;
        }
        if let Some(more @ 1..) = self.ranks.len().checked_sub(MOST_SHOWN) {
            write!(f, "; and {more} more ranks")?;
        }
        let has = |reason| self.ranks.iter().any(|blocked| blocked.reason == reason);
        f.write_str(if has(Reason::Budget) {
            ". Post receives before sending, or raise SHMFIFO_BUDGET, \
             or allow more loans with SHMFIFO_BUDGET_POLICY=grow and SHMFIFO_LOAN_CEILING"
        } else if has(Reason::Rendezvous) {
            ". Post receives before sending, or raise SHMFIFO_EAGER_LIMIT"
        } else {
            ". Check the order of the sends and receives, and their ranks and tags"
        })
    }
}

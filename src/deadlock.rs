//! A proved wait cycle, as the user is told of it.

use std::fmt;

/// Ranks that wait for each other, and will for ever.
///
/// It displays as a report of several lines: each rank's call and where it was made, the likely
/// cause, and the cure.
#[derive(Clone)]
#[non_exhaustive]
pub struct Deadlock {
    /// The rank that found it, then those that it waits for, and so on.
    pub ranks: Vec<Blocked>,
    pub(crate) report: String,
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
    /// It is in a collective of a group, which another member has not reached.
    Collective,
}

/// The collective that uses this tag, in words.
pub(crate) fn collective_name(tag: u32) -> &'static str {
    const NAMES: [&str; 9] = [
        "a barrier",
        "a broadcast",
        "a reduce",
        "an allreduce",
        "a gather",
        "a scatter",
        "an allgather",
        "an alltoall",
        "a reduce-scatter",
    ];
    NAMES.get((tag >> 26) as usize % 16).unwrap_or(&"a collective")
}

impl Reason {
    pub(crate) const ALL: [Self; 7] = {
        use Reason::*;
        [Budget, Rendezvous, Synchronous, Receive, Probe, Barrier, Collective]
    };
}

impl Blocked {
    /// What the rank does, given the words for its tag and context, such as "with tag 7".
    pub(crate) fn action(&self, which: &dyn fmt::Display) -> String {
        let peer = self.peer.map_or("any rank".into(), |peer| format!("rank {peer}"));
        let send = format!("sends {} bytes {which} to {peer}", self.len);
        match self.reason {
            Reason::Budget => format!("{send}, whose budget is full"),
            Reason::Rendezvous => format!("{send}, too many to buffer"),
            Reason::Synchronous => format!("{send}, synchronously"),
            Reason::Receive => format!("receives up to {} bytes {which} from {peer}", self.len),
            Reason::Probe => {
                let which = which.to_string();
                format!("probes for {} from {peer}", which.trim_start_matches("with "))
            }
            Reason::Barrier => format!("is in a barrier, waiting for {peer}"),
            Reason::Collective => {
                let name = collective_name(self.tag.unwrap_or(u32::MAX));
                format!("is in {name} of group {}, waiting for {peer}", self.context / 2)
            }
        }
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut which = self.tag.map_or("with any tag".into(), |tag| format!("with tag {tag}"));
        if self.context != 0 {
            which += &format!(" in context {}", self.context);
        }
        write!(f, "rank {} {}", self.rank, self.action(&which))
    }
}

impl fmt::Display for Deadlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.report)
    }
}

/// It is the report too, since this is what `unwrap` and a failed `main` print.
impl fmt::Debug for Deadlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.report)
    }
}

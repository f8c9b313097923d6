//! What a rank says of its wait and its queues. These are parts of a snapshot too.

use std::fmt;

#[cfg(feature = "json")]
use serde::{Deserialize, Serialize};

use super::labels::{Call, Label};
use super::words::list;
use crate::deadlock::Blocked;

/// The entries of one queue that have the same peer, context and tag.
///
/// It displays as what they have in common besides the peer, such as "with tag 7".
#[derive(Clone, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "json", derive(Deserialize, Serialize))]
#[non_exhaustive]
pub struct Group {
    /// Which queue.
    pub queue: Queue,
    /// The other rank, or `None` for any.
    pub peer: Option<usize>,
    /// The context.
    pub context: u32,
    /// The tag, or `None` for any.
    pub tag: Option<u32>,
    /// How many entries.
    pub count: u64,
    /// The lengths of their messages or buffers, added up.
    pub bytes: u64,
    /// The embedder's words for the context, the tag and the peer.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub label: Option<Label>,
}

/// One of a rank's queues.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "json", derive(Deserialize, Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Queue {
    /// Sends that have not finished.
    Pending,
    /// Messages that no receive has matched.
    Unexpected,
    /// Receives that have not finished.
    Posted,
}

/// A stretch of time in the library in which a rank has finished nothing.
///
/// It displays as what the rank does, in the words of a report.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "json", derive(Deserialize, Serialize))]
#[non_exhaustive]
pub struct Waiting {
    /// How long it had lasted at the rank's last notice.
    pub for_ms: u64,
    /// How long ago that was.
    pub age_ms: u64,
    /// Whether the rank can do nothing else. If not, it polls or has other threads.
    pub is_blocked: bool,
    /// An operation that it waits for. The fragment layer knows of none.
    pub operation: Option<Blocked>,
    /// The ranks that could end the wait, as far as is known.
    pub awaited: Vec<usize>,
    /// The embedder's words for the context, the tag and the peer of `operation`.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub label: Option<Label>,
    /// The call of each thread that waits, up to four. There are none in the first three seconds.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub calls: Vec<Call>,
    /// The settings with which its send would be buffered, as in "raise SHMFIFO_BUDGET to 40M".
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub cure: Option<String>,
}

/// One rank's part in a report.
#[derive(Clone, Copy)]
pub(crate) struct Witness<'a> {
    pub(crate) rank: usize,
    pub(crate) wait: &'a Waiting,
    pub(crate) groups: &'a [Group],
}

/// Which messages are meant. It displays as their tag and context, such as "with tag 7".
#[derive(Clone, Copy)]
pub(crate) struct Envelope<'a> {
    pub(crate) peer: Option<usize>,
    pub(crate) context: u32,
    pub(crate) tag: Option<u32>,
    pub(crate) label: Option<&'a Label>,
}

impl<'a> Envelope<'a> {
    pub(crate) fn of(operation: &Blocked, label: Option<&'a Label>) -> Self {
        Self { peer: operation.peer, context: operation.context, tag: operation.tag, label }
    }

    pub(super) fn purpose(self) -> Option<&'a str> {
        self.label?.purpose.as_deref()
    }

    pub(super) fn tag_words(self) -> String {
        match (self.purpose(), self.tag) {
            (Some(purpose), _) => format!("of {purpose}"),
            (None, Some(tag)) => format!("with tag {tag}"),
            (None, None) => "with any tag".into(),
        }
    }

    pub(super) fn context_words(self) -> String {
        self.label.map_or(format!("in context {}", self.context), |l| format!("on {}", l.context))
    }

    /// The peer, with its number in the context if that is another.
    pub(crate) fn peer_words(self) -> String {
        match (self.peer, self.label.and_then(|label| label.peer)) {
            (None, _) => "any rank".into(),
            (Some(peer), Some(own)) if own != peer => format!("rank {peer} (number {own} there)"),
            (Some(peer), _) => format!("rank {peer}"),
        }
    }
}

impl fmt::Display for Envelope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.tag_words())?;
        let goes_unsaid = self.label.map_or(self.context == 0, |label| label.context.is_empty());
        if goes_unsaid { Ok(()) } else { write!(f, " {}", self.context_words()) }
    }
}

impl Group {
    pub(crate) fn envelope(&self) -> Envelope<'_> {
        let Self { peer, context, tag, .. } = *self;
        Envelope { peer, context, tag, label: self.label.as_ref() }
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.envelope().fmt(f)
    }
}

impl Waiting {
    pub(super) fn envelope(&self) -> Option<Envelope<'_>> {
        Some(Envelope::of(self.operation.as_ref()?, self.label.as_ref()))
    }

    /// Gives the ranks that it and its `groups` mention their numbers in the whole job.
    pub(crate) fn renumber(&mut self, groups: &mut [Group], number: impl Fn(usize) -> usize) {
        let peers = self.operation.iter_mut().map(|operation| &mut operation.peer);
        let peers = peers.chain(groups.iter_mut().map(|group| &mut group.peer)).flatten();
        peers.chain(&mut self.awaited).for_each(|rank| *rank = number(*rank));
    }

    /// What the rank does, for one that has named no call.
    pub(crate) fn action(&self) -> String {
        match (self.operation.zip(self.envelope()), &self.awaited[..]) {
            (Some((operation, envelope)), _) => operation.action(&envelope),
            (None, []) => "waits".into(),
            (None, ranks) => format!("waits for {}", list(ranks)),
        }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls = Vec::from_iter(self.calls.iter().map(|call| &*call.text));
        f.write_str(&if calls.is_empty() { self.action() } else { calls.join("; ") })
    }
}

//! What an embedder tells the library, so that reports are in its users' words.

#[cfg(feature = "json")]
use serde::{Deserialize, Serialize};

use super::site::Site;
use crate::deadlock::Blocked;

/// Names an endpoint's contexts and waits in reports. See `Endpoint::set_labels`.
///
/// The methods run inside calls on the endpoint, so they must not call it. Control characters in
/// what they give become spaces, and a text is cut at 400 bytes.
pub trait Labels: Send + 'static {
    /// Names the messages with this context and tag, to or from `peer`. `None` is a wildcard.
    ///
    /// It is called for the entries of a rank's queues, at most five times a second.
    fn label(&self, context: u32, tag: Option<u32>, peer: Option<usize>) -> Option<Label> {
        let _ = (context, tag, peer);
        None
    }

    /// Rewords the current thread's `call`, which starts out in the library's words.
    ///
    /// It is called only once a rank has waited long or is about to be reported. `operations` has the
    /// first few that could end the wait, starting with the call's own if the library knows them.
    fn describe(&self, operations: &[Blocked], call: &mut Call) {
        let _ = (operations, call);
    }
}

/// An embedder's words for a context, a tag and a peer.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "json", derive(Deserialize, Serialize))]
#[non_exhaustive]
pub struct Label {
    /// The context's name, as it would follow "on".
    pub context: String,
    /// For the embedder's own messages, what they are for. It is shown in place of their tag.
    pub purpose: Option<String>,
    /// The peer's number within the context.
    pub peer: Option<usize>,
}

/// The call in which a thread waits.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "json", derive(Deserialize, Serialize))]
#[non_exhaustive]
pub struct Call {
    /// The call, with any arguments in brackets. What comes before those is its name.
    pub text: String,
    /// Where the program made it.
    pub place: Option<String>,
    /// The calls that led to that place, starting with the innermost.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub callers: Vec<String>,
    /// The frames of compiled code, until a report or a snapshot symbolizes them and puts them ahead of
    /// `callers`. It is for the C library, and may change in any release.
    #[doc(hidden)]
    #[cfg_attr(feature = "json", serde(skip))]
    pub sites: Vec<Site>,
    /// Whom it waits for, if the embedder knows better than the library. That too is for the C library.
    #[doc(hidden)]
    #[cfg_attr(feature = "json", serde(skip))]
    pub needs: Option<Needs>,
    /// More about it, as it would follow "Rank 3".
    pub detail: Option<String>,
    /// If all the ranks of some context must make this call, that context.
    pub collective: Option<u32>,
    /// The arguments that they must then agree on, as they would follow "different".
    pub agreement: Option<String>,
    /// Whether it is the rank's last call, after which it sends and receives nothing.
    pub is_last: bool,
}

/// What would end a call. Ranks have their numbers in the whole job.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "json", derive(Deserialize, Serialize))]
pub struct Needs {
    /// The peers, the members of the `group`, or the rank whose `lock` it wants. Each word of the text is a
    /// rank, or `FIRST:STEP:COUNT`.
    pub ranks: String,
    /// For a collective, its group's id in the recorder and its name. Otherwise the id is zero.
    pub group: (u64, String),
    /// The collective's number in that group, or zero if it is the rank's latest.
    pub number: u64,
    /// For a lock, its id in the recorder, and otherwise zero.
    pub lock: u64,
}

impl Needs {
    /// Those of its ranks that are below `end`.
    pub(crate) fn ranks(&self, end: usize) -> impl Iterator<Item = usize> {
        let run = move |word: &str| {
            let mut numbers = word.split(':').map(|number| number.parse::<i64>().ok());
            let (first, step) = (numbers.next()??, numbers.next().unwrap_or(Some(0))?);
            let count = numbers.next().unwrap_or(Some(1))?.min(end as i64);
            Some((0..count).map(move |n| first.wrapping_add(n.wrapping_mul(step))))
        };
        let ranks = self.ranks.split_whitespace().filter_map(run).flatten();
        ranks.filter_map(move |rank| usize::try_from(rank).ok().filter(|&rank| rank < end))
    }
}

impl Call {
    pub(crate) fn name(&self) -> &str {
        self.text.split('(').next().unwrap_or_default()
    }
}

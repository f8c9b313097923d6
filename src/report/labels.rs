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
    /// The address that `place` shows, until a report or a snapshot symbolizes it. It is for the C
    /// library, and may change in any release.
    #[doc(hidden)]
    #[cfg_attr(feature = "json", serde(skip))]
    pub site: Option<Box<Site>>,
    /// More about it, as it would follow "Rank 3".
    pub detail: Option<String>,
    /// If all the ranks of some context must make this call, that context.
    pub collective: Option<u32>,
    /// The arguments that they must then agree on, as they would follow "different".
    pub agreement: Option<String>,
    /// Whether it is the rank's last call, after which it sends and receives nothing.
    pub is_last: bool,
}

impl Call {
    pub(crate) fn name(&self) -> &str {
        self.text.split('(').next().unwrap_or_default()
    }
}

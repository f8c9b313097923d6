//! Parked sends that a probe has found, so that later probes find them again.
//!
//! An entry holds no message. It only says how long the oldest message with its key is, of those that have
//! yet to come. It is forgotten when a message with its key comes or is taken, or when the send is cancelled.

use crate::address::{ANY, Key};
use crate::error::Result;
use crate::message::table::Queue;

#[derive(Clone, Copy)]
pub struct ProbedSend {
    pub len: u64,
    /// The send's number at its sender.
    pub send: u32,
    /// The age that it would have had as an unexpected message.
    pub age: u64,
}

pub struct ProbedSends {
    all: Queue<ProbedSend, 4>,
    /// Those that are also the oldest to come in their context, and so answer a probe for any tag.
    firsts: Queue<ProbedSend, 4>,
}

impl ProbedSends {
    pub fn new() -> Self {
        Self { all: Queue::new(), firsts: Queue::new() }
    }

    #[inline(always)]
    pub fn queue(&self) -> &Queue<ProbedSend, 4> {
        &self.all
    }

    pub fn reserve(&mut self) -> Result<()> {
        self.all.reserve().and(self.firsts.reserve())
    }

    /// Records a probed send, or only that a known one `is_first`. There must be room.
    pub fn note(&mut self, key: Key, probed_send: ProbedSend, is_first: bool) {
        for queue in [&mut self.all, &mut self.firsts].into_iter().take(1 + usize::from(is_first)) {
            if queue.first_matched_by(key).is_none() {
                queue.push(key, probed_send);
            }
        }
    }

    /// The oldest probed send that answers a probe for `pattern`, and whose key `is_free`.
    pub fn find(
        &mut self,
        pattern: Key,
        is_free: impl Fn(Key) -> bool,
    ) -> Option<(Key, ProbedSend)> {
        let queue = if pattern.tag() == ANY { &mut self.firsts } else { &mut self.all };
        queue.find(pattern, |key, _| is_free(key)).map(|id| (queue[id].key, queue[id].value))
    }

    /// The key of some probed send that `pattern` matches.
    pub fn any(&mut self, pattern: Key) -> Option<Key> {
        self.all.first_matched_by(pattern).map(|id| self.all[id].key)
    }

    /// Forgets the probed send with this key, if it is of this `send` or none is named. False if not.
    pub fn forget(&mut self, key: Key, send: Option<u32>) -> bool {
        let [was_known, _] = [&mut self.all, &mut self.firsts].map(|queue| {
            let id = queue.first_matched_by(key);
            let id = id.filter(|&id| send.is_none_or(|send| queue[id].value.send == send));
            id.map(|id| queue.remove(id)).is_some()
        });
        was_known
    }

    /// Forgets all the probed sends of one sender, and counts them.
    pub fn forget_all(&mut self, rank: usize) -> usize {
        self.firsts.remove_all_from(rank);
        self.all.remove_all_from(rank)
    }

    pub fn heap_bytes(&self) -> usize {
        self.all.heap_bytes() + self.firsts.heap_bytes()
    }

    pub fn shrink(&mut self) {
        self.all.shrink();
        self.firsts.shrink();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::ANY_TAG;

    #[test]
    fn only_the_first_in_its_context_answers_a_probe_for_any_tag() {
        let (mut probed_sends, key) = (ProbedSends::new(), Key::new(0, 5, 1));
        let (probed_send, any_tag) =
            (ProbedSend { len: 9, send: 3, age: 0 }, key.with_wildcards(ANY_TAG));
        probed_sends.note(key, probed_send, false);
        assert!(
            probed_sends.find(key, |_| true).is_some()
                && probed_sends.find(any_tag, |_| true).is_none()
        );
        probed_sends.note(key, probed_send, true);
        assert!(probed_sends.find(any_tag, |_| true).is_some() && probed_sends.queue().len() == 1);
        assert!(!probed_sends.forget(key, Some(4)) && probed_sends.forget(key, Some(3)));
        assert!(
            probed_sends.find(key, |_| true).or(probed_sends.find(any_tag, |_| true)).is_none()
        );
    }
}

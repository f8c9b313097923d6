//! When a rank names its call: once it has waited long, or has been asked to for a report.

use super::engine::Engine;
use super::goal::{Anything, Goal};
use super::voice::{Caller, has_room_for_words};
use crate::deadlock::Blocked;
use crate::message::waits::Record;
use crate::report::Labels;

const MOST_OPERATIONS: usize = 32;

impl Engine {
    /// Returns the labels that these replace.
    pub fn set_labels(&mut self, labels: Box<dyn Labels>) -> Option<Box<dyn Labels>> {
        self.voice.set_labels(labels)
    }

    #[inline(always)]
    pub(super) fn called_from(&mut self, caller: Caller) {
        self.voice.caller = caller;
    }

    #[inline(always)]
    pub(super) fn may_have_to_speak(&self, now: u64) -> bool {
        self.voice.hearing.is_open()
            || self.suspicion.since().is_some_and(|since| now >= since + self.voice.long)
    }

    /// Names this thread's call in a notice, unless that has just been done or the wait has ended.
    #[cold]
    pub(super) fn speak(&mut self, goal: &dyn Goal, is_blocked: bool, now: u64) {
        self.review_suspicion();
        if !self.may_have_to_speak(now) || !self.voice.is_due(is_blocked, now) {
            return;
        }
        if has_room_for_words() {
            self.voice.name_call(&self.awaited(goal, is_blocked), is_blocked, now);
            self.post_notice(goal, is_blocked);
        }
        self.voice.hearing.answer();
    }

    /// The first few things that could end the wait. A rank that is not blocked may be after any.
    fn awaited(&self, goal: &dyn Goal, is_blocked: bool) -> Vec<Blocked> {
        let (rank, requests, mut all) = (self.parts.rank, &self.parts.requests, Vec::new());
        let mut add = |record: &Record| {
            let is_new = |new: &Blocked| all.len() < MOST_OPERATIONS && !all.contains(new);
            all.extend(record.blocked(rank).filter(is_new));
        };
        goal.explain(requests, &mut |reason, key, len| add(&Record::of(reason, key, len)));
        if !is_blocked {
            add(&self.vain_probes.0);
            Anything.explain(requests, &mut |reason, key, len| add(&Record::of(reason, key, len)));
        }
        all
    }
}

//! The text that a rank contributes to reports: its threads' calls, its warnings, and the settings that would free it.

use std::panic::{AssertUnwindSafe, Location};
use std::time::Duration;

use super::labels::{Call, Label, Labels};
use super::mismatch::DISPUTED;
use super::notice::{QueueSummary, TEXT_ROOM, own_label};
use super::notice_text::NoticeText;
use super::stack::with_stack;
use super::waits::Envelope;
use crate::address::{ANY, Key};
use crate::config::{BudgetPolicy, Config, MOST_EAGER};
use crate::deadlock::{Blocked, Reason, collective_name};
use crate::error::{Named, warn};
use crate::segment::notices::SILENCE_MS;
use crate::segment::sys::thread_number;
use crate::units::counted;
use crate::unwind::AbortOnUnwind;
use crate::wait::Caller;

/// The messages, and the requests, that a warning of leaks spells out.
const MOST_LEAKS: usize = 3;
/// A thread that is not blocked names its call again after this many, since it may be in another.
const RENEWAL_MS: u64 = 200;
const MOST_CALLS: usize = 4;

fn ask_embedder<R>(ask: impl FnOnce() -> R) -> R {
    AbortOnUnwind::during(|| with_stack(ask))
}

/// A call that a thread has named, and when.
struct NamedCall {
    thread: usize,
    at: u64,
    call: Call,
}

pub(crate) struct Reporter {
    /// Where the thread that has the engine was called from, once its call has found nothing to do.
    pub(crate) caller: Caller,
    /// Where each notice counts the queues. It is kept here because a thread's stack may be small.
    pub(crate) queue_summary: Box<QueueSummary>,
    pub(crate) config: Config,
    labels: Option<AssertUnwindSafe<Box<dyn Labels>>>,
    calls: Vec<NamedCall>,
}

impl Reporter {
    pub(crate) fn new(config: &Config) -> Self {
        let (queue_summary, config) = (Box::default(), config.clone());
        Self { caller: Location::caller(), queue_summary, config, labels: None, calls: Vec::new() }
    }

    /// Forgets the calls that have been named, since the rank has got something done.
    pub(crate) fn forget_calls(&mut self) {
        self.calls.clear();
    }

    pub(crate) fn has_labels(&self) -> bool {
        self.labels.is_some()
    }

    pub(crate) fn has_named_call(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Returns the labels that these replace.
    pub(crate) fn set_labels(&mut self, labels: Box<dyn Labels>) -> Option<Box<dyn Labels>> {
        self.labels.replace(AssertUnwindSafe(labels)).map(|earlier| earlier.0)
    }

    /// Whether this thread has just named its call, or enough other threads have named theirs.
    pub(crate) fn has_just_named_call(&self, now: u64) -> bool {
        let is_young = |named: &NamedCall, most| now.abs_diff(named.at) < most;
        match self.calls.iter().find(|named| named.thread == thread_number()) {
            Some(own) => is_young(own, RENEWAL_MS),
            None => {
                self.calls.iter().filter(|other| is_young(other, SILENCE_MS)).count() == MOST_CALLS
            }
        }
    }

    /// Notes this thread's call, which waits for one of the `operations`.
    pub(crate) fn name_call(&mut self, operations: &[Blocked], is_blocked: bool, now: u64) {
        let thread = thread_number();
        let is_another = |s: &NamedCall| s.thread != thread && now.abs_diff(s.at) < SILENCE_MS;
        self.calls.retain(|named| !is_blocked && is_another(named));
        if self.calls.len() == MOST_CALLS {
            return;
        }
        let action = |first: &Blocked| {
            first.action(&Envelope::of(first, self.label(Envelope::of(first, None)).as_ref()))
        };
        let text = operations.first().map_or("polls for nothing in particular".into(), action);
        let call = self.call(text, operations);
        let at = self.calls.partition_point(|named| named.thread < thread);
        self.calls.insert(at, NamedCall { thread, at: now, call });
    }

    /// This thread's call, in the embedder's words or else as `text`.
    fn call(&self, text: String, operations: &[Blocked]) -> Call {
        let place = Some(format!("at {}:{}", self.caller.file(), self.caller.line()));
        let mut call = Call { text, place, ..Call::default() };
        if let Some(labels) = &self.labels {
            ask_embedder(|| labels.describe(operations, &mut call));
        }
        call
    }

    /// Notes this thread's call as the rank's only one, for the warning of a mismatch. The call gave these
    /// arguments to a collective.
    pub(crate) fn name_disputed_call(
        &mut self,
        operations: &[Blocked],
        (name, arguments): (&str, &str),
        now: u64,
    ) {
        let mut call = self.call(name.into(), operations);
        if !arguments.is_empty() {
            call.text += &format!(" with {arguments}");
        }
        call.agreement = Some(DISPUTED.into());
        self.calls = vec![NamedCall { thread: thread_number(), at: now, call }];
    }

    /// The text for a notice whose queues have been counted, if there is any. The rank waits for this
    /// `operation`, and a message of its length would be charged so much.
    pub(crate) fn notice_text(
        &self,
        operation: Option<(Blocked, u64)>,
        now: u64,
    ) -> Option<String> {
        let fresh = self.calls.iter().filter(|named| now.abs_diff(named.at) < SILENCE_MS);
        let labels =
            || self.queue_summary.groups().map(|group| self.label(group.envelope())).collect();
        let text = || NoticeText {
            calls: fresh.map(|named| named.call.clone()).collect(),
            cure: operation.and_then(|(operation, charge)| self.cure(&operation, charge)),
            label: operation.and_then(|(operation, _)| self.label(Envelope::of(&operation, None))),
            labels: self.has_labels().then(labels),
        };
        (self.has_labels() || self.has_named_call()).then(|| text().write(TEXT_ROOM))
    }

    fn label(&self, Envelope { context, tag, peer, .. }: Envelope<'_>) -> Option<Label> {
        let theirs = || ask_embedder(|| self.labels.as_ref()?.label(context, tag, peer));
        own_label(context).or_else(theirs)
    }

    /// The peer of a send or receive, and its tag and context, such as "rank 1" and "with tag 7".
    fn words_for(&self, key: Key) -> [String; 2] {
        let tag = Some(key.tag()).filter(|&tag| tag != ANY);
        let envelope = Envelope { peer: key.source(), context: key.context(), tag, label: None };
        let which = Envelope { label: self.label(envelope).as_ref(), ..envelope }.to_string();
        [envelope.peer_words(), which]
    }

    /// What a wait that has timed out was for, given the first thing that would have ended it.
    pub(crate) fn awaited(&self, first: Option<(Reason, Key)>) -> String {
        let (what, key) = match first {
            None => return "progress".into(),
            Some((_, key)) if key.context() == ANY => return "the barrier".into(),
            Some((Reason::Collective, key)) => {
                return format!("rank {} to reach {}", key.rank(), collective_name(key.tag()));
            }
            Some((Reason::Receive | Reason::Probe, key)) => ("a message from", key),
            Some((_, key)) => ("a send to", key),
        };
        format!("{what} {}", self.words_for(key).join(" "))
    }

    /// Warns that rank `me` has had so many `sends` parked for so long, the oldest with this key and length.
    pub(crate) fn warn_of_stall(&self, me: usize, sends: usize, time: Duration, send: (Key, u64)) {
        let ([rank, which], len) = (self.words_for(send.0), send.1);
        warn(format_args!(
            "rank {me} has waited {time:.1?} for {rank}, whose budget is full of messages that it \
             has not received ({sends} held back here, the oldest of {len} bytes {which}). If {rank} \
             is only slow, all is well. If it never will receive first, raise {} or set {} to \
             grow-on-stall",
            Named("budget"),
            Named("budget_policy"),
        ));
    }

    /// Warns that rank `me` lends to a `borrower` to end a cycle, which may be only a guess at what it waits for.
    pub(crate) fn warn_of_loan(&self, me: usize, borrower: usize, is_in_cycle: bool) {
        let because = match is_in_cycle {
            true => "is in a wait cycle with it",
            false => "it may be waiting for by other means",
        };
        warn(format_args!(
            "rank {me} is lending memory beyond its budget of {} bytes to rank {borrower}, which \
             {because}. The program relies on buffering: post receives before sending, or raise \
             {}. Loans end at {}, and are not announced again",
            self.config.budget,
            Named("budget"),
            Named("loan_ceiling"),
        ));
    }

    /// Warns if rank `me` closes with any of these messages or requests. A request says if it is a receive.
    pub(crate) fn warn_of_leaks(
        &self,
        me: usize,
        messages: impl Iterator<Item = Key>,
        requests: impl Iterator<Item = (Key, bool)>,
    ) {
        let what = |is_receive| if is_receive { "a receive from" } else { "a send to" };
        let requests = requests.map(|(key, is_receive)| (what(is_receive), key));
        let leaks = [
            self.some_of(messages.map(|key| ("from", key)), "message", "never received"),
            self.some_of(requests, "request", "never finished"),
        ];
        let leaks = Vec::from_iter(leaks.into_iter().flatten()).join(" and ");
        if !leaks.is_empty() {
            let setting = Named("leak_warning");
            warn(format_args!("rank {me} closes with {leaks}. Set {setting} to off to hide this"));
        }
    }

    /// Such as "2 messages never received (from rank 0 with tag 7)", where like ones are told once.
    fn some_of(
        &self,
        all: impl Iterator<Item = (&'static str, Key)>,
        noun: &str,
        fate: &str,
    ) -> Option<String> {
        let (mut count, mut kinds) = (0, Vec::new());
        // A barrier that has failed leaves messages of its own, and its caller has had an error.
        for leak in all.filter(|(_, key)| key.context() != ANY) {
            count += 1;
            if kinds.len() <= MOST_LEAKS && !kinds.contains(&leak) {
                kinds.push(leak);
            }
        }
        let words = kinds.iter().enumerate().map(|(n, &(what, key))| match n {
            MOST_LEAKS => "and others".into(),
            _ => format!("{what} {}", self.words_for(key).join(" ")),
        });
        let words = Vec::from_iter(words).join("; ");
        (count > 0).then(|| format!("{} {fate} ({words})", counted(count, noun)))
    }

    /// The settings that would have a send buffered. Its receiver's are taken to be this rank's.
    fn cure(&self, send: &Blocked, charge: u64) -> Option<String> {
        let Config { eager_limit, budget, budget_policy, loan_ceiling, .. } = self.config;
        let [budget_name, ceiling] = ["budget", "loan_ceiling"].map(Named);
        match send.reason {
            Reason::Rendezvous if send.len <= MOST_EAGER as u64 => {
                // A sender can always be granted a quarter of the budget.
                let needs =
                    [("eager_limit", eager_limit, send.len), ("budget", budget, 4 * charge)];
                let raises = needs.into_iter().filter(|&(_, has, need)| need > has as u64);
                let raises =
                    raises.map(|(name, _, need)| format!("{} to {}", Named(name), round_up(need)));
                let raises = Vec::from_iter(raises);
                (!raises.is_empty()).then(|| format!("raise {}", raises.join(" and ")))
            }
            Reason::Budget if budget_policy == BudgetPolicy::Error && loan_ceiling > 0 => {
                Some(format!("raise {budget_name}, or set {} to grow", Named("budget_policy")))
            }
            Reason::Budget if budget_policy == BudgetPolicy::Error => {
                Some(format!("raise {budget_name}"))
            }
            Reason::Budget => Some(format!("raise {budget_name}, or raise {ceiling}")),
            _ => None,
        }
    }
}

/// A size to type, of at least this many bytes.
fn round_up(bytes: u64) -> String {
    match bytes.div_ceil(1 << 10) {
        kibibytes @ ..1024 => format!("{kibibytes}k"),
        kibibytes => format!("{}M", kibibytes.div_ceil(1 << 10)),
    }
}

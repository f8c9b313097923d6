//! What a rank says of its waits in words: its threads' calls, and the settings that would free it.

use std::panic::{AssertUnwindSafe, Location};

use crate::config::{BudgetPolicy, Config, MOST_EAGER};
use crate::deadlock::{Blocked, Reason};
use crate::error::Named;
use crate::message::address::{ANY, Key};
use crate::message::buffer::AbortOnUnwind;
use crate::message::flow::charge;
use crate::message::observe::notice::{Census, own_label};
use crate::message::waits::Hearing;
use crate::report::{Call, Envelope, Label, Labels};
use crate::segment::Member;
use crate::segment::bulletin::SILENCE_MS;
use crate::segment::sys::thread_number;

/// Where the program called the library.
pub type Caller = &'static Location<'static>;

/// A rank names its call once it has been idle for this many milliseconds.
const LONG_MS: u64 = 3000;
/// A thread that is not blocked names its call again after this many, since it may be in another.
const RENEWAL_MS: u64 = 200;
const MOST_CALLS: usize = 4;

struct Spoken {
    thread: usize,
    at: u64,
    call: Call,
}

/// A rank's wait for others to name their calls.
#[derive(Clone, Copy)]
pub(super) struct Inquiry {
    /// How many have yet to, and since when it has been so many.
    pub(super) late: usize,
    pub(super) since: u64,
    pub(super) last_proof: u64,
}

pub(super) struct Voice {
    /// That of the thread that has the engine, once its call has found nothing to do.
    pub(super) caller: Caller,
    pub(super) hearing: Hearing,
    /// The idle milliseconds from which the rank speaks unasked, in time for any warning.
    pub(super) long: u64,
    pub(super) inquiry: Option<Inquiry>,
    /// Where each notice counts the queues. It is kept here because a thread's stack may be small.
    pub(super) census: Box<Census>,
    labels: Option<AssertUnwindSafe<Box<dyn Labels>>>,
    calls: Vec<Spoken>,
    config: Config,
}

/// Words take a little memory, and Rust aborts if there is none. So nothing is said without it.
pub(super) fn has_room_for_words() -> bool {
    let mut room = Vec::<u8>::new();
    std::hint::black_box(&mut room).try_reserve_exact(100 << 10).is_ok()
}

pub(super) fn envelope(key: Key) -> Envelope<'static> {
    let tag = Some(key.tag()).filter(|&tag| tag != ANY);
    Envelope { peer: key.source(), context: key.context(), tag, label: None }
}

impl Voice {
    pub(super) fn new(member: &Member, config: &Config) -> Self {
        Self {
            caller: Location::caller(),
            hearing: Hearing::of(member, member.rank()),
            long: LONG_MS.min(config.stall_timeout.min(config.hang_timeout).as_millis() as u64 / 2),
            inquiry: None,
            census: Box::new(Census::new()),
            labels: None,
            calls: Vec::new(),
            config: config.clone(),
        }
    }

    /// Forgets what has been said, since the rank has got something done.
    pub(super) fn fall_silent(&mut self) {
        self.hearing.close();
        self.calls.clear();
        self.inquiry = None;
    }

    pub(super) fn has_labels(&self) -> bool {
        self.labels.is_some()
    }

    pub(super) fn has_spoken(&self) -> bool {
        !self.calls.is_empty()
    }

    pub(super) fn warns_of_leaks(&self) -> bool {
        self.config.leak_warning
    }

    pub(super) fn set_labels(&mut self, labels: Box<dyn Labels>) -> Option<Box<dyn Labels>> {
        self.labels.replace(AssertUnwindSafe(labels)).map(|earlier| earlier.0)
    }

    /// Whether this thread should name its call now. One that is blocked always does, since it may
    /// have gone from one call to another with nothing done.
    pub(super) fn is_due(&self, is_blocked: bool, now: u64) -> bool {
        let is_young = |spoken: &Spoken, most| now.abs_diff(spoken.at) < most;
        let is_said = match self.calls.iter().find(|spoken| spoken.thread == thread_number()) {
            Some(own) => is_young(own, RENEWAL_MS),
            None => {
                self.calls.iter().filter(|other| is_young(other, SILENCE_MS)).count() == MOST_CALLS
            }
        };
        is_blocked || self.hearing.is_unanswered() || !is_said
    }

    /// Notes this thread's call, which waits for one of the `operations`.
    pub(super) fn name_call(&mut self, operations: &[Blocked], is_blocked: bool, now: u64) {
        let thread = thread_number();
        let is_another = |s: &Spoken| s.thread != thread && now.abs_diff(s.at) < SILENCE_MS;
        self.calls.retain(|spoken| !is_blocked && is_another(spoken));
        if self.calls.len() == MOST_CALLS {
            return;
        }
        let action = |first: &Blocked| {
            first.action(&Envelope::of(first, self.label(Envelope::of(first, None)).as_ref()))
        };
        let mut call = Call {
            text: operations.first().map_or("polls for nothing in particular".into(), action),
            place: Some(format!("at {}:{}", self.caller.file(), self.caller.line())),
            ..Call::default()
        };
        if let Some(labels) = &self.labels {
            AbortOnUnwind::during(|| labels.describe(operations, &mut call));
        }
        let at = self.calls.partition_point(|spoken| spoken.thread < thread);
        self.calls.insert(at, Spoken { thread, at: now, call });
    }

    /// The calls that threads have named lately.
    pub(super) fn calls(&self, now: u64) -> Vec<Call> {
        let fresh = self.calls.iter().filter(|spoken| now.abs_diff(spoken.at) < SILENCE_MS);
        fresh.map(|spoken| spoken.call.clone()).collect()
    }

    pub(super) fn label(&self, Envelope { context, tag, peer, .. }: Envelope<'_>) -> Option<Label> {
        let theirs = || AbortOnUnwind::during(|| self.labels.as_ref()?.label(context, tag, peer));
        own_label(context).or_else(theirs)
    }

    /// The tag and context of a send or receive, such as "with tag 7".
    pub(super) fn words_for(&self, key: Key) -> String {
        let envelope = envelope(key);
        Envelope { label: self.label(envelope).as_ref(), ..envelope }.to_string()
    }

    /// The settings that would have a send buffered. Its receiver's are taken to be this rank's.
    pub(super) fn cure(&self, send: &Blocked) -> Option<String> {
        let Config { eager_limit, budget, budget_policy, loan_ceiling, .. } = self.config;
        let [budget_name, ceiling] = ["budget", "loan_ceiling"].map(Named);
        match send.reason {
            Reason::Rendezvous if send.len <= MOST_EAGER as u64 => {
                // A sender can always be granted a quarter of the budget.
                let needs = [
                    ("eager_limit", eager_limit, send.len),
                    ("budget", budget, 4 * charge(send.len)),
                ];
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

//! The engines of a small job, all driven by one thread, so that each test decides who acts when.

use std::mem::MaybeUninit;
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use super::maintain::Activity;
use super::{Anything, Engine, Fate, Mode, Search, Settled, Submitted};
use crate::address::{ANY, Key, Status};
use crate::buffer::{Held, Lease};
use crate::deadlock::Reason;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::message::requests::{
    End, Lent, NO_SCOPE, OpId, Outcome, Record, ScopeId, Stage, Started,
};
use crate::message::threading::ManyThreads;
use crate::wait::{Goal, Lookout, Shared, Turns};
use crate::{BudgetPolicy, Config, Segment};

/// A length above the eager limit, and one below it that takes several fragments.
const LONG: usize = 100_000;
const MEDIUM: usize = 40_000;
const LENGTHS: [usize; 7] = [0, 1, 48, 49, 3000, MEDIUM, LONG];

/// The id of the group in these tests, and its two contexts.
const GROUP: u32 = 5;
const FIRST: u32 = 2 * GROUP;
const SECOND: u32 = FIRST + 1;

/// Default sizes. Loans depend on the clock, so there are none.
fn roomy() -> Config {
    Config::new().budget_policy(BudgetPolicy::Error)
}

/// The shortest lanes and the smallest fragments, through which every byte must go.
fn cramped() -> Config {
    roomy().free_list_limit(1).fragment_size(1024).kernel_copy(false)
}

fn both_sizes() -> [Config; 2] {
    [roomy(), cramped()]
}

/// Those, and each with no budget, so that every send must be offered.
fn all_sizes() -> [Config; 4] {
    [roomy(), cramped(), roomy().budget(0), cramped().budget(0)]
}

fn key(tag: u32, peer: u32) -> Key {
    Key::new(0, tag, peer)
}

/// Bytes that differ with the seed and with their place.
fn payload(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (1 + seed + at % 251) as u8).collect()
}

/// A send or a receive, and the number of its buffer.
struct Call {
    started: Started,
    buffer: usize,
}

impl Call {
    #[track_caller]
    fn id(&self) -> OpId {
        let Started::Pending(id) = self.started else { panic!("the call has ended") };
        id
    }
}

/// The layout of a `Record`, as the C library sees it.
#[repr(C)]
struct Linked {
    outcome: Outcome,
    next: Option<NonNull<Record>>,
}

struct Rank {
    engine: Engine,
    /// The memory of every call, which is dropped after the engine.
    buffers: Vec<Lease>,
    records: Vec<Vec<MaybeUninit<Record>>>,
    /// The scope of the next calls.
    scope: ScopeId,
}

fn job<const RANKS: usize>(config: &Config) -> [Rank; RANKS] {
    let segment = &Segment::create_unnamed(RANKS, config).unwrap();
    let engines = std::thread::scope(|threads| {
        let attach = |rank| threads.spawn(move || Engine::attach(segment, rank, config).unwrap());
        std::array::from_fn(attach).map(|thread| thread.join().unwrap())
    });
    engines.map(|engine| Rank { engine, buffers: Vec::new(), records: Vec::new(), scope: NO_SCOPE })
}

/// Lets these ranks do all that they can without the others, and checks their accounts.
fn settle<const RANKS: usize>(mut ranks: [&mut Rank; RANKS]) {
    let mut idle_rounds = 0;
    // Maintenance and the return of fragments can make work without counting as any.
    let has_settled = (0..100_000).any(|_| {
        let moved: usize = ranks.iter_mut().map(|rank| rank.step()).sum();
        idle_rounds = if moved == 0 { idle_rounds + 1 } else { 0 };
        idle_rounds == 4
    });
    assert!(has_settled, "the ranks never run out of work");
    ranks.iter().for_each(|rank| drop(rank.engine.audit()));
}

impl Rank {
    /// One step, and all that a rank does before a nap.
    fn step(&mut self) -> usize {
        let moved = self.engine.progress().unwrap() + self.engine.read_from_absent(true).unwrap();
        self.engine.maintain(&OpId::NONE, Activity::Idle).unwrap();
        moved
    }

    fn hold(&mut self, bytes: Vec<u8>) -> (Held, usize) {
        let lease = Lease::from(bytes);
        // SAFETY: the lease outlasts the engine, and `bytes` reads it only between the engine's calls.
        let held = unsafe { Held::new(lease.span) };
        self.buffers.push(lease);
        (held, self.buffers.len() - 1)
    }

    fn bytes(&self, buffer: usize) -> Vec<u8> {
        // SAFETY: the lease is alive, and no engine runs during the copy.
        unsafe { self.buffers[buffer].span.bytes() }.unwrap().to_vec()
    }

    fn start_send(&mut self, to: Key, bytes: &[u8], how: (bool, Mode)) -> Result<Call> {
        let (held, buffer) = self.hold(bytes.to_vec());
        let started = match !how.0 && self.engine.send_now(to, bytes) {
            true => Started::Done(Outcome::of(to, bytes.len() as u64, End::Moved)),
            false => self.engine.start_send(to, held, how, self.scope)?,
        };
        Ok(Call { started, buffer })
    }

    fn send(&mut self, to: Key, bytes: &[u8]) -> Call {
        self.start_send(to, bytes, (false, Mode::Nonblocking)).unwrap()
    }

    fn send_synchronously(&mut self, to: Key, bytes: &[u8]) -> Call {
        self.start_send(to, bytes, (true, Mode::Nonblocking)).unwrap()
    }

    fn recv(&mut self, from: Key, room: usize) -> Call {
        let (held, buffer) = self.hold(vec![0; room]);
        Call { started: self.engine.start_recv(from, held, self.scope, false).unwrap(), buffer }
    }

    /// A call's result if it has ended. It makes no progress.
    fn result(&mut self, call: &mut Call) -> Option<Result<Status>> {
        let outcome = match call.started {
            Started::Done(outcome) => outcome,
            Started::Pending(id) => self.engine.collect(id)?,
        };
        call.started = Started::Done(outcome);
        Some(outcome.result(self.buffers[call.buffer].span.len()))
    }

    /// Whether a call has ended. It must not have failed.
    #[track_caller]
    fn has_ended(&mut self, call: &mut Call) -> bool {
        self.result(call).transpose().unwrap().is_some()
    }

    #[track_caller]
    fn expect(&mut self, mut receive: Call, from: Key, bytes: &[u8]) {
        let status = self.result(&mut receive).expect("the receive has not ended").unwrap();
        assert_eq!(status, from.status(bytes.len() as u64));
        assert!(self.bytes(receive.buffer)[..bytes.len()] == *bytes, "the bytes differ");
    }

    fn stage(&self, call: &Call) -> Stage {
        self.engine.operations()[call.id()].stage()
    }

    fn reaches(&mut self, goal: &mut dyn Goal<Engine>) -> bool {
        goal.is_reached(&mut self.engine).unwrap()
    }

    fn explains(&self, goal: &dyn Goal<Engine>) -> Vec<(Reason, Key, u64)> {
        let mut reports = Vec::new();
        goal.explain(&self.engine, &mut |reason, key, len| reports.push((reason, key, len)));
        reports
    }

    /// Whether the rank has no operation, and keeps no message.
    fn is_clean(&self) -> bool {
        self.engine.operations().table().len() == 0
            && self.engine.parts.queues.unexpected.queue().is_empty()
            && self.engine.parts.queues.sightings.queue().is_empty()
    }

    fn new_record(&mut self) -> (Lent, u64) {
        let mut record = vec![MaybeUninit::<Record>::uninit()];
        let address = NonNull::new(record.as_mut_ptr().cast::<Record>()).unwrap();
        self.records.push(record);
        // SAFETY: the vector outlasts the engine, and only `batch` reads it, once it is given back.
        (unsafe { Lent::new(address) }, address.addr().get() as u64)
    }

    fn submit(&mut self, call: &Call) -> Submitted {
        let ((record, word), len) = (self.new_record(), self.buffers[call.buffer].span.len());
        Submitted { id: self.engine.submit(&call.started, record, len), word, len }
    }

    /// Takes a batch, as each record's address and outcome.
    fn batch(&mut self) -> Vec<(u64, Outcome)> {
        const { assert!(size_of::<Linked>() == size_of::<Record>()) };
        // SAFETY: the engine has written each record of a batch, and has given it back.
        let read = |record: NonNull<Record>| unsafe { record.cast::<Linked>().read() };
        let records = std::iter::successors(self.engine.take_ended(), |&record| read(record).next);
        records.map(|record| (record.addr().get() as u64, read(record).outcome)).collect()
    }

    fn group(&self) -> Group {
        let ranks = self.engine.parts.ranks();
        Group::new(GROUP, 0..ranks, ranks).unwrap()
    }

    fn retire(&mut self) -> Result<()> {
        self.engine.retire(&self.group())
    }

    fn revoke(&mut self) {
        self.engine.revoke(&self.group()).unwrap();
    }
}

#[test]
fn messages_of_every_length_arrive_whole_and_in_order_whether_posted_or_unexpected() {
    for config in all_sizes() {
        for (is_posted, is_synchronous) in
            [(false, false), (false, true), (true, false), (true, true)]
        {
            let [mut a, mut b] = job(&config);
            let post = |b: &mut Rank| LENGTHS.map(|_| b.recv(key(7, 0), LONG));
            let posted = is_posted.then(|| post(&mut b));
            let how = (is_synchronous, Mode::Nonblocking);
            let sends =
                LENGTHS.map(|len| a.start_send(key(7, 1), &payload(len, len), how).unwrap());
            settle([&mut a, &mut b]);
            let receives = posted.unwrap_or_else(|| post(&mut b));
            settle([&mut a, &mut b]);
            for ((mut send, receive), len) in sends.into_iter().zip(receives).zip(LENGTHS) {
                b.expect(receive, key(7, 0), &payload(len, len));
                assert!(a.has_ended(&mut send));
            }
            assert!(a.is_clean() && b.is_clean());
        }
    }
}

#[test]
fn only_an_eager_send_ends_before_its_receive_is_posted() {
    for config in both_sizes() {
        let [mut a, mut b] = job(&config);
        let mut eager = a.send(key(1, 1), &payload(1, MEDIUM));
        let long = a.send(key(2, 1), &payload(2, LONG));
        let synchronous = a.send_synchronously(key(3, 1), b"short");
        settle([&mut a, &mut b]);
        assert!(a.has_ended(&mut eager));
        assert_eq!([a.stage(&long), a.stage(&synchronous)], [Stage::Announced; 2]);

        let receive = b.recv(key(3, 0), 8);
        settle([&mut a, &mut b]);
        b.expect(receive, key(3, 0), b"short");
        assert_eq!([a.stage(&long), a.stage(&synchronous)], [Stage::Announced, Stage::Done]);
    }
}

#[test]
fn a_receive_gets_the_oldest_message_that_it_matches() {
    for config in both_sizes() {
        let [mut a, mut b, mut c] = job(&config);
        a.send(Key::new(1, 1, 2), b"other context");
        a.send(key(1, 2), b"first");
        settle([&mut a, &mut c]);
        b.send(key(2, 2), b"second");
        settle([&mut b, &mut c]);
        a.send(key(2, 2), b"third");
        a.send(key(1, 2), b"fourth");
        settle([&mut a, &mut c]);
        for (pattern, from, bytes) in [
            (key(2, ANY), key(2, 1), &b"second"[..]),
            (key(ANY, ANY), key(1, 0), b"first"),
            (key(1, 0), key(1, 0), b"fourth"),
            (key(ANY, 0), key(2, 0), b"third"),
            (Key::new(1, ANY, ANY), key(1, 0), b"other context"),
        ] {
            let receive = c.recv(pattern, 16);
            c.expect(receive, from, bytes);
        }
    }
}

#[test]
fn a_message_goes_to_the_oldest_receive_that_matches_it() {
    for config in all_sizes() {
        let [mut a, mut b] = job(&config);
        let [mut other, any, exact] = [key(9, 0), key(ANY, ANY), key(1, 0)].map(|p| b.recv(p, 8));
        a.send(key(1, 1), b"first");
        a.send(key(1, 1), b"second");
        settle([&mut a, &mut b]);
        b.expect(any, key(1, 0), b"first");
        b.expect(exact, key(1, 0), b"second");
        assert!(!b.has_ended(&mut other));
    }
}

#[test]
fn a_receive_with_too_little_room_gets_the_start_and_frees_its_sender() {
    for config in all_sizes() {
        let [mut a, mut b] = job(&config);
        for len in [11, MEDIUM, LONG] {
            let (mut receive, mut send) =
                (b.recv(key(1, 0), 10), a.send(key(1, 1), &payload(1, len)));
            settle([&mut a, &mut b]);
            let Some(Err(Error::Truncated { len: told, room: 10, .. })) = b.result(&mut receive)
            else {
                panic!("{len} bytes were not cut short");
            };
            assert_eq!((told, b.bytes(receive.buffer)), (len as u64, payload(1, 10)));
            assert!(a.has_ended(&mut send));
        }
    }
}

/// Sends 100 messages with the tag 1, of which the receiver's budget holds only some.
fn flood(config: Config) -> ([Rank; 2], Vec<Call>) {
    let [mut a, mut b] = job(&config.budget(16 << 10));
    let sends = Vec::from_iter((0..100).map(|n| a.send(key(1, 1), &payload(n, 500))));
    settle([&mut a, &mut b]);
    assert!(a.engine.parts.backlogs[1].is_parked() && b.engine.parts.credit.is_parked(0));
    ([a, b], sends)
}

#[test]
fn a_sender_parks_on_a_full_budget_and_resumes_as_its_messages_are_received() {
    for config in both_sizes() {
        let ([mut a, mut b], mut sends) = flood(config);
        let left = sends.iter_mut().map(|send| a.has_ended(send)).filter(|&ended| ended).count();
        assert!(left > 0 && left * 500 <= 16 << 10, "{left} messages have left");
        assert_eq!(b.engine.parts.queues.unexpected.queue().len(), left);
        for n in 0..100 {
            let receive = b.recv(key(ANY, ANY), 500);
            settle([&mut a, &mut b]);
            b.expect(receive, key(1, 0), &payload(n, 500));
        }
        assert!(sends.iter_mut().all(|send| a.has_ended(send)));
        assert!(!a.engine.parts.backlogs[1].is_parked() && !b.engine.parts.credit.is_parked(0));
        let mut next = a.send(key(1, 1), b"credit again");
        settle([&mut a, &mut b]);
        assert!(a.has_ended(&mut next), "it needs no receive");
    }
}

#[test]
fn a_receive_gets_its_message_from_behind_a_parked_flood() {
    for config in both_sizes() {
        let ([mut a, mut b], mut sends) = flood(config);
        let mut wanted = a.send(key(2, 1), b"wanted");
        let receive = b.recv(key(2, 0), 8);
        settle([&mut a, &mut b]);
        b.expect(receive, key(2, 0), b"wanted");
        assert!(a.has_ended(&mut wanted) && !a.has_ended(&mut sends[99]));
    }
}

#[test]
fn a_cancelled_receive_leaves_its_message_to_the_next() {
    for config in all_sizes() {
        let [mut a, mut b] = job(&config);
        for room in [8, LONG] {
            let (mut cancelled, next) = (b.recv(key(1, 0), room), b.recv(key(1, 0), room));
            b.engine.cancel(cancelled.id());
            a.send(key(1, 1), b"kept");
            settle([&mut a, &mut b]);
            assert!(matches!(b.result(&mut cancelled), Some(Err(Error::Cancelled))));
            b.expect(next, key(1, 0), b"kept");
        }
    }
}

#[test]
fn a_cancelled_send_is_never_received() {
    for config in all_sizes() {
        let [mut a, mut b] = job(&config);
        let mut cancelled = a.send(key(1, 1), &payload(1, LONG));
        a.send(key(1, 1), b"next");
        settle([&mut a, &mut b]);
        a.engine.cancel(cancelled.id());
        settle([&mut a, &mut b]);
        assert!(matches!(a.result(&mut cancelled), Some(Err(Error::Cancelled))));
        let receive = b.recv(key(1, 0), LONG);
        settle([&mut a, &mut b]);
        b.expect(receive, key(1, 0), b"next");
    }
}

#[test]
fn a_send_that_has_matched_is_delivered_in_spite_of_a_cancel() {
    for config in both_sizes() {
        let [mut a, mut b] = job(&config);
        let mut send = a.send(key(1, 1), &payload(1, LONG));
        settle([&mut a, &mut b]);
        let receive = b.recv(key(1, 0), LONG);
        a.engine.cancel(send.id());
        settle([&mut a, &mut b]);
        assert!(a.has_ended(&mut send));
        b.expect(receive, key(1, 0), &payload(1, LONG));
    }
}

#[test]
fn a_departure_fails_what_depends_on_that_rank_and_loses_nothing_that_it_sent() {
    let is_closed = |result| matches!(result, Some(Err(Error::PeerClosed { rank: 1 })));
    for config in both_sizes() {
        let [mut a, mut b, mut c] = job(&config);
        let (mut send, mut receive) = (a.send(key(1, 1), &payload(1, LONG)), a.recv(key(2, 1), 8));
        let (from_any, from_c) = (a.recv(key(2, ANY), 8), a.recv(key(2, 2), 8));
        settle([&mut a, &mut b, &mut c]);
        assert!(!a.engine.is_gone(1));
        let mut last = b.send(key(3, 0), b"last");
        assert!(b.has_ended(&mut last));
        drop(b);
        assert!(!a.engine.is_gone(1), "its lane has yet to be read");
        settle([&mut a]);
        assert!(a.engine.is_gone(1));
        assert!(is_closed(a.result(&mut send)) && is_closed(a.result(&mut receive)));

        let (kept, mut late) = (a.recv(key(3, 1), 8), a.recv(key(3, 1), 8));
        a.expect(kept, key(3, 1), b"last");
        assert!(is_closed(a.result(&mut late)));
        let refused = a.start_send(key(1, 1), b"late", (true, Mode::Blocking));
        assert!(matches!(refused, Err(Error::PeerClosed { rank: 1 })));

        c.send(key(2, 0), b"one");
        c.send(key(2, 0), b"two");
        settle([&mut a, &mut c]);
        a.expect(from_any, key(2, 2), b"one");
        a.expect(from_c, key(2, 2), b"two");
    }
}

#[test]
fn an_operation_is_a_goal_that_says_what_it_waits_for_until_it_ends() {
    let [mut a, mut b] = job(&cramped());
    let calls = [
        (a.recv(key(0, 1), 5), Reason::Receive, 5),
        (a.send(key(1, 1), &[1; MEDIUM]), Reason::Budget, MEDIUM),
        (a.send(key(2, 1), &[1; LONG]), Reason::Rendezvous, LONG),
        (a.send_synchronously(key(3, 1), &[1; 7]), Reason::Synchronous, 7),
    ];
    let mut all = Vec::new();
    for ((call, reason, len), tag) in calls.iter().zip(0..) {
        all.push((*reason, key(tag, 1), *len as u64));
        assert_eq!(a.explains(&call.id()), all[tag as usize..]);
        assert_eq!((a.reaches(&mut call.id()), call.id().len(&a.engine)), (false, *len));
    }
    assert_eq!((a.explains(&Anything), a.explains(&OpId::NONE)), (all, vec![]));

    b.send(key(0, 0), b"five!");
    (1..4).for_each(|tag| _ = b.recv(key(tag, 0), LONG));
    settle([&mut a, &mut b]);
    for (call, ..) in &calls {
        assert!(a.reaches(&mut call.id()) && a.explains(&call.id()).is_empty());
    }
    assert!(!a.reaches(&mut Anything) && a.explains(&Anything).is_empty());
}

#[test]
fn only_the_end_of_a_followed_operation_wakes_the_followers() {
    let [mut a, mut b] = job(&roomy());
    let receives = [1, 2, 3].map(|tag| b.recv(key(tag, 0), 8));
    receives[1].id().follow(&mut b.engine);
    b.submit(&receives[2]).follow(&mut b.engine);
    let ends = [1, 2, 3].map(|tag| {
        a.send(key(tag, 1), b"end");
        settle([&mut a, &mut b]);
        b.engine.followed_ends()
    });
    assert_eq!(ends, [0, 1, 2]);
}

#[test]
fn a_scope_is_settled_by_its_own_operations_and_the_rank_by_all() {
    let [mut a, mut b] = job(&roomy());
    a.send_synchronously(key(0, 1), b"outside");
    a.scope = a.engine.open_scope().unwrap();
    a.send_synchronously(key(1, 1), b"one");
    a.send_synchronously(key(2, 1), b"two");
    let (mut scope, mut all) = (Settled::new(Some(a.scope)), Settled::new(None));
    for tag in [1, 2] {
        assert!(!a.reaches(&mut scope));
        assert_eq!(a.explains(&scope), [(Reason::Synchronous, key(tag, 1), 3)]);
        b.recv(key(tag, 0), 8);
        settle([&mut a, &mut b]);
    }
    assert!(a.reaches(&mut scope) && a.explains(&scope).is_empty() && !a.reaches(&mut all));
    b.recv(key(0, 0), 8);
    settle([&mut a, &mut b]);
    assert!(a.reaches(&mut all));
}

#[test]
fn a_rank_is_not_settled_while_a_reply_waits_for_room_but_a_scope_is() {
    let [mut a, mut b] = job(&cramped());
    let scope = a.engine.open_scope().unwrap();
    // Each farewell is a reply, and the other rank reads none yet.
    (0..1000).for_each(|_| a.retire().unwrap());
    assert!(a.reaches(&mut Settled::new(Some(scope))) && !a.reaches(&mut Settled::new(None)));
    settle([&mut a, &mut b]);
    assert!(a.reaches(&mut Settled::new(None)));
}

#[test]
fn a_withdrawn_send_is_never_received_and_no_goal_waits_for_it() {
    let [mut a, mut b] = job(&roomy());
    let send = a.start_send(key(1, 1), b"withdrawn", (true, Mode::Timed)).unwrap();
    settle([&mut a, &mut b]);
    assert!(matches!(a.engine.withdraw(send.id()), Fate::Withdrawn));
    assert_eq!((a.stage(&send), a.explains(&Anything)), (Stage::Announced, vec![]));
    assert!(a.reaches(&mut Settled::new(None)));
    let mut receive = b.recv(key(1, 0), 16);
    settle([&mut a, &mut b]);
    assert!(!b.has_ended(&mut receive) && a.is_clean());
}

#[test]
fn submitted_operations_come_back_once_in_batches_in_the_order_of_their_ends() {
    for config in all_sizes() {
        let [mut a, mut b] = job(&config);
        let receives = [(0, 8), (1, LONG), (2, 8), (3, 2)].map(|(tag, n)| b.recv(key(tag, 0), n));
        let words = receives.each_ref().map(|receive| b.submit(receive).word);
        let send = b.send_synchronously(key(4, 0), b"reply");
        let sent = b.submit(&send).word;
        assert!(b.batch().is_empty());

        for (tag, len) in [(2, 8), (1, LONG), (3, 5)] {
            a.send(key(tag, 1), &payload(1, len));
            settle([&mut a, &mut b]);
        }
        let [(first, short), (second, long), (third, cut)] = b.batch()[..] else { panic!() };
        assert_eq!([first, second, third], [words[2], words[1], words[3]]);
        assert_eq!(short.result(8).unwrap(), key(2, 0).status(8));
        assert_eq!(long.result(LONG).unwrap(), key(1, 0).status(LONG as u64));
        assert!(matches!(cut.result(2), Err(Error::Truncated { len: 5, .. })));
        for (tag, len) in [(2, 8), (1, LONG), (3, 2)] {
            assert!(b.bytes(receives[tag].buffer) == payload(1, len));
        }
        assert!(b.batch().is_empty());

        b.engine.cancel(receives[0].id());
        a.recv(key(4, 1), 8);
        settle([&mut a, &mut b]);
        let ends = b.batch().into_iter().map(|(word, outcome)| (word, outcome.end()));
        assert_eq!(Vec::from_iter(ends), [(words[0], End::Cancelled), (sent, End::Moved)]);
        assert!(b.is_clean());
    }
}

#[test]
fn an_operation_that_ended_before_its_submission_is_news_and_is_in_the_next_batch() {
    let [mut a, mut b] = job(&roomy());
    let posted = b.recv(key(1, 0), 8);
    a.send(key(1, 1), b"posted");
    a.send(key(2, 1), b"early");
    settle([&mut a, &mut b]);
    for (receive, len) in [(b.recv(key(2, 0), 8), 5), (posted, 6)] {
        let news = b.engine.news();
        let mut goal = b.submit(&receive);
        assert!(b.reaches(&mut goal) && b.engine.news() != news);
        let [(word, outcome)] = b.batch()[..] else { panic!() };
        assert_eq!((word, outcome.result(8).unwrap().len), (goal.word, len));
    }
    assert!(b.is_clean());
}

#[test]
fn a_submitted_goal_stays_reached_when_another_operation_takes_its_id() {
    let [mut a, mut b] = job(&roomy());
    let first = b.recv(key(1, 0), 8);
    let mut goal = b.submit(&first);
    assert!(!b.reaches(&mut goal));
    assert_eq!(b.explains(&goal), [(Reason::Receive, key(1, 0), 8)]);
    a.send(key(1, 1), b"first");
    settle([&mut a, &mut b]);

    let ((held, buffer), (record, word)) = (b.hold(vec![0; 6]), b.new_record());
    let id = b.engine.submit_recent(key(2, 0), held, record).unwrap();
    assert!(id == goal.id && !b.reaches(&mut Submitted { id, word, len: 6 }));
    assert!(b.reaches(&mut goal) && b.explains(&goal).is_empty());
    assert_eq!(goal.len(&b.engine), 8);

    a.send(key(2, 1), b"second");
    settle([&mut a, &mut b]);
    assert_eq!(Vec::from_iter(b.batch().into_iter().map(|(word, _)| word)), [goal.word, word]);
    assert_eq!(b.bytes(buffer), b"second");
}

#[test]
fn the_short_way_of_submitting_never_passes_over_a_message_that_is_here() {
    let [mut a, mut b] = job(&roomy());
    a.send(key(1, 1), b"here");
    settle([&mut a, &mut b]);
    let ((held, _), (record, _)) = (b.hold(vec![0; 8]), b.new_record());
    assert!(b.engine.submit_recent(key(1, 0), held, record).is_none());
}

#[test]
fn retiring_discards_the_messages_of_both_contexts_and_releases_their_senders() {
    for config in both_sizes() {
        for is_in_flight in [false, true] {
            let [mut a, mut b] = job(&config);
            if is_in_flight {
                b.retire().unwrap();
            }
            let mut sends = Vec::new();
            for context in [FIRST, SECOND] {
                let to = Key::new(context, 3, 1);
                sends.extend(LENGTHS.map(|len| a.send(to, &payload(1, len))));
                sends.push(a.send_synchronously(to, b"stale"));
            }
            let discarded = (sends.len() as u64, Key::new(FIRST, 3, 0));
            for context in [FIRST - 1, SECOND + 1] {
                sends.push(a.send(Key::new(context, 3, 1), b"neighbour"));
            }
            if !is_in_flight {
                settle([&mut a, &mut b]);
                b.retire().unwrap();
            }
            settle([&mut a, &mut b]);
            assert!(sends.iter_mut().all(|send| a.has_ended(send)));
            assert_eq!(b.engine.take_discarded(), Some(discarded));
            assert_eq!(b.engine.take_discarded(), None);
            for context in [FIRST - 1, SECOND + 1] {
                let receive = b.recv(Key::new(context, ANY, ANY), 16);
                b.expect(receive, key(3, 0), b"neighbour");
            }
            assert!(a.is_clean() && b.is_clean());
        }
    }
}

#[test]
fn the_faster_rank_reuses_an_id_at_once_and_gets_no_message_of_the_old_group() {
    for config in both_sizes() {
        for (len, room) in [(8, 8), (MEDIUM, LONG), (LONG, LONG)] {
            let [mut fast, mut slow] = job(&config);
            fast.retire().unwrap();
            let mut receive = fast.recv(Key::new(FIRST, ANY, ANY), room);
            let mut stale = slow.send(Key::new(FIRST, 1, 0), &payload(1, len));
            settle([&mut fast, &mut slow]);
            assert!(slow.has_ended(&mut stale) && !fast.has_ended(&mut receive));

            slow.retire().unwrap();
            slow.send(Key::new(FIRST, 1, 0), &payload(2, len));
            fast.send(Key::new(FIRST, 1, 1), &payload(3, len));
            settle([&mut fast, &mut slow]);
            let answer = slow.recv(Key::new(FIRST, ANY, ANY), room);
            settle([&mut fast, &mut slow]);
            fast.expect(receive, key(1, 1), &payload(2, len));
            slow.expect(answer, key(1, 0), &payload(3, len));
            assert_eq!(fast.engine.take_discarded(), Some((1, Key::new(FIRST, 1, 1))));
            assert_eq!(slow.engine.take_discarded(), None);
            assert!([fast, slow].iter().all(|rank| rank.engine.parts.queues.retired.is_empty()));
        }
    }
}

#[test]
fn retiring_is_refused_and_changes_nothing_while_a_send_of_the_group_is_queued() {
    for context in [FIRST - 1, FIRST, SECOND, SECOND + 1] {
        let [mut a, mut b] = job(&roomy().budget(0));
        a.send(Key::new(context, 1, 1), b"queued");
        settle([&mut a, &mut b]);
        let retired = a.retire();
        if context / 2 != GROUP {
            retired.unwrap();
            continue;
        }
        assert!(matches!(retired, Err(Error::Argument { why }) if why.contains("to rank 1")));
        b.send(Key::new(context, 2, 0), b"in use");
        let (at_a, at_b) = (a.recv(Key::new(context, 2, 1), 8), b.recv(Key::new(context, 1, 0), 8));
        settle([&mut a, &mut b]);
        a.expect(at_a, key(2, 1), b"in use");
        b.expect(at_b, key(1, 0), b"queued");
        a.retire().unwrap();
    }
}

#[test]
fn retiring_or_revoking_releases_a_sender_that_the_groups_messages_have_parked() {
    for revokes in [false, true] {
        let [mut a, mut b] = job(&roomy().budget(16 << 10));
        let to = Key::new(FIRST, 1, 1);
        let mut sends = Vec::from_iter((0..100).map(|n| a.send(to, &payload(n, 500))));
        settle([&mut a, &mut b]);
        assert!(a.retire().is_err());
        if revokes {
            b.revoke()
        } else {
            b.retire().unwrap()
        }
        settle([&mut a, &mut b]);
        assert!(sends.iter_mut().all(|send| a.has_ended(send)) && b.is_clean());
        assert_eq!(b.engine.take_discarded(), Some((100, Key::new(FIRST, 1, 0))));
    }
}

#[test]
fn retiring_or_revoking_releases_a_sender_that_other_messages_have_parked() {
    for (revokes, parks_first) in [(false, false), (false, true), (true, false), (true, true)] {
        let [mut sender, mut receiver] = job(&roomy().budget(16 << 10));
        let end = |rank: &mut Rank| if revokes { rank.revoke() } else { rank.retire().unwrap() };
        if !parks_first {
            end(&mut receiver);
        }
        let mut others = Vec::from_iter((0..100).map(|n| sender.send(key(1, 1), &payload(n, 500))));
        let mut sends =
            [1, 2].map(|tag| sender.send_synchronously(Key::new(FIRST, tag, 1), b"old"));
        settle([&mut sender, &mut receiver]);
        if parks_first {
            assert!(!sender.has_ended(&mut sends[0]));
            end(&mut receiver);
            settle([&mut sender, &mut receiver]);
        }
        assert!(sends.iter_mut().all(|send| sender.has_ended(send)), "{revokes} {parks_first}");
        assert!(!sender.has_ended(&mut others[99]));
    }
}

#[test]
fn retiring_hides_a_parked_send_that_a_probe_has_seen() {
    let [mut a, mut b] = job(&roomy().budget(0));
    let pattern = Key::new(FIRST, ANY, ANY);
    a.send(Key::new(FIRST, 1, 1), b"seen");
    settle([&mut a, &mut b]);
    let mut probe = Search::probe(pattern);
    assert!(!b.reaches(&mut probe));
    settle([&mut a, &mut b]);
    assert!(b.reaches(&mut probe));
    b.retire().unwrap();
    settle([&mut a, &mut b]);
    assert!(!b.reaches(&mut Search::probe(pattern)) && b.is_clean());
}

#[test]
fn no_farewell_is_expected_from_a_rank_that_has_gone_or_is_no_member() {
    let [mut a, b, mut c] = job(&roomy());
    drop(b);
    assert!(a.engine.is_gone(1));
    a.engine.retire(&Group::new(GROUP, 0..2, 3).unwrap()).unwrap();
    settle([&mut a, &mut c]);
    assert!(a.engine.parts.queues.retired.is_empty());
}

#[test]
fn revoking_discards_what_no_receive_awaits_in_the_first_context_until_retirement() {
    for config in both_sizes() {
        let [mut a, mut b] = job(&config);
        let awaited = b.recv(Key::new(FIRST, 1, 0), 8);
        let mut before = a.send_synchronously(Key::new(FIRST, 2, 1), b"before");
        a.send(Key::new(SECOND, 2, 1), b"before");
        settle([&mut a, &mut b]);
        b.revoke();
        assert_eq!(b.engine.take_discarded(), Some((1, Key::new(FIRST, 2, 0))));

        let mut after = LENGTHS.map(|len| a.send(Key::new(FIRST, 3, 1), &payload(1, len)));
        a.send(Key::new(FIRST, 1, 1), b"awaited");
        a.send(Key::new(SECOND, 2, 1), b"after");
        settle([&mut a, &mut b]);
        assert!(a.has_ended(&mut before) && after.iter_mut().all(|send| a.has_ended(send)));
        assert_eq!(b.engine.take_discarded(), Some((after.len() as u64, Key::new(FIRST, 3, 0))));
        b.expect(awaited, key(1, 0), b"awaited");
        for bytes in [&b"before"[..], b"after"] {
            let receive = b.recv(Key::new(SECOND, 2, 0), 8);
            b.expect(receive, key(2, 0), bytes);
        }

        a.retire().and_then(|()| b.retire()).unwrap();
        a.send(Key::new(FIRST, 4, 1), b"fresh");
        settle([&mut a, &mut b]);
        let receive = b.recv(Key::new(FIRST, ANY, ANY), 8);
        b.expect(receive, key(4, 0), b"fresh");
    }
}

/// The layout of a `Lookout`, as the C header repeats it.
#[repr(C)]
struct Listed {
    values: [AtomicU64; 9],
    probed: [AtomicU64; 17],
    addresses: [AtomicPtr<u64>; 9],
    words: AtomicU32,
    polls_left: AtomicU32,
    millis: AtomicU32,
}

/// Whether the lookout is armed, and each word that it lists still has its value.
fn shows_quiet(lookout: &Lookout) -> bool {
    const { assert!(size_of::<Listed>() == size_of::<Lookout>()) };
    // SAFETY: the two have one layout, which is all atomics.
    let listed = unsafe { &*std::ptr::from_ref(lookout).cast::<Listed>() };
    // SAFETY: each address is in the mapping of the engine, which is beside the lookout.
    let word = |n: usize| unsafe { AtomicU64::from_ptr(listed.addresses[n].load(Relaxed)) };
    let words = listed.words.load(Relaxed) as usize;
    words > 0 && (0..words).all(|n| word(n).load(Relaxed) == listed.values[n].load(Relaxed))
}

/// A poll beside the lookout, at a time when no look at the clock is due. True if it has moved something.
fn poll(turns: &Turns<Engine, ManyThreads>) -> bool {
    let moved = turns.with(|engine| {
        engine.timers.countdown = 10;
        turns.lookout.set_clock(10, 0);
        engine.poll_beside(Some(&turns.lookout), |engine| {
            Ok((engine.poll(&OpId::NONE, true, Location::caller())? > 0).then_some(()))
        })
    });
    moved.unwrap().is_some()
}

#[test]
fn an_empty_poll_arms_the_lookout_and_an_arrival_or_a_turn_ends_the_quiet() {
    let [mut a, mut b] = job(&roomy());
    (0..100).for_each(|_| _ = b.recv(key(1, 0), 8));
    // SAFETY: only this thread takes turns.
    let turns = unsafe { Turns::<_, ManyThreads>::new(b.engine) };
    assert!(!poll(&turns) && !shows_quiet(&turns.lookout), "nobody has asked for the lookout");
    turns.with(Engine::use_lookout);
    // The first message rings the doorbell, and later ones come by a hot lane.
    for _ in 0..100 {
        assert!(!poll(&turns) && shows_quiet(&turns.lookout));
        let mut send = a.send(key(1, 1), b"news");
        assert!(a.has_ended(&mut send));
        assert!(!shows_quiet(&turns.lookout));
        assert!(poll(&turns) && !shows_quiet(&turns.lookout));
    }
    assert!(!poll(&turns) && shows_quiet(&turns.lookout));
    turns.with(|_| ());
    assert!(!shows_quiet(&turns.lookout));
}

#[test]
fn the_lookout_stays_disarmed_while_a_batch_or_output_waits() {
    for has_batch in [true, false] {
        let [mut a, _b] = job(&cramped());
        if has_batch {
            let send = a.send(key(1, 1), b"ended");
            a.submit(&send);
        } else {
            a.send(key(1, 1), &payload(1, MEDIUM));
        }
        settle([&mut a]);
        a.engine.use_lookout();
        // SAFETY: only this thread takes turns.
        let turns = unsafe { Turns::<_, ManyThreads>::new(a.engine) };
        assert!(!poll(&turns) && !shows_quiet(&turns.lookout));
    }
}

//! The engines of a small job, all driven by one thread, so that each test decides who acts when.

mod goals;
mod idle_check;
mod invitations;
mod messages;
mod retiring;
mod submission;

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::maintain::Activity;
use super::{Engine, Mode, Submitted};
use crate::address::{Key, Status};
use crate::buffer::{Held, Lease};
use crate::deadlock::Reason;
use crate::error::Result;
use crate::group::Group;
use crate::message::requests::{
    End, Lent, NO_SCOPE, OpId, Outcome, Record, ScopeId, Stage, Started,
};
use crate::wait::Goal;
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
    /// One step, and all that a rank does before a sleep.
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
            && self.engine.parts.queues.probed_sends.queue().is_empty()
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

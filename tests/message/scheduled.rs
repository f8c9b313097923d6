//! Random nonblocking programs, with one thread stepping every rank in a seeded order.
//!
//! Whenever the ranks come to rest, each one's history is replayed on the reference matcher.
//! After every step, each rank's credit, charges and queues must add up.

use fastrand::Rng;
use shmfifo::message::{Endpoint, Message, Request, Status};
use shmfifo::{Config, Error};

use crate::reference::{Envelope, Filter, Unmatched, configs, random_len};
use crate::support::{is_payload, local, payload, settle};

const RANKS: usize = 3;

/// Times are counted in steps.
#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Moved(Status, usize),
    Cancelled,
}

#[derive(Debug)]
struct Operation<'a> {
    request: Option<Request<'a>>,
    started: usize,
    cancel_tried: Option<usize>,
    end: Option<End>,
}

impl<'a> Operation<'a> {
    fn new(request: Option<Request<'a>>, started: usize) -> Self {
        Self { request, started, cancel_tried: None, end: None }
    }

    fn observe(&mut self, now: usize) {
        let Some(request) = self.request.as_mut().filter(|_| self.end.is_none()) else { return };
        self.end = match request.check() {
            Err(Error::Cancelled) if self.cancel_tried.is_some() => Some(End::Cancelled),
            result => result.unwrap().map(|status| End::Moved(status, now)),
        };
    }

    fn cancel(&mut self, now: usize) {
        if let Some(request) = &mut self.request {
            request.cancel();
            self.cancel_tried.get_or_insert(now);
        }
    }
}

struct Send<'a> {
    envelope: Envelope,
    synchronous: bool,
    operation: Operation<'a>,
}

/// A receive, a matched probe, or a probe that found something.
#[derive(Debug)]
struct Query<'a> {
    rank: usize,
    filter: Filter,
    probed: Option<Status>,
    claimed: Option<Message<'a>>,
    operation: Operation<'a>,
}

struct Program<'a> {
    worlds: &'a [Endpoint; RANKS],
    random: Rng,
    tags: u32,
    /// The room of each context's receives, and its longest message. Small ones go a short way.
    rooms: [usize; 2],
    now: usize,
    /// How many senders all the probes so far could have asked.
    probes: u64,
    sends: Vec<Send<'a>>,
    queries: Vec<Query<'a>>,
}

impl<'a> Program<'a> {
    fn random_envelope(&mut self) -> Envelope {
        let (id, random) = (self.sends.len(), &mut self.random);
        let (source, dest) =
            (random.usize(..RANKS), random.usize(..2 * RANKS).saturating_sub(RANKS));
        let (context, tag) = (u32::from(random.u8(..8) == 0), random.u32(..self.tags));
        let len = random_len(random).min(self.rooms[context as usize]);
        Envelope { id, source, dest, context, tag, len }
    }

    fn step(&mut self, sends_in_eight: u8) {
        self.now += 1;
        let envelope = self.random_envelope();
        let (rank, filter) = (envelope.dest, envelope.random_filter(&mut self.random));
        let recent = self.random.usize(..12);
        match self.random.u8(..16) {
            0..6 if self.random.u8(..8) < sends_in_eight => self.send(envelope),
            0..6 => self.receive(rank, filter),
            6 => _ = self.probe(rank, filter),
            7 => _ = self.claim(rank, filter),
            8 => self.cancel(recent),
            9 => self.receive_claimed(),
            _ => _ = self.worlds[envelope.source].progress().unwrap(),
        }
        self.observe();
    }

    fn observe(&mut self) {
        self.sends.iter_mut().for_each(|send| send.operation.observe(self.now));
        self.queries.iter_mut().for_each(|query| query.operation.observe(self.now));
        for (believed, unspent) in self.credit() {
            assert!(unspent <= believed, "{unspent} bytes of credit, and only {believed} are free");
        }
    }

    /// Audits every rank. For each pair it gives the credit that the receiver believes the sender
    /// to have, and what the sender does have. Messages on their way make up the difference.
    fn credit(&self) -> impl Iterator<Item = (u64, u64)> {
        self.worlds.iter().flat_map(|sender| {
            self.worlds.iter().zip(sender.audit()).map(|(receiver, unspent)| {
                let accounts = receiver.peer_accounts(sender.rank()).unwrap();
                (accounts.share - accounts.unexpected.now, unspent)
            })
        })
    }

    fn send(&mut self, envelope: Envelope) {
        let (scope, to) = (self.worlds[envelope.source].owned(), envelope.address());
        let (bytes, synchronous) = (payload(envelope.id, envelope.len), self.random.u8(..5) == 0);
        let request = if synchronous { scope.issend(to, bytes) } else { scope.isend(to, bytes) };
        let operation = Operation::new(Some(request.unwrap()), self.now);
        self.sends.push(Send { envelope, synchronous, operation });
    }

    /// Cancels a send or a receive, which may have ended.
    fn cancel(&mut self, recent: usize) {
        let send = self.sends.iter_mut().nth_back(recent).map(|send| &mut send.operation);
        let query = self.queries.iter_mut().nth_back(recent).map(|query| &mut query.operation);
        if let Some(operation) = if self.random.bool() { send } else { query } {
            operation.cancel(self.now);
        }
    }

    fn query(&mut self, rank: usize, filter: Filter) -> &mut Query<'a> {
        let operation = Operation::new(None, self.now);
        self.queries.push(Query { rank, filter, probed: None, claimed: None, operation });
        self.queries.last_mut().unwrap()
    }

    fn receive(&mut self, rank: usize, filter: Filter) {
        let room = vec![0; self.rooms[filter.context as usize]];
        let request = self.worlds[rank].owned().irecv(filter.pattern(), room).unwrap();
        self.query(rank, filter).operation.request = Some(request);
    }

    fn probe(&mut self, rank: usize, filter: Filter) -> bool {
        self.probes += RANKS as u64;
        let found = self.worlds[rank].try_probe(filter.pattern()).unwrap();
        found.map(|status| self.query(rank, filter).probed = Some(status)).is_some()
    }

    fn claim(&mut self, rank: usize, filter: Filter) -> bool {
        let found = self.worlds[rank].try_claim(filter.pattern()).unwrap();
        found.map(|message| self.query(rank, filter).claimed = Some(message)).is_some()
    }

    fn receive_claimed(&mut self) {
        for query in &mut self.queries {
            if let Some(message) = query.claimed.take() {
                let room = vec![0; message.status().len];
                let request = self.worlds[query.rank].owned().irecv_claimed(message, room);
                query.operation.request = Some(request.unwrap());
            }
        }
    }

    /// Lets everything happen that can, checks it, and returns the messages that are left.
    fn rest(&mut self) -> Vec<Envelope> {
        self.now += 1;
        self.receive_claimed();
        settle(self.worlds);
        self.observe();
        self.credit().for_each(|(believed, unspent)| assert_eq!(believed, unspent));
        (0..RANKS).flat_map(|rank| self.replay(rank)).collect()
    }

    fn replay(&self, rank: usize) -> Vec<Envelope> {
        let sent = self.sends.iter().map(|send| send.envelope);
        let mut unmatched = Unmatched(sent.filter(|message| message.dest == rank).collect());
        let is_live = |m: &Envelope| self.sends[m.id].operation.end != Some(End::Cancelled);
        // Earlier receives, each with a time before which it cannot have matched.
        let mut earlier: Vec<(Filter, usize)> = Vec::new();
        for query in self.queries.iter().filter(|query| query.rank == rank) {
            let Query { filter, operation, .. } = query;
            if let Some(status) = query.probed {
                let mut candidates = unmatched.candidates(*filter, status.rank);
                let seen = candidates.find(|m| m.is_described_by(status) || is_live(m));
                assert!(seen.is_some_and(|m| m.is_described_by(status)), "{query:?}: {seen:?}");
                continue;
            }
            let Some(End::Moved(status, ended)) = operation.end else {
                earlier.push((*filter, operation.cancel_tried.unwrap_or(usize::MAX)));
                continue;
            };
            let due = unmatched.candidates(*filter, status.rank).find(is_live).unwrap();
            let bytes = &operation.request.as_ref().unwrap().buffer().unwrap()[..status.len];
            assert!(due.is_described_by(status) && is_payload(bytes, due.id), "{query:?}: {due:?}");
            let passed = earlier.iter().find(|(f, until)| f.matches(&due) && *until > ended);
            assert!(passed.is_none(), "{query:?} overtook {passed:?}");
            let send = &self.sends[due.id];
            let Some(End::Moved(_, sent)) = send.operation.end else { panic!("{due:?} hangs") };
            assert!(!send.synchronous || sent >= operation.started, "{due:?} ended unmatched");
            earlier.push((*filter, send.operation.started));
            unmatched.remove(due);
        }
        unmatched.0.retain(is_live);
        for message in &unmatched.0 {
            let waiting =
                earlier.iter().find(|(f, until)| f.matches(message) && *until == usize::MAX);
            assert!(waiting.is_none(), "{waiting:?} never got {message:?}");
            let Send { synchronous, operation, .. } = &self.sends[message.id];
            assert!(!synchronous || operation.end.is_none(), "{message:?} ended unmatched");
            assert!(operation.cancel_tried.is_none() || operation.end.is_some(), "{message:?}");
        }
        unmatched.0
    }

    /// A probe or a matched probe must come to find `message`, or something else that matches.
    fn seek(&mut self, message: Envelope) {
        let filter = message.random_filter(&mut self.random);
        let look = if self.random.bool() { Self::probe } else { Self::claim };
        let found = (0..20).any(|_| {
            settle(self.worlds);
            look(self, message.dest, filter)
        });
        assert!(found, "{filter:?} never found {message:?}");
    }

    fn run(&mut self) {
        for _ in 0..4 {
            let sends_in_eight = self.random.u8(1..=8);
            (0..self.random.usize(..250)).for_each(|_| self.step(sends_in_eight));
            for _ in 0..3 {
                let left = self.rest();
                self.random.choice(left).into_iter().for_each(|message| self.seek(message));
            }
        }
        self.rest();
        self.queries.iter_mut().for_each(|query| query.operation.cancel(self.now));
        while let mut left = self.rest()
            && !left.is_empty()
        {
            self.random.shuffle(&mut left);
            for message in left {
                let filter = message.random_filter(&mut self.random);
                self.receive(message.dest, filter);
            }
        }
    }
}

fn check(config: &Config, seed: u64) {
    let (worlds, mut random) = (local(config), Rng::with_seed(seed));
    let tags = [1, 3, 8, 100][random.usize(..4)];
    let rooms = [(); 2].map(|()| [1000, 70_000][random.usize(..2)]);
    let (sends, queries) = (Vec::new(), Vec::new());
    let mut program =
        Program { worlds: &worlds, random, tags, rooms, now: 0, probes: 0, sends, queries };
    program.run();
    for accounts in worlds.iter().map(|world| world.accounts().unwrap()) {
        // Only a probe can borrow here, and only for an envelope.
        assert!(accounts.loaned.most <= 256 * program.probes, "{accounts:?}");
        assert!(accounts.unexpected.most <= accounts.budget + accounts.loaned.most, "{accounts:?}");
        assert_eq!((accounts.unexpected.now, accounts.payload_bytes, accounts.loans), (0, 0, 0));
    }
}

/// `TEST_SEEDS` asks for a longer search.
#[test]
fn random_schedules_agree_with_an_unbounded_matcher() {
    for seed in 0..std::env::var("TEST_SEEDS").map_or(150, |seeds| seeds.parse().unwrap()) {
        for config in configs() {
            let config = config.pool_size(128 << 10).kernel_copy(seed % 2 == 0);
            let checked = std::panic::catch_unwind(|| check(&config, seed));
            assert!(checked.is_ok(), "seed {seed}, with {config:?}");
        }
    }
}

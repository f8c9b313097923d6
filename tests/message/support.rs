//! What the message tests share: checked payloads, and ranks as processes or in one thread.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use shmfifo::message::{Endpoint, Request, Threading};
use shmfifo::{BudgetPolicy, Config, Segment};

use crate::common::Job;

/// What a message is charged beyond its payload.
pub const ENVELOPE: usize = 256;
pub const MIB: usize = 1 << 20;
/// A length that goes by rendezvous.
pub const LARGE: usize = 300_000;

/// The defaults, except that a wait cycle on the budget is an error.
pub fn strict() -> Config {
    Config::new().budget_policy(BudgetPolicy::Error)
}

/// The stretch of noise that a payload repeats. Its length is prime, so a misplaced chunk shows.
fn period(seed: usize) -> &'static [u8] {
    const LEN: usize = 65_521;
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; 2 * LEN];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        noise
    });
    &NOISE[seed % LEN..][..LEN]
}

pub fn fill(bytes: &mut [u8], seed: usize) {
    let period = period(seed);
    bytes.chunks_mut(period.len()).for_each(|part| part.copy_from_slice(&period[..part.len()]));
}

pub fn payload(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fill(&mut bytes, seed);
    bytes
}

pub fn is_payload(bytes: &[u8], seed: usize) -> bool {
    let period = period(seed);
    bytes.chunks(period.len()).all(|part| period.starts_with(part))
}

/// Receives a message that must be `payload(seed, len)`.
#[track_caller]
pub fn expect<T: Threading>(world: &Endpoint<T>, from: (usize, u32), seed: usize, len: usize) {
    let mut buffer = vec![0; len];
    assert_eq!(world.recv(from, &mut buffer).unwrap().len, len);
    assert!(is_payload(&buffer, seed), "message {seed} of {len} bytes from {from:?} is wrong");
}

/// Starts to send `payload(seed, len)`.
pub fn start(world: &Endpoint, to: (usize, u32), seed: usize, len: usize) -> Request<'_> {
    world.owned().isend(to, payload(seed, len)).unwrap()
}

/// Every rank of a new segment, for one thread to drive.
pub fn local<const N: usize>(config: &Config) -> [Endpoint; N] {
    let segment = &Segment::create_unnamed(N, config).unwrap();
    std::thread::scope(|scope| {
        let attach = |rank| scope.spawn(move || Endpoint::attach(segment, rank, config).unwrap());
        std::array::from_fn(attach).map(|thread| thread.join().unwrap())
    })
}

/// Makes progress until no rank has anything to do.
pub fn settle(worlds: &[Endpoint]) {
    let is_idle = || worlds.iter().filter(|world| world.progress().unwrap()).count() == 0;
    // A lane that is not hot may go unseen for one poll.
    assert!((0..1_000_000).any(|_| is_idle() && is_idle()), "the ranks never come to rest");
}

/// Repeats `step` until it returns true, for long enough that work on a timer gets many turns.
pub fn eventually(mut step: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !step() {
        if start.elapsed() > Duration::from_secs(10) {
            return false;
        }
    }
    true
}

impl Job<'_> {
    /// Runs `body` in each rank, with an endpoint that must then close without an error.
    pub fn run_world(self, body: impl FnOnce(&Endpoint)) {
        let config = self.config().clone();
        self.run(|segment, rank| {
            let world = Endpoint::attach(segment, rank, &config).unwrap();
            body(&world);
            world.close().unwrap();
        });
    }
}

/// A size from `/proc/self/status`, in bytes.
pub fn process_size(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<usize>().unwrap() << 10
}

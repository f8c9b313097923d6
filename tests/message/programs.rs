//! Random safe programs with blocking calls, in real processes.

use fastrand::Rng;
use shmfifo::Error;
use shmfifo::message::{Address, Endpoint, Request};

use crate::common::Job;
use crate::reference::{Envelope, Unmatched, configs, random_len};
use crate::support::{is_payload, payload};

const RANKS: usize = 4;

/// The messages of one phase, which has a context to itself. Every rank draws the same.
fn plan(context: u32) -> Vec<Envelope> {
    let random = &mut Rng::with_seed(context.into());
    let (tags, dests) = (random.u32(1..50), random.usize(1..=RANKS));
    let count = random.usize(..120);
    let draw = |id| {
        let (source, dest) = (random.usize(..RANKS), random.usize(..dests));
        Envelope { id, source, dest, context, tag: random.u32(..tags), len: random_len(random) }
    };
    (0..count).map(draw).collect()
}

/// Receives one of the `unmatched` messages in some way, and checks that it was the one due.
fn receive_one(world: &Endpoint, unmatched: &mut Unmatched, random: &mut Rng) {
    let filter = random.choice(&unmatched.0).unwrap().random_filter(random);
    let room = unmatched.0.iter().filter(|m| filter.matches(m)).map(|m| m.len).max().unwrap();
    let (pattern, mut buffer) = (filter.pattern(), vec![0; room]);
    let status = match random.u8(..4) {
        0 => world.recv(pattern, &mut buffer),
        1 => world.claim(pattern).unwrap().recv(&mut buffer),
        2 => {
            let seen = world.probe(pattern).unwrap();
            let got = world.recv(pattern.source(seen.rank), &mut buffer);
            got.inspect(|&got| assert_eq!(got, seen))
        }
        _ => world.scope(|scope| {
            let mut request = scope.irecv(pattern, &mut buffer[..])?;
            request.test()?;
            request.cancel();
            request.wait()
        }),
    };
    if !matches!(status, Err(Error::Cancelled)) {
        let status = status.unwrap();
        let due = unmatched.candidates(filter, status.rank).next().unwrap();
        assert!(due.is_described_by(status), "{filter:?} got {status:?}, not {due:?}");
        assert!(is_payload(&buffer[..status.len], due.id), "{due:?}");
        unmatched.remove(due);
    }
}

/// Starts all sends before any receive, which needs no buffering.
fn exchange(world: &Endpoint, plan: &[Envelope], random: &mut Rng) {
    let (scope, mut sends, mut unwanted) = (world.owned(), Vec::new(), Vec::new());
    for message in plan.iter().filter(|message| message.source == world.rank()) {
        let (to, bytes) = (message.address(), payload(message.id, message.len));
        let send =
            if random.u8(..4) == 0 { scope.issend(to, bytes) } else { scope.isend(to, bytes) };
        sends.push(send.unwrap());
        if random.u8(..8) == 0 {
            let nowhere = Address::new(message.dest, 0).context(u32::MAX - 1);
            unwanted.push(scope.issend(nowhere, vec![0; 8]).unwrap());
        }
    }
    let mut unmatched =
        Unmatched(plan.iter().copied().filter(|m| m.dest == world.rank()).collect());
    while !unmatched.0.is_empty() {
        receive_one(world, &mut unmatched, random);
    }
    unwanted.iter_mut().for_each(Request::cancel);
    Request::wait_all(&mut sends).unwrap();
    unwanted.iter_mut().for_each(|send| assert_fails!(send.wait(), Error::Cancelled));
}

/// Follows the plan's own order with blocking calls, which needs no buffering either.
fn take_turns(world: &Endpoint, plan: &[Envelope], random: &mut Rng) {
    for message in plan.iter().filter(|message| message.source != message.dest) {
        let (to, mut bytes) = (message.address(), payload(message.id, message.len));
        if message.source == world.rank() {
            if random.bool() { world.ssend(to, &bytes) } else { world.send(to, &bytes) }.unwrap();
        } else if message.dest == world.rank() {
            bytes.fill(0);
            let from = message.random_filter(random).pattern().source(message.source);
            assert!(message.is_described_by(world.recv(from, &mut bytes).unwrap()));
            assert!(is_payload(&bytes, message.id), "{message:?}");
        }
    }
}

#[test]
fn random_safe_programs_finish_within_the_budget_and_in_order() {
    for config in configs() {
        Job::new(RANKS, &config).run_world(|world| {
            let random = &mut Rng::with_seed(world.rank() as u64);
            for phase in 0..100 {
                let play = if phase % 3 == 2 { take_turns } else { exchange };
                play(world, &plan(phase), random);
                if phase % 7 == 0 {
                    world.barrier().unwrap();
                }
            }
            let accounts = world.accounts().unwrap();
            // Only probes borrow: 256 bytes for each message that they have found at its sender.
            let loaned = accounts.loaned.most;
            assert!(accounts.unexpected.most <= accounts.budget + loaned, "{accounts:?}");
            assert!(accounts.loans == 0 && loaned <= 256 * 16 * RANKS as u64, "{accounts:?}");
        });
    }
}

//! A claimed message counts against the budget until it is received or dropped.

use std::time::Duration;

use shmfifo::message::{Endpoint, Reason, Request};
use shmfifo::{Config, Error, Result};

use crate::common::Job;
use crate::support::{
    ENVELOPE, MIB, is_payload, local, payload, process_size, settle, start, strict,
};

const DEADLINE: Duration = Duration::from_secs(60);

#[test]
fn a_claimed_message_stays_in_the_accounts_until_it_is_received_or_dropped() {
    for config in [strict(), strict().free_list_limit(1)] {
        let worlds = local::<2>(&config);
        let held = || {
            let (all, peer) = (worlds[0].accounts().unwrap(), worlds[0].peer_accounts(1).unwrap());
            (all.unexpected.now, peer.unexpected.now, all.payload_bytes)
        };
        for len in [1000, 0, 8, 60_000] {
            let claim = || {
                let _send = start(&worlds[1], (0, 0), len, len);
                settle(&worlds);
                let (before, charge) = (held(), (len + ENVELOPE) as u64);
                assert_eq!((before.0, before.1), (charge, charge));
                let message = worlds[0].try_claim((1, 0)).unwrap().unwrap();
                assert_eq!(held(), before, "claiming {len} bytes changed the accounts");
                message
            };
            let mut buffer = vec![0; len];
            claim().recv(&mut buffer).unwrap();
            assert_eq!((held(), is_payload(&buffer, len)), ((0, 0, 0), true));

            let receive = worlds[0].owned().irecv_claimed(claim(), vec![0; len]).unwrap();
            assert_eq!(receive.into_vec().unwrap().1, buffer);
            assert_eq!(held(), (0, 0, 0));

            drop(claim());
            assert_eq!(held(), (0, 0, 0));
        }
    }
}

#[test]
fn claiming_many_nonblocking_sends_stays_within_the_budget() {
    const COUNT: usize = 2000;
    const LEN: usize = 60_000;
    for config in [Config::new(), Config::new().free_list_limit(1)] {
        Job::new(2, &config).deadline(DEADLINE).run_world(|world| {
            let (noise, mut buffer) = (payload(0, COUNT + LEN), payload(0, LEN));
            let messages = noise.windows(LEN).take(COUNT);
            if world.rank() == 1 {
                let sent = world.scope(|scope| {
                    let sends = messages.map(|bytes| scope.isend((0, 0), bytes));
                    Request::wait_all(&mut sends.collect::<Result<Vec<_>>>()?)
                });
                return sent.unwrap();
            }
            let before = process_size("RssAnon");
            let claims: Vec<_> = (0..COUNT).map(|_| world.claim((1, 0)).unwrap()).collect();
            let growth = process_size("RssAnon").saturating_sub(before);
            assert!(growth <= 16 * MIB, "the receiver grew by {} MiB", growth / MIB);
            for (claim, bytes) in claims.into_iter().zip(messages) {
                assert!(claim.recv(&mut buffer).unwrap().len == LEN && buffer == bytes);
            }
            let accounts = world.accounts().unwrap();
            assert!(accounts.unexpected.most <= accounts.budget, "{accounts:?}");
            assert_eq!((accounts.loans, accounts.loaned.most), (0, 0));
        });
    }
}

/// Budgets, each with the length of the messages that overrun it.
const OVERRUNS: [(usize, usize); 4] =
    [(128 << 10, 100), (128 << 10, 20_000), (8 * MIB, 100), (8 * MIB, 20_000)];

/// Rank 1 sends four times the budget with blocking calls. Rank 0 claims all, and then receives.
fn claim_before_receiving(world: &Endpoint, budget: usize, len: usize) -> Result<()> {
    let count = 4 * budget / (len + ENVELOPE);
    if world.rank() == 1 {
        return (0..count).try_for_each(|n| world.send((0, 0), &payload(n, len)));
    }
    let claims = (0..count).map(|_| world.claim((1, 0))).collect::<Result<Vec<_>>>()?;
    let mut buffer = vec![0; len];
    for (n, claim) in claims.into_iter().enumerate() {
        assert!(claim.recv(&mut buffer)?.len == len && is_payload(&buffer, n), "message {n}");
    }
    Ok(())
}

#[test]
fn claiming_many_blocking_sends_finishes_on_loans() {
    for (budget, len) in OVERRUNS {
        Job::new(2, &Config::new().budget(budget)).deadline(DEADLINE).run_world(|world| {
            claim_before_receiving(world, budget, len).unwrap();
            let accounts = world.accounts().unwrap();
            assert!(world.rank() == 1 || accounts.loans > 0, "no loan was made: {accounts:?}");
            assert!(accounts.unexpected.most <= accounts.budget + accounts.loaned.most);
        });
    }
}

#[test]
fn claiming_many_blocking_sends_is_a_deadlock_on_the_budget_if_loans_are_forbidden() {
    for (budget, len) in OVERRUNS {
        let was_told = |stderr: &[String]| {
            assert!(stderr.concat().contains("deadlock"), "no rank was told of a deadlock");
        };
        let job = Job::new(2, &strict().budget(budget)).deadline(DEADLINE).check_stderr(was_told);
        job.run_world(|world| match claim_before_receiving(world, budget, len) {
            Err(Error::Deadlock(deadlock)) => {
                eprintln!("{deadlock}");
                let sender = deadlock.ranks.iter().find(|blocked| blocked.rank == 1).unwrap();
                assert_eq!(sender.reason, Reason::Budget);
            }
            // Only one of the ranks need be told.
            Ok(()) | Err(Error::PeerClosed { .. }) => {}
            Err(error) => panic!("{error}"),
        });
    }
}

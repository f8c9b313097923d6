//! A receiver that only polls shares out its budget as well as one that sleeps.

use shmfifo::message::{Endpoint, Request};

use crate::support::{ENVELOPE, MIB, eventually, expect, local, settle, start, strict};

const LEN: usize = 1000;
/// Each rank starts with a sixteenth of the budget, and half of the budget is spare.
const RANKS: usize = 8;

/// A way to poll. It is given the receiver, and a receive of its own that matches nothing.
type Poll = fn(&Endpoint, &mut Request<'_>);

const POLLS: [(&str, Poll); 4] = [
    ("watch", |world, _| _ = world.watch().unwrap()),
    ("progress", |world, _| _ = world.progress().unwrap()),
    ("test", |_, receive| assert_eq!(receive.test().unwrap(), None)),
    ("try_probe", |world, _| assert_eq!(world.try_probe((1, 9)).unwrap(), None)),
];

/// Each sender in turn sends so many 32nds of the budget, which must all be buffered while rank 0
/// only polls. Then rank 0 receives them.
fn assert_buffered(bursts: &[(usize, usize)]) {
    for (budget, (name, poll)) in [8 * MIB, MIB / 4].into_iter().flat_map(|b| POLLS.map(|p| (b, p)))
    {
        let worlds = local::<RANKS>(&strict().budget(budget));
        let mut vain = worlds[0].owned().irecv((1, 9), Vec::new()).unwrap();
        for &(sender, parts) in bursts {
            let count = budget / 32 * parts / (LEN + ENVELOPE);
            let _sends: Vec<_> =
                (0..count).map(|n| start(&worlds[sender], (0, 0), n, LEN)).collect();
            let accounts = || worlds[0].accounts().unwrap();
            let is_buffered = eventually(|| {
                poll(&worlds[0], &mut vain);
                worlds[1..].iter().for_each(|world| _ = world.progress().unwrap());
                accounts().unexpected_messages == count
            });
            let used = accounts().unexpected.now;
            assert!(is_buffered, "under {name}, rank {sender} stalls with {used} of {budget} used");
            settle(&worlds);
            (0..count).for_each(|n| expect(&worlds[0], (sender, 0), n, LEN));
            assert!(accounts().unexpected.most <= budget as u64 && accounts().loans == 0);
        }
    }
}

#[test]
fn a_receiver_that_only_polls_spends_its_spare_on_a_parked_sender() {
    assert_buffered(&[(1, 17)]);
}

#[test]
fn a_receiver_that_only_polls_recalls_idle_credit_for_a_parked_sender() {
    // The first burst leaves most of the spare with rank 1, which sends no more.
    assert_buffered(&[(1, 12), (2, 12)]);
}

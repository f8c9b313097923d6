//! Sends and receives: matching, the budget, cancelling and departures.

use super::*;
use crate::address::ANY;
use crate::error::Error;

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
fn a_probe_gets_something_done_only_when_it_first_finds_a_parked_send() {
    let [mut receiver, mut sender] = job(&roomy().budget(0));
    sender.send(key(1, 0), &payload(1, 100));
    settle([&mut receiver, &mut sender]);
    let mut gets_something_done = |tag| {
        let before = receiver.engine.parts.activity();
        receiver.engine.try_probe(key(tag, 1), std::panic::Location::caller()).unwrap();
        settle([&mut receiver, &mut sender]);
        receiver.engine.parts.activity() != before
    };
    assert_eq!([2, 1, 1, 2].map(&mut gets_something_done), [false, true, false, false]);
}

//! Retiring and revoking a group.

use super::*;
use crate::address::ANY;
use crate::error::Error;
use crate::message::driver::Search;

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
fn no_end_marker_is_expected_from_a_rank_that_has_gone_or_is_no_member() {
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

//! Operations that are submitted with a record, and come back in batches.

use super::*;
use crate::error::Error;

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

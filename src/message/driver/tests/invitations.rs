//! Eager messages that their receivers are invited to read.

use super::*;
use crate::error::Error;
use crate::message::requests::Kind;

const LEN: usize = 20_000;

/// Two ranks, and a blocking send of `payload(1, LEN)` from the first, whose invitation is unread.
fn invited() -> ([Rank; 2], Call) {
    let ([mut a, mut b], bytes) = (job(&roomy()), payload(1, LEN));
    for _ in 0..5000 {
        let send = a.start_send(key(1, 1), &bytes, (false, Mode::Blocking)).unwrap();
        if a.engine.parts.invitations.to(1).is_some() {
            return ([a, b], send);
        }
        assert!(matches!(send.started, Started::Done(_)));
        let mut receive = b.recv(key(1, 0), LEN);
        // An answer ends the stream, and so a sample.
        b.send(key(2, 0), &[]);
        let mut answer = a.recv(key(2, 1), 0);
        [&mut b, &mut a].into_iter().for_each(|rank| _ = rank.step());
        assert!(b.has_ended(&mut receive) && a.has_ended(&mut answer));
        (a.buffers, b.buffers) = Default::default();
    }
    panic!("reading has had no trial");
}

/// Invites, whatever timing favours.
fn invite(sender: &mut Rank, to: Key, seed: usize) -> Call {
    let ((held, buffer), engine) = (sender.hold(payload(seed, LEN)), &mut sender.engine);
    engine.parts.reserve_op().unwrap();
    let id = engine.parts.requests.add(to, held, Kind::Eager, NO_SCOPE);
    assert!(engine.parts.invite(&mut engine.net.outbox, id).unwrap());
    Call { started: Started::Pending(id), buffer }
}

fn kernel_copies(receiver: &Rank) -> u64 {
    receiver.engine.parts.transfers.kernel_copies(0)
}

#[test]
fn a_posted_receive_reads_the_message_however_late_its_sender_looks() {
    for room in [LEN, LEN + 1] {
        let ([mut a, mut b], mut send) = invited();
        let receive = b.recv(key(1, 0), room);
        std::thread::sleep(std::time::Duration::from_millis(1));
        b.step();
        b.expect(receive, key(1, 0), &payload(1, LEN));
        settle([&mut a, &mut b]);
        assert!(a.has_ended(&mut send) && kernel_copies(&b) == 1 && a.is_clean() && b.is_clean());
    }
}

#[test]
fn a_send_ends_without_its_receiver_and_is_received_once() {
    for looks_first in [false, true] {
        let ([mut a, mut b], mut send) = invited();
        let first = send.id();
        looks_first.then(|| b.step());
        settle([&mut a]);
        assert!(a.has_ended(&mut send));
        // This has the operation's number that the first had.
        let mut next = invite(&mut a, key(1, 1), 2);
        assert!(next.id() == first);
        let receives = [0; 2].map(|_| b.recv(key(1, 0), LEN));
        settle([&mut b]);
        settle([&mut a, &mut b]);
        for (receive, seed) in receives.into_iter().zip(1..) {
            b.expect(receive, key(1, 0), &payload(seed, LEN));
        }
        assert!(a.has_ended(&mut next) && kernel_copies(&b) == 1 && a.is_clean() && b.is_clean());
    }
}

#[test]
fn a_submitted_receive_with_too_little_room_is_truncated_and_frees_its_sender() {
    for room in [0, 100] {
        let ([mut a, mut b], mut send) = invited();
        let receive = b.recv(key(1, 0), room);
        b.submit(&receive);
        b.step();
        let [(_, outcome)] = b.batch()[..] else { panic!("the receive has not ended") };
        assert!(matches!(outcome.result(room), Err(Error::Truncated { len: 20_000, .. })));
        settle([&mut a]);
        assert!(a.has_ended(&mut send) && b.bytes(receive.buffer) == payload(1, room));
    }
}

#[test]
fn a_receiver_that_has_no_room_to_answer_does_not_keep_its_sender_waiting() {
    let ([mut a, mut b], mut send) = invited();
    while b.engine.send_now(key(3, 0), &[]) {}
    let receive = b.recv(key(1, 0), LEN);
    b.step();
    settle([&mut a]);
    assert!(a.has_ended(&mut send) && kernel_copies(&b) == 0);
    settle([&mut b]);
    b.expect(receive, key(1, 0), &payload(1, LEN));
}

#[test]
fn a_group_cannot_be_retired_ahead_of_a_send_that_has_only_invited() {
    let [mut a, _b] = job(&roomy());
    invite(&mut a, Key::new(FIRST, 1, 1), 1);
    assert!(matches!(a.retire(), Err(Error::Argument { .. })));
    settle([&mut a]);
    a.retire().unwrap();
}

#[test]
fn a_send_that_is_cancelled_before_it_is_read_is_never_received() {
    let ([mut a, mut b], mut send) = invited();
    a.engine.cancel(send.id());
    settle([&mut a]);
    assert!(matches!(a.result(&mut send), Some(Err(Error::Cancelled))));
    let receive = b.recv(key(1, 0), LEN);
    a.send(key(1, 1), b"next");
    settle([&mut a, &mut b]);
    b.expect(receive, key(1, 0), b"next");
}

#[test]
fn a_send_whose_receiver_has_gone_fails_and_closes_its_invitation() {
    let ([mut a, b], mut send) = invited();
    drop(b);
    assert!(a.engine.is_gone(1) && a.engine.parts.invitations.to(1).is_none());
    settle([&mut a]);
    assert!(a.result(&mut send).unwrap().is_err() && a.is_clean());
}

//! When each kind of goal is reached, and what it says that it waits for.

use super::*;
use crate::message::driver::{Anything, Fate, Settled};
use crate::wait::Shared;

#[test]
fn an_operation_is_a_goal_that_says_what_it_waits_for_until_it_ends() {
    let [mut a, mut b] = job(&cramped());
    let calls = [
        (a.recv(key(0, 1), 5), Reason::Receive, 5),
        (a.send(key(1, 1), &[1; MEDIUM]), Reason::Budget, MEDIUM),
        (a.send(key(2, 1), &[1; LONG]), Reason::Rendezvous, LONG),
        (a.send_synchronously(key(3, 1), &[1; 7]), Reason::Synchronous, 7),
    ];
    let mut all = Vec::new();
    for ((call, reason, len), tag) in calls.iter().zip(0..) {
        all.push((*reason, key(tag, 1), *len as u64));
        assert_eq!(a.explains(&call.id()), all[tag as usize..]);
        assert_eq!((a.reaches(&mut call.id()), call.id().len(&a.engine)), (false, *len));
    }
    assert_eq!((a.explains(&Anything), a.explains(&OpId::NONE)), (all, vec![]));

    b.send(key(0, 0), b"five!");
    (1..4).for_each(|tag| _ = b.recv(key(tag, 0), LONG));
    settle([&mut a, &mut b]);
    for (call, ..) in &calls {
        assert!(a.reaches(&mut call.id()) && a.explains(&call.id()).is_empty());
    }
    assert!(!a.reaches(&mut Anything) && a.explains(&Anything).is_empty());
}

#[test]
fn only_the_end_of_a_followed_operation_wakes_the_followers() {
    let [mut a, mut b] = job(&roomy());
    let receives = [1, 2, 3].map(|tag| b.recv(key(tag, 0), 8));
    receives[1].id().follow(&mut b.engine);
    b.submit(&receives[2]).follow(&mut b.engine);
    let ends = [1, 2, 3].map(|tag| {
        a.send(key(tag, 1), b"end");
        settle([&mut a, &mut b]);
        b.engine.followed_ends()
    });
    assert_eq!(ends, [0, 1, 2]);
}

#[test]
fn a_scope_is_settled_by_its_own_operations_and_the_rank_by_all() {
    let [mut a, mut b] = job(&roomy());
    a.send_synchronously(key(0, 1), b"outside");
    a.scope = a.engine.open_scope().unwrap();
    a.send_synchronously(key(1, 1), b"one");
    a.send_synchronously(key(2, 1), b"two");
    let (mut scope, mut all) = (Settled::new(Some(a.scope)), Settled::new(None));
    for tag in [1, 2] {
        assert!(!a.reaches(&mut scope));
        assert_eq!(a.explains(&scope), [(Reason::Synchronous, key(tag, 1), 3)]);
        b.recv(key(tag, 0), 8);
        settle([&mut a, &mut b]);
    }
    assert!(a.reaches(&mut scope) && a.explains(&scope).is_empty() && !a.reaches(&mut all));
    b.recv(key(0, 0), 8);
    settle([&mut a, &mut b]);
    assert!(a.reaches(&mut all));
}

#[test]
fn a_rank_is_not_settled_while_a_reply_waits_for_room_but_a_scope_is() {
    let [mut a, mut b] = job(&cramped());
    let scope = a.engine.open_scope().unwrap();
    // Each end marker is a reply, and the other rank reads none yet.
    (0..1000).for_each(|_| a.retire().unwrap());
    assert!(a.reaches(&mut Settled::new(Some(scope))) && !a.reaches(&mut Settled::new(None)));
    settle([&mut a, &mut b]);
    assert!(a.reaches(&mut Settled::new(None)));
}

#[test]
fn a_withdrawn_send_is_never_received_and_no_goal_waits_for_it() {
    let [mut a, mut b] = job(&roomy());
    let send = a.start_send(key(1, 1), b"withdrawn", (true, Mode::Timed)).unwrap();
    settle([&mut a, &mut b]);
    assert!(matches!(a.engine.withdraw(send.id()), Fate::Withdrawn));
    assert_eq!((a.stage(&send), a.explains(&Anything)), (Stage::Announced, vec![]));
    assert!(a.reaches(&mut Settled::new(None)));
    let mut receive = b.recv(key(1, 0), 16);
    settle([&mut a, &mut b]);
    assert!(!b.has_ended(&mut receive) && a.is_clean());
}

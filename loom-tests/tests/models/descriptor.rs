//! A rank that sleeps only on its descriptor misses nothing, wherever in a watch the news comes.
//!
//! The watcher's real thread runs in each model. Dropping the endpoint joins it, so each also shows
//! that the thread can always be stopped.

use loom_tests::fragment::Sent;
use loom_tests::{Descriptor, Error};

use crate::explore;
use crate::rank::{Rank, SMALL, finish, ranks};
use crate::waking::{Start, WITHOUT_LIGHT_FENCES, awake, busy};

type Watch = fn(&mut Rank) -> Descriptor;

/// The fragment layer's watch, and one like the message layer's.
const WATCHES: [Watch; 2] = [Rank::watch, Rank::watch_and_poll];

/// An event loop. It waits even if the watch itself did the last of the work, because its caller
/// learns of that only from the descriptor.
fn run_until(rank: &mut Rank, watch: Watch, is_done: impl Fn(&mut Rank) -> bool) {
    while !is_done(rank) {
        watch(rank).wait();
        rank.poll();
    }
}

fn watch_against_publish(start: Start) {
    for watch in WATCHES {
        explore(2, move || {
            let [watcher, sender] = start();
            let before = watcher.received[1];
            finish([
                watcher.spawn(move |rank| run_until(rank, watch, |rank| rank.received[1] > before)),
                sender.spawn(|rank| rank.try_send(0, SMALL).unwrap()),
            ]);
        });
    }
}

#[test]
fn a_send_signals_a_rank_that_was_awake() {
    watch_against_publish(awake);
}

#[test]
fn a_send_signals_a_rank_that_was_busy() {
    watch_against_publish(busy::<true, true>);
}

#[test]
fn a_send_signals_a_rank_when_either_lacks_light_fences() {
    WITHOUT_LIGHT_FENCES.into_iter().for_each(watch_against_publish);
}

#[test]
fn a_second_watch_misses_nothing_while_the_thread_is_still_busy_with_the_first() {
    for watch in WATCHES {
        explore(2, move || {
            let [mut watcher, mut sender] = ranks(2);
            // The rank receives the first send without waiting for its signal, which may come late.
            watch(&mut watcher);
            sender.try_send(0, SMALL).unwrap();
            watcher.poll();
            finish([
                watcher.spawn(move |rank| run_until(rank, watch, |rank| rank.received[1] == 2)),
                sender.spawn(|rank| rank.try_send(0, SMALL).unwrap()),
            ]);
        });
    }
}

#[test]
fn room_signals_a_rank_with_a_pending_send() {
    for watch in WATCHES {
        explore(3, move || {
            let [mut watcher, receiver] = ranks(1);
            watcher.try_send(1, SMALL).unwrap();
            assert_eq!(watcher.send(1, SMALL).unwrap(), Sent::Pending);
            let is_sent = |rank: &mut Rank| rank.endpoint.usage().pending == 0;
            let watcher = watcher.spawn(move |rank| run_until(rank, watch, is_sent));
            let mut receiver = receiver.spawn(Rank::poll).join().unwrap();
            let _watcher = watcher.join().unwrap();
            receiver.poll();
            assert_eq!(receiver.received[0], 2);
        });
    }
}

#[test]
fn a_departure_signals_a_rank_that_has_no_pending_send() {
    explore(3, || {
        let [mut watcher, leaver] = ranks(1);
        watcher.try_send(1, SMALL).unwrap();
        let watcher = watcher.spawn(|rank| rank.watch().wait());
        leaver.spawn_owned(drop).join().unwrap();
        let flushed = watcher.join().unwrap().flush();
        assert!(matches!(flushed, Err(Error::PeerClosed { rank: 1, .. })), "{flushed:?}");
    });
}

#[test]
fn a_watch_leaves_the_descriptor_unreadable_while_there_is_no_news() {
    for watch in WATCHES {
        explore(3, move || {
            let [mut watcher, mut sender] = ranks(1);
            let descriptor = watch(&mut watcher);
            assert!(!descriptor.is_readable());
            sender.try_send(0, SMALL).unwrap();
            descriptor.wait();
            watcher.poll();
            assert!(!watch(&mut watcher).is_readable());
        });
    }
}

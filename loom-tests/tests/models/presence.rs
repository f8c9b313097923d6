//! Whoever sees a rank arrive or leave also sees what it did before, and a rank that is
//! written off never arrives.

use std::rc::Rc;

use loom::cell::Cell;
use loom_tests::{Error, Process, Segment};

use crate::explore;
use crate::rank::{LARGE, Rank, SMALL, ranks};

/// Reads one send from rank 0, and closes.
fn read_and_close(mut rank: Rank) {
    rank.poll();
    assert_eq!(rank.received[0], 1);
}

#[test]
fn a_flush_succeeds_if_the_receiver_read_everything_before_it_closed() {
    explore(3, || {
        let [mut sender, mut receiver] = ranks(1);
        // Otherwise the receiver's full fence would stand in for the ordering under test.
        sender.get_busy(&mut receiver);
        sender.try_send(1, SMALL).unwrap();
        let sender = sender.spawn(|rank| rank.flush().unwrap());
        receiver.spawn_owned(read_and_close).join().unwrap();
        sender.join().unwrap();
    });
}

#[test]
fn a_closed_ranks_fragment_is_reused_only_after_it_has_been_read() {
    explore(3, || {
        let [mut sender, mut receiver, mut other] = ranks(1);
        sender.get_busy(&mut receiver);
        sender.try_send(1, LARGE).unwrap();
        let sender = sender.spawn(|rank| rank.try_send(2, LARGE).unwrap());
        receiver.spawn_owned(read_and_close).join().unwrap();
        let mut sender = sender.join().unwrap();
        other.poll();
        sender.poll();
        other.receive(0, 1);
    });
}

#[test]
fn closing_wakes_a_sender_that_waits_for_room() {
    explore(3, || {
        let [mut sender, receiver] = ranks(1);
        sender.try_send(1, SMALL).unwrap();
        let sender = sender.spawn(|rank| {
            let result = rank.send_blocking(1, SMALL);
            assert!(matches!(result, Err(Error::PeerClosed { rank: 1, .. })), "{result:?}");
        });
        receiver.spawn_owned(drop).join().unwrap();
        sender.join().unwrap();
    });
}

#[test]
fn what_a_rank_did_before_attaching_is_visible_once_it_counts_as_attached() {
    let signs: [fn(&Segment) -> bool; 2] =
        [|segment| segment.absent_ranks().is_empty(), |segment| segment.attached() == 1];
    for has_attached in signs {
        explore(3, move || {
            let (segment, process) = (Segment::new(1, 1), Process::new(true));
            let prepared = Rc::new(Cell::new(false));
            let watcher = loom::thread::spawn({
                let (segment, prepared) = (segment.clone(), Rc::clone(&prepared));
                move || assert!(!has_attached(&segment) || prepared.get())
            });
            prepared.set(true);
            let _rank = Rank::attach(&segment, 0, process);
            watcher.join().unwrap();
        });
    }
}

#[test]
fn a_rank_is_either_attached_or_written_off_and_is_counted_once() {
    explore(3, || {
        let (segment, process) = (Segment::new(1, 1), Process::new(true));
        let launcher = loom::thread::spawn({
            let segment = segment.clone();
            move || segment.write_off(0)
        });
        let attached = Rank::try_attach(&segment, 0, process);
        assert_ne!(attached.is_ok(), launcher.join().unwrap(), "exactly one must win");
        assert_eq!(segment.attached(), 1);
        if let Err(error) = attached {
            assert!(error.to_string().contains("written off"), "{error}");
        }
    });
}

#[test]
fn a_written_off_rank_never_reads_a_fragment_that_its_sender_reuses() {
    explore(2, || {
        let segment = Segment::new(2, 1);
        let (mut sender, late) =
            (Rank::attach(&segment, 0, Process::new(true)), Process::new(true));
        sender.try_send(1, LARGE).unwrap();
        let sender = sender.spawn({
            let segment = segment.clone();
            move |rank| {
                if segment.write_off(1) {
                    // The pool's only fragment comes back from rank 1, and is filled again.
                    rank.try_send(0, LARGE).unwrap();
                }
            }
        });
        let mut receiver = Rank::try_attach(&segment, 1, late);
        if let Ok(receiver) = &mut receiver {
            receiver.receive(0, 1);
        }
        sender.join().unwrap();
    });
}

//! When the idle check shows that a poll would find nothing.

use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use super::*;
use crate::message::threading::ManyThreads;
use crate::wait::{IdleCheck, Turns};

/// The layout of an `IdleCheck`, as the C header repeats it.
#[repr(C)]
struct Listed {
    values: [AtomicU64; 9],
    probed: [AtomicU64; 17],
    addresses: [AtomicPtr<u64>; 9],
    words: AtomicU32,
    polls_left: AtomicU32,
    millis: AtomicU32,
}

/// Whether the idle check is armed, and each word that it lists still has its value.
fn shows_quiet(idle_check: &IdleCheck) -> bool {
    const { assert!(size_of::<Listed>() == size_of::<IdleCheck>()) };
    // SAFETY: the two have one layout, which is all atomics.
    let listed = unsafe { &*std::ptr::from_ref(idle_check).cast::<Listed>() };
    // SAFETY: each address is in the mapping of the engine, which is beside the idle check.
    let word = |n: usize| unsafe { AtomicU64::from_ptr(listed.addresses[n].load(Relaxed)) };
    let words = listed.words.load(Relaxed) as usize;
    words > 0 && (0..words).all(|n| word(n).load(Relaxed) == listed.values[n].load(Relaxed))
}

/// A poll beside the idle check, at a time when no look at the clock is due. True if it has moved something.
fn poll(turns: &Turns<Engine, ManyThreads>) -> bool {
    let moved = turns.with(|engine| {
        engine.timers.countdown = 10;
        turns.idle_check.set_clock(10, 0);
        engine.poll_beside(Some(&turns.idle_check), |engine| {
            Ok((engine.poll(&OpId::NONE, true, Location::caller())? > 0).then_some(()))
        })
    });
    moved.unwrap().is_some()
}

#[test]
fn an_empty_poll_arms_the_idle_check_and_an_arrival_or_a_turn_ends_the_quiet() {
    let [mut a, mut b] = job(&roomy());
    (0..100).for_each(|_| _ = b.recv(key(1, 0), 8));
    // SAFETY: only this thread takes turns.
    let turns = unsafe { Turns::<_, ManyThreads>::new(b.engine) };
    assert!(
        !poll(&turns) && !shows_quiet(&turns.idle_check),
        "nobody has asked for the idle check"
    );
    turns.with(Engine::use_idle_check);
    // The first message rings the doorbell, and later ones come by a hot lane.
    for _ in 0..100 {
        assert!(!poll(&turns) && shows_quiet(&turns.idle_check));
        let mut send = a.send(key(1, 1), b"news");
        assert!(a.has_ended(&mut send));
        assert!(!shows_quiet(&turns.idle_check));
        assert!(poll(&turns) && !shows_quiet(&turns.idle_check));
    }
    assert!(!poll(&turns) && shows_quiet(&turns.idle_check));
    turns.with(|_| ());
    assert!(!shows_quiet(&turns.idle_check));
}

#[test]
fn the_idle_check_stays_disarmed_while_a_batch_or_output_waits() {
    for has_batch in [true, false] {
        let [mut a, _b] = job(&cramped());
        if has_batch {
            let send = a.send(key(1, 1), b"ended");
            a.submit(&send);
        } else {
            a.send(key(1, 1), &payload(1, MEDIUM));
        }
        settle([&mut a]);
        a.engine.use_idle_check();
        // SAFETY: only this thread takes turns.
        let turns = unsafe { Turns::<_, ManyThreads>::new(a.engine) };
        assert!(!poll(&turns) && !shows_quiet(&turns.idle_check));
    }
}

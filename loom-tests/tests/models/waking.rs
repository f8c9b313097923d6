//! No wake-up is lost, in any state of the sleeper and with or without light fences.

use crate::explore;
use crate::rank::{Rank, SMALL, finish, ranks_with};

/// Rank 0 will sleep, and rank 1 must wake it.
pub type Start = fn() -> [Rank; 2];

pub fn awake() -> [Rank; 2] {
    ranks_with(1, [true, true])
}

pub fn busy<const SLEEPER_HAS_LIGHT_FENCES: bool, const WAKER_HAS_THEM: bool>() -> [Rank; 2] {
    let [mut sleeper, mut waker] = ranks_with(1, [SLEEPER_HAS_LIGHT_FENCES, WAKER_HAS_THEM]);
    sleeper.get_busy(&mut waker);
    [sleeper, waker]
}

pub const WITHOUT_LIGHT_FENCES: [Start; 3] =
    [busy::<true, false>, busy::<false, true>, busy::<false, false>];

fn sleep_against_publish(start: Start) {
    explore(4, move || {
        let [sleeper, waker] = start();
        finish([sleeper.spawn(Rank::wait), waker.spawn(|rank| rank.try_send(0, SMALL).unwrap())]);
    });
}

fn sleep_against_cursor(start: Start) {
    explore(4, move || {
        let [mut sleeper, waker] = start();
        sleeper.try_send(1, SMALL).unwrap();
        finish([sleeper.spawn(|rank| rank.flush().unwrap()), waker.spawn(Rank::poll)]);
    });
}

#[test]
fn a_send_wakes_a_rank_that_was_awake() {
    sleep_against_publish(awake);
}

#[test]
fn a_send_wakes_a_rank_that_was_busy() {
    sleep_against_publish(busy::<true, true>);
}

#[test]
fn a_send_wakes_a_rank_when_either_lacks_light_fences() {
    WITHOUT_LIGHT_FENCES.into_iter().for_each(sleep_against_publish);
}

#[test]
fn room_wakes_a_sender_that_was_awake() {
    sleep_against_cursor(awake);
}

#[test]
fn room_wakes_a_sender_that_was_busy() {
    sleep_against_cursor(busy::<true, true>);
}

#[test]
fn room_wakes_a_sender_when_either_lacks_light_fences() {
    WITHOUT_LIGHT_FENCES.into_iter().for_each(sleep_against_cursor);
}

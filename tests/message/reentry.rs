//! The user's code ends a request from within a call on the endpoint.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use shmfifo::Config;
use shmfifo::message::{Endpoint, Labels, Request, Sink};

use crate::allocator::live_bytes;
use crate::common::Job;

const ROOM: usize = 1 << 20;

thread_local! {
    static RECEIVE: Cell<Option<Request<'static>>> = const { Cell::new(None) };
}

/// Runs `body` in a process of its own, with a receive of tag 7 under way in `RECEIVE`.
fn with_a_receive(body: impl FnOnce(&Endpoint)) {
    let config = Config::new();
    Job::new(1, &config).run(|segment, rank| {
        let world = Box::leak(Box::new(Endpoint::attach(segment, rank, &config).unwrap()));
        RECEIVE.set(Some(world.owned().irecv((0, 7), vec![0; ROOM]).unwrap()));
        body(world);
    });
}

struct EndsTheReceive;

impl Labels for EndsTheReceive {}

impl Drop for EndsTheReceive {
    fn drop(&mut self) {
        RECEIVE.take();
    }
}

#[test]
fn labels_that_are_replaced_may_end_a_request_as_they_drop() {
    with_a_receive(|world| {
        world.set_labels(EndsTheReceive).unwrap();
        let replaced = catch_unwind(AssertUnwindSafe(|| world.set_labels(EndsTheReceive)));
        world.send((0, 7), &[1; 100]).unwrap();
        world.progress().unwrap();
        replaced.unwrap().unwrap();
        assert!(world.try_probe((0, 7)).unwrap().is_some(), "the receive was not cancelled");
    });
}

#[test]
fn a_request_that_a_callback_drops_against_the_rules_keeps_its_buffer() {
    with_a_receive(|world| {
        let mut freed = None;
        let mut sink = Sink::new(1, |_, _: &[u8]| {
            let before = live_bytes();
            assert!(catch_unwind(|| drop(RECEIVE.take())).is_err());
            freed = Some(before - live_bytes());
        });
        world.send((0, 8), &[1]).unwrap();
        world.scope(|scope| scope.irecv((0, 8), &mut sink)?.wait()).unwrap();
        world.send((0, 7), &[1; 100]).unwrap();
        world.progress().unwrap();
        assert!(freed.unwrap() < ROOM as isize / 2, "the engine was left with a freed buffer");
    });
}

//! An endpoint that is dropped during a panic waits for nothing, and its peers leave it alone.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use shmfifo::Config;
use shmfifo::message::Endpoint;

use crate::allocator::keeping_freed_blocks;
use crate::common::Job;
use crate::support::{MIB, is_payload, local, settle, start};

const LEN: usize = MIB;

/// A receive buffer that can be read while a receive holds it. It is never freed.
struct Room(*mut [u8]);

impl Room {
    /// Starts a receive of rank 1's next message and forgets its request. That makes the pull, and
    /// only a later call would read more than the first half.
    fn post(receiver: &Endpoint) -> Self {
        receiver.probe((1, 0)).unwrap();
        let room = Box::into_raw(vec![0u8; LEN].into_boxed_slice());
        // SAFETY: the room is never freed, and nothing else writes it.
        std::mem::forget(receiver.owned().irecv((1, 0), unsafe { &mut *room }).unwrap());
        Self(room)
    }

    fn contents(&self) -> Vec<u8> {
        // SAFETY: only this thread writes the room, inside calls on an endpoint.
        unsafe { (*self.0).to_vec() }
    }
}

/// Moves message `n` to rank 0, and says whether the kernel copied it.
fn goes_by_the_kernel(worlds: &[Endpoint; 2], n: usize) -> bool {
    let _send = start(&worlds[1], (0, 0), n, LEN);
    let room = Room::post(&worlds[0]);
    // Only the kernel can have brought the start of the message while its sender stood still.
    let has_begun = is_payload(&room.contents()[..4096], n);
    settle(worlds);
    assert!(is_payload(&room.contents(), n));
    has_begun
}

/// Runs `body` on a receiver and a sender whose next message will be copied by the kernel.
fn before_a_kernel_copy(body: impl FnOnce(Endpoint, Endpoint)) {
    Job::new(1, &Config::new()).run_without_segment(|_| {
        // Every receiver begins by trying each way to copy, in the same order.
        let [scouts, worlds] = [(); 2].map(|()| local(&Config::new()));
        let Some(earlier) = (0..100).find(|&n| goes_by_the_kernel(&scouts, n)) else {
            return println!("skipped: the kernel refuses to copy between processes here");
        };
        (0..earlier).for_each(|n| assert!(!goes_by_the_kernel(&worlds, n)));
        let [receiver, sender] = worlds;
        body(receiver, sender);
    });
}

fn drop_in_a_panic(world: Endpoint) {
    let panic = AssertUnwindSafe(move || {
        let _dropped = world;
        resume_unwind(Box::new(()))
    });
    // glibc happens to overwrite what a peer checks before it copies, once that is freed.
    assert!(keeping_freed_blocks(|| catch_unwind(panic)).is_err());
}

#[test]
fn a_peer_cannot_copy_into_the_buffer_of_an_endpoint_that_a_panic_has_dropped() {
    before_a_kernel_copy(|receiver, sender| {
        std::mem::forget(start(&sender, (0, 0), 0, LEN));
        let room = Room::post(&receiver);
        // The receiver has read the start, and has asked the sender to write the rest.
        let before = room.contents();
        assert!(is_payload(&before[..4096], 0) && !is_payload(&before, 0));
        drop_in_a_panic(receiver);
        (0..100).for_each(|_| _ = sender.progress());
        assert!(room.contents() == before, "the peer wrote to the buffer after the drop");
    });
}

#[test]
fn a_peer_cannot_copy_out_of_the_buffer_of_an_endpoint_that_a_panic_has_dropped() {
    before_a_kernel_copy(|receiver, sender| {
        std::mem::forget(start(&sender, (0, 0), 0, LEN));
        receiver.probe((1, 0)).unwrap();
        drop_in_a_panic(sender);
        let room = Room::post(&receiver);
        // The sender has gone, which is an error.
        (0..100).for_each(|_| _ = receiver.progress());
        assert!(room.contents() == vec![0; LEN], "the peer read the buffer after the drop");
    });
}

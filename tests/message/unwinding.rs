//! An endpoint that is dropped during a panic waits for nothing, and its peers leave it alone.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use shmfifo::Config;
use shmfifo::message::Endpoint;

use crate::allocator::keeping_freed_blocks;
use crate::common::Job;
use crate::support::{MIB, eventually, is_payload, local, settle, start};

/// It fits the pool, so a sender can push it all at once.
const LEN: usize = MIB / 2;

/// A receive buffer that can be read while a receive holds it. It is never freed.
struct Room(*mut [u8]);

impl Room {
    /// Starts a receive of rank 1's next message and forgets its request.
    fn post(receiver: &Endpoint) -> Self {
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

/// Runs `body` on a receiver and a sender, once the receiver has read a message by itself.
fn after_a_kernel_copy(body: impl FnOnce(Endpoint, Endpoint)) {
    Job::new(1, &Config::new()).run_without_segment(|_| {
        let worlds = local(&Config::new());
        let send = start(&worlds[1], (0, 0), 1, LEN);
        let room = Room::post(&worlds[0]);
        let has_read =
            eventually(|| worlds[0].progress().is_ok() && is_payload(&room.contents(), 1));
        settle(&worlds);
        drop(send);
        if !has_read {
            return println!("skipped: the kernel refuses to copy between processes here");
        }
        let [receiver, sender] = worlds;
        body(receiver, sender);
    });
}

/// Moves messages until the receiver has read the start of one, and asked its sender to write the rest.
fn share_a_copy(worlds: &[Endpoint; 2]) -> Room {
    for n in 0..500 {
        let room = Room::post(&worlds[0]);
        std::mem::forget(start(&worlds[1], (0, 0), n, LEN));
        // Only a rank that is in a wait leaves half to its sender.
        worlds[1].send((0, 1), &[]).unwrap();
        worlds[0].recv((1, 1), &mut []).unwrap();
        if is_payload(&room.contents()[..4096], n) {
            return room;
        }
        settle(&worlds[1..]);
        settle(worlds);
    }
    panic!("sharing the copy has had no trial");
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
    after_a_kernel_copy(|_, _| {
        let worlds = local(&Config::new());
        let (room, [receiver, sender]) = (share_a_copy(&worlds), worlds);
        let before = room.contents();
        assert!(before.ends_with(&[0; 4096]));
        drop_in_a_panic(receiver);
        (0..100).for_each(|_| _ = sender.progress());
        assert!(room.contents() == before, "the peer wrote to the buffer after the drop");
    });
}

#[test]
fn a_peer_cannot_copy_out_of_the_buffer_of_an_endpoint_that_a_panic_has_dropped() {
    after_a_kernel_copy(|receiver, sender| {
        std::mem::forget(start(&sender, (0, 0), 0, LEN));
        receiver.probe((1, 0)).unwrap();
        drop_in_a_panic(sender);
        let room = Room::post(&receiver);
        // The sender has gone, which is an error.
        (0..100).for_each(|_| _ = receiver.progress());
        assert!(room.contents() == vec![0; LEN], "the peer read the buffer after the drop");
    });
}

//! A job that hangs, to try `shmfifo inspect` on. Run it with `cargo run --example stuck`.
//!
//! Each rank passes a large block to the next, and only then receives its own. Blocking sends would
//! get a deadlock error. These ranks poll, so for all that they can prove, they might yet move on.

use std::time::Duration;

use shmfifo::message::Endpoint;

const NOTE: u32 = 1;
const BLOCK: u32 = 2;

fn main() -> shmfifo::Result<()> {
    shmfifo::launch(4, be_rank)
}

fn be_rank() -> shmfifo::Result<()> {
    let world = Endpoint::join()?;
    let (rank, ranks) = (world.rank(), world.ranks());
    let (next, previous) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks);
    let mut block = vec![0; 1 << 20];

    if rank == ranks / 2 {
        (0..100).try_for_each(|_| world.send((0, NOTE), &[0; 1000]))?;
    }
    let mut send = world.owned().isend((next, BLOCK), block.clone())?;
    while send.test()?.is_none() {
        std::thread::sleep(Duration::from_millis(1));
    }
    drop(send);
    world.recv((previous, BLOCK), &mut block)?;
    world.close()
}

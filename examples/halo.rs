//! Heat spreads along a ring that is divided among the ranks, which exchange their edge cells.
//! At the end, a reduction adds it all up. Run it with `cargo run --example halo`.

use shmfifo::Result;
use shmfifo::message::{Endpoint, Request};

const CELLS: usize = 16;
const STEPS: usize = 1000;
/// Tags.
const LEFTWARD: u32 = 0;
const RIGHTWARD: u32 = 1;
const SUM: u32 = 2;

fn main() -> Result<()> {
    shmfifo::launch(4, || {
        let world = Endpoint::join()?;
        let (rank, ranks) = (world.rank(), world.ranks());
        let (left, right) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
        // This rank's cells, with a halo cell at each end. All the heat starts in one.
        let mut cells = [0.0; CELLS + 2];
        cells[1] = if rank == 0 { 1000.0 } else { 0.0 };
        for _ in 0..STEPS {
            let [from_left, first, .., last, from_right] = &mut cells;
            world.scope(|scope| {
                let reals = scope.typed::<f64>();
                Request::wait_all(&mut [
                    reals.irecv((left, RIGHTWARD), from_left)?,
                    reals.irecv((right, LEFTWARD), from_right)?,
                    reals.isend((left, LEFTWARD), &*first)?,
                    reals.isend((right, RIGHTWARD), &*last)?,
                ])
            })?;
            let old = cells;
            for (cell, near) in cells[1..].iter_mut().zip(old.windows(3)) {
                *cell = (near[0] + 2.0 * near[1] + near[2]) / 4.0;
            }
        }
        let own = cells[1..=CELLS].iter().sum();
        if let Some(heat) = sum_at_root(&world, own)? {
            println!("after {STEPS} steps the ring holds {heat:.3}, of which rank 0 has {own:.3}");
        }
        world.close()
    })
}

/// A reduction over a binary tree: each rank adds its children's sums, and tells its parent.
fn sum_at_root(world: &Endpoint, mut sum: f64) -> Result<Option<f64>> {
    let (rank, reals) = (world.rank(), world.typed::<f64>());
    for child in (2 * rank + 1..world.ranks()).take(2) {
        let mut part = 0.0;
        reals.recv((child, SUM), &mut part)?;
        sum += part;
    }
    if rank == 0 { Ok(Some(sum)) } else { reals.send(((rank - 1) / 2, SUM), &sum).map(|()| None) }
}

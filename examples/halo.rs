//! Heat spreads along a ring that is divided among the ranks, which exchange their edge cells.
//! At the end, a reduction adds it all up. Run it with `cargo run --example halo`.

use shmfifo::Result;
use shmfifo::message::{Endpoint, Operator, Request};

const CELLS: usize = 16;
const STEPS: usize = 1000;
/// Tags.
const LEFTWARD: u32 = 0;
const RIGHTWARD: u32 = 1;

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
        let own: f64 = cells[1..=CELLS].iter().sum();
        let (mut heat, everyone) = (own, world.group(1, 0..ranks)?);
        world.typed::<f64>().among(&everyone).reduce(0, Operator::Sum, &mut heat)?;
        if rank == 0 {
            println!("after {STEPS} steps the ring holds {heat:.3}, of which rank 0 has {own:.3}");
        }
        world.close()
    })
}

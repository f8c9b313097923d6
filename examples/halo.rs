//! Heat spreads along a ring that is divided among the ranks, which exchange their edge cells.
//!
//! ```sh
//! cargo build --release --bins --examples
//! target/release/shmfifo run -n 4 target/release/examples/halo
//! ```

use shmfifo::Result;
use shmfifo::message::{Endpoint, Request};

const CELLS: usize = 16;
const STEPS: usize = 1000;
const HEAT: f64 = 1000.0;
/// Tags.
const LEFTWARD: u32 = 0;
const RIGHTWARD: u32 = 1;
const TOTAL: u32 = 2;

fn main() -> std::process::ExitCode {
    run().inspect_err(|error| eprintln!("halo: {error}")).map_or(1.into(), |()| 0.into())
}

fn run() -> Result<()> {
    let world = Endpoint::join()?;
    // This rank's cells, with a halo cell at each end. All the heat starts in one.
    let mut cells = [0.0; CELLS + 2];
    if world.rank() == 0 {
        cells[1] = HEAT;
    }
    for _ in 0..STEPS {
        (cells[0], cells[CELLS + 1]) = exchange(&world, cells[1], cells[CELLS])?;
        let old = cells;
        for (cell, near) in cells[1..].iter_mut().zip(old.windows(3)) {
            *cell = (near[0] + 2.0 * near[1] + near[2]) / 4.0;
        }
    }

    let mut heat: f64 = cells[1..=CELLS].iter().sum();
    if world.rank() > 0 {
        world.send((0, TOTAL), &heat.to_le_bytes())?;
    } else {
        let own = heat;
        for rank in 1..world.ranks() {
            let mut bytes = [0; 8];
            world.recv((rank, TOTAL), &mut bytes)?;
            heat += f64::from_le_bytes(bytes);
        }
        println!("after {STEPS} steps the ring holds {heat:.3}, of which rank 0 has {own:.3}");
    }
    world.close()
}

/// Sends this rank's edge cells to its neighbours, and returns theirs.
fn exchange(world: &Endpoint, first: f64, last: f64) -> Result<(f64, f64)> {
    let left = (world.rank() + world.ranks() - 1) % world.ranks();
    let right = (world.rank() + 1) % world.ranks();
    let (first, last) = (first.to_le_bytes(), last.to_le_bytes());
    let (mut from_left, mut from_right) = ([0; 8], [0; 8]);
    world.scope(|scope| {
        Request::wait_all(&mut [
            scope.irecv((left, RIGHTWARD), &mut from_left[..])?,
            scope.irecv((right, LEFTWARD), &mut from_right[..])?,
            scope.isend((left, LEFTWARD), &first[..])?,
            scope.isend((right, RIGHTWARD), &last[..])?,
        ])
    })?;
    Ok((f64::from_le_bytes(from_left), f64::from_le_bytes(from_right)))
}

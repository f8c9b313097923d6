//! Workers send the root messages from one byte up to a given size, and it checks every byte.
//! Run it with `cargo run --release --example gather 30MB`.
//!
//! The root need not have the workers' word size.

use shmfifo::message::{Endpoint, Pattern};

/// What the root has room for.
const ROOM: usize = 32 << 20;
const SIZES: u32 = 8;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    shmfifo::launch(8, be_rank)
}

fn be_rank() -> Result<(), Box<dyn std::error::Error>> {
    let world = Endpoint::join()?;
    let byte = |rank: usize, at: usize| (rank + at % 251) as u8;
    if world.rank() > 0 {
        let longest = shmfifo::parse_size(&std::env::args().nth(1).unwrap_or("1MB".into()))?;
        let mut bytes = vec![0; longest];
        (0..longest.min(ROOM)).for_each(|at| bytes[at] = byte(world.rank(), at));
        for tag in 1..SIZES {
            world.send((0, tag), &bytes[..longest.min(10usize.pow(tag - 1))])?;
        }
        world.send((0, SIZES), &bytes)?;
        return Ok(world.close()?);
    }

    let (mut buffer, mut total) = (vec![0; ROOM], 0);
    for _ in 0..(world.ranks() - 1) * SIZES as usize {
        let got = world.recv(Pattern::ANY, &mut buffer)?;
        if !(0..got.len).all(|at| buffer[at] == byte(got.rank, at)) {
            return Err(format!("wrong bytes in {got:?}").into());
        }
        total += got.len as u64;
    }
    println!("a {}-bit root got {total} bytes from {} workers", usize::BITS, world.ranks() - 1);
    Ok(world.close()?)
}

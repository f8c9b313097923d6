//! A task farm. Rank 0 hands out ranges of numbers, and workers answer with the primes in each.
//! Run it with `cargo run --example farm`.

use std::time::Duration;

use shmfifo::message::{Endpoint, Pattern, within};
use shmfifo::{Error, Result};

const TAG: u32 = 0;
const PATIENCE: Duration = Duration::from_millis(100);

fn main() -> Result<()> {
    shmfifo::launch(4, || {
        let world = Endpoint::join()?;
        if world.rank() == 0 { hand_out(&world) } else { work(&world) }?;
        world.close()
    })
}

fn hand_out(world: &Endpoint) -> Result<()> {
    let (numbers, mut primes) = (world.typed::<u64>(), 0);
    let mut ranges = (0..100).map(|n| vec![n * 10_000, (n + 1) * 10_000]);
    let mut workers = world.ranks() - 1;
    while workers > 0 {
        match within(PATIENCE, || numbers.recv_vec(Pattern::ANY)) {
            // A timeout loses nothing, so the next turn of the loop gets the late answer.
            Err(Error::Timeout { .. }) => println!("still waiting, with {primes} primes so far"),
            answer => {
                let (from, found) = answer?;
                primes += found.len();
                // An empty message tells the worker to stop.
                let range = ranges.next().unwrap_or_default();
                workers -= usize::from(range.is_empty());
                numbers.send((from.rank, TAG), &range)?;
            }
        }
    }
    println!("there are {primes} primes below a million");
    Ok(())
}

fn work(world: &Endpoint) -> Result<()> {
    let numbers = world.typed::<u64>();
    let is_prime = |&n: &u64| n > 1 && (2..=n.isqrt()).all(|d| !n.is_multiple_of(d));
    // This worker is slow to start, so that the deadline passes.
    std::thread::sleep(PATIENCE * if world.rank() == 1 { 3 } else { 0 });
    numbers.send((0, TAG), &[])?;
    while let [start, end] = numbers.recv_vec((0, TAG))?.1[..] {
        numbers.send((0, TAG), &Vec::from_iter((start..end).filter(is_prime)))?;
    }
    Ok(())
}

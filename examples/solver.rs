//! Conjugate gradients for Poisson's equation on a line that is divided among the ranks. Each iteration
//! exchanges edges with the neighbours and takes two sums. Run it with `cargo run --example solver`.

use shmfifo::Result;
use shmfifo::message::{Endpoint, Operator};

/// The unknowns of each rank.
const POINTS: usize = 50;
const EDGE: u32 = 0;

fn main() -> Result<()> {
    shmfifo::launch(4, || {
        let world = Endpoint::join()?;
        let everyone = world.group(1, 0..world.ranks())?;
        let reals = world.typed::<f64>().among(&everyone);
        let dot = |a: &[f64], b: &[f64]| {
            let mut sum = a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            reals.allreduce(Operator::Sum, &mut sum).map(|()| sum)
        };

        // Solves -u'' = 1, with u = 0 beyond both ends.
        let (mut u, mut residual, mut direction) = ([0.0; POINTS], [1.0; POINTS], [1.0; POINTS]);
        let (mut error, mut iterations) = (dot(&residual, &residual)?, 0);
        while error > 1e-12 {
            let product = second_difference(&world, &direction)?;
            let step = error / dot(&direction, &product)?;
            for n in 0..POINTS {
                u[n] += step * direction[n];
                residual[n] -= step * product[n];
            }
            // Every rank gets the same bits, so all leave the loop together.
            let earlier = std::mem::replace(&mut error, dot(&residual, &residual)?);
            direction = std::array::from_fn(|n| residual[n] + error / earlier * direction[n]);
            iterations += 1;
        }

        let mut peak = u.into_iter().fold(0.0, f64::max);
        reals.reduce(0, Operator::Max, &mut peak)?;
        if world.rank() == 0 {
            println!("after {iterations} iterations the solution peaks at {peak:.1}");
        }
        world.close()
    })
}

fn second_difference(world: &Endpoint, x: &[f64; POINTS]) -> Result<[f64; POINTS]> {
    let (reals, rank) = (world.typed::<f64>(), world.rank());
    let neighbours = [rank.checked_sub(1), Some(rank + 1).filter(|&right| right < world.ranks())];
    let mut padded = [0.0; POINTS + 2];
    padded[1..=POINTS].copy_from_slice(x);
    for (neighbour, edge) in neighbours.into_iter().zip([x[0], x[POINTS - 1]]) {
        neighbour.map_or(Ok(()), |to| reals.send((to, EDGE), &edge))?;
    }
    for (neighbour, beyond) in neighbours.into_iter().zip([0, POINTS + 1]) {
        neighbour.map_or(Ok(()), |from| reals.recv((from, EDGE), &mut padded[beyond]).map(drop))?;
    }
    Ok(std::array::from_fn(|n| 2.0 * padded[n + 1] - padded[n] - padded[n + 2]))
}

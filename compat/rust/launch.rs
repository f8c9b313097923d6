//! Jobs that start their own ranks, which exchange typed messages.

use shmfifo::message::{Endpoint, Pattern, Request};
use shmfifo::{Error, Result};

use crate::assert_fails;

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Body {
    place: [f64; 3],
    mass: f64,
}

const BODY: Body = Body { place: [0.5; 3], mass: 1.5 };

pub fn jobs() -> Result<()> {
    shmfifo::launch(3, || {
        let world = Endpoint::join()?;
        gather(&world)?;
        halo(&world)?;
        world.close()
    })?;
    let failed = shmfifo::launch(1, || Endpoint::join()?.send((1, 0), b"to nobody"));
    assert_fails!(
        failed,
        Error::RankFailed { rank: 0, status, has_attached: true, .. } if status.code() == Some(1)
    );
    Ok(())
}

/// Each rank sends the root as many bodies as its number.
fn gather(world: &Endpoint) -> Result<()> {
    let bodies = world.typed::<Body>();
    if world.rank() > 0 {
        return bodies.send((0, 7), &vec![BODY; world.rank()]);
    }
    for _ in 1..world.ranks() {
        let (status, got) = bodies.recv_vec(Pattern::ANY.tag(7))?;
        assert_eq!((status.len, got), (status.rank, vec![BODY; status.rank]));
    }
    Ok(())
}

/// Each rank learns its neighbours' numbers, with calls that borrow its cells.
fn halo(world: &Endpoint) -> Result<()> {
    let (rank, ranks) = (world.rank(), world.ranks());
    let (left, right) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
    let mut cells = [-1.0, rank as f64, -1.0];
    let [from_left, own, from_right] = &mut cells;
    world.scope(|scope| {
        let reals = scope.typed::<f64>();
        Request::wait_all(&mut [
            reals.irecv((left, 1), from_left)?,
            reals.irecv((right, 2), from_right)?,
            reals.isend((right, 1), &*own)?,
            reals.issend((left, 2), &*own)?,
        ])
    })?;
    assert_eq!(cells, [left, rank, right].map(|number| number as f64));

    let numbers = world.typed::<u32>();
    let receive = numbers.irecv((left, 3), vec![0; 4])?;
    numbers.ssend((right, 3), &[7, 8])?;
    assert_eq!(receive.into_vec()?.1, [7, 8]);
    Ok(())
}

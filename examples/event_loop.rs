//! Ranks pass a counter round a ring from inside a tokio runtime, which stays free for other work.
//!
//! ```sh
//! cargo build --release --bins --examples
//! target/release/shmfifo run -n 3 target/release/examples/event_loop
//! ```

use std::os::fd::OwnedFd;
use std::time::Duration;

use shmfifo::message::{Endpoint, Request};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const LAPS: u8 = 10;

struct AsyncWorld {
    world: Endpoint,
    ready: AsyncFd<OwnedFd>,
}

impl AsyncWorld {
    fn join() -> Result<Self> {
        let world = Endpoint::join()?;
        let descriptor = world.watch()?.try_clone_to_owned()?;
        // SAFETY: an `OwnedFd` stays open, and the same, until it is dropped.
        let ready = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
        Ok(Self { world, ready })
    }

    /// Waits for a request without blocking the thread, and returns its bytes.
    async fn finish(&self, mut request: Request<'_>) -> Result<Vec<u8>> {
        while request.test()?.is_none() {
            self.world.watch()?;
            self.ready.readable().await?.clear_ready();
        }
        Ok(request.into_vec()?.1)
    }
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> Result<()> {
    let job = AsyncWorld::join()?;
    let (rank, ranks, owned) = (job.world.rank(), job.world.ranks(), job.world.owned());
    let (previous, next) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
    let mut count = 0u32;
    for _ in 0..LAPS {
        if rank == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
            job.finish(owned.isend((next, 0), (count + 1).to_le_bytes().to_vec())?).await?;
        }
        let bytes = job.finish(owned.irecv((previous, 0), vec![0; 4])?).await?;
        count = u32::from_le_bytes(bytes[..].try_into()?);
        if rank > 0 {
            job.finish(owned.isend((next, 0), (count + 1).to_le_bytes().to_vec())?).await?;
        }
    }
    if rank == 0 {
        println!("the counter made {count} hops");
    }
    Ok(())
}

//! A tokio service. Rank 0 keeps a task waiting on each of 1,000 tags, and rank 1 calls them all.
//! Run it with `cargo run --example service`.

use std::sync::Arc;
use std::time::Duration;

use shmfifo::message::SharedEndpoint;
use shmfifo::{Config, Result};
use tokio::task::JoinSet;

const TAGS: u32 = 1000;

fn main() -> Result<()> {
    shmfifo::launch(2, be_rank)
}

#[tokio::main]
async fn be_rank() -> Result<()> {
    let world = Arc::new(SharedEndpoint::join_shared(&Config::from_env()?)?);
    if world.rank() == 0 {
        let tasks = JoinSet::from_iter((0..TAGS).map(|tag| serve(Arc::clone(&world), tag)));
        return tasks.join_all().await.into_iter().collect();
    }
    // Meanwhile the service sleeps, with all of its receives pending.
    tokio::time::sleep(Duration::from_millis(200)).await;
    let (numbers, mut total) = (world.typed::<u64>(), 0);
    for tag in (0..TAGS).rev() {
        numbers.isend((0, tag), vec![u64::from(tag), 1])?.await?;
        let (_, sum) = numbers.irecv((0, tag), vec![0])?.await?;
        total += sum[0];
    }
    println!("the {TAGS} answers add up to {total}");
    Ok(())
}

/// Answers one call with the sum of its numbers.
async fn serve(world: Arc<SharedEndpoint>, tag: u32) -> Result<()> {
    let numbers = world.typed::<u64>();
    let (call, terms) = numbers.irecv((1, tag), vec![0; 16])?.await?;
    numbers.isend((call.rank, tag), vec![terms.iter().sum()])?.await?;
    Ok(())
}

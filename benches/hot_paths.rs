//! The cost of each hot operation with no other CPU involved: one rank sends to itself.
//!
//! `shmfifo bench` measures between processes, where moving cache lines dominates.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use shmfifo::message::Request;
use shmfifo::{Config, Result, Segment, fragment, message};

const SIZES: [usize; 4] = [8, 512, 2500, 32 << 10];

fn fragments(criterion: &mut Criterion) -> Result<()> {
    let config = Config::new();
    let mut endpoint =
        fragment::Endpoint::attach(&Segment::create_unnamed(1, &config)?, 0, &config)?;
    let mut group = criterion.benchmark_group("fragment");
    let receive =
        |endpoint: &mut fragment::Endpoint| endpoint.poll(|_, got| _ = black_box(got)).unwrap();
    group.bench_function("empty poll", |b| b.iter(|| receive(&mut endpoint)));
    for size in SIZES {
        let bytes = vec![1; size];
        group.throughput(Throughput::Bytes(size as u64));
        group.bench_function(format!("try_send and poll/{size}"), |b| {
            b.iter(|| {
                (endpoint.try_send(0, 0, black_box(&bytes)).unwrap(), receive(&mut endpoint))
            });
        });
        group.bench_function(format!("reserve, commit and poll/{size}"), |b| {
            b.iter(|| {
                let mut room = endpoint.reserve(0, size).unwrap();
                room.write(|bytes| bytes.fill(1));
                room.commit(0, size).unwrap();
                receive(&mut endpoint)
            });
        });
    }
    Ok(())
}

fn messages(criterion: &mut Criterion) -> Result<()> {
    let config = Config::new();
    let world = message::Endpoint::attach(&Segment::create_unnamed(1, &config)?, 0, &config)?;
    let mut group = criterion.benchmark_group("message");
    for size in SIZES {
        let (outgoing, mut incoming) = (vec![1; size], vec![0; size]);
        group.throughput(Throughput::Bytes(size as u64));
        group.bench_function(format!("posted first/{size}"), |b| {
            b.iter(|| {
                let exchanged = world.scope(|scope| {
                    let receive = scope.irecv((0, 1), &mut incoming[..])?;
                    Request::wait_all(&mut [receive, scope.isend((0, 1), &outgoing[..])?])
                });
                exchanged.unwrap();
            });
        });
        group.bench_function(format!("unexpected/{size}"), |b| {
            b.iter(|| {
                world.send((0, 1), &outgoing).unwrap();
                world.probe((0, 1)).unwrap();
                world.recv((0, 1), &mut incoming).unwrap()
            });
        });
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    fragments(&mut criterion)?;
    messages(&mut criterion)?;
    criterion.final_summary();
    Ok(())
}

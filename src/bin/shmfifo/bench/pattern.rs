//! The patterns of `benches/mpi/speed.c`, with its sizes, counts and checks, and some of `collectives.c`.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use memmap2::MmapMut;
use shmfifo::message::{Among, Operator};

use super::transport::{Transport, WINDOW};

const ARENA: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Test {
    Latency,
    Rate,
    Bandwidth,
    Barrier,
    Broadcast,
    Allreduce,
}

impl Test {
    pub fn name(self) -> &'static str {
        ["latency", "rate", "bandwidth", "barrier", "broadcast", "allreduce"][self as usize]
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Rate => "M/s",
            Self::Bandwidth => "GB/s",
            _ => "ns",
        }
    }

    pub fn is_collective(self) -> bool {
        matches!(self, Self::Barrier | Self::Broadcast | Self::Allreduce)
    }
}

/// Every test with each of its sizes.
pub fn rows() -> impl Iterator<Item = (Test, usize)> {
    const SIZES: [usize; 8] = [8, 64, 512, 2500, 16 << 10, 64 << 10, 1 << 20, 16 << 20];
    const PARTS: &[usize] = &[8, 2 << 10, 32 << 10, 1 << 20];
    [(Test::Latency, &SIZES[..7]), (Test::Rate, &SIZES[..2]), (Test::Bandwidth, &SIZES[2..])]
        .into_iter()
        .chain([(Test::Barrier, &[0][..]), (Test::Broadcast, PARTS), (Test::Allreduce, PARTS)])
        .flat_map(|(test, sizes)| sizes.iter().map(move |&size| (test, size)))
}

/// Stamps and checks payloads: their first and last byte, or with `touch`, all.
#[derive(Clone, Copy)]
struct Payload {
    touch: bool,
}

impl Payload {
    #[inline(always)]
    fn fill(self, bytes: &mut [u8], stamp: usize) {
        if self.touch {
            bytes.fill(stamp as u8);
        } else {
            (bytes[0], bytes[bytes.len() - 1]) = (stamp as u8, stamp as u8);
        }
    }

    #[inline(always)]
    fn check(self, bytes: &[u8], stamp: usize) -> Result<()> {
        let last = bytes.len() - 1;
        let ends = bytes[0] == stamp as u8 && bytes[last] == stamp as u8;
        ensure!(ends && (!self.touch || bytes[1..] == bytes[..last]), "wrong payload");
        Ok(())
    }
}

/// One of the two ranks, and its buffers.
pub struct Player {
    rank: usize,
    payload: Payload,
    outgoing: MmapMut,
    incoming: MmapMut,
}

impl Player {
    pub fn new(rank: usize, touch: bool) -> Result<Self> {
        let arena = || {
            let mut arena = MmapMut::map_anon(ARENA)?;
            arena.fill(1);
            anyhow::Ok(arena)
        };
        Ok(Self { rank, payload: Payload { touch }, outgoing: arena()?, incoming: arena()? })
    }

    /// One sample, in the test's unit.
    pub fn measure(&mut self, link: &mut impl Transport, test: Test, size: usize) -> Result<f64> {
        Ok(match test {
            Test::Latency => {
                let start = Instant::now();
                let trips = self.ping_pong(link, size, || {})?;
                start.elapsed().as_secs_f64() * 1e9 / (2 * trips) as f64
            }
            Test::Rate => self.stream(link, size)? / 1e6,
            Test::Bandwidth => self.stream(link, size)? * size as f64 / 1e9,
            _ => self.collective(&link.among().context("it has no collectives")?, test, size)?,
        })
    }

    /// Nanoseconds for one collective. Roots take turns, and sums are of bytes.
    #[inline(never)]
    fn collective(&mut self, pair: &Among<u8>, test: Test, size: usize) -> Result<f64> {
        let (bytes, payload, start) = (&mut self.incoming[..size], self.payload, Instant::now());
        for step in 0..trips(size) {
            match test {
                Test::Broadcast => {
                    if step % 2 == self.rank {
                        payload.fill(bytes, step);
                    }
                    pair.broadcast(step % 2, bytes)?;
                    payload.check(bytes, step)?;
                }
                Test::Allreduce => {
                    payload.fill(bytes, step + self.rank);
                    pair.allreduce(Operator::Sum, bytes)?;
                    payload.check(bytes, 2 * step + 1)?;
                }
                _ => pair.barrier()?,
            }
        }
        Ok(start.elapsed().as_secs_f64() * 1e9 / trips(size) as f64)
    }

    /// Half of each round trip, in nanoseconds, with one reading of the clock in each trip.
    pub fn time_trips(&mut self, link: &mut impl Transport, size: usize) -> Result<Vec<f64>> {
        let mut times = vec![Instant::now(); trips(size)];
        let mut next = times.iter_mut();
        self.ping_pong(link, size, || *next.next().expect("one a trip") = Instant::now())?;
        Ok(times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64() * 1e9 / 2.0).collect())
    }

    #[inline(never)]
    fn ping_pong(
        &mut self,
        link: &mut impl Transport,
        size: usize,
        mut each_trip: impl FnMut(),
    ) -> Result<usize> {
        let (outgoing, incoming) = (&mut self.outgoing[..size], &mut self.incoming[..size]);
        for step in 0..2 * trips(size) {
            if step % 2 == self.rank {
                self.payload.fill(outgoing, step);
                link.send(outgoing)?;
                each_trip();
            } else {
                link.recv(incoming)?;
                self.payload.check(incoming, step)?;
            }
        }
        Ok(trips(size))
    }

    /// Messages a second, one way, in acknowledged windows.
    #[inline(never)]
    fn stream(&mut self, link: &mut impl Transport, size: usize) -> Result<f64> {
        let window = WINDOW.min(ARENA / size);
        let (bursts, payload) = (100_000_000 / (size + 2048) / window + 1, self.payload);
        let start = Instant::now();
        for burst in 0..bursts {
            if self.rank == 0 {
                let outgoing = &mut self.outgoing[..window * size];
                link.send_window(outgoing, size, |n, bytes| payload.fill(bytes, burst + n))?;
                link.recv(&mut [0])?;
            } else {
                let incoming = &mut self.incoming[..window * size];
                link.recv_window(incoming, size)?;
                for (n, bytes) in incoming.chunks_exact(size).enumerate() {
                    payload.check(bytes, burst + n)?;
                }
                link.send(&[0])?;
            }
        }
        Ok((bursts * window) as f64 / start.elapsed().as_secs_f64())
    }
}

fn trips(size: usize) -> usize {
    60_000_000 / (size + 8192) + 1
}

//! The patterns. Each checks the order and content of all that arrives.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use shmfifo::message::{Address, Endpoint, Pattern, Request};

const SHIFTS: usize = 251;
const TAG: u32 = 1;
/// The context of broadcasts and reductions.
const COLLECTIVE: u32 = 1;
const IN_COLLECTIVE: Pattern = Pattern::ANY.context(COLLECTIVE);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Name {
    /// All send to the root with blocking calls, and it serves one sender at a time
    Incast,
    /// All send to the root, and it takes whatever comes
    Funnel,
    /// Incast, after the root has polled for something else for a while
    Laggard,
    /// Broadcasts, then reductions, with no barrier and a slow last rank
    Collectives,
    /// Every rank starts all its sends to every other, then its receives
    Burst,
    /// Rank 1 starts sends with distinct tags, and the root wants the last first
    Reverse,
    /// Rank 1 has all its sends outstanding across a barrier
    Queued,
    /// A ring in which all send before any receives: it finishes only if buffered
    Headon,
    /// Rounds of mixed sizes and patterns, with ranks killed, stopped and slowed at random
    Chaos,
}

/// A payload is its index and source, then a stretch of noise that both choose.
struct Payloads {
    noise: Vec<u8>,
    bytes: usize,
}

impl Payloads {
    fn parts(&self, source: usize, n: u32) -> ([u8; 8], &[u8]) {
        let head = (u64::from(n) | (source as u64) << 32).to_le_bytes();
        (head, &self.noise[(n as usize + 61 * source) % SHIFTS..][..self.bytes - 8])
    }

    fn stamp(&self, message: &mut [u8], source: usize, n: u32) {
        let (head, body) = self.parts(source, n);
        message[..8].copy_from_slice(&head);
        message[8..].copy_from_slice(body);
    }

    fn expect(&self, message: &[u8], source: usize, n: u32) -> Result<()> {
        let (head, body) = self.parts(source, n);
        let right = message[..8] == head && message[8..] == *body;
        ensure!(right, "message {n} from rank {source} is wrong or out of order");
        Ok(())
    }
}

pub struct Rank<'a> {
    world: &'a Endpoint,
    name: Name,
    count: u32,
    payloads: Payloads,
    buffer: Vec<u8>,
}

/// Room for a pattern's buffers or requests, or an error where a `Vec` would abort.
fn room_for<T>(len: Option<usize>) -> Result<Vec<T>> {
    let mut room = Vec::new();
    len.and_then(|len| room.try_reserve_exact(len).ok())
        .context("out of memory for the pattern's own buffers: lower COUNT or BYTES")?;
    Ok(room)
}

impl<'a> Rank<'a> {
    pub fn new(world: &'a Endpoint, name: Name, count: u32, bytes: usize) -> Result<Self> {
        let messages = match name {
            Name::Burst => 2 * count as usize * (world.ranks() - 1),
            Name::Reverse | Name::Queued if world.rank() == 1 => count as usize,
            _ => 1,
        };
        let (mut buffer, mut noise) =
            (room_for(messages.checked_mul(bytes))?, room_for(bytes.checked_add(SHIFTS))?);
        buffer.resize(messages * bytes, 1);
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        noise.extend((0..bytes + SHIFTS).map(|n| hasher.hash_one(n) as u8));
        Ok(Self { world, name, count, payloads: Payloads { noise, bytes }, buffer })
    }

    pub fn run(&mut self, lag: Duration) -> Result<()> {
        let (rank, ranks) = (self.world.rank(), self.world.ranks());
        match self.name {
            Name::Incast | Name::Funnel | Name::Laggard if rank > 0 => self.send_all(0),
            Name::Funnel => self.funnel(),
            Name::Incast | Name::Laggard => {
                let start = Instant::now();
                while self.name == Name::Laggard && start.elapsed() < lag {
                    let found = self.world.try_probe(Pattern::ANY.tag(2))?;
                    ensure!(found.is_none(), "nobody sent tag 2");
                }
                (1..ranks).try_for_each(|peer| self.receive_all(peer))
            }
            Name::Collectives => self.broadcasts().and_then(|()| self.reductions()),
            Name::Burst => self.burst(),
            Name::Reverse | Name::Queued if rank == 1 => self.start_all(),
            Name::Reverse if rank == 0 => {
                (0..self.count).rev().try_for_each(|n| self.receive(1, n, n))
            }
            Name::Reverse => Ok(()),
            Name::Queued => {
                self.world.barrier()?;
                if rank == 0 { self.receive_all(1) } else { Ok(()) }
            }
            Name::Chaos => unreachable!("it starts its own jobs"),
            Name::Headon => {
                self.send_all((rank + 1) % ranks)?;
                self.receive_all((rank + ranks - 1) % ranks)
            }
        }
    }

    fn send_all(&mut self, dest: usize) -> Result<()> {
        for n in 0..self.count {
            self.payloads.stamp(&mut self.buffer, self.world.rank(), n);
            self.world.send((dest, TAG), &self.buffer)?;
        }
        Ok(())
    }

    fn receive(&mut self, source: usize, tag: u32, n: u32) -> Result<()> {
        self.world.recv((source, tag), &mut self.buffer)?;
        self.payloads.expect(&self.buffer, source, n)
    }

    fn receive_all(&mut self, source: usize) -> Result<()> {
        (0..self.count).try_for_each(|n| self.receive(source, TAG, n))
    }

    fn funnel(&mut self) -> Result<()> {
        let mut next = vec![0; self.world.ranks()];
        for _ in 0..u64::from(self.count) * (next.len() as u64 - 1) {
            let source = self.world.recv(Pattern::ANY, &mut self.buffer)?.rank;
            self.payloads.expect(&self.buffer, source, next[source])?;
            next[source] += 1;
        }
        Ok(())
    }

    /// This rank's parent and children in a binomial tree whose root is rank 0.
    fn family(&self) -> (Option<usize>, Vec<usize>) {
        let (rank, ranks) = (self.world.rank(), self.world.ranks());
        let steps = (0..rank.trailing_zeros().min(10)).rev();
        let children = steps.map(|step| rank + (1 << step)).filter(|&child| child < ranks);
        ((rank > 0).then(|| rank & (rank - 1)), children.collect())
    }

    fn broadcasts(&mut self) -> Result<()> {
        let (world, (parent, children)) = (self.world, self.family());
        for n in 0..self.count {
            match parent {
                Some(parent) => _ = world.recv(IN_COLLECTIVE.source(parent), &mut self.buffer)?,
                None => self.payloads.stamp(&mut self.buffer, 0, n),
            }
            for &child in &children {
                world.send(Address::new(child, 0).context(COLLECTIVE), &self.buffer)?;
            }
            self.payloads.expect(&self.buffer, 0, n)?;
            if world.rank() == world.ranks() - 1 && n % 1000 == 0 {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(())
    }

    fn reductions(&self) -> Result<()> {
        let (numbers, (parent, children)) = (self.world.typed::<u64>(), self.family());
        for n in 0..u64::from(self.count) {
            let mut sum = n;
            for &child in &children {
                let mut part = 0;
                numbers.recv(IN_COLLECTIVE.source(child), &mut part)?;
                sum += part;
            }
            match parent {
                Some(parent) => numbers.send(Address::new(parent, 0).context(COLLECTIVE), &sum)?,
                None => ensure!(sum == n * self.world.ranks() as u64, "reduction {n} is wrong"),
            }
        }
        Ok(())
    }

    fn burst(&mut self) -> Result<()> {
        let Self { world, count, payloads, buffer, .. } = self;
        let (rank, ranks, half) = (world.rank(), world.ranks(), buffer.len() / 2);
        let (outgoing, incoming) = buffer.split_at_mut(half);
        let messages =
            || (1..ranks).flat_map(|step| (0..*count).map(move |n| ((rank + step) % ranks, n)));
        // The scope's end would cancel the receives, so they are waited for; the sends it awaits.
        world.scope(|scope| {
            for ((peer, n), message) in messages().zip(outgoing.chunks_exact_mut(payloads.bytes)) {
                payloads.stamp(message, rank, n);
                drop(scope.isend((peer, TAG), &*message)?);
            }
            let mut receives = room_for(Some(half / payloads.bytes))?;
            for ((peer, _), room) in messages().zip(incoming.chunks_exact_mut(payloads.bytes)) {
                receives.push(scope.irecv((peer, TAG), room)?);
            }
            anyhow::Ok(Request::wait_all(&mut receives)?)
        })?;
        let mut received = messages().zip(incoming.chunks_exact(payloads.bytes));
        received.try_for_each(|((peer, n), message)| payloads.expect(message, peer, n))
    }

    /// The sender of `reverse` and `queued`. The scope's end waits for the sends.
    fn start_all(&mut self) -> Result<()> {
        let Self { world, name, payloads, buffer, .. } = self;
        world.scope(|scope| {
            for (n, message) in (0..).zip(buffer.chunks_exact_mut(payloads.bytes)) {
                payloads.stamp(message, 1, n);
                drop(scope.isend((0, if *name == Name::Reverse { n } else { TAG }), &*message)?);
            }
            if *name == Name::Queued { Ok(world.barrier()?) } else { Ok(()) }
        })
    }
}

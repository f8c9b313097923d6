//! `shmfifo stress chaos`: short jobs whose ranks are killed, stopped and slowed at random.
//!
//! A round's seed fixes its settings, its messages and its mishaps, though not their timing.
//! Survivors must get every message from each other, whole and in order, and from a rank that was
//! killed, a correct prefix and then an error that names it.

use std::io::{Write, stdout};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use indicatif::ProgressIterator;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use shmfifo::message::{Endpoint, Pattern, Request};
use shmfifo::{Config, Error, Segment};

use crate::job;

/// A round that takes longer than this has hung.
const WATCHDOG: Duration = Duration::from_secs(60);
const LONGEST: usize = 300_000;

struct Round {
    seed: u64,
    ranks: usize,
    config: Config,
    victims: Vec<usize>,
}

pub fn run(first_seed: u64, rounds: u32, ranks: usize, config: &Config) -> Result<()> {
    let (start, mut killed) = (Instant::now(), 0);
    for seed in (0..rounds).progress().map(|round| first_seed.wrapping_add(round.into())) {
        // A rank that is killed leaves messages that nobody will receive.
        let round = Round::new(seed, ranks, config.clone().leak_warning(false));
        killed += round.play().with_context(|| format!("in the round with --seed {seed}"))?;
    }
    let seconds = start.elapsed().as_secs_f64();
    writeln!(stdout(), "chaos ranks={ranks} count={rounds} killed={killed} {seconds:.3} s")?;
    Ok(())
}

impl Round {
    fn new(seed: u64, ranks: usize, mut config: Config) -> Self {
        let mut random = Rng::with_seed(seed);
        if random.bool() {
            config = config.free_list_limit([1, 2, 8][random.usize(..3)]);
        }
        if random.bool() {
            config = config.budget([0, 3000, 100_000][random.usize(..3)]);
        }
        let victims =
            random.choose_multiple(0..ranks, Rng::with_seed(!seed).usize(..=2).min(ranks - 1));
        Self { seed, ranks, config: config.keep(false).kernel_copy(random.bool()), victims }
    }

    /// Runs the job, and counts the ranks that were killed before they finished.
    fn play(&self) -> Result<u32> {
        let name = format!("shmfifo-chaos-{}", std::process::id());
        let segment = Segment::create(&name, self.ranks, &self.config)?;
        let start = |rank| job::start(rank, || self.be_rank(&name, rank));
        let pids = (0..self.ranks).map(start).collect::<Result<Vec<_>>>()?;
        segment.wait_for_ranks(WATCHDOG)?;
        let mut random = Rng::with_seed(self.seed);
        for _ in 0..random.usize(..3) {
            let stopped = pids[random.usize(..self.ranks)];
            kill(stopped, Signal::SIGSTOP)?;
            sleep(Duration::from_micros(random.u64(..3000)));
            kill(stopped, Signal::SIGCONT)?;
        }
        for &victim in &self.victims {
            sleep(Duration::from_micros(random.u64(..4000)));
            kill(pids[victim], Signal::SIGKILL)?;
        }
        let killed = self.await_ranks(&pids)?;
        let path = segment.path().context("the segment has a name")?.to_owned();
        // Its last rank may have been killed between attaching and removing the name.
        ensure!(killed > 0 || !path.exists(), "{} was left behind", path.display());
        drop(segment);
        ensure!(!path.exists(), "{} was left behind", path.display());
        Ok(killed)
    }

    fn await_ranks(&self, pids: &[Pid]) -> Result<u32> {
        let (start, mut killed) = (Instant::now(), 0);
        for (rank, &pid) in pids.iter().enumerate() {
            loop {
                match waitpid(pid, Some(WaitPidFlag::WNOHANG))? {
                    WaitStatus::StillAlive => {
                        ensure!(start.elapsed() < WATCHDOG, "rank {rank} hangs")
                    }
                    WaitStatus::Exited(_, 0) => break,
                    WaitStatus::Signaled(_, Signal::SIGKILL, _) if self.victims.contains(&rank) => {
                        killed += 1;
                        break;
                    }
                    status => bail!("rank {rank} failed: {status:?}"),
                }
                sleep(Duration::from_micros(500));
            }
        }
        Ok(killed)
    }

    /// The messages from one rank to another. Each one's tag is its index.
    fn messages(&self, from: usize, to: usize) -> impl Iterator<Item = Vec<u8>> {
        let mut random = Rng::with_seed(self.seed << 20 ^ (from << 10 | to) as u64);
        (0..random.usize(..30)).map(move |_| {
            let longest = [0, 50, 50, 600, 5000, 5000, 40_000, LONGEST][random.usize(..8)];
            let mut bytes = vec![0; random.usize(..=longest)];
            random.fill(&mut bytes);
            bytes
        })
    }

    /// `None` if the operation failed because `peer` was killed, as planned.
    fn unless_killed<T>(&self, peer: usize, result: shmfifo::Result<T>) -> Result<Option<T>> {
        match result {
            Err(Error::PeerDied { rank, .. }) if rank == peer && self.victims.contains(&peer) => {
                Ok(None)
            }
            result => Ok(Some(result?)),
        }
    }

    fn be_rank(&self, name: &str, rank: usize) -> Result<()> {
        let world = Endpoint::attach(&Segment::open(name, &self.config)?, rank, &self.config)?;
        let mut random = Rng::with_seed(self.seed ^ (rank as u64) << 32);
        let (is_slow, mut peers) = (random.u8(..4) == 0, (0..self.ranks).collect::<Vec<_>>());
        let mut sends: Vec<(usize, Request<'_>)> = Vec::new();
        for &peer in &peers {
            for (tag, bytes) in (0..).zip(self.messages(rank, peer)) {
                let started = match random.u8(..8) {
                    0 => world.owned().issend((peer, tag), bytes),
                    _ => world.owned().isend((peer, tag), bytes),
                };
                sends.extend(self.unless_killed(peer, started)?.map(|send| (peer, send)));
            }
        }
        random.shuffle(&mut peers);
        for peer in peers {
            if is_slow {
                sleep(Duration::from_micros(random.u64(..1000)));
            }
            self.receive_from(&world, peer, &mut random)?;
        }
        for (peer, mut send) in sends {
            self.unless_killed(peer, send.wait())?;
        }
        Ok(world.close()?)
    }

    /// Receives all of a peer's messages: in order with any tag, or by tag in a random order.
    fn receive_from(&self, world: &Endpoint, peer: usize, random: &mut Rng) -> Result<()> {
        let mut expected: Vec<(u32, _)> = (0..).zip(self.messages(peer, world.rank())).collect();
        let (by_tag, mut buffer) = (random.bool(), vec![0; LONGEST]);
        if by_tag {
            random.shuffle(&mut expected);
        }
        for (tag, bytes) in expected {
            let from = if by_tag { (peer, tag).into() } else { Pattern::ANY.source(peer) };
            let received = match random.u8(..4) {
                0 => world.claim(from).and_then(|message| message.recv(&mut buffer)),
                1 => world.probe(from).and_then(|_| world.recv(from, &mut buffer)),
                _ => world.recv(from, &mut buffer),
            };
            let Some(got) = self.unless_killed(peer, received)? else { break };
            let right = got.tag == tag && buffer[..got.len] == bytes;
            ensure!(right, "message {tag} from rank {peer} is wrong or out of order: {got:?}");
        }
        Ok(())
    }
}

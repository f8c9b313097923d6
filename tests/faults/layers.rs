//! What both layers can do, so that one test serves for each.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use shmfifo::fragment::{Delivery, Outbox};
use shmfifo::message::{Endpoint, Pattern};
use shmfifo::{Config, Result, Segment, fragment};

/// Far longer than anything should take, even on a machine that is overloaded.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// A sender's rank, and its bytes.
pub type Arrival = (usize, Vec<u8>);

pub trait Layer: Sized {
    /// A length that takes the layer's way for large sends.
    const LARGE: usize;

    fn join(segment: &Segment, rank: usize, config: &Config) -> Self;
    fn put(&mut self, dest: usize, bytes: &[u8]) -> Result<()>;
    fn take(&mut self) -> Result<Arrival>;
    fn try_take(&mut self) -> Result<Option<Arrival>>;
    fn descriptor(&mut self) -> Result<BorrowedFd<'_>>;

    /// Sends `len` bytes to every rank, and checks what every rank sends.
    fn all_to_all(segment: &Segment, rank: usize, config: &Config, len: usize);
}

/// Bytes that depend on `seed` and on their place.
pub fn noise(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

pub fn is_readable(descriptor: BorrowedFd<'_>, within: Duration) -> bool {
    let timeout = PollTimeout::try_from(within).unwrap();
    poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], timeout).unwrap() == 1
}

pub struct Fragments(fragment::Endpoint, VecDeque<Arrival>);

fn keep(arrivals: &mut VecDeque<Arrival>) -> impl FnMut(&mut Outbox, Delivery<'_>) {
    |_, delivery| arrivals.push_back((delivery.source, delivery.bytes.to_vec()))
}

impl Layer for Fragments {
    const LARGE: usize = 30_000;

    fn join(segment: &Segment, rank: usize, config: &Config) -> Self {
        Self(fragment::Endpoint::attach(segment, rank, config).unwrap(), VecDeque::new())
    }

    fn put(&mut self, dest: usize, bytes: &[u8]) -> Result<()> {
        self.0.send_blocking(dest, 0, bytes, None, keep(&mut self.1))
    }

    fn take(&mut self) -> Result<Arrival> {
        while self.1.is_empty() {
            self.0.wait(None, keep(&mut self.1))?;
        }
        Ok(self.1.pop_front().unwrap())
    }

    fn try_take(&mut self) -> Result<Option<Arrival>> {
        while self.0.poll(keep(&mut self.1))? > 0 {}
        Ok(self.1.pop_front())
    }

    fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        self.0.watch()
    }

    fn all_to_all(segment: &Segment, rank: usize, config: &Config, len: usize) {
        let (mut this, ranks) = (Self::join(segment, rank, config), segment.ranks());
        (0..ranks).for_each(|dest| this.put(dest, &noise(rank * ranks + dest, len)).unwrap());
        let mut arrivals: Vec<_> = (0..ranks).map(|_| this.take().unwrap()).collect();
        arrivals.sort();
        let expected = (0..ranks).map(|source| (source, noise(source * ranks + rank, len)));
        assert!(arrivals.into_iter().eq(expected));
        this.0.close(None, |_, _| panic!("one delivery too many")).unwrap();
    }
}

impl Layer for Endpoint {
    const LARGE: usize = 200_000;

    fn join(segment: &Segment, rank: usize, config: &Config) -> Self {
        Self::attach(segment, rank, config).unwrap()
    }

    fn put(&mut self, dest: usize, bytes: &[u8]) -> Result<()> {
        self.send((dest, 0), bytes)
    }

    fn take(&mut self) -> Result<Arrival> {
        let message = self.claim(Pattern::ANY)?;
        let mut bytes = vec![0; message.status().len];
        Ok((message.recv(&mut bytes)?.rank, bytes))
    }

    fn try_take(&mut self) -> Result<Option<Arrival>> {
        self.try_probe(Pattern::ANY)?.map(|_| self.take()).transpose()
    }

    fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        self.watch()
    }

    fn all_to_all(segment: &Segment, rank: usize, config: &Config, len: usize) {
        let (world, ranks) = (Self::attach(segment, rank, config).unwrap(), segment.ranks());
        let send = |dest| world.owned().isend((dest, 0), noise(rank * ranks + dest, len)).unwrap();
        let (sends, mut buffer) = ((0..ranks).map(send).collect::<Vec<_>>(), vec![0; len]);
        for source in 0..ranks {
            assert_eq!(world.recv((source, 0), &mut buffer).unwrap().len, len);
            assert!(buffer == noise(source * ranks + rank, len), "rank {source}'s bytes are wrong");
        }
        sends.into_iter().for_each(|mut send| _ = send.wait().unwrap());
        world.close().unwrap();
    }
}

/// Defines a test for each layer from a function that is generic over [`Layer`].
#[macro_export]
macro_rules! on_both_layers {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn fragments() {
                super::$name::<$crate::layers::Fragments>();
            }

            #[test]
            fn messages() {
                super::$name::<shmfifo::message::Endpoint>();
            }
        }
    )+};
}

//! Checked traffic for the fragment layer.
//!
//! A send's tag and bytes follow from its two ranks, its length and its place in their sequence. So
//! a receiver notices any send that is lost, repeated, reordered, cut short or damaged.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;
use std::time::Duration;

use shmfifo::fragment::{Delivery, Endpoint, Outbox, Sent};
use shmfifo::{Config, Error, Result, Segment};

/// The default size of the largest fragment.
pub const LARGEST: usize = (32 << 10) + 64;
/// Lengths on both sides of each boundary: one slot, two, the most, and each class of fragment.
pub const SIZES: [usize; 15] =
    [0, 1, 8, 56, 57, 120, 121, 568, 569, 1088, 1089, 2500, 4160, 4161, LARGEST];

type Buffer = &'static [u8];

/// The tag and bytes of the send numbered `number` from `source` to `dest`.
pub fn content(source: usize, dest: usize, number: u64, len: usize) -> (u8, Buffer) {
    const STARTS: usize = 1 << 16;
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; STARTS + LARGEST];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        noise
    });
    let mut hasher = DefaultHasher::new();
    (source, dest, number, len).hash(&mut hasher);
    let hash = hasher.finish();
    ((hash >> 32) as u8, &NOISE[hash as usize % STARTS..][..len])
}

/// An endpoint that numbers what it sends and checks what it receives.
pub struct Peer {
    pub endpoint: Endpoint<Buffer>,
    /// The sends accepted for each rank.
    pub sent: Vec<u64>,
    /// The deliveries from each rank.
    pub received: Vec<u64>,
}

fn checker(rank: usize, received: &mut [u64]) -> impl FnMut(&mut Outbox<Buffer>, Delivery<'_>) {
    move |_, Delivery { source, tag, bytes, .. }| {
        let (number, len) = (received[source], bytes.len());
        let intact = (tag, bytes) == content(source, rank, number, len);
        assert!(intact, "delivery {number} from rank {source}, of {len} bytes, is wrong");
        received[source] += 1;
    }
}

impl Peer {
    pub fn attach(segment: &Segment, rank: usize, config: &Config) -> Self {
        let endpoint = Endpoint::attach_with_buffers(segment, rank, config).unwrap();
        Self { endpoint, sent: vec![0; segment.ranks()], received: vec![0; segment.ranks()] }
    }

    /// Offers the next send for `dest` to `how`, and counts it if it is accepted.
    pub fn send_by<T>(
        &mut self,
        dest: usize,
        len: usize,
        how: impl FnOnce(&mut Self, u8, Buffer) -> Result<T>,
    ) -> Result<T> {
        let (tag, bytes) = content(self.endpoint.rank(), dest, self.sent[dest], len);
        how(self, tag, bytes).inspect(|_| self.sent[dest] += 1)
    }

    pub fn try_send(&mut self, dest: usize, len: usize) -> Result<()> {
        self.send_by(dest, len, |peer, tag, bytes| peer.endpoint.try_send(dest, tag, bytes))
    }

    pub fn send(&mut self, dest: usize, len: usize) -> Result<Sent> {
        self.send_by(dest, len, |peer, tag, bytes| Ok(peer.endpoint.send(dest, tag, bytes)?))
    }

    pub fn send_within(&mut self, dest: usize, len: usize, time: Option<Duration>) -> Result<()> {
        self.send_by(dest, len, |Self { endpoint, received, .. }, tag, bytes| {
            endpoint.send_blocking(dest, tag, bytes, time, checker(endpoint.rank(), received))
        })
    }

    pub fn send_blocking(&mut self, dest: usize, len: usize) {
        self.send_within(dest, len, None).unwrap();
    }

    /// Queues a send, first waiting if the pending queues are at their bound.
    pub fn queue(&mut self, dest: usize, len: usize) {
        while let Err(error) = self.send(dest, len) {
            assert!(matches!(error, Error::PendingFull { .. }), "{error}");
            self.wait(None).unwrap();
        }
    }

    /// Sends to `dest` until there is no room.
    pub fn fill(&mut self, dest: usize, len: usize) {
        let error = std::iter::repeat_with(|| self.try_send(dest, len)).find_map(Result::err);
        assert!(matches!(error, Some(Error::Full { rank, .. }) if rank == dest), "{error:?}");
    }

    pub fn poll(&mut self) -> Result<usize> {
        self.endpoint.poll(checker(self.endpoint.rank(), &mut self.received))
    }

    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<usize> {
        self.endpoint.wait(timeout, checker(self.endpoint.rank(), &mut self.received))
    }

    pub fn flush(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.endpoint.flush(timeout, checker(self.endpoint.rank(), &mut self.received))
    }

    /// Waits until at least `total` sends have come from `source`.
    pub fn receive(&mut self, source: usize, total: u64) {
        while self.received[source] < total {
            self.wait(None).unwrap();
        }
    }

    pub fn close(mut self) {
        let rank = self.endpoint.rank();
        self.endpoint.close(None, checker(rank, &mut self.received)).unwrap();
    }

    /// Flushes, checks that every fragment is back and nothing is pending, and closes.
    pub fn finish(mut self) {
        self.flush(None).unwrap();
        let usage = self.endpoint.usage();
        assert_eq!((usage.fragments_held, usage.pending), (0, 0), "{usage:?}");
        assert!(usage.most_fragments_held <= usage.fragments, "{usage:?}");
        self.close();
    }
}

/// The lengths of `count` sends that go round [`SIZES`].
pub fn mixed(count: u64) -> impl Iterator<Item = usize> {
    SIZES.into_iter().cycle().take(count as usize)
}

/// Every rank of a new segment, in this process.
pub fn peers<const N: usize>(config: &Config) -> [Peer; N] {
    let segment = Segment::create_unnamed(N, config).unwrap();
    std::array::from_fn(|rank| Peer::attach(&segment, rank, config))
}

/// Polls every peer until none has anything to do.
pub fn settle(peers: &mut [Peer]) {
    while peers.iter_mut().map(|peer| peer.poll().unwrap()).sum::<usize>() > 0 {}
}

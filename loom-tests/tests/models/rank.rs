//! A rank that numbers what it sends, checks what it receives, and runs on a loom thread.

use loom::thread::JoinHandle;
use loom_tests::fragment::{Delivery, Endpoint, Outbox, Sent};
use loom_tests::{
    Config, Descriptor, FENCES_PER_HEAVY_FENCE, Process, Result, Segment, WaitPolicy,
};

/// A length that takes one slot.
pub const SMALL: usize = 8;
/// A length that takes two slots.
pub const TWO_SLOTS: usize = 100;
/// A length that takes a fragment, or else two pieces at a limit of 1.
pub const LARGE: usize = 600;

pub struct Rank {
    pub endpoint: Endpoint,
    pub received: Vec<u8>,
    sent: Vec<u8>,
    process: Process,
}

/// The ranks of a new segment, all with light fences.
pub fn ranks<const N: usize>(limit: usize) -> [Rank; N] {
    ranks_with(limit, [true; N])
}

pub fn ranks_with<const N: usize>(limit: usize, light_fences: [bool; N]) -> [Rank; N] {
    let segment = Segment::new(N, limit);
    std::array::from_fn(|rank| Rank::attach(&segment, rank, Process::new(light_fences[rank])))
}

/// Zero where it overlays a later slot's header, which imitates a lane's second lap.
fn payload(source: usize, number: u8, len: usize) -> Vec<u8> {
    let byte = |at: usize| (at + 7 * usize::from(number) + 50 * source) as u8;
    (0..len).map(|at| if at % 64 < 56 { byte(at) } else { 0 }).collect()
}

fn checker(received: &mut [u8]) -> impl FnMut(&mut Outbox, Delivery<'_>) {
    |_, Delivery { source, tag, bytes, .. }| {
        assert_eq!(tag, received[source], "out of order");
        assert!([SMALL, TWO_SLOTS, LARGE].contains(&bytes.len()), "a length that none sends");
        assert_eq!(bytes, payload(source, tag, bytes.len()));
        received[source] += 1;
    }
}

impl Rank {
    pub fn attach(segment: &Segment, rank: usize, process: Process) -> Self {
        Self::try_attach(segment, rank, process).unwrap()
    }

    pub fn try_attach(segment: &Segment, rank: usize, process: Process) -> Result<Self> {
        let config = Config::new().wait(WaitPolicy::Sleep).pending_limit(4);
        let endpoint = process.run(|| Endpoint::attach(segment, rank, &config))?;
        let zeros = vec![0; segment.ranks()];
        Ok(Self { endpoint, received: zeros.clone(), sent: zeros, process })
    }

    /// Runs `script` on a new thread, and keeps the endpoint open until the thread is joined.
    ///
    /// Closing wakes every rank, which would hide a lost wake-up.
    pub fn spawn(self, script: impl FnOnce(&mut Self) + 'static) -> JoinHandle<Self> {
        self.spawn_owned(|mut rank| {
            script(&mut rank);
            rank
        })
    }

    /// Runs `script` on a new thread, where it may close the endpoint.
    pub fn spawn_owned<T: 'static>(
        self,
        script: impl FnOnce(Self) -> T + 'static,
    ) -> JoinHandle<T> {
        loom::thread::spawn(move || self.process.clone().run(|| script(self)))
    }

    fn send_by<T>(
        &mut self,
        dest: usize,
        len: usize,
        how: impl FnOnce(&mut Self, u8, Vec<u8>) -> Result<T>,
    ) -> Result<T> {
        let number = self.sent[dest];
        how(self, number, payload(self.endpoint.rank(), number, len))
            .inspect(|_| self.sent[dest] += 1)
    }

    pub fn try_send(&mut self, dest: usize, len: usize) -> Result<()> {
        self.send_by(dest, len, |rank, tag, bytes| rank.endpoint.try_send(dest, tag, &bytes))
    }

    pub fn send(&mut self, dest: usize, len: usize) -> Result<Sent> {
        self.send_by(dest, len, |rank, tag, bytes| Ok(rank.endpoint.send(dest, tag, bytes)?))
    }

    pub fn send_blocking(&mut self, dest: usize, len: usize) -> Result<()> {
        self.send_by(dest, len, |rank, tag, bytes| {
            rank.endpoint.send_blocking(dest, tag, &bytes, None, checker(&mut rank.received))
        })
    }

    /// Sends as the message layer does, and says whether that was in a reply buffer.
    pub fn send_in_room(&mut self, dest: usize, len: usize) -> bool {
        let send = |rank: &mut Self, tag, bytes: Vec<u8>| {
            loom_tests::send_in_room(&mut rank.endpoint, dest, tag, &bytes)
        };
        self.send_by(dest, len, send).unwrap()
    }

    pub fn recall_reply_buffers(&mut self) {
        loom_tests::recall_reply_buffers(&mut self.endpoint);
    }

    pub fn poll(&mut self) {
        self.endpoint.poll(checker(&mut self.received)).unwrap();
    }

    pub fn wait(&mut self) {
        self.endpoint.wait(None, checker(&mut self.received)).unwrap();
    }

    pub fn watch(&mut self) -> Descriptor {
        Descriptor::of(self.endpoint.watch().unwrap())
    }

    /// A watch that receives in the middle, as the message layer's does.
    pub fn watch_and_poll(&mut self) -> Descriptor {
        let look =
            |endpoint: &mut Endpoint| endpoint.poll(checker(&mut self.received)).unwrap() > 0;
        loom_tests::watch_around(&mut self.endpoint, look).unwrap()
    }

    pub fn watch_for_tasks(&mut self) {
        let look =
            |endpoint: &mut Endpoint| endpoint.poll(checker(&mut self.received)).unwrap() > 0;
        loom_tests::watch_for_tasks_around(&mut self.endpoint, look).unwrap();
    }

    pub fn flush(&mut self) -> Result<()> {
        self.endpoint.flush(None, checker(&mut self.received))
    }

    /// Waits until `total` sends have come from `source`.
    pub fn receive(&mut self, source: usize, total: usize) {
        while usize::from(self.received[source]) < total {
            self.wait();
        }
    }

    /// Receives enough from `peer` to go `BUSY`, if it can. Call before any thread starts.
    pub fn get_busy(&mut self, peer: &mut Self) {
        for _ in 0..FENCES_PER_HEAVY_FENCE {
            peer.try_send(self.endpoint.rank(), SMALL).unwrap();
            self.poll();
        }
    }
}

/// Joins ranks 0 to `N - 1`, and checks that each has had all that the others sent it.
pub fn finish<const N: usize>(threads: [JoinHandle<Rank>; N]) {
    let mut ranks = threads.map(|thread| thread.join().unwrap());
    for source in 0..N {
        for dest in 0..N {
            assert_eq!(ranks[dest].received[source], ranks[source].sent[dest]);
        }
        assert_eq!(ranks[source].endpoint.usage().pending, 0);
    }
}

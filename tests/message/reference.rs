//! A plain, unbounded matcher for one receiver.

use fastrand::Rng;
use shmfifo::message::{Address, Pattern, Status};
use shmfifo::{Config, WaitPolicy};

use crate::support::{ENVELOPE, strict};

/// The length of most messages, by which budgets are measured.
const USUAL: usize = 100;

/// Budgets of zero, one and two messages and the default, at the default limit and at 1.
pub fn configs() -> impl Iterator<Item = Config> {
    let budgets = [0, 1, 2].map(|messages| strict().budget(messages * (USUAL + ENVELOPE)));
    let all = budgets.into_iter().chain([strict().budget(16 << 10), strict()]);
    // Sleeping at once gives the most chances to lose a wake-up or to prove a false deadlock.
    all.flat_map(|config| [config.clone(), config.free_list_limit(1).wait(WaitPolicy::Sleep)])
}

pub fn random_len(random: &mut Rng) -> usize {
    match random.u8(..20) {
        0 => random.usize(30_000..70_000),
        1..3 => random.usize(..10_000),
        3..5 => 0,
        5..9 => random.usize(..USUAL),
        _ => USUAL,
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    /// Also the seed of its payload.
    pub id: usize,
    pub source: usize,
    pub dest: usize,
    pub context: u32,
    pub tag: u32,
    pub len: usize,
}

impl Envelope {
    pub fn address(&self) -> Address {
        Address::new(self.dest, self.tag).context(self.context)
    }

    pub fn is_described_by(&self, status: Status) -> bool {
        (self.source, self.tag, self.len) == (status.rank, status.tag, status.len)
    }

    /// A filter that matches this, with or without each wildcard.
    pub fn random_filter(&self, random: &mut Rng) -> Filter {
        let (source, tag) = (random.bool().then_some(self.source), random.u8(..3) > 0);
        Filter { source, tag: tag.then_some(self.tag), context: self.context }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Filter {
    source: Option<usize>,
    tag: Option<u32>,
    pub context: u32,
}

impl Filter {
    pub fn pattern(self) -> Pattern {
        let any = Pattern::ANY.context(self.context);
        let from = self.source.map_or(any, |source| any.source(source));
        self.tag.map_or(from, |tag| from.tag(tag))
    }

    pub fn matches(self, message: &Envelope) -> bool {
        self.context == message.context
            && self.source.is_none_or(|source| source == message.source)
            && self.tag.is_none_or(|tag| tag == message.tag)
    }
}

/// The messages for one rank that no receive has had, in the order sent.
pub struct Unmatched(pub Vec<Envelope>);

impl Unmatched {
    /// The source is the library's choice. These are its matches, oldest first.
    pub fn candidates(&self, filter: Filter, source: usize) -> impl Iterator<Item = Envelope> {
        self.0.iter().copied().filter(move |m| m.source == source && filter.matches(m))
    }

    pub fn remove(&mut self, message: Envelope) {
        self.0.retain(|other| other.id != message.id);
    }
}

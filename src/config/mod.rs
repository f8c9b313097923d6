//! Settings: their defaults, their ranges and the builder.

mod env;
mod memory;
mod parse;
mod show;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) use env::{CALL_VARIABLE, DESCRIPTOR_VARIABLE, RANK_VARIABLE};
pub(crate) use memory::cgroup_memory;
pub use parse::parse_size;

use crate::error::{Error, Named, Result};

/// How many ranks a segment can have.
pub(crate) const RANKS: RangeInclusive<usize> = 1..=1024;

/// The highest eager limit.
pub(crate) const MOST_EAGER: usize = 1 << 30;

/// What a rank does while it has nothing to do.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub enum WaitPolicy {
    /// Spin briefly, back off, then sleep. The spin shrinks when others want the CPU.
    #[default]
    Adaptive,
    /// Never give up the CPU. Only for ranks that each have a CPU of their own.
    Spin,
    /// Sleep at once.
    Sleep,
}

/// What a receiver does when only more memory than its budget would let the job go on.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub enum BudgetPolicy {
    /// Lend memory to break a wait cycle that is proved or suspected, up to the ceiling.
    #[default]
    Grow,
    /// Also lend with no cycle, at a limited pace, to a sender whose messages are not being received:
    /// at once if it works between its sends, and about one budget a second if it floods.
    GrowOnStall,
    /// Never lend: report the cycle.
    Error,
}

/// Settings for a segment and its endpoints.
///
/// Each has a builder method and a `SHMFIFO_*` variable of the same name. Values are checked when
/// they are used, by [`Segment::create`](crate::Segment::create) or an `attach`.
///
/// ```
/// let config = shmfifo::Config::from_env()?.free_list_limit(256);
/// # Ok::<(), shmfifo::Error>(())
/// ```
#[derive(Clone, Debug, Eq, PartialEq)]
#[must_use]
pub struct Config {
    pub(crate) dir: PathBuf,
    pub(crate) free_list_limit: Option<usize>,
    pub(crate) fragment_size: usize,
    pub(crate) pool_size: Option<usize>,
    pub(crate) keep: bool,
    pub(crate) pending_limit: usize,
    pub(crate) wait: WaitPolicy,
    pub(crate) attach_timeout: Duration,
    pub(crate) eager_limit: usize,
    pub(crate) budget: usize,
    pub(crate) budget_policy: BudgetPolicy,
    pub(crate) paced_limit: usize,
    pub(crate) loan_ceiling: usize,
    pub(crate) stall_timeout: Duration,
    pub(crate) hang_timeout: Duration,
    pub(crate) kernel_copy: bool,
    pub(crate) leak_warning: bool,
    pub(crate) other_transports: bool,
}

/// A numeric setting's name in errors, and the values that it takes.
pub(crate) struct Bounds {
    name: &'static str,
    pub(crate) range: RangeInclusive<usize>,
}

impl Bounds {
    pub(crate) const FREE_LIST_LIMIT: Self =
        Self { name: "SHMFIFO_FREE_LIST_LIMIT", range: 1..=32768 };
    pub(crate) const FRAGMENT_SIZE: Self =
        Self { name: "SHMFIFO_FRAGMENT_SIZE", range: 1024..=1 << 20 };
    const POOL_SIZE: Self = Self { name: "SHMFIFO_POOL_SIZE", range: 1024..=1 << 30 };
    const PENDING_LIMIT: Self = Self { name: "SHMFIFO_PENDING_LIMIT", range: 1..=1 << 24 };
    const EAGER_LIMIT: Self = Self { name: "SHMFIFO_EAGER_LIMIT", range: 0..=MOST_EAGER };
    const PACED_LIMIT: Self = Self { name: "SHMFIFO_PACED_LIMIT", ..Self::EAGER_LIMIT };
    const BUDGET: Self = Self { name: "SHMFIFO_BUDGET", range: 0..=usize::MAX / 4 + 1 };
    const LOAN_CEILING: Self = Self { name: "SHMFIFO_LOAN_CEILING", ..Self::BUDGET };

    pub(crate) fn check(&self, value: usize) -> Result<usize> {
        if self.range.contains(&value) { Ok(value) } else { Err(self.refuse(value, "")) }
    }

    fn refuse(&self, value: impl std::fmt::Display, hint: &str) -> Error {
        let (min, max) = (self.range.start(), self.range.end());
        Error::setting(self.name, value, format!("{min} to {max}{hint}"))
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            dir: PathBuf::from("/dev/shm"),
            free_list_limit: None,
            fragment_size: (32 << 10) + 64,
            pool_size: None,
            keep: false,
            pending_limit: 4096,
            wait: WaitPolicy::Adaptive,
            attach_timeout: Duration::from_secs(60),
            eager_limit: 64 << 10,
            budget: 8 << 20,
            budget_policy: BudgetPolicy::Grow,
            paced_limit: MOST_EAGER,
            loan_ceiling: 1 << 30,
            stall_timeout: Duration::from_secs(10),
            hang_timeout: Duration::from_secs(600),
            kernel_copy: true,
            leak_warning: true,
            other_transports: false,
        }
    }
}

impl Config {
    /// The defaults, ignoring the environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where segments live. The default is `/dev/shm`.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), ..self }
    }

    /// The slots in each lane, and the most fragments in each pool: 1 to 32,768.
    ///
    /// The default is 1,024 up to 16 ranks, and halves as the ranks double, down to 64.
    /// It shrinks further if the file would not fit.
    /// The segment's creator decides.
    pub fn free_list_limit(self, limit: usize) -> Self {
        Self { free_list_limit: Some(limit), ..self }
    }

    /// The bytes in the largest fragment: 1 KiB to 1 MiB.
    ///
    /// The default is 32 KiB plus 64 bytes for a header. The segment's creator decides.
    pub fn fragment_size(self, bytes: usize) -> Self {
        Self { fragment_size: bytes, ..self }
    }

    /// The most bytes in each rank's pool: one largest fragment to 1 GiB.
    ///
    /// The default is 2.5 MiB for up to 32 ranks and 768 KiB to 1 MiB for more, or less if the file
    /// would not fit. The segment's creator decides.
    pub fn pool_size(self, bytes: usize) -> Self {
        Self { pool_size: Some(bytes), ..self }
    }

    /// Whether the file stays after the job, for a post-mortem. The segment's creator decides.
    pub fn keep(self, keep: bool) -> Self {
        Self { keep, ..self }
    }

    /// The most sends that may be pending, over all destinations. The default is 4,096.
    ///
    /// A destination with nothing pending may always queue one more, so that a stopped rank
    /// cannot shut out a healthy one.
    pub fn pending_limit(self, sends: usize) -> Self {
        Self { pending_limit: sends, ..self }
    }

    /// How this rank waits. The default is [`WaitPolicy::Adaptive`].
    pub fn wait(self, wait: WaitPolicy) -> Self {
        Self { wait, ..self }
    }

    /// How long to wait for a segment to appear, or for its other ranks. The default is 60 s.
    pub fn attach_timeout(self, timeout: Duration) -> Self {
        Self { attach_timeout: timeout, ..self }
    }

    /// The longest message that this rank sends without waiting for its receive: 0 to 1 GiB.
    ///
    /// The default is 64 KiB. A message that could never fit its share of the receiver's budget,
    /// which is at least a quarter, waits whatever this is.
    pub fn eager_limit(self, bytes: usize) -> Self {
        Self { eager_limit: bytes, ..self }
    }

    /// The most that this rank keeps for messages that it has not asked for yet, from all senders.
    ///
    /// Each is charged its payload, if that came with it, and 256 bytes. The default is 8 MiB.
    pub fn budget(self, bytes: usize) -> Self {
        Self { budget: bytes, ..self }
    }

    /// Whether this rank may lend beyond its budget. The default is [`BudgetPolicy::Grow`].
    pub fn budget_policy(self, policy: BudgetPolicy) -> Self {
        Self { budget_policy: policy, ..self }
    }

    /// The longest message for which [`BudgetPolicy::GrowOnStall`] lends on a guess: 0 to 1 GiB, which is
    /// the default. A longer one gets a loan only in a cycle, and from a rank that polls only after the
    /// [stall timeout](Self::stall_timeout).
    pub fn paced_limit(self, bytes: usize) -> Self {
        Self { paced_limit: bytes, ..self }
    }

    /// The most that this rank lends beyond its budget. The default is 1 GiB.
    ///
    /// As text, `auto` means all that the job may use: its cgroup's limit, or else the machine's memory.
    pub fn loan_ceiling(self, bytes: usize) -> Self {
        Self { loan_ceiling: bytes, ..self }
    }

    /// How long this rank's sends may be parked before it warns, unless it lends at
    /// [a pace](BudgetPolicy::GrowOnStall). It is also how long blocked ranks may seem to wait for each
    /// other before a warning of a deadlock. The default is 10 s.
    pub fn stall_timeout(self, timeout: Duration) -> Self {
        Self { stall_timeout: timeout, ..self }
    }

    /// How long ranks may seem to wait for each other before a warning of no progress, if some poll or
    /// have a thread that is in no wait. The default is 10 minutes.
    pub fn hang_timeout(self, timeout: Duration) -> Self {
        Self { hang_timeout: timeout, ..self }
    }

    /// Whether large messages to and from this rank may be copied by the kernel, where that is
    /// allowed and faster. The default is `true`.
    pub fn kernel_copy(self, allowed: bool) -> Self {
        Self { kernel_copy: allowed, ..self }
    }

    /// Whether closing a message endpoint warns of messages that were never received, and of
    /// requests that were never finished. The default is `true`.
    pub fn leak_warning(self, warns: bool) -> Self {
        Self { leak_warning: warns, ..self }
    }

    /// Whether this rank also waits for processes outside the segment, as over a network. If it then
    /// polls with no request, it is most likely waiting for those, so it makes its first loan only
    /// after the [stall timeout](Self::stall_timeout). The default is `false`.
    pub fn other_transports(self, has_others: bool) -> Self {
        Self { other_transports: has_others, ..self }
    }

    pub(crate) fn unusable_dir(&self, cause: impl Into<std::io::Error>) -> Error {
        let dir = self.dir.display();
        Error::os(format!("look at {dir} ({} chooses the directory)", Named("dir")), cause)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.free_list_limit.map(|limit| Bounds::FREE_LIST_LIMIT.check(limit)).transpose()?;
        Bounds::FRAGMENT_SIZE.check(self.fragment_size)?;
        let pool = Bounds {
            range: self.fragment_size..=*Bounds::POOL_SIZE.range.end(),
            ..Bounds::POOL_SIZE
        };
        self.pool_size.map(|size| pool.check(size)).transpose()?;
        Bounds::PENDING_LIMIT.check(self.pending_limit)?;
        Bounds::EAGER_LIMIT.check(self.eager_limit)?;
        Bounds::PACED_LIMIT.check(self.paced_limit)?;
        Bounds::BUDGET.check(self.budget)?;
        Bounds::LOAN_CEILING.check(self.loan_ceiling)?;
        Ok(())
    }
}

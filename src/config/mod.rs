//! Settings: their defaults, their ranges and the builder.

mod env;
mod parse;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

pub use parse::parse_size;

use crate::error::{Error, Result};

/// What a rank does while it has nothing to do.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub enum Wait {
    /// Spin briefly, back off, then sleep. The spin shrinks when others want the CPU.
    #[default]
    Adaptive,
    /// Never give up the CPU. Only for ranks that each have a CPU of their own.
    Spin,
    /// Sleep at once.
    Sleep,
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
    pub(crate) pool_size: usize,
    pub(crate) pending_limit: usize,
    pub(crate) wait: Wait,
    pub(crate) attach_timeout: Duration,
}

/// A numeric setting's name in errors, and the values that it takes.
pub(crate) struct Bounds {
    name: &'static str,
    pub(crate) range: RangeInclusive<usize>,
}

impl Bounds {
    pub(crate) const RANKS: Self = Self { name: "the number of ranks", range: 1..=1024 };
    pub(crate) const FREE_LIST_LIMIT: Self =
        Self { name: "SHMFIFO_FREE_LIST_LIMIT", range: 1..=32768 };
    pub(crate) const FRAGMENT_SIZE: Self =
        Self { name: "SHMFIFO_FRAGMENT_SIZE", range: 1024..=1 << 20 };
    const POOL_SIZE: Self = Self { name: "SHMFIFO_POOL_SIZE", range: 1024..=1 << 30 };
    const PENDING_LIMIT: Self = Self { name: "SHMFIFO_PENDING_LIMIT", range: 1..=1 << 24 };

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
            pool_size: 2560 << 10,
            pending_limit: 4096,
            wait: Wait::Adaptive,
            attach_timeout: Duration::from_secs(60),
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
    /// The default is 2.5 MiB. The segment's creator decides.
    pub fn pool_size(self, bytes: usize) -> Self {
        Self { pool_size: bytes, ..self }
    }

    /// The most sends that may be pending, over all destinations. The default is 4,096.
    ///
    /// A destination with nothing pending may always queue one more, so that a stopped rank
    /// cannot shut out a healthy one.
    pub fn pending_limit(self, sends: usize) -> Self {
        Self { pending_limit: sends, ..self }
    }

    /// How this rank waits. The default is [`Wait::Adaptive`].
    pub fn wait(self, wait: Wait) -> Self {
        Self { wait, ..self }
    }

    /// How long to wait for a segment to appear, or for its other ranks. The default is 60 s.
    pub fn attach_timeout(self, timeout: Duration) -> Self {
        Self { attach_timeout: timeout, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.free_list_limit.map(|limit| Bounds::FREE_LIST_LIMIT.check(limit)).transpose()?;
        Bounds::FRAGMENT_SIZE.check(self.fragment_size)?;
        let pool = Bounds {
            range: self.fragment_size..=*Bounds::POOL_SIZE.range.end(),
            ..Bounds::POOL_SIZE
        };
        pool.check(self.pool_size)?;
        Bounds::PENDING_LIMIT.check(self.pending_limit)?;
        Ok(())
    }
}

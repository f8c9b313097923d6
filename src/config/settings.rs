//! Every setting: its builder method, its variable, its default and the values that it takes.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::form::{Ceiling, Directory, Form, SWITCH, Time};
use crate::error::{Error, Named, Result};

/// How many ranks a segment can have.
pub(crate) const RANKS: RangeInclusive<usize> = 1..=1024;
pub(crate) const FREE_LIST_LIMITS: RangeInclusive<usize> = 1..=32768;
pub(crate) const FRAGMENT_SIZES: RangeInclusive<usize> = 1024..=1 << 20;
/// The highest eager limit.
pub(crate) const MOST_EAGER: usize = 1 << 30;
const MOST_POOL: usize = 1 << 30;
const MOST_BUDGET: usize = usize::MAX / 4 + 1;

/// What a rank does while it has nothing to do.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub enum WaitPolicy {
    /// Spin briefly, back off, then sleep. The spin shrinks when others want the CPU. If
    /// nobody does, a wait for messages sleeps only after 3 ms.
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

/// What follows a report that a job has made no progress.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub enum OnHang {
    /// The ranks go on waiting.
    #[default]
    Warn,
    /// The process that reports exits with status 1, which ends the job.
    Abort,
    /// There is no watchdog, and so no report.
    Ignore,
}

const HANGS: [(&str, OnHang); 3] =
    [("warn", OnHang::Warn), ("abort", OnHang::Abort), ("ignore", OnHang::Ignore)];
const WAITS: [(&str, WaitPolicy); 3] =
    [("adaptive", WaitPolicy::Adaptive), ("spin", WaitPolicy::Spin), ("sleep", WaitPolicy::Sleep)];
const POLICIES: [(&str, BudgetPolicy); 3] = [
    ("grow", BudgetPolicy::Grow),
    ("grow-on-stall", BudgetPolicy::GrowOnStall),
    ("error", BudgetPolicy::Error),
];

/// One setting, for code that finds it by name or goes through them all.
pub(super) struct Setting {
    pub(super) variable: &'static str,
    pub(super) show: fn(&Config) -> String,
    pub(super) set: fn(Config, &str) -> Result<Config>,
    check: fn(&Config) -> Result<()>,
}

/// Makes `Config`, its defaults, its builder methods and `SETTINGS` from one list. An entry has the
/// builder method, and then the variable, the field's type, its default and its [`Form`].
macro_rules! settings {
    ($(
        $(#[$doc:meta])* fn $name:ident($value:ident: $given:ty);
        $variable:literal: $type:ty = $default:expr, $form:expr;
    )*) => {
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
            $(pub(crate) $name: $type,)*
        }

        impl Default for Config {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Config {$(
            $(#[$doc])*
            pub fn $name(self, $value: $given) -> Self {
                Self { $name: $value.into(), ..self }
            }
        )*}

        pub(super) const SETTINGS: &[Setting] = &[$(Setting {
            variable: $variable,
            show: |config| $form.show(&config.$name),
            set: |config, text| {
                let refuse = |allowed| Error::setting($variable, text, allowed);
                Ok(Config { $name: $form.read(text).map_err(refuse)?, ..config })
            },
            check: |config| $form.check($variable, &config.$name),
        },)*];
    };
}

impl Config {
    /// The defaults, ignoring the environment.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn unusable_dir(&self, action: &str, cause: impl Into<std::io::Error>) -> Error {
        let dir = self.dir.display();
        Error::os(format!("{action} {dir} ({} chooses the directory)", Named("dir")), cause)
    }

    pub(crate) fn check(&self) -> Result<()> {
        // A pool must hold a fragment, so its range starts at a size that must be sound itself.
        FRAGMENT_SIZES.check("SHMFIFO_FRAGMENT_SIZE", &self.fragment_size)?;
        (self.fragment_size..=MOST_POOL).check("SHMFIFO_POOL_SIZE", &self.pool_size)?;
        SETTINGS.iter().try_for_each(|setting| (setting.check)(self))
    }
}

settings! {
    /// Where segments live. The default is `/dev/shm`.
    fn dir(dir: impl Into<PathBuf>);
    "SHMFIFO_DIR": PathBuf = PathBuf::from("/dev/shm"), Directory;

    /// The slots in each lane, and the most fragments in each pool: 1 to 32,768.
    ///
    /// The default is 1,024 up to 16 ranks, and halves as the ranks double, down to 64.
    /// It shrinks further if the file would not fit.
    /// The segment's creator decides.
    fn free_list_limit(limit: usize);
    "SHMFIFO_FREE_LIST_LIMIT": Option<usize> = None, FREE_LIST_LIMITS;

    /// The bytes in the largest fragment: 1 KiB to 1 MiB.
    ///
    /// The default is 32 KiB plus 64 bytes for a header. The segment's creator decides.
    fn fragment_size(bytes: usize);
    "SHMFIFO_FRAGMENT_SIZE": usize = (32 << 10) + 64, FRAGMENT_SIZES;

    /// The most bytes in each rank's pool, of which up to 256 KiB are for collectives: one largest fragment to 1 GiB.
    ///
    /// The default is 2.75 MiB for up to 32 ranks and 768 KiB to 1 MiB for more, or less if the file
    /// would not fit. The segment's creator decides.
    fn pool_size(bytes: usize);
    "SHMFIFO_POOL_SIZE": Option<usize> = None, 1024..=MOST_POOL;

    /// Whether the file stays after the job, for a post-mortem. The segment's creator decides.
    fn keep(keep: bool);
    "SHMFIFO_KEEP": bool = false, SWITCH;

    /// The most sends that may be pending, over all destinations. The default is 4,096.
    ///
    /// A destination with nothing pending may always queue one more, so that a stopped rank
    /// cannot shut out a healthy one.
    fn pending_limit(sends: usize);
    "SHMFIFO_PENDING_LIMIT": usize = 4096, 1..=1 << 24;

    /// How this rank waits. The default is [`WaitPolicy::Adaptive`].
    fn wait(wait: WaitPolicy);
    "SHMFIFO_WAIT": WaitPolicy = WaitPolicy::Adaptive, WAITS;

    /// How long to wait for a segment to appear, or for its other ranks. The default is 60 s.
    fn attach_timeout(timeout: Duration);
    "SHMFIFO_ATTACH_TIMEOUT": Duration = Duration::from_secs(60), Time;

    /// The longest message that this rank sends without waiting for its receive: 0 to 1 GiB.
    ///
    /// The default is 64 KiB. A message that could never fit its share of the receiver's budget,
    /// which is at least a quarter, waits whatever this is.
    fn eager_limit(bytes: usize);
    "SHMFIFO_EAGER_LIMIT": usize = 64 << 10, 0..=MOST_EAGER;

    /// The most that this rank keeps for messages that it has not asked for yet, from all senders.
    ///
    /// Each is charged its payload, if that came with it, and 256 bytes. The default is 8 MiB.
    fn budget(bytes: usize);
    "SHMFIFO_BUDGET": usize = 8 << 20, 0..=MOST_BUDGET;

    /// Whether this rank may lend beyond its budget. The default is [`BudgetPolicy::Grow`].
    fn budget_policy(policy: BudgetPolicy);
    "SHMFIFO_BUDGET_POLICY": BudgetPolicy = BudgetPolicy::Grow, POLICIES;

    /// The longest message for which [`BudgetPolicy::GrowOnStall`] lends on a guess: 0 to 1 GiB, which is
    /// the default. A longer one gets a loan only in a cycle, and from a rank that polls only after the
    /// [stall timeout](Self::stall_timeout).
    fn paced_limit(bytes: usize);
    "SHMFIFO_PACED_LIMIT": usize = MOST_EAGER, 0..=MOST_EAGER;

    /// The most that this rank lends beyond its budget. The default is 1 GiB.
    ///
    /// As text, `auto` means all that the job may use: its cgroup's limit, or else the machine's memory.
    fn loan_ceiling(bytes: usize);
    "SHMFIFO_LOAN_CEILING": usize = 1 << 30, Ceiling(0..=MOST_BUDGET);

    /// How long this rank's sends may be parked before it warns, unless it lends at
    /// [a pace](BudgetPolicy::GrowOnStall). It is also how long blocked ranks may seem to wait for each
    /// other before a warning of a deadlock. The default is 10 s.
    fn stall_timeout(timeout: Duration);
    "SHMFIFO_STALL_TIMEOUT": Duration = Duration::from_secs(10), Time;

    /// How long a rank may wait, while no message moves anywhere in the job, before a report of where
    /// every rank is. The default is 10 minutes.
    fn hang_timeout(timeout: Duration);
    "SHMFIFO_HANG_TIMEOUT": Duration = Duration::from_secs(600), Time;

    /// What follows that report. The default is [`OnHang::Warn`].
    fn on_hang(action: OnHang);
    "SHMFIFO_ON_HANG": OnHang = OnHang::Warn, HANGS;

    /// Whether large messages to and from this rank may be copied by the kernel, where that is
    /// allowed and faster. The default is `true`.
    fn kernel_copy(allowed: bool);
    "SHMFIFO_KERNEL_COPY": bool = true, SWITCH;

    /// Whether closing a message endpoint warns of messages that were never received, and of
    /// requests that were never finished. The default is `true`.
    fn leak_warning(warns: bool);
    "SHMFIFO_LEAK_WARNING": bool = true, SWITCH;

    /// Whether this rank also waits for processes outside the segment, as over a network. If it then
    /// polls with no request, it is most likely waiting for those, so it makes its first loan only
    /// after the [stall timeout](Self::stall_timeout). It also starts no watchdog, which could not see
    /// the whole job. The default is `false`.
    fn other_transports(has_others: bool);
    "SHMFIFO_OTHER_TRANSPORTS": bool = false, SWITCH;
}

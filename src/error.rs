//! The crate's one error type, and its warnings.

use std::fmt;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::deadlock::Deadlock;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. Each message names the cause and, where there is one, the cure.
///
/// `Debug` shows that message too, so it is what a `main` that returns the error prints.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// A setting has a name or a value that cannot be used.
    #[error("{name} cannot be `{value}`: it takes {allowed}")]
    #[non_exhaustive]
    Setting { name: &'static str, value: String, allowed: String },

    /// A call was given an argument that it cannot use.
    #[error("{why}")]
    #[non_exhaustive]
    Argument { why: String },

    /// A rank is outside the segment.
    #[error("there is no rank {rank}: this segment has ranks 0 to {}", ranks - 1)]
    #[non_exhaustive]
    NoSuchRank { rank: usize, ranks: usize },

    /// A rank can be attached once in a segment's life, and not at all once it has been
    /// [written off](crate::Segment::write_off), in which case `pid` is zero.
    #[error("rank {rank} {}", why_taken(*pid, *is_written_off))]
    #[non_exhaustive]
    RankTaken { rank: usize, pid: u32, is_written_off: bool },

    /// The bytes do not fit a fragment, or a reservation.
    #[error("{len} bytes do not fit: the length must be 0 to {max}")]
    #[non_exhaustive]
    TooLong { len: usize, max: usize },

    /// Back-pressure, not a failure: there is no room now, and nothing was sent.
    #[error("no room to send to rank {rank} now: use a send that waits or queues")]
    #[non_exhaustive]
    Full { rank: usize },

    /// The pending queues are at their bound, and nothing was sent.
    #[error(
        "cannot queue a send to rank {rank}, as {limit} are pending: \
         poll or flush first, or raise {}",
        Named("pending_limit")
    )]
    #[non_exhaustive]
    PendingFull { rank: usize, limit: usize },

    /// The time allowed ran out.
    #[error("timed out after {after:?} waiting for {what}")]
    #[non_exhaustive]
    Timeout { what: String, after: Duration },

    /// The operation needs a rank that has closed its endpoint.
    #[error("rank {rank} has closed its endpoint: it will not send or receive any more")]
    #[non_exhaustive]
    PeerClosed { rank: usize },

    /// The operation needs a rank whose process ended without closing.
    #[error("rank {rank} (process {pid}) died without closing its endpoint")]
    #[non_exhaustive]
    PeerDied { rank: usize, pid: u32 },

    /// The operation needs a rank whose process ended before it attached.
    #[error("rank {rank} ended without attaching: see what it printed")]
    #[non_exhaustive]
    NeverAttached { rank: usize },

    /// An endpoint belongs to the process that attached it.
    #[error(
        "this endpoint was inherited across a fork: only the process that attached it can use it"
    )]
    Forked,

    /// A message was longer than the buffer, which holds its start.
    #[error(
        "the message from rank {rank} with tag {tag} has {len} bytes but the buffer has room for \
         {room}: probe for its length first"
    )]
    #[non_exhaustive]
    Truncated { rank: usize, tag: u32, len: u64, room: usize },

    /// The request was cancelled in time: nothing was sent or received.
    #[error("the request was cancelled")]
    Cancelled,

    /// Ranks are proved to wait for each other for ever.
    #[error("{0}")]
    Deadlock(Deadlock),

    /// The file is not a segment that this library can use.
    #[error("cannot use {} as a segment: {why}", path.display())]
    #[non_exhaustive]
    BadSegment { path: PathBuf, why: String },

    /// The bytes are not a snapshot that this library can load.
    #[error("cannot load the snapshot: {why}")]
    #[non_exhaustive]
    BadSnapshot { why: String },

    /// The file system cannot hold the segment.
    #[error(
        "the segment needs {needed} bytes but {} has {free} free: lower {} or {}, or set {} to a \
         larger file system",
        dir.display(), Named("pool_size"), Named("free_list_limit"), Named("dir")
    )]
    #[non_exhaustive]
    NoSpace { dir: PathBuf, needed: u64, free: u64 },

    /// Shared memory holds something that no rank could have written.
    #[error("the queue shared with rank {rank} holds {what}: some process wrote over the segment")]
    #[non_exhaustive]
    Corrupt { rank: usize, what: &'static str },

    /// Private memory could not be allocated. Nothing was lost, and the call can be repeated.
    #[error("out of memory for {what}: free some, or complete requests, and try again")]
    #[non_exhaustive]
    OutOfMemory { what: &'static str },

    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Os { action: String, cause: io::Error },

    /// The endpoint's progress callback ended a wait early.
    #[error(
        "the progress callback ended the wait: wait again, or have it give `Done` only when due"
    )]
    Interrupted,

    /// A message was not a whole number of [typed](crate::message::Typed) items.
    #[error(
        "the message from rank {rank} with tag {tag} has {len} bytes, which is not a whole number of \
         `{item}` at {size} bytes each: send and receive the same type"
    )]
    #[non_exhaustive]
    PartialItem { rank: usize, tag: u32, len: usize, item: &'static str, size: usize },

    /// The members of a group disagree about a collective. It has ended, and its results may be wrong. If it
    /// `is_cut`, some are missing.
    #[error(
        "this rank and rank {rank} disagree on the {what} of a collective: all members must make the \
         same collective calls, in the same order"
    )]
    #[non_exhaustive]
    Mismatch { rank: usize, what: &'static str, is_cut: bool },

    /// The process of a [launched](crate::launch) rank failed, and no other rank had left before it.
    #[error("rank {rank} {}{}", how_ended(*status), if *has_attached { "" } else { " before it attached" })]
    #[non_exhaustive]
    RankFailed { rank: usize, status: ExitStatus, has_attached: bool },
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    pub(crate) fn os(action: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self::Os { action: action.into(), cause: cause.into() }
    }

    pub(crate) fn setting(
        name: &'static str,
        value: impl fmt::Display,
        allowed: impl Into<String>,
    ) -> Self {
        Self::Setting { name, value: value.to_string(), allowed: allowed.into() }
    }
}

fn why_taken(pid: u32, is_written_off: bool) -> String {
    if is_written_off {
        "was written off when the process launched for it ended: \
         keep that process running until the rank has attached"
            .into()
    } else {
        format!("was already attached by process {pid}: give each process its own rank")
    }
}

fn how_ended(status: ExitStatus) -> String {
    match status.signal().map(|number| (number, Signal::try_from(number))) {
        Some((_, Ok(signal))) => format!("was killed by {signal}"),
        Some((number, _)) => format!("was killed by signal {number}"),
        None => format!("exited with status {}", status.code().unwrap_or_default()),
    }
}

static SETTINGS_PREFIX: OnceLock<String> = OnceLock::new();

/// Has all advice name a setting as `prefix` and its name in lower case, not as a `SHMFIFO_*` variable.
///
/// It is for a runtime whose users give the settings as parameters of its own. It holds for the whole
/// process, and only the first call counts.
pub fn name_settings(prefix: &str) {
    SETTINGS_PREFIX.get_or_init(|| prefix.into());
}

/// A setting's name, which displays as the user would type it.
#[derive(Clone, Copy)]
pub(crate) struct Named(pub(crate) &'static str);

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(prefix) = SETTINGS_PREFIX.get() {
            return write!(f, "{prefix}{}", self.0);
        }
        f.write_str("SHMFIFO_")?;
        self.0.chars().try_for_each(|letter| write!(f, "{}", letter.to_ascii_uppercase()))
    }
}

#[cold]
pub(crate) fn warn(text: fmt::Arguments<'_>) {
    complain(format_args!("warning: {text}"));
}

/// Prints to standard error, in one write so that ranks do not interleave.
#[cold]
pub(crate) fn complain(text: fmt::Arguments<'_>) {
    // It is static, because warnings matter most when memory is short, and a stack may be small.
    static LINE: Mutex<[u8; 16 << 10]> = Mutex::new([0; _]);
    let mut room = LINE.lock().unwrap_or_else(PoisonError::into_inner);
    let mut line = io::Cursor::new(&mut room[..]);
    let _ = writeln!(line, "shmfifo: {text}");
    let _ = io::stderr().write_all(&line.get_ref()[..line.position() as usize]);
}

//! Codes, their messages, and the boundary that no panic crosses.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use shmfifo::Error;

use self::shmfifo_code::*;

/// What a call returns. Failures are negative.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(clippy::enum_variant_names, reason = "C has one namespace")]
pub enum shmfifo_code {
    /// It is done.
    ShmfifoOk = 0,
    /// Not now: there is no room, no such message, or the request is still under way.
    ShmfifoAgain = 1,
    /// An argument cannot be used, such as a null pointer, an empty request or a reserved tag.
    ShmfifoErrorArgument = -1,
    /// A setting has a name or a value that cannot be used.
    ShmfifoErrorSetting = -2,
    /// A rank is outside the segment.
    ShmfifoErrorNoSuchRank = -3,
    /// The rank was already attached.
    ShmfifoErrorRankTaken = -4,
    /// The bytes do not fit a fragment.
    ShmfifoErrorTooLong = -5,
    /// The pending queues are at their bound.
    ShmfifoErrorPendingFull = -6,
    /// The time allowed ran out.
    ShmfifoErrorTimeout = -7,
    /// The other rank has closed its endpoint.
    ShmfifoErrorPeerClosed = -8,
    /// The other rank died, or ended without attaching.
    ShmfifoErrorPeerDied = -9,
    /// The message was longer than the buffer, which holds its start.
    ShmfifoErrorTruncated = -10,
    /// The request was cancelled in time.
    ShmfifoErrorCancelled = -11,
    /// Ranks are proved to wait for each other for ever.
    ShmfifoErrorDeadlock = -12,
    /// The file is not a segment that this library can use.
    ShmfifoErrorBadSegment = -13,
    /// The file system cannot hold the segment.
    ShmfifoErrorNoSpace = -14,
    /// Some process wrote over the segment.
    ShmfifoErrorCorrupt = -15,
    /// Private memory could not be allocated.
    ShmfifoErrorOutOfMemory = -16,
    /// A system call failed.
    ShmfifoErrorOs = -17,
    /// A callback made a call that it may not.
    ShmfifoErrorInCallback = -18,
    /// The endpoint was inherited across a fork.
    ShmfifoErrorForked = -19,
    /// The library has a bug.
    ShmfifoErrorInternal = -20,
    /// The members of a group disagree about a collective, which has ended all the same.
    ShmfifoErrorMismatch = -21,
}

/// A failure whose cause has been recorded for this thread.
pub(crate) struct Failure(shmfifo_code);

pub(crate) type Outcome<T = shmfifo_code> = Result<T, Failure>;

thread_local! {
    static LAST: RefCell<CString> = RefCell::default();
}

impl Failure {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(code: shmfifo_code, text: &str) -> Self {
        let text = CString::new(text.replace('\0', "\\0")).unwrap_or_default();
        // A thread that is ending has nowhere to keep it.
        let _ = LAST.try_with(|last| last.replace(text));
        Self(code)
    }

    #[cold]
    fn of_panic(panic: Box<dyn Any + Send>) -> Self {
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        let text = owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Self::new(ShmfifoErrorInternal, &format!("a bug in shmfifo: {text}"))
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        let code = match error {
            // Back-pressure is common, and needs no message.
            Error::Full { .. } | Error::Interrupted => return Self(ShmfifoAgain),
            Error::Setting { .. } => ShmfifoErrorSetting,
            Error::Argument { .. } => ShmfifoErrorArgument,
            Error::NoSuchRank { .. } => ShmfifoErrorNoSuchRank,
            Error::RankTaken { .. } => ShmfifoErrorRankTaken,
            Error::TooLong { .. } => ShmfifoErrorTooLong,
            Error::PendingFull { .. } => ShmfifoErrorPendingFull,
            Error::Timeout { .. } => ShmfifoErrorTimeout,
            Error::PeerClosed { .. } => ShmfifoErrorPeerClosed,
            Error::PeerDied { .. } | Error::NeverAttached { .. } => ShmfifoErrorPeerDied,
            Error::Truncated { .. } | Error::Mismatch { is_cut: true, .. } => ShmfifoErrorTruncated,
            Error::Mismatch { .. } => ShmfifoErrorMismatch,
            Error::Cancelled => ShmfifoErrorCancelled,
            Error::Deadlock(_) => ShmfifoErrorDeadlock,
            Error::BadSegment { .. } => ShmfifoErrorBadSegment,
            Error::NoSpace { .. } => ShmfifoErrorNoSpace,
            Error::Corrupt { .. } => ShmfifoErrorCorrupt,
            Error::OutOfMemory { .. } => ShmfifoErrorOutOfMemory,
            Error::Os { .. } => ShmfifoErrorOs,
            Error::Forked => ShmfifoErrorForked,
            _ => ShmfifoErrorInternal,
        };
        Self::new(code, &error.to_string())
    }
}

/// Runs the body of a C function.
#[inline(always)]
pub(crate) fn boundary(body: impl FnOnce() -> Outcome) -> shmfifo_code {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(code) | Err(Failure(code))) => code,
        Err(panic) => Failure::of_panic(panic).0,
    }
}

/// The cause and cure of this thread's latest failure. It is valid until the thread's next one.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_last_error() -> *const c_char {
    LAST.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// A few fixed words for any code.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_strerror(code: c_int) -> *const c_char {
    let words = [
        (ShmfifoOk, c"success"),
        (ShmfifoAgain, c"not now"),
        (ShmfifoErrorArgument, c"bad argument"),
        (ShmfifoErrorSetting, c"bad setting"),
        (ShmfifoErrorNoSuchRank, c"no such rank"),
        (ShmfifoErrorRankTaken, c"rank already attached"),
        (ShmfifoErrorTooLong, c"too long for a fragment"),
        (ShmfifoErrorPendingFull, c"pending queues full"),
        (ShmfifoErrorTimeout, c"timed out"),
        (ShmfifoErrorPeerClosed, c"peer closed"),
        (ShmfifoErrorPeerDied, c"peer died"),
        (ShmfifoErrorTruncated, c"message truncated"),
        (ShmfifoErrorCancelled, c"request cancelled"),
        (ShmfifoErrorDeadlock, c"deadlock"),
        (ShmfifoErrorBadSegment, c"not a usable segment"),
        (ShmfifoErrorNoSpace, c"no space for the segment"),
        (ShmfifoErrorCorrupt, c"segment corrupt"),
        (ShmfifoErrorOutOfMemory, c"out of memory"),
        (ShmfifoErrorOs, c"system call failed"),
        (ShmfifoErrorInCallback, c"not allowed in a callback"),
        (ShmfifoErrorForked, c"inherited across a fork"),
        (ShmfifoErrorInternal, c"internal error"),
        (ShmfifoErrorMismatch, c"members disagree"),
    ];
    let known = words.iter().find(|(known, _)| *known as c_int == code);
    known.map_or(c"unknown code", |(_, text)| text).as_ptr()
}

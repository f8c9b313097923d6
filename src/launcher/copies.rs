//! A job whose ranks are copies of the calling program.

use std::backtrace::Backtrace;
use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio};

use super::children::{Host, Parent};
use super::supervise::supervise;
use crate::config::{CALL_VARIABLE, Config, RANK_VARIABLE};
use crate::error::{Error, Result, complain};
use crate::segment::Segment;

/// The function through which Rust's test harness calls every test, as a backtrace prints it.
const HARNESS_FRAME: &str = ": test::__rust_begin_short_backtrace";

thread_local! {
    /// How many calls of `launch` this thread has made, which tells a copy the one that it is for.
    static CALLS: Cell<u64> = const { Cell::new(0) };
}

/// Runs `body` in `ranks` new processes, where it can [join](crate::message::Endpoint::join) their job.
///
/// It does what `shmfifo run` does, so `cargo run` and `cargo test` need no installed launcher. It
/// returns when all ranks have ended, with [`Error::RankFailed`] if one failed. A rank whose `body`
/// gives an error prints it and fails, and so does one that never joins.
///
/// Each rank is a fresh run of this program, with the same arguments, or of the calling test alone. So
/// call it from the main thread or from a test's own: any other gets [`Error::Argument`], and so does a
/// test whose program is stripped of its symbols. What comes before the call is done again in each rank,
/// where earlier calls of `launch` do nothing. A rank ends with its `body`. A test's ranks print to
/// standard error.
///
/// If `shmfifo run` started this program, it is a rank already, of as many as that was told. Then
/// `body` runs here.
///
/// ```
/// use shmfifo::message::Endpoint;
///
/// shmfifo::launch(3, || {
///     let world = Endpoint::join()?;
///     println!("this is rank {} of {}", world.rank(), world.ranks());
///     world.close()
/// })?;
/// # Ok::<(), shmfifo::Error>(())
/// ```
pub fn launch<E: From<Error> + Display>(
    ranks: usize,
    body: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    let call = CALLS.replace(CALLS.get() + 1);
    let Ok(rank) = std::env::var(RANK_VARIABLE) else { return Ok(start_copies(ranks, call)?) };
    match std::env::var(CALL_VARIABLE).ok().and_then(|number| number.parse::<u64>().ok()) {
        None => body(),
        Some(own) if call < own => Ok(()),
        Some(own) if call == own => be_rank(&rank, body),
        Some(_) => Err(refusal("a rank cannot launch a job: launch each from the parent").into()),
    }
}

fn refusal(why: &str) -> Error {
    Error::Argument { why: why.into() }
}

fn is_main_thread() -> bool {
    std::thread::current().name() == Some("main")
}

/// The name of the test that this thread runs, or `None` for the main thread.
///
/// The test harness names a thread after its test, but any thread can have such a name. Only the
/// harness's own function on the stack shows that the program would take the name as an argument.
fn test_name() -> Result<Option<String>> {
    if is_main_thread() {
        return Ok(None);
    }
    let is_test = || Backtrace::force_capture().to_string().contains(HARNESS_FRAME);
    match std::thread::current().name() {
        Some(test) if is_test() => Ok(Some(test.into())),
        _ => Err(refusal(
            "this thread cannot launch a job: do so from the main one or a test's. \
             A test's program must not be stripped of its symbols",
        )),
    }
}

/// A segment with no name, so that nothing can be left behind, unless it is to be kept.
pub fn create_segment(ranks: usize, config: &Config) -> Result<Segment> {
    let segment = Segment::create_unnamed(ranks, config)?;
    if let Some(path) = segment.path() {
        complain(format_args!("keeping the segment as {}", path.display()));
    }
    Ok(segment)
}

fn start_copies(ranks: usize, call: u64) -> Result<()> {
    let program = std::env::current_exe().map_err(|cause| Error::os("find this program", cause))?;
    let (test, parent) = (test_name()?, Parent::current());
    let segment = create_segment(ranks, &Config::from_env()?)?;
    let start = |rank| {
        let mut command = Command::new(&program);
        match &test {
            None => command.args(std::env::args_os().skip(1)),
            // What the harness prints is dropped.
            Some(test) => command
                .args([test, "--exact", "--include-ignored", "--nocapture"])
                .stdout(Stdio::null()),
        };
        if rank > 0 {
            command.stdin(Stdio::null());
        }
        // SAFETY: between fork and exec it makes only system calls.
        unsafe { command.pre_exec(move || parent.adopt_caller()) };
        let spawn = |command: &mut Command| command.env(CALL_VARIABLE, call.to_string()).spawn();
        let child = segment.launch(rank, &mut command, spawn)?;
        child
            .map(|child| child.id())
            .map_err(|cause| Error::os(format!("start rank {rank}"), cause))
    };
    supervise(&segment, Host::Program, start, |_| {})?.map_or(Ok(()), Err)
}

/// Runs `body`, and ends this process with a status that says how that went.
pub fn be_rank<E: Display>(rank: impl Display, body: impl FnOnce() -> Result<(), E>) -> ! {
    // The parent has refused all other threads but a test's.
    if !is_main_thread() {
        // If this fails, the rank still runs, with its output dropped.
        let _ = io::stdout().flush().and_then(|()| Ok(nix::unistd::dup2_stdout(io::stderr())?));
    }
    std::process::exit(match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => {
            complain(format_args!("rank {rank}: {error:#}"));
            1
        }
        Err(_) => 101,
    })
}

//! A program written for the release, which uses the crate in each way that its docs show, and
//! checks what it gets.
//!
//! It stands for users' programs, so a change to the library must not need a change here.
//! `SHMFIFO_DIR` must name an empty directory.

mod fragment;
mod inspect;
mod launch;
mod message;
mod segment;
mod types;
mod waiting;

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use shmfifo::{Config, Result};

const PATIENCE: Duration = Duration::from_secs(60);

/// Asserts that a result is an error of this shape.
#[macro_export]
macro_rules! assert_fails {
    ($result:expr, $shape:pat $(if $guard:expr)?) => {{
        let error = $result.map(drop).expect_err("the call should fail");
        assert!(matches!(&error, $shape $(if $guard)?), "{error:?}");
    }};
}

fn main() -> Result<()> {
    std::thread::spawn(|| {
        std::thread::sleep(PATIENCE);
        eprintln!("still running after {PATIENCE:?}");
        std::process::abort();
    });
    match std::env::args().nth(1).as_deref() {
        None => in_one_process(),
        Some("launch") => launch::jobs(),
        Some(how) => message::join(how),
    }
}

fn in_one_process() -> Result<()> {
    let config = Config::from_env()?.free_list_limit(4).fragment_size(1024).pool_size(4096);
    segment::settings()?;
    segment::files(&config)?;
    segment::launching(&config)?;
    fragment::sends(&config)?;
    fragment::congestion(&config)?;
    message::blocking(&config)?;
    message::requests(&config)?;
    message::items(&config)?;
    message::sources_and_sinks(&config)?;
    message::reports(&config)?;
    waiting::deadlines(&config)?;
    waiting::futures(&config)?;
    waiting::completions(&config)?;
    waiting::callbacks(&config)?;
    inspect::plans(&config)?;
    inspect::snapshots(&config)
}

fn assert_is_open(descriptor: BorrowedFd<'_>) {
    assert!(descriptor.try_clone_to_owned().is_ok(), "{} is closed", descriptor.as_raw_fd());
}

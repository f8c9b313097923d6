//! A program written for release 0.1.0, which uses every public item and checks what it gets.
//!
//! It stands for users' programs, so a change to the library must not need a change here.
//! `SHMFIFO_DIR` must name an empty directory.

mod fragment;
mod inspect;
mod message;
mod segment;
mod types;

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
    if let Some(how) = std::env::args().nth(1) {
        return message::join(&how);
    }
    let config = Config::from_env()?.free_list_limit(4).fragment_size(1024).pool_size(4096);
    segment::settings()?;
    segment::files(&config)?;
    segment::launching(&config)?;
    fragment::sends(&config)?;
    fragment::congestion(&config)?;
    message::blocking(&config)?;
    message::requests(&config)?;
    message::deadlock(&config)?;
    inspect::plans(&config)?;
    inspect::snapshots(&config)
}

fn assert_is_open(descriptor: BorrowedFd<'_>) {
    assert!(descriptor.try_clone_to_owned().is_ok(), "{} is closed", descriptor.as_raw_fd());
}

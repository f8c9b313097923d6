//! The guarantees of `docs/failures.md`, with real processes.
//!
//! With the variable `FULL_SIZE` set, the counts are large and the suite takes minutes.

#[path = "../common/mod.rs"]
mod common;

#[cfg(feature = "cli")]
mod command;
mod containers;
mod deaths;
mod descriptor;
mod forks;
mod garbage;
mod layers;
mod leftovers;
mod process;
mod races;

use std::io::Write;

/// `usual`, or `full` if `FULL_SIZE` is set.
fn size<T>(usual: T, full: T) -> T {
    if std::env::var_os("FULL_SIZE").is_some() { full } else { usual }
}

/// Repeats what ranks wrote to standard error, where the test runner does not hide it.
fn relay(stderr: &[String]) {
    std::io::stderr().write_all(stderr.concat().as_bytes()).unwrap();
}

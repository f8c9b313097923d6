//! Messages between processes on one machine, through a mapped file.
//!
//! Each layer uses only those above it in this list:
//!
//! - [`Segment`]: the file. One process creates it for a fixed number of *ranks*; others open it.
//! - [`fragment`]: ordered, exactly-once delivery of bounded fragments between ranks, with bounded
//!   memory and no congestion deadlock.
//! - [`message`]: tagged messages of any size with MPI's semantics, within a memory budget, and the
//!   [collectives](message::Among) of any group of ranks.
//! - [`inspect`]: snapshots of a job's queues and memory, with a diagnosis.
//!
//! [`Config`] holds the settings of every layer, and [`Error`] their failures. [`launch`] starts the
//! ranks of a job. Most programs need only that and [`message`], whose page has an example.
//!
//! # Features
//!
//! - `cli`, the default, builds the `shmfifo` command. A library user turns it off.
//! - `json`, which `cli` implies, saves and loads snapshots, and gives their types serde's traits.
//!   Only `Snapshot::from_json` checks what it loads.
//! - `symbols`, which `cli` implies, gives reports and snapshots the function, file and line of calls
//!   that ranks make through the C library. Without it they show addresses. Rust's calls need no help.

#[cfg(not(target_os = "linux"))]
compile_error!("shmfifo needs Linux");

mod address;
mod buffer;
mod collective;
mod config;
mod copy;
mod deadlock;
mod error;
pub mod fragment;
mod group;
pub mod inspect;
#[doc(hidden)]
pub mod launcher;
mod memcheck;
pub mod message;
#[cfg(test)]
mod pool_tests;
mod report;
mod segment;
mod units;
mod unwind;
mod wait;
#[doc(hidden)]
pub mod watchdog;

pub use config::{BudgetPolicy, Config, OnHang, WaitPolicy, parse_size};
pub use error::{Error, Result, name_settings};
#[doc(inline)]
pub use launcher::launch;
pub use segment::Segment;

// Callers rely on these, which a private field could take away unnoticed.
const _: () = {
    const fn moves<T: Send>() {}
    const fn is_shared<T: Send + Sync>() {}
    moves::<fragment::Endpoint>();
    moves::<message::Endpoint>();
    moves::<message::Request<'_, message::ManyThreads>>();
    moves::<message::Request<'_, message::ManyThreads, f64>>();
    moves::<message::Message<'_, message::ManyThreads>>();
    is_shared::<message::SharedEndpoint>();
    is_shared::<(Config, Error, Segment, inspect::Job, inspect::Snapshot)>();
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct RustPrograms;

//! The C library of shmfifo. `include/shmfifo.h` is generated from these files.
//!
//! Each function checks its arguments, calls the crate, and turns errors and panics into codes.

#![allow(non_camel_case_types, reason = "types have the names that C sees")]
#![allow(
    clippy::missing_safety_doc,
    reason = "all functions share one contract for pointers, at the top of the header"
)]

mod arguments;
mod collective;
mod completion;
mod error;
mod fragment;
mod group;
mod inspect;
mod labels;
mod message;
mod network;
mod packing;
mod probe;
mod request;
mod segment;
mod submission;
mod waiting;
mod watchdog;

/// The library's release, such as "0.2.0". The text lasts for as long as the library is loaded.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

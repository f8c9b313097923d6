//! The message layer, as its users see it.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod parked;
mod programs;
mod reference;
mod scheduled;
mod support;

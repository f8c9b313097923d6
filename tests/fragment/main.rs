//! The fragment layer, as its users see it.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod calls;
mod congestion;
mod departures;
mod lanes;
mod waiting;

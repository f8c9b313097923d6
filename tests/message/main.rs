//! The message layer, as its users see it.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod absence;
mod allocator;
mod cancelling;
mod claims;
mod collectives;
mod completions;
mod deadlines;
mod deadlocks;
mod departures;
mod fairness;
mod futures;
mod members;
mod memory;
mod order;
mod pacing;
mod packing;
mod parked;
mod polling;
mod programs;
mod reentry;
mod reference;
mod reports;
mod requests;
mod scheduled;
mod sizes;
mod starvation;
mod support;
mod suspicion;
mod sweeps;
mod threads;
mod typed;
mod unwinding;
mod watchdog;

//! As much of a wait as proves deadlocks, and hands a rank from thread to thread.

#[path = "../../../src/wait/board.rs"]
mod board;
#[path = "../../../src/wait/idle_check.rs"]
mod idle_check;
#[path = "../../../src/wait/lock.rs"]
mod lock;
#[path = "../../../src/wait/proof.rs"]
mod proof;
pub mod proofs;
pub mod threads;
#[path = "../../../src/wait/turns.rs"]
mod turns;

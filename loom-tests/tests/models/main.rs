//! Each model runs a few ranks through every interleaving, and every stale read, that loom finds.
//!
//! A model fails on a wrong delivery, a data race or a deadlock.

mod cells;
mod descriptor;
mod lanes;
mod pending;
mod presence;
mod proofs;
mod rank;
mod reply_buffers;
mod tasks;
mod turns;
mod waking;

/// Explores `model`, with at most this many preemptions in any one execution.
fn explore(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    // `LOOM_MAX_PREEMPTIONS` overrides the bound, for a deeper search.
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    builder.check(model);
}

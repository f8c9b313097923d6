//! Who may use an endpoint.

use std::cell::Cell;
use std::marker::PhantomData;

use crate::wait::Sharing;

/// Whether an endpoint is for [`OneThread`] or [`ManyThreads`].
pub trait Threading: Sharing {}

/// An endpoint that one thread uses at a time. It takes no locks, and its waits can prove deadlocks.
///
/// Such an endpoint cannot be shared:
///
/// ```compile_fail,E0277
/// fn share(world: &shmfifo::message::Endpoint) {
///     std::thread::scope(|threads| _ = threads.spawn(|| world.rank()));
/// }
/// ```
#[derive(Debug)]
pub struct OneThread(PhantomData<Cell<()>>);

/// An endpoint that threads share. Each call takes a lock, but none holds it while it sleeps.
///
/// Another thread might always act, so its waits prove no deadlock. They get loans, and warn of a
/// deadlock that is suspected.
#[derive(Debug)]
pub struct ManyThreads(());

impl Sharing for OneThread {
    const MAY_SHARE: bool = false;
}

impl Sharing for ManyThreads {
    const MAY_SHARE: bool = true;
}

impl Threading for OneThread {}
impl Threading for ManyThreads {}

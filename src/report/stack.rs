//! Room for diagnosis on a thread whose stack is small.

/// Runs `act` on a stack of its own if little is left of this thread's. Without `symbols`, it never switches.
pub(crate) fn with_stack<R>(act: impl FnOnce() -> R) -> R {
    #[cfg(feature = "symbols")]
    let act = || stacker::maybe_grow(32 << 10, 256 << 10, act);
    act()
}

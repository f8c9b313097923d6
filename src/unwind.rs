//! A guard against panics at moments when no cleanup could be safe.

/// Unwinding while an operation is under way would free a buffer that the engine, or a peer, may still
/// write. Unwinding from the embedder's callbacks would leave the engine half changed.
pub(crate) struct AbortOnUnwind;

impl AbortOnUnwind {
    #[inline(always)]
    pub(crate) fn during<R>(act: impl FnOnce() -> R) -> R {
        let guard = Self;
        let result = act();
        std::mem::forget(guard);
        result
    }
}

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        std::process::abort();
    }
}

//! What a handler is given.

/// One send, as its receiver sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Delivery<'a> {
    /// The rank that sent it.
    pub source: usize,
    /// The sender's tag.
    pub tag: u8,
    /// The bytes, valid until the handler returns.
    pub bytes: &'a [u8],
}

impl Delivery<'_> {
    /// Copies the bytes to `buffer` with the library's own routine, which has none of `memcpy`'s
    /// slow alignments.
    ///
    /// # Panics
    /// If the lengths differ.
    #[inline(always)]
    pub fn copy_to(&self, buffer: &mut [u8]) {
        crate::copy::copy(buffer, self.bytes);
    }
}

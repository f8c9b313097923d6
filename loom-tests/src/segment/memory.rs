//! The storage interface over loom.
//!
//! Memory is a map of *parts*: atomic words, and cells of bytes between them. A loan works on a
//! copy, and holds loom's access to each cell that it touches for as long as it lasts. A word that
//! it overlays gets a plain access at both ends of the loan. So loom reports as a race any loan
//! that the protocol does not order against every other use of the same bytes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, Range};
use std::rc::Rc;
use std::sync::atomic::AtomicU64 as Counter;

use loom::cell::{ConstPtr, MutPtr, UnsafeCell};

pub(crate) use super::atomic::{AtomicU32, AtomicU64, fence};

pub(crate) type Word<T> = Rc<T>;
pub(crate) type Bytes<'a> = Loan<'a, ConstPtr<()>>;
pub(crate) type BytesMut<'a> = Loan<'a, MutPtr<()>>;

pub(super) enum Part {
    Word32(Word<AtomicU32>),
    Word64(Word<AtomicU64>),
    Bytes(UnsafeCell<()>, RefCell<Vec<u8>>),
}

impl Part {
    pub(super) fn word32() -> Self {
        Self::Word32(Word::default())
    }

    pub(super) fn word64() -> Self {
        Self::Word64(Word::default())
    }

    pub(super) fn zero64() -> Self {
        let mut word = AtomicU64::default();
        word.stays_zero = true;
        Self::Word64(Word::new(word))
    }

    pub(super) fn bytes(len: usize) -> Self {
        Self::Bytes(UnsafeCell::new(()), RefCell::new(vec![0; len]))
    }

    fn with_bytes(&self, access: impl FnOnce(&mut [u8])) {
        match self {
            Self::Word32(_) => panic!("a loan overlays a 32-bit word"),
            Self::Word64(word) => word.plain(|value| {
                let mut bytes = value.to_ne_bytes();
                access(&mut bytes);
                *value = u64::from_ne_bytes(bytes);
            }),
            Self::Bytes(_, bytes) => access(&mut bytes.borrow_mut()),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Region {
    parts: Rc<BTreeMap<usize, Part>>,
    range: Range<usize>,
}

impl Region {
    pub(super) fn new(parts: Vec<(usize, Part)>) -> Self {
        Self { parts: Rc::new(parts.into_iter().collect()), range: 0..usize::MAX }
    }

    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        Self { parts: Rc::clone(&self.parts), range: self.absolute(range.start, range.len()) }
    }

    fn absolute(&self, offset: usize, len: usize) -> Range<usize> {
        assert!(offset + len <= self.range.len());
        self.range.start + offset..self.range.start + offset + len
    }

    pub(crate) fn word32(&self, offset: usize) -> Word<AtomicU32> {
        Word::clone(self.u32_at(offset))
    }

    pub(crate) fn word64(&self, offset: usize) -> Word<AtomicU64> {
        Word::clone(self.u64_at(offset))
    }

    pub(crate) fn counters<const N: usize>(&self, _: usize) -> Word<[Counter; N]> {
        Rc::new([const { Counter::new(0) }; N])
    }

    pub(crate) fn u32_at(&self, offset: usize) -> &Word<AtomicU32> {
        match self.parts.get(&self.absolute(offset, 4).start) {
            Some(Part::Word32(word)) => word,
            _ => panic!("`segment::parts` lists no 32-bit word at {offset} in {:?}", self.range),
        }
    }

    pub(crate) fn u64_at(&self, offset: usize) -> &Word<AtomicU64> {
        match self.parts.get(&self.absolute(offset, 8).start) {
            Some(Part::Word64(word)) => word,
            _ => panic!("`segment::parts` lists no 64-bit word at {offset} in {:?}", self.range),
        }
    }

    /// # Safety
    /// Always safe here: the offset is checked.
    pub(crate) unsafe fn u64_unchecked(&self, offset: usize) -> &AtomicU64 {
        self.u64_at(offset)
    }

    /// # Safety
    /// Always safe here: loom checks what the real function's caller must promise.
    pub(crate) unsafe fn bytes(&self, offset: usize, len: usize) -> Bytes<'_> {
        self.lend(offset, len, UnsafeCell::get)
    }

    /// # Safety
    /// As for `bytes`.
    pub(crate) unsafe fn bytes_mut(&mut self, offset: usize, len: usize) -> BytesMut<'_> {
        self.lend(offset, len, UnsafeCell::get_mut)
    }

    fn lend<A>(&self, offset: usize, len: usize, access: fn(&UnsafeCell<()>) -> A) -> Loan<'_, A> {
        let range = self.absolute(offset, len);
        let (mut copy, mut accesses) = (Vec::with_capacity(len), Vec::new());
        if std::thread::panicking() {
            // The model has failed, and an endpoint that is being dropped retries its sends.
            return Loan { parts: &self.parts, range, copy: vec![0; len], _accesses: accesses };
        }
        for (&at, part) in self.parts.range(range.clone()) {
            assert_eq!(at, range.start + copy.len(), "a loan covers adjacent parts");
            if let Part::Bytes(cell, _) = part {
                accesses.push(access(cell));
            }
            part.with_bytes(|bytes| copy.extend(&bytes[..bytes.len().min(range.end - at)]));
        }
        assert_eq!(copy.len(), len, "a loan lies within the parts");
        Loan { parts: &self.parts, range, copy, _accesses: accesses }
    }

    pub(crate) fn prefetch(&self, _offset: usize) {}

    pub(crate) fn prefetch_for_write(&self, _offset: usize) {}
}

/// Shared bytes on loan, with an access of kind `A` to each of their cells.
pub(crate) struct Loan<'a, A> {
    parts: &'a BTreeMap<usize, Part>,
    range: Range<usize>,
    copy: Vec<u8>,
    _accesses: Vec<A>,
}

impl<A> Deref for Loan<'_, A> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.copy
    }
}

impl DerefMut for BytesMut<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.copy
    }
}

impl<A> Drop for Loan<'_, A> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        for (&at, part) in self.parts.range(self.range.clone()) {
            let rest = &self.copy[at - self.range.start..];
            part.with_bytes(|bytes| {
                let len = bytes.len().min(rest.len());
                bytes[..len].copy_from_slice(&rest[..len]);
            });
        }
    }
}

//! The words by which a caller in C sees, with no call and no lock, that a poll would find nothing.
//!
//! A poll that has found nothing *arms* the idle check: it lists the shared words that any arrival would
//! change, with their values. The next turn at the engine disarms it. `shmfifo_is_quiet`, in the C
//! header, is the reader, and the header repeats this layout.
//!
//! Only a thread that has the lock writes the fields, except that readers count `polls_left` down. None
//! needs ordering: a reader on another thread may see them stale or torn, and is then at worst told
//! "nothing" until `polls_left` runs out.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

/// The doorbell, and the next header of each hot lane.
const MOST_WORDS: usize = 9;

/// What the addresses are until the first arming, so that a reader can always follow them.
static NO_WORD: AtomicU64 = AtomicU64::new(0);

/// It is for the C library, and may change in any release.
#[repr(C)]
pub struct IdleCheck {
    values: [AtomicU64; MOST_WORDS],
    /// A bit for each rank that a probe may name without telling the engine, and a last word that is
    /// not zero if it may take any source.
    probed: [AtomicU64; 17],
    /// Each is in the mapping, which lasts as long as the endpoint.
    addresses: [AtomicPtr<u64>; MOST_WORDS],
    /// How many words are listed, or zero while it is disarmed.
    words: AtomicU32,
    /// How many polls may pass before the engine must look at the clock.
    polls_left: AtomicU32,
    /// What the clock then said, in milliseconds, for an embedder's own timed work.
    millis: AtomicU32,
}

impl IdleCheck {
    pub(super) fn new() -> Self {
        Self {
            values: Default::default(),
            probed: Default::default(),
            addresses: std::array::from_fn(|_| AtomicPtr::new(NO_WORD.as_ptr())),
            words: AtomicU32::new(0),
            polls_left: AtomicU32::new(0),
            millis: AtomicU32::new(0),
        }
    }

    #[inline(always)]
    pub(super) fn disarm(&self) {
        self.words.store(0, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn polls_left(&self) -> u32 {
        self.polls_left.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn set_clock(&self, polls_left: u32, millis: u64) {
        self.polls_left.store(polls_left, Relaxed);
        self.millis.store(millis as u32, Relaxed);
    }

    /// Lists each word with the value that means "nothing". It stays disarmed if one is `None`.
    #[inline(always)]
    pub(crate) fn arm<'a>(&self, words: impl Iterator<Item = Option<(&'a AtomicU64, u64)>>) {
        let mut count = 0;
        for word in words {
            let Some((word, value)) = word else { return };
            self.addresses[count].store(word.as_ptr(), Relaxed);
            self.values[count].store(value, Relaxed);
            count += 1;
        }
        self.words.store(count as u32, Relaxed);
    }

    /// Says which sources need no note when a probe of them finds nothing.
    #[inline(always)]
    pub(crate) fn allow_probes(&self, ranks: impl Iterator<Item = u64>, any_source: bool) {
        let [named @ .., any] = &self.probed;
        named.iter().zip(ranks).for_each(|(word, bits)| word.store(bits, Relaxed));
        any.store(any_source.into(), Relaxed);
    }
}

//! How a sender copies long sends for one destination.
//!
//! Between CPUs that share a cache, the bytes should stay in it. Between those that share none, they may
//! come sooner through memory. The sender learns the *distance* from the time that reading the
//! destination's cursor takes, and that decides the usual way.
//!
//! What a way costs the receiver cannot be seen here, but it slows the program's rhythm. So a sample for the
//! [`Tuner`] is the time from one send to a later one, with all that the program does between. A
//! program whose time is mostly its own shows no difference, and keeps the usual way.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::lane::Writer;
use super::tuner::{Rules, Tuner};
use crate::copy::{has_fast_strings, is_slow_to_take_back};

/// A line that comes sooner than this was in our own cache, and one that takes longer was interrupted.
const CROSSING: Range<Duration> = Duration::from_nanos(10)..Duration::from_micros(1);
/// A line that takes longer than this to come from another CPU would come as soon from memory.
const SLOW_READ: Duration = Duration::from_nanos(90);
/// The distance is measured each time that this many bytes have moved.
const BYTES_PER_READ: usize = 128 << 10;

/// Shorter sends are not timed. From `LEAST_NON_TEMPORAL` they go the usual way in a stream, and
/// otherwise they stay in the caches.
pub(super) const LEAST_LONG: usize = 8 << 10;
const LEAST_NON_TEMPORAL: usize = 2 << 10;
/// The shortest send that its receiver may be asked to read.
const LEAST_READ: usize = 16 << 10;
/// From here, a send fits no cache.
const LEAST_HUGE: usize = 8 << 20;
const CLASSES: usize = 5;

/// A sample ends between two streams, when it has this many sends or bytes. Within a stream the sender
/// may be running ahead of its receiver, so a sample needs more bytes than a pool has.
const SAMPLE: (u32, usize) = (16, 1 << 20);
const SAMPLE_IN_STREAM: usize = 8 << 20;

/// The sends of one class of sizes since a moment.
#[derive(Clone, Copy)]
struct Sample {
    start: Instant,
    sends: u32,
    bytes: usize,
    is_far: bool,
}

#[derive(Default)]
pub(super) struct Ways {
    /// Whether each of the last eight timed reads of the cursor was slow, and the cursor at the last.
    slow_reads: u8,
    cursor: u32,
    unmeasured: usize,
    samples: [Option<Sample>; CLASSES],
    /// For each class, near and far. The ways are the usual one, the other kind of store, and reading.
    tuners: [[Tuner<3>; 2]; CLASSES],
}

fn class_of(len: usize) -> usize {
    [LEAST_READ, 32 << 10, (64 << 10) + 1, LEAST_HUGE].iter().filter(|&&least| len >= least).count()
}

impl Ways {
    /// Whether the destination's CPU seems to share no cache with ours. A prefetch can make any read quick,
    /// so a few slow ones decide.
    #[inline]
    pub(super) fn is_far(&self) -> bool {
        self.slow_reads.count_ones() >= 2
    }

    /// Non-temporal stores are known to pay at a distance only on some CPUs. On others, they must win a trial.
    #[inline]
    fn is_usually_non_temporal(&self, len: usize) -> bool {
        let is_string = (LEAST_LONG..LEAST_HUGE).contains(&len) && has_fast_strings();
        self.is_far() && is_slow_to_take_back() && !is_string
    }

    /// Whether the copy of a send of `len` bytes to its fragments should use non-temporal stores.
    #[inline]
    pub(super) fn is_non_temporal(&self, len: usize, lane: &Writer) -> bool {
        match len {
            ..LEAST_NON_TEMPORAL => false,
            LEAST_NON_TEMPORAL..LEAST_LONG => {
                lane.is_in_stream() && self.is_usually_non_temporal(len)
            }
            _ => self.is_usually_non_temporal(len) != (self.tuner(len).way() == 1),
        }
    }

    /// Whether the receiver of a send of `len` bytes should be invited to read it.
    #[inline]
    pub(super) fn should_be_read(&self, len: usize) -> bool {
        len >= LEAST_READ && self.tuner(len).way() == 2
    }

    fn tuner(&self, len: usize) -> &Tuner<3> {
        &self.tuners[class_of(len)][usize::from(self.is_far())]
    }

    /// Counts a long send that is about to start.
    pub(super) fn begin(&mut self, len: usize, lane: &Writer) {
        let (class, is_far) = (class_of(len), self.is_far());
        let is_over = |sample: &mut Sample| match lane.is_in_stream() {
            _ if sample.is_far != is_far => true,
            true => sample.bytes >= SAMPLE_IN_STREAM,
            false => sample.sends >= SAMPLE.0 || sample.bytes >= SAMPLE.1,
        };
        if let Some(ended) = self.samples[class].take_if(is_over).filter(|it| it.is_far == is_far) {
            let rules = Rules {
                ways: 2 + usize::from(len >= LEAST_READ),
                first_wait: 24.0,
                handicap: 1.05,
            };
            let cost = ended.start.elapsed().as_secs_f32() / ended.bytes as f32;
            self.tuners[class][usize::from(is_far)].record(cost, rules);
        }
        let new = || Sample { start: Instant::now(), sends: 0, bytes: 0, is_far };
        let sample = self.samples[class].get_or_insert_with(new);
        (sample.sends, sample.bytes) = (sample.sends + 1, sample.bytes.saturating_add(len));
    }

    /// Counts bytes that have gone to the destination or are to come from it.
    #[inline]
    pub(super) fn count(&mut self, len: usize, lane: &Writer) {
        self.unmeasured = self.unmeasured.saturating_add(len);
        if self.unmeasured >= BYTES_PER_READ {
            self.measure_distance(lane);
        }
    }

    #[inline(never)]
    fn measure_distance(&mut self, lane: &Writer) {
        let (idle, start) = (Instant::now(), Instant::now());
        let news = lane.news();
        let read = start.elapsed().saturating_sub(start - idle);
        // Only a cursor that has moved had to come from the other CPU.
        if let Some(cursor) =
            news.filter(|&cursor| cursor != self.cursor && CROSSING.contains(&read))
        {
            self.slow_reads = self.slow_reads << 1 | u8::from(read > SLOW_READ);
            self.cursor = cursor;
        }
        self.unmeasured = 0;
    }
}

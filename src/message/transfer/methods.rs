//! Which method copies the rendezvous from one peer, chosen by timing them.
//!
//! No method wins everywhere. It depends on the CPU, on whether the two ranks share a cache, which can
//! change at any moment, on the length, and on what else the two are copying. So each such *case* has a
//! [`Tuner`] of its own.

use std::time::Instant;

use crate::fragment::{Rules, Tuner};
use crate::message::wire::Method;

/// Below this, a transfer is too short to time.
pub const LEAST_TIMED: usize = 16 << 10;
/// Each class of lengths starts at four times the one before. The last is from 8 MiB.
const CLASSES: usize = 6;
/// A sample has this many transfers or bytes.
const SAMPLE: (u8, usize) = (8, 1 << 20);

/// What else a transfer's two ranks are copying.
#[derive(Clone, Copy, PartialEq)]
pub enum Company {
    None,
    /// More in the same direction.
    Stream,
    /// Something in the other direction.
    Exchange,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Case {
    class: u8,
    company: Company,
    is_far: bool,
}

impl Case {
    pub fn new(len: usize, company: Company, is_far: bool) -> Self {
        let class = ((len / (LEAST_TIMED / 2)).max(1).ilog2() / 2).min(CLASSES as u32 - 1) as u8;
        Self { class, company, is_far }
    }

    /// The usual method comes first, and those of the kernel last. The longest messages fit no cache, so
    /// one side should use non-temporal stores. At a distance, that is the sender.
    fn methods(self) -> [Method; 4] {
        use Method::*;
        match usize::from(self.class) == CLASSES - 1 && !self.is_far {
            true => [Uncached, Pipeline, Shared, Read],
            false => [Pipeline, Uncached, Shared, Read],
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Timing {
    tuner: Tuner<4>,
    /// The sample so far.
    transfers: u8,
    bytes: f32,
    seconds: f32,
}

#[derive(Default)]
pub struct Methods {
    timings: [[[Timing; CLASSES]; 3]; 2],
    last_finish: Option<Instant>,
}

impl Methods {
    fn timing(&mut self, case: Case) -> &mut Timing {
        &mut self.timings[usize::from(case.is_far)][case.company as usize][usize::from(case.class)]
    }

    /// The method for a transfer. Only one that `is_timed` takes part in a trial.
    pub fn choose(&mut self, case: Case, is_timed: bool, has_kernel: bool) -> Method {
        let (timing, methods) = (self.timing(case), case.methods());
        let Timing { tuner, .. } = *timing;
        if !has_kernel && methods[tuner.way().max(tuner.best())].is_kernel() {
            *timing = Timing::default();
        }
        methods[if is_timed { timing.tuner.way() } else { timing.tuner.best() }]
    }

    /// Records a transfer. Those that overlap are each timed from the end of the one before.
    pub fn record(
        &mut self,
        (case, method, len): (Case, Method, usize),
        (start, finish): (Instant, Instant),
        has_kernel: bool,
    ) {
        let start = self.last_finish.replace(finish).map_or(start, |last| last.max(start));
        let timing = self.timing(case);
        if method != case.methods()[timing.tuner.way()] {
            return;
        }
        timing.transfers += 1;
        timing.bytes += len as f32;
        timing.seconds += (finish - start).as_secs_f32();
        if timing.transfers == SAMPLE.0 || timing.bytes >= SAMPLE.1 as f32 {
            // Timing does not show that the plain pipeline leaves the bytes in the receiver's cache.
            let rules =
                Rules { ways: if has_kernel { 4 } else { 2 }, first_wait: 6.0, handicap: 1.1 };
            timing.tuner.record(timing.seconds / timing.bytes, rules);
            *timing = Timing { tuner: timing.tuner, ..Timing::default() };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// How many of 300 transfers use each method, when each takes the given microseconds.
    fn shares(methods: &mut Methods, case: Case, micros: [u64; 4], has_kernel: bool) -> [u32; 4] {
        let (mut counts, mut now) = ([0; 4], methods.last_finish.unwrap_or_else(Instant::now));
        for _ in 0..300 {
            let (start, method) = (now, methods.choose(case, true, has_kernel));
            now += Duration::from_micros(micros[method as usize]);
            methods.record((case, method, 1 << 20), (start, now), has_kernel);
            counts[method as usize] += 1;
        }
        counts
    }

    #[test]
    fn each_case_keeps_its_own_best_method() {
        let methods = &mut Methods::default();
        let [alone, exchange] =
            [Company::None, Company::Exchange].map(|company| Case::new(1 << 20, company, false));
        assert!(shares(methods, alone, [50, 70, 90, 90], true)[Method::Pipeline as usize] > 290);
        assert!(shares(methods, exchange, [240, 250, 230, 180], true)[Method::Read as usize] > 260);
        assert_eq!(methods.choose(alone, false, true), Method::Pipeline);
    }

    #[test]
    fn once_the_kernel_refuses_the_best_of_the_rest_is_used() {
        let (methods, case) = (&mut Methods::default(), Case::new(1 << 20, Company::None, true));
        let micros = [250, 120, 60, 100];
        assert!(shares(methods, case, micros, true)[Method::Shared as usize] > 270);
        let without = shares(methods, case, micros, false);
        assert!(without[Method::Uncached as usize] > 280 && without[2..] == [0, 0], "{without:?}");
    }
}

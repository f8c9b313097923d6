//! Which way to copy large messages from one peer, chosen by timing them.
//!
//! No way wins everywhere: it depends on whether the two CPUs share a cache, which can change at
//! any moment, and on whether the buffers are cached. So each class of sizes tries every way for a
//! short run, keeps the best, and tries again when its speed changes or a while has passed.

use std::time::Instant;

use crate::message::wire::Method;

/// Below this, a transfer is too short to time.
pub const LEAST_TIMED: usize = 32 << 10;

/// Runs of the best way between trials.
const RUNS_BETWEEN_TRIALS: u32 = 200;
/// How much faster than a plain pipeline another way must be.
const HANDICAP: f64 = 1.15;
/// A run is this many bytes, within `RUN_TRANSFERS`.
const RUN_BYTES: usize = 2 << 20;
const RUN_TRANSFERS: (usize, usize) = (1, 24);

#[derive(Clone, Copy, Default)]
struct Class {
    method: Method,
    /// The way that won the last trial.
    best: Option<Method>,
    /// Whether a run has passed. The first pays for mapping the fragments, and is not counted.
    is_warm: bool,
    /// Seconds a byte, at each method's trial.
    costs: [f64; Method::ALL.len()],
    /// Whether the plain pipeline has lost this trial, and is having a second run.
    is_appeal: bool,
    /// Runs until the next trial. Zero during one.
    countdown: u32,
    /// Runs in a row whose cost was unlike the trial's.
    surprises: u32,
    transfers: usize,
    bytes: f64,
    seconds: f64,
}

#[derive(Default)]
pub struct Chooser {
    classes: [Class; 3],
    last_finish: Option<Instant>,
}

fn class_of(len: usize) -> usize {
    usize::from(len >= 256 << 10) + usize::from(len >= 4 << 20)
}

impl Chooser {
    pub fn choose(&mut self, len: usize, kernel: bool) -> Method {
        let class = &mut self.classes[class_of(len)];
        if class.method == Method::Kernel && !kernel {
            class.end_run(f64::INFINITY);
            class.costs[Method::Kernel as usize] = f64::INFINITY;
            class.settle();
        }
        class.method
    }

    /// The way for a transfer that will not be timed. Before any trial it is the kernel's, which is never
    /// far behind.
    pub fn best(&self, len: usize, kernel: bool) -> Method {
        let best = self.classes[class_of(len)].best.unwrap_or(Method::Kernel);
        if best == Method::Kernel && !kernel { Method::Pipeline } else { best }
    }

    /// Records a transfer. Those that overlap are each timed from the end of the one before.
    pub fn record(&mut self, method: Method, len: usize, start: Instant, finish: Instant) {
        let start = self.last_finish.replace(finish).map_or(start, |last| last.max(start));
        let class = &mut self.classes[class_of(len)];
        if method != class.method {
            return;
        }
        class.transfers += 1;
        // A run's first transfers pay for the change of method, and overlap the last run's.
        let run = (RUN_BYTES / len).clamp(RUN_TRANSFERS.0, RUN_TRANSFERS.1);
        let untimed = run.div_ceil(6);
        if class.transfers > untimed {
            class.bytes += len as f64;
            class.seconds += (finish - start).as_secs_f64();
        }
        if class.transfers >= untimed + run {
            class.end_run(class.seconds / class.bytes);
        }
    }
}

impl Class {
    fn end_run(&mut self, cost: f64) {
        (self.transfers, self.bytes, self.seconds) = (0, 0.0, 0.0);
        if !std::mem::replace(&mut self.is_warm, true) {
            return;
        }
        let at = self.method as usize;
        if self.countdown == 0 {
            self.costs[at] = if self.is_appeal { cost.min(self.costs[at]) } else { cost };
            match Method::ALL.get(at + 1).filter(|_| !self.is_appeal) {
                Some(&next) => self.method = next,
                None => self.settle(),
            }
            return;
        }
        let usual = (0.6..1.6).contains(&(cost / self.costs[at]));
        self.surprises = if usual { 0 } else { self.surprises + 1 };
        self.countdown -= 1;
        if self.countdown == 0 || self.surprises == 3 {
            (self.countdown, self.method) = (0, Method::Pipeline);
        }
    }

    fn settle(&mut self) {
        // Timing does not show that a plain pipeline leaves the bytes in the receiver's cache.
        let handicap = |method: &Method| if *method == Method::Pipeline { 1.0 } else { HANDICAP };
        let cost = |method: &Method| self.costs[*method as usize] * handicap(method);
        let best = Method::ALL.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b)));
        // One interrupt can spoil a run, and the other ways can cost the program more than they show.
        self.is_appeal = !self.is_appeal && best != Some(Method::Pipeline);
        self.best = best;
        (self.method, self.countdown, self.surprises) = match best {
            Some(best) if !self.is_appeal => (best, RUNS_BETWEEN_TRIALS, 0),
            _ => (Method::Pipeline, 0, 0),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// How many of 300 transfers use each method, when each takes the given microseconds.
    fn shares(
        chooser: &mut Chooser,
        now: &mut Instant,
        micros: [u64; 5],
        kernel: bool,
    ) -> [u32; 5] {
        let mut counts = [0; 5];
        for _ in 0..300 {
            let (start, method) = (*now, chooser.choose(1 << 20, kernel));
            *now += Duration::from_micros(micros[method as usize]);
            chooser.record(method, 1 << 20, start, *now);
            counts[method as usize] += 1;
        }
        counts
    }

    #[test]
    fn it_follows_the_fastest_method_that_is_allowed() {
        let (chooser, now) = (&mut Chooser::default(), &mut Instant::now());
        assert!(shares(chooser, now, [50, 70, 190, 200, 150], true)[0] > 270);
        assert!(shares(chooser, now, [250, 240, 120, 100, 60], true)[4] > 270);
        let without_kernel = shares(chooser, now, [250, 240, 120, 100, 60], false);
        assert!(without_kernel[3] > 270 && without_kernel[4] == 0);
    }

    #[test]
    fn one_slow_run_does_not_cost_the_plain_pipeline_its_place() {
        let (chooser, now) = (&mut Chooser::default(), &mut Instant::now());
        while chooser.choose(1 << 20, true) == Method::Pipeline {
            let start = std::mem::replace(now, *now + Duration::from_micros(500));
            chooser.record(Method::Pipeline, 1 << 20, start, *now);
        }
        assert!(shares(chooser, now, [50, 70, 190, 200, 150], true)[0] > 270);
    }
}

//! Finding the fastest of several ways to do the same work, by timing them while the job runs.
//!
//! The caller works in the current [`way`](Tuner::way) and records what each *sample* of its work cost.
//! Now and then another way has a *trial* of a few samples. The more that a way lost by, the longer it
//! waits for its next trial, so none takes much over half a percent of the time.
//!
//! The first way is the *usual* one. Another must beat it clearly and several times in a row, so
//! timings that are mostly noise leave the choice there.

/// The samples of the best way that are remembered, and that another way must beat in a row.
const RECENT: usize = 3;
/// A way waits for this many samples after a trial, and for `PER_LOSS` more if it took twice as long
/// as the best. One that seems better by now waits only for `LEAST_WAIT`.
const USUAL_WAIT: f32 = 64.0;
const PER_LOSS: f32 = 400.0;
const LEAST_WAIT: f32 = 16.0;

/// What differs from one kind of work to another.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    /// How many of the ways are possible, from the first.
    pub(crate) ways: usize,
    /// The samples before the second way's first trial. The third waits twice as long, and so on.
    pub(crate) first_wait: f32,
    /// How many times faster than the usual way another must be.
    pub(crate) handicap: f32,
}

#[derive(Clone, Copy, Default)]
struct Record {
    /// What the way cost when it last ran, with its handicap, or zero if it never has.
    cost: f32,
    /// The samples since then.
    age: f32,
}

#[derive(Clone, Copy)]
pub(crate) struct Tuner<const WAYS: usize> {
    best: u8,
    /// The way on trial, or else the best, and how many samples in a row it has had.
    way: u8,
    samples: u8,
    recent: [f32; RECENT],
    records: [Record; WAYS],
}

impl<const WAYS: usize> Default for Tuner<WAYS> {
    fn default() -> Self {
        let records = [Record::default(); WAYS];
        Self { best: 0, way: 0, samples: 0, recent: [0.0; RECENT], records }
    }
}

impl<const WAYS: usize> Tuner<WAYS> {
    /// The way for work that will be timed.
    #[inline]
    pub(crate) fn way(&self) -> usize {
        self.way.into()
    }

    /// The way for work that will not.
    pub(crate) fn best(&self) -> usize {
        self.best.into()
    }

    /// Takes the cost of a sample in the current way, in any unit.
    pub(crate) fn record(&mut self, cost: f32, rules: Rules) {
        let cost = if self.way == 0 { cost } else { cost * rules.handicap };
        self.samples = self.samples.saturating_add(1);
        if self.way == self.best {
            self.recent.rotate_right(1);
            self.recent[0] = cost;
            self.records.iter_mut().for_each(|record| record.age += 1.0);
            if let Some(way) = (0..rules.ways).find(|&way| self.is_due(way, rules)) {
                (self.way, self.samples) = (way as u8, 0);
            }
            return;
        }
        let [least, median, _] = self.sorted();
        // A trial's first sample pays for the change of way, so it counts only if it is hopeless.
        let has_won = match (self.way, usize::from(self.samples)) {
            (0, 1) => return,
            (0, _) => cost <= median,
            (_, 1) if cost < 1.5 * median => return,
            (_, ..=RECENT) if cost < least => return,
            _ => cost < least,
        };
        let (loser, its_cost) = if has_won { (self.best, median) } else { (self.way, cost) };
        self.records[usize::from(loser)] = Record { cost: its_cost, age: 0.0 };
        self.best = if has_won { self.way } else { self.best };
        (self.way, self.samples) = (self.best, 0);
    }

    fn is_due(&self, way: usize, rules: Rules) -> bool {
        let Record { cost, age } = self.records[way];
        let wait = match cost / self.sorted()[1] - 1.0 {
            _ if cost == 0.0 => rules.first_wait * way as f32,
            ..0.0 => LEAST_WAIT,
            // One interruption can make a way seem any number of times slower.
            loss => USUAL_WAIT + PER_LOSS * loss.min(4.0),
        };
        way != self.best() && usize::from(self.samples) > RECENT && age >= wait
    }

    fn sorted(&self) -> [f32; RECENT] {
        let mut costs = self.recent;
        costs.sort_by(f32::total_cmp);
        costs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: Rules = Rules { ways: 4, first_wait: 6.0, handicap: 1.1 };

    /// How many of some samples each way has.
    fn run(
        tuner: &mut Tuner<4>,
        (samples, rules): (usize, Rules),
        mut cost: impl FnMut(usize) -> f32,
    ) -> [usize; 4] {
        let mut counts = [0; 4];
        for _ in 0..samples {
            counts[tuner.way()] += 1;
            tuner.record(cost(tuner.way()), rules);
        }
        counts
    }

    #[test]
    fn three_hundred_samples_come_near_the_best_way_whichever_it_is() {
        for best in 0..4 {
            let costs = [0, 1, 2, 3].map(|way| if way == best { 1.0 } else { 1.6 });
            let counts = run(&mut Tuner::default(), (300, RULES), |way| costs[way]);
            assert!(counts[best] >= if best == 0 { 294 } else { 270 }, "{best}: {counts:?}");
        }
    }

    #[test]
    fn trials_of_losers_take_under_two_percent_however_they_lose() {
        for cost in [1.0, 1.2, 1.35, 2.0, 5.0] {
            let costs = [1.0, cost, cost, cost];
            let counts = run(&mut Tuner::default(), (20_000, RULES), |way| costs[way]);
            let waste = (20_000 - counts[0]) as f32 * (cost - 1.0);
            assert!(counts[3] > 5 && waste < 400.0, "{cost}: {counts:?}");
        }
    }

    #[test]
    fn it_leaves_a_way_that_has_slowed_and_finds_one_that_has_improved() {
        let tuner = &mut Tuner::default();
        run(tuner, (100, RULES), |way| [2.0, 3.0, 1.0, 3.0][way]);
        assert!(run(tuner, (100, RULES), |way| [2.0, 3.0, 2.5, 3.0][way])[0] > 80);
        assert!(run(tuner, (1000, RULES), |way| [2.0, 3.0, 2.5, 1.0][way])[3] > 650);
    }

    #[test]
    fn a_way_that_is_not_possible_is_never_tried() {
        let rules = Rules { ways: 2, ..RULES };
        let counts = run(&mut Tuner::default(), (1000, rules), |way| [3.0, 2.0, 1.0, 1.0][way]);
        assert!(counts[1] > 950 && counts[2..] == [0, 0], "{counts:?}");
    }

    #[test]
    fn noise_leaves_the_choice_with_the_usual_way() {
        let mut random = fastrand::Rng::with_seed(1);
        let counts = run(&mut Tuner::default(), (20_000, RULES), |_| 1.0 + random.f32());
        assert!(counts[0] > 17_000, "{counts:?}");
    }
}

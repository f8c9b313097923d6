//! For how long a machine has stood still, and its ranks have waited. Times are in milliseconds.

/// What the watchdog reads of one rank at each look.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Sign {
    pub(super) moves: u64,
    pub(super) waited_at: u64,
    /// Whether it is in a recorded call, where it may wait with no poll of ours.
    pub(super) is_inside: bool,
}

pub(super) struct Stillness {
    /// The time that has been watched, which leaves out any for which this process was stopped.
    pub(super) clock: u64,
    moved_at: u64,
    /// A rank that shows no sign of waiting for this long has stopped waiting.
    longest_pause: u64,
    /// Each rank's last sign, and the first and last times at which it showed that it waits.
    ranks: Vec<(Sign, Option<(u64, u64)>)>,
}

impl Stillness {
    pub(super) fn new(ranks: usize, longest_pause: u64) -> Self {
        Self { clock: 0, moved_at: 0, longest_pause, ranks: vec![Default::default(); ranks] }
    }

    /// Takes each rank's sign, after so much more time has been watched.
    pub(super) fn look(&mut self, passed: u64, signs: impl Iterator<Item = Sign>) {
        self.clock += passed;
        for ((known, wait), sign) in self.ranks.iter_mut().zip(signs) {
            if sign.moves != known.moves {
                self.moved_at = self.clock;
            }
            *wait = wait.filter(|&(_, last)| self.clock - last <= self.longest_pause);
            if sign.is_inside || sign.waited_at != known.waited_at {
                *wait = Some((wait.map_or(self.clock, |(first, _)| first), self.clock));
            }
            *known = sign;
        }
    }

    /// Whether anything has moved since the first look.
    pub(super) fn has_seen_a_move(&self) -> bool {
        self.moved_at > 0
    }

    pub(super) fn quiet(&self) -> u64 {
        self.clock - self.moved_at
    }

    /// The longest that any rank is known to have waited since the last move.
    pub(super) fn waited(&self) -> u64 {
        let waits = self.ranks.iter().filter_map(|(_, wait)| *wait);
        waits.map(|(first, last)| last.saturating_sub(first.max(self.moved_at))).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times after 30 looks, 100 ms apart, at two ranks that show these signs at each.
    fn after(signs: impl Fn(u64) -> [Sign; 2]) -> (u64, u64) {
        let mut stillness = Stillness::new(2, 500);
        (1..=30).for_each(|look| stillness.look(100, signs(look).into_iter()));
        (stillness.quiet(), stillness.waited())
    }

    fn waiting(waited_at: u64) -> Sign {
        Sign { waited_at, ..Sign::default() }
    }

    #[test]
    fn ranks_that_all_compute_are_quiet_but_do_not_wait() {
        assert_eq!(after(|_| [Sign::default(); 2]), (3000, 0));
    }

    #[test]
    fn a_move_by_any_rank_starts_both_times_again() {
        assert_eq!(
            after(|look| [waiting(look), Sign { moves: look / 25, ..Sign::default() }]),
            (500, 500)
        );
    }

    #[test]
    fn a_wait_counts_from_its_own_start_and_ends_at_a_long_pause() {
        assert_eq!(after(|look| [waiting(look.saturating_sub(19)), Sign::default()]), (3000, 1000));
        assert_eq!(after(|look| [waiting(look / 3), Sign::default()]), (3000, 2700));
        assert_eq!(after(|look| [waiting(look / 10), Sign::default()]), (3000, 0));
    }

    #[test]
    fn a_rank_in_a_recorded_call_waits_though_it_never_polls() {
        assert_eq!(after(|_| [Sign { is_inside: true, ..Sign::default() }; 2]), (3000, 2900));
    }
}

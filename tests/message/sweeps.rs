//! A parked send that a probe has reported stays visible to probes, and is charged for that.

use std::ops::Range;
use std::time::{Duration, Instant};

use shmfifo::message::{Endpoint, Pattern, Request};
use shmfifo::{BudgetPolicy, Config, Error};

use crate::common::Job;
use crate::support::{ENVELOPE, MIB, eventually, is_payload, local, settle, start};

/// The tag and length of the messages that fill the budget and keep their sender parked.
const FILLER_TAG: u32 = 1 << 20;
const FILLER_LEN: usize = 4000;
/// The length of the messages behind them.
const LEN: usize = 100;

/// Rank 1 has started sends of three times rank 0's budget, and behind those one for each tag.
struct Backlog<'a> {
    worlds: &'a [Endpoint],
    fillers: Vec<Request<'a>>,
    tagged: Vec<Request<'a>>,
    fillers_received: usize,
}

impl<'a> Backlog<'a> {
    fn new(worlds: &'a [Endpoint], tags: u32) -> Self {
        let count = 3 * (worlds[0].accounts().unwrap().budget as usize / FILLER_LEN + 4);
        let fillers =
            (0..count).map(|n| start(&worlds[1], (0, FILLER_TAG), n, FILLER_LEN)).collect();
        let tagged = (0..tags).map(|tag| start(&worlds[1], (0, tag), tag as usize, LEN)).collect();
        settle(worlds);
        Self { worlds, fillers, tagged, fillers_received: 0 }
    }

    fn tags(&self) -> Range<u32> {
        0..self.tagged.len() as u32
    }

    /// Whether one probe reports the message with this tag. The sender does not run.
    fn is_seen(&self, from: Pattern, tag: u32) -> bool {
        let status = self.worlds[0].try_probe(from.tag(tag)).unwrap();
        status.inspect(|got| assert_eq!((got.rank, got.tag, got.len), (1, tag, LEN))).is_some()
    }

    /// Probes for each tag until its message has been reported.
    fn report_all(&self) {
        for tag in self.tags() {
            let is_reported = eventually(|| {
                settle(self.worlds);
                self.is_seen(Pattern::ANY.source(1), tag)
            });
            assert!(is_reported, "tag {tag} is never reported");
        }
        settle(self.worlds);
    }

    #[track_caller]
    fn assert_visible(&self, tags: impl Iterator<Item = u32> + Clone) {
        for from in [Pattern::ANY.source(1), Pattern::ANY] {
            let hidden = tags.clone().filter(|&tag| !self.is_seen(from, tag)).count();
            assert_eq!(hidden, 0, "reported messages are hidden from {from:?}");
        }
    }

    /// Asserts that rank 0 is charged for the fillers that it holds, and for `reported` envelopes.
    #[track_caller]
    fn assert_charged(&mut self, reported: usize) {
        settle(self.worlds);
        let sent = self.fillers.iter_mut().filter_map(|send| send.check().unwrap()).count();
        let fillers = (sent - self.fillers_received) * (FILLER_LEN + ENVELOPE);
        let accounts = self.worlds[0].accounts().unwrap();
        assert_eq!(accounts.unexpected.now, (fillers + reported * ENVELOPE) as u64, "{accounts:?}");
        assert_eq!(
            self.worlds[0].peer_accounts(1).unwrap().unexpected.now,
            accounts.unexpected.now
        );
        assert!(accounts.unexpected.now <= accounts.budget + accounts.loaned.now, "{accounts:?}");
    }

    /// Receives with `from`, and must get this message.
    fn expect(&self, from: Pattern, tag: u32, seed: usize, len: usize) {
        let mut receive = self.worlds[0].owned().irecv(from, vec![0; FILLER_LEN]).unwrap();
        let has_ended = eventually(|| {
            self.worlds[1].progress().unwrap();
            receive.test().unwrap().is_some()
        });
        assert!(has_ended, "message {seed} with tag {tag} never comes");
        let (status, bytes) = receive.into_vec().unwrap();
        assert_eq!((status.tag, status.len), (tag, len));
        assert!(is_payload(&bytes, seed), "message {seed} with tag {tag} is wrong");
    }

    /// Receives with any tag until this many fillers have come.
    fn receive_fillers(&mut self, total: usize) {
        (self.fillers_received..total)
            .for_each(|n| self.expect(Pattern::ANY, FILLER_TAG, n, FILLER_LEN));
        self.fillers_received = total;
        settle(self.worlds);
    }

    /// Receives the rest with any tag, in the order sent. Then no charge or loan may be left.
    fn finish(&mut self, tags: impl Iterator<Item = u32>) {
        self.receive_fillers(self.fillers.len());
        tags.for_each(|tag| self.expect(Pattern::ANY, tag, tag as usize, LEN));
        let accounts = || self.worlds[0].accounts().unwrap();
        let is_repaid = eventually(|| {
            settle(self.worlds);
            (accounts().unexpected.now, accounts().loaned.now) == (0, 0)
        });
        assert!(is_repaid, "{:?}", accounts());
        assert_eq!(self.worlds[0].try_probe(Pattern::ANY).unwrap(), None);
    }
}

/// Runs `body` on backlogs of 100 and 10,000 tags, in a process that must print no warning.
fn with_backlogs(configs: &[Config], body: impl Fn(&mut Backlog<'_>)) {
    for (config, tags) in configs.iter().flat_map(|config| [(config, 100), (config, 10_000)]) {
        let is_silent = |stderr: &[String]| assert_eq!(stderr, [""]);
        Job::new(1, config).check_stderr(is_silent).run_without_segment(|_| {
            // A slow machine must not turn the wait into a stall.
            let worlds: [Endpoint; 3] =
                local(&config.clone().stall_timeout(Duration::from_secs(3600)));
            // Nor into a cycle. A rank that also waits for one that never runs is in none.
            let _outside = worlds[0].owned().irecv((2, 0), vec![0; 1]).unwrap();
            body(&mut Backlog::new(&worlds[..2], tags));
        });
    }
}

/// The default sizes, and the smallest lanes with a small budget and with none.
fn sizes() -> [Config; 3] {
    let smallest = Config::new().free_list_limit(1);
    [Config::new(), smallest.clone().budget(MIB / 16), smallest.budget(0)]
}

#[test]
fn a_sweep_of_probes_comes_to_see_every_tag_of_a_parked_sender() {
    with_backlogs(&[Config::new(), Config::new().budget(0)], |backlog| {
        let (start, mut seen) = (Instant::now(), vec![false; backlog.tagged.len()]);
        while seen.contains(&false) {
            assert!(start.elapsed() < Duration::from_secs(60), "no sweep sees every tag");
            for (tag, was_seen) in backlog.tags().zip(&mut seen) {
                let is_seen = backlog.is_seen(Pattern::ANY.source(1), tag);
                assert!(is_seen || !*was_seen, "tag {tag} was reported, and is hidden again");
                *was_seen = is_seen;
                backlog.worlds[1].progress().unwrap();
            }
        }
        backlog.finish(backlog.tags());
    });
}

#[test]
fn a_reported_send_stays_visible_while_its_sender_is_resumed_and_parked_again() {
    with_backlogs(&sizes(), |backlog| {
        backlog.report_all();
        backlog.assert_visible(backlog.tags());
        // Receiving a budget's worth resumes the sender, which has enough left to park again.
        backlog.receive_fillers(backlog.fillers.len() / 3);
        assert!(backlog.worlds[1].peer_accounts(0).unwrap().is_parked);
        backlog.assert_visible(backlog.tags());
        backlog.assert_charged(backlog.tagged.len());
        backlog.receive_fillers(backlog.fillers.len());
        backlog.assert_visible(backlog.tags());
        backlog.finish(backlog.tags());
    });
}

#[test]
fn a_reported_send_is_charged_an_envelope_with_no_warning_even_if_loans_are_off() {
    for policy in [BudgetPolicy::Grow, BudgetPolicy::Error] {
        with_backlogs(&sizes().map(|config| config.budget_policy(policy)), |backlog| {
            backlog.assert_charged(0);
            // A second report costs nothing more.
            for _ in 0..2 {
                backlog.report_all();
                backlog.assert_charged(backlog.tagged.len());
            }
            backlog.finish(backlog.tags());
        });
    }
}

#[test]
fn a_reported_send_is_hidden_and_costs_nothing_once_it_is_received_or_cancelled() {
    with_backlogs(&sizes(), |backlog| {
        backlog.report_all();
        let [kept, received, cancelled] =
            [0, 1, 2].map(|first| backlog.tags().skip(first).step_by(3));
        backlog.assert_visible(backlog.tags());
        received.clone().for_each(|tag| backlog.expect((1, tag).into(), tag, tag as usize, LEN));
        cancelled.clone().for_each(|tag| backlog.tagged[tag as usize].cancel());
        settle(backlog.worlds);
        for tag in cancelled.clone() {
            assert_fails!(backlog.tagged[tag as usize].check(), Error::Cancelled);
        }
        for tag in received.chain(cancelled) {
            assert!(!backlog.is_seen(Pattern::ANY, tag), "tag {tag} is still reported");
        }
        backlog.assert_visible(kept.clone());
        backlog.assert_charged(kept.len());
        backlog.finish(kept);
    });
}

//! The loop of a wait, on an engine that follows a script, and the claim to report a deadlock.

use std::collections::VecDeque;
use std::panic::Location;
use std::time::{Duration, Instant};

use self::Event::{Asked, BeforeRest, Followed, Slept, Stepped, TimedOut, Woke};
use super::call_request::Inquiry;
use super::proof::find_cycle;
use super::turns::Sleep;
use super::*;
use crate::address::Key;
use crate::deadlock::Reason;
use crate::error::{Error, Result};
use crate::fragment::{Endpoint, Pace};
use crate::{Config, Segment, WaitPolicy};

const HOUR: Duration = Duration::from_secs(3600);

/// A call that the wait has made.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Stepped,
    /// Of the embedder's callback, with its argument.
    Asked(bool),
    BeforeRest,
    Slept,
    Woke,
    Followed,
    TimedOut(Duration),
}

/// An engine that does no work, and whose sleeps end at once.
struct Scripted {
    /// It provides the pace and the alarm.
    net: Endpoint,
    /// What each of the next steps gives. Later steps find nothing.
    script: VecDeque<Result<usize>>,
    steps: usize,
    moved: u64,
    /// How often the wait has asked for the pace: once in each step, and again after backing off.
    paces: usize,
    events: Vec<Event>,
    /// What the wait has said of each sleep.
    rests: Vec<Rest>,
}

impl Shared for Scripted {
    type Changes = ();

    fn changes(&self) {}

    fn followed_ends(&self) -> u64 {
        0
    }

    fn wake_leader(&self) {}

    fn note_caller(&mut self) {}
}

impl Engine for Scripted {
    fn step(&mut self, _: &dyn Goal<Self>) -> Result<usize> {
        self.steps += 1;
        // A wait that spins takes as many steps as the clock allows, so those are only counted.
        let sleeps = self.net.pace.sleeps();
        assert!(self.steps < if sleeps { 10_000 } else { 20_000_000 }, "the wait does not end");
        if sleeps {
            self.events.push(Stepped);
        }
        self.script.pop_front().unwrap_or(Ok(0)).inspect(|&moved| self.moved += moved as u64)
    }

    fn news(&self) -> u64 {
        self.moved
    }

    fn pace(&mut self) -> &mut Pace {
        self.paces += 1;
        &mut self.net.pace
    }

    fn prepare_sleep(
        &mut self,
        _: &mut dyn Goal<Self>,
        rest: Rest,
    ) -> Result<Option<PreparedSleep>> {
        self.events.push(Slept);
        self.rests.push(rest);
        Ok(Some(PreparedSleep {
            alarm: self.net.arm(false),
            timeout: Duration::ZERO,
            sleeps: false,
            awake_for: Duration::ZERO,
        }))
    }

    fn wake_up(&mut self) {
        self.events.push(Woke);
    }

    fn prepare_to_follow(
        &mut self,
        _: &mut dyn Goal<Self>,
        rest: Rest,
    ) -> Result<Option<Duration>> {
        self.events.push(Followed);
        self.rests.push(rest);
        Ok(Some(Duration::ZERO))
    }

    fn time_out(&mut self, _: &mut dyn Goal<Self>, after: Duration) -> Result<()> {
        self.events.push(TimedOut(after));
        Err(Error::Timeout { what: "the goal".into(), after })
    }
}

/// A goal that is a condition on the engine. It waits for a receive from rank 1 and a probe of rank 3.
struct Until<F>(F);

impl<F: Fn(&Scripted) -> bool> Goal<Scripted> for Until<F> {
    fn is_reached(&mut self, engine: &mut Scripted) -> Result<bool> {
        Ok(self.0(engine))
    }

    fn explain(&self, _: &Scripted, report: &mut Report<'_>) {
        report(Reason::Receive, Key::new(0, 7, 1), 16);
        report(Reason::Probe, Key::new(0, 8, 3), 0);
    }
}

struct Shareable;

impl Sharing for Shareable {
    const MAY_SHARE: bool = true;
}

/// One wait, and all that it needs.
struct Trial {
    turns: Turns<Scripted, Shareable>,
    is_engaged: bool,
    deadline: Option<Deadline>,
}

impl Trial {
    /// A wait that wants to sleep after each empty step, so that no clock decides what it does.
    fn new(moves: &[usize]) -> Self {
        Self::with_policy(WaitPolicy::Sleep, moves)
    }

    fn with_policy(policy: WaitPolicy, moves: &[usize]) -> Self {
        let config = Config::new().wait(policy).free_list_limit(1);
        let segment = Segment::create_unnamed(1, &config).unwrap();
        let engine = Scripted {
            net: Endpoint::attach(&segment, 0, &config).unwrap(),
            script: moves.iter().copied().map(Ok).collect(),
            steps: 0,
            moved: 0,
            paces: 0,
            events: Vec::new(),
            rests: Vec::new(),
        };
        // SAFETY: a test that uses a second thread calls `shared` first.
        Self { turns: unsafe { Turns::new(engine) }, is_engaged: false, deadline: None }
    }

    fn shared(self) -> Self {
        self.turns.share();
        self
    }

    fn engaged(self) -> Self {
        Self { is_engaged: true, ..self }
    }

    fn within(self, allowed: Duration) -> Self {
        Self { deadline: within(allowed, Deadline::current), ..self }
    }

    fn run(
        &self,
        is_reached: impl Fn(&Scripted) -> bool,
        progress: Option<&mut dyn FnMut(bool) -> Progress>,
    ) -> Result<()> {
        let Self { ref turns, is_engaged, deadline } = *self;
        let (goal, caller) = (&mut Until(is_reached), Location::caller());
        Wait { turns, goal, progress, is_engaged, deadline, caller }.run(&|| self.note(BeforeRest))
    }

    /// Runs with an embedder that gives these answers in turn, and then repeats the last.
    fn run_answering(
        &self,
        is_reached: impl Fn(&Scripted) -> bool,
        mut answers: &[Progress],
    ) -> Result<()> {
        let mut answer = |before_sleep| {
            self.note(Asked(before_sleep));
            let next = answers[0];
            answers = &answers[usize::from(answers.len() > 1)..];
            next
        };
        self.run(is_reached, Some(&mut answer))
    }

    fn note(&self, event: Event) {
        self.turns.with(|engine| engine.events.push(event));
    }

    fn events(&self) -> Vec<Event> {
        self.turns.with(|engine| engine.events.clone())
    }

    fn rests(&self) -> Vec<Rest> {
        self.turns.with(|engine| engine.rests.clone())
    }
}

fn steps(count: usize) -> impl Fn(&Scripted) -> bool {
    move |engine| engine.steps >= count
}

fn rests(count: usize) -> impl Fn(&Scripted) -> bool {
    move |engine| engine.rests.len() >= count
}

#[test]
fn a_goal_that_is_reached_takes_no_step_even_past_its_deadline() {
    let trial = Trial::new(&[]).engaged().within(Duration::ZERO);
    trial.run_answering(steps(0), &[Progress::Done]).unwrap();
    assert_eq!(trial.events(), []);
}

#[test]
fn a_wait_ends_in_the_step_that_reaches_its_goal() {
    let trial = Trial::new(&[1, 1, 1]).engaged();
    trial.run_answering(steps(2), &[Progress::Idle, Progress::Done]).unwrap();
    assert_eq!(trial.events(), [Stepped, Asked(false), Stepped]);
}

#[test]
fn an_error_of_a_step_ends_the_wait() {
    let trial = Trial::new(&[1]);
    trial.turns.with(|engine| engine.script.push_back(Err(Error::PeerClosed { rank: 4 })));
    assert!(matches!(trial.run(steps(9), None), Err(Error::PeerClosed { rank: 4 })));
    assert_eq!(trial.events(), [Stepped, Stepped]);
}

#[test]
fn a_sleep_is_prepared_only_after_an_empty_step_and_with_the_latest_news() {
    let trial = Trial::new(&[1, 2, 0, 4, 0]);
    trial.run(rests(2), None).unwrap();
    let one_sleep = [BeforeRest, Slept, Woke];
    assert_eq!(trial.events(), [&[Stepped; 3][..], &one_sleep, &[Stepped; 2], &one_sleep].concat());
    assert_eq!(Vec::from_iter(trial.rests().iter().map(|rest| rest.news)), [3, 7]);
    assert!(trial.rests().iter().all(|rest| rest.is_for_good() && rest.is_blocking));
}

#[test]
fn a_wait_spins_before_it_sleeps_and_spins_again_once_the_engine_or_the_embedder_has_moved() {
    for is_embedders_work in [false, true] {
        let trial = Trial::with_policy(WaitPolicy::Spin, &[]);
        let spins = trial.turns.with(|engine| engine.pace().spins()) as usize;
        // The step at which the wait wanted to sleep, each time.
        let mut idle_at = Vec::new();
        let mut progress = |before_sleep: bool| {
            if !before_sleep {
                return Progress::Blocked;
            }
            idle_at.push(trial.turns.with(|engine| engine.steps));
            match idle_at.len() {
                1 if is_embedders_work => return Progress::Moved,
                1 => trial.turns.with(|engine| engine.script.push_back(Ok(1))),
                _ => return Progress::Done,
            }
            Progress::Blocked
        };
        assert!(matches!(trial.run(|_| false, Some(&mut progress)), Err(Error::Interrupted)));
        assert!(spins > 0 && idle_at[0] > spins, "{idle_at:?}");
        assert!(idle_at[1] - idle_at[0] > spins, "{idle_at:?}");
    }
}

#[test]
fn a_wait_does_not_back_off_until_its_spins_are_over() {
    let trial = Trial::with_policy(WaitPolicy::Spin, &[]);
    let spins = trial.turns.with(|engine| engine.net.pace.spins()) as usize;
    trial.run(|engine| engine.paces > engine.steps, None).unwrap();
    assert_eq!(trial.turns.with(|engine| engine.steps), spins + 1);
}

#[test]
fn a_sleep_that_nobody_ends_lasts_for_its_timeout() {
    let trial = Trial::new(&[]);
    let alarm = trial.turns.with(|engine| engine.net.arm(false));
    let (timeout, start) = (Duration::from_millis(2), Instant::now());
    PreparedSleep { alarm, timeout, sleeps: false, awake_for: Duration::ZERO }.take();
    assert!(start.elapsed() >= timeout);
}

#[test]
fn a_deadline_ends_a_wait_whether_it_is_idle_or_busy() {
    for moves in [[0; 9], [1; 9]] {
        let trial = Trial::new(&moves).within(Duration::ZERO);
        assert!(matches!(trial.run(steps(9), None), Err(Error::Timeout { .. })));
        assert_eq!(trial.events(), [Stepped, TimedOut(Duration::ZERO)]);
    }
}

#[test]
fn a_busy_embedder_does_not_put_off_the_deadline() {
    let trial = Trial::new(&[]).within(Duration::ZERO);
    let waited = trial.run_answering(steps(9), &[Progress::Moved]);
    assert!(matches!(waited, Err(Error::Timeout { .. })));
    assert_eq!(trial.events(), [Stepped, Asked(true), TimedOut(Duration::ZERO)]);
}

#[test]
fn a_wait_with_a_deadline_is_in_no_proof() {
    let trial = Trial::new(&[1]).within(HOUR);
    trial.run_answering(rests(1), &[Progress::Blocked]).unwrap();
    assert_eq!(trial.events(), [Stepped, Stepped, Asked(true), BeforeRest, Slept, Woke]);
    let rest = trial.rests()[0];
    assert!(rest.is_passive() && !rest.is_for_good() && !rest.is_blocking);
    assert!((HOUR / 2..=HOUR).contains(&rest.left.unwrap()));
}

#[test]
fn an_embedder_that_is_done_interrupts_the_wait_even_past_its_deadline() {
    for allowed in [Duration::ZERO, HOUR] {
        let trial = Trial::new(&[]).within(allowed);
        let waited = trial.run_answering(steps(9), &[Progress::Done]);
        assert!(matches!(waited, Err(Error::Interrupted)));
        assert_eq!(trial.events(), [Stepped, Asked(true)]);
    }
}

#[test]
fn a_blocked_embedder_is_asked_only_before_each_sleep() {
    let trial = Trial::new(&[1, 0, 1, 0]);
    trial.run_answering(rests(2), &[Progress::Blocked]).unwrap();
    assert_eq!(trial.events(), [Stepped, Stepped, Asked(true), BeforeRest, Slept, Woke].repeat(2));
    assert!(trial.rests().iter().all(|rest| rest.is_for_good() && rest.is_blocking));
}

#[test]
fn an_embedder_that_has_moved_prevents_the_sleep_and_is_then_asked_after_each_step() {
    let trial = Trial::new(&[0, 1, 1, 0]);
    trial.run_answering(rests(1), &[Progress::Moved, Progress::Blocked]).unwrap();
    let asked = [true, false, false, true].map(|before_sleep| [Stepped, Asked(before_sleep)]);
    assert_eq!(trial.events(), [asked.as_flattened(), &[BeforeRest, Slept, Woke]].concat());
}

#[test]
fn an_idle_embedder_gets_brief_sleeps_that_prove_nothing() {
    let trial = Trial::new(&[]);
    trial.run_answering(rests(1), &[Progress::Idle]).unwrap();
    assert_eq!(trial.events(), [Stepped, Asked(true), BeforeRest, Slept, Woke]);
    let rest = trial.rests()[0];
    assert!(rest.is_alone && rest.is_brief && !rest.is_blocking && !rest.is_for_good());
}

#[test]
fn a_serving_embedder_gets_timed_work_and_no_sleep_until_it_is_blocked() {
    let trial = Trial::new(&[]);
    let answers = [&[Progress::Serving; 1 + 2 * 256][..], &[Progress::Blocked]].concat();
    trial.run_answering(rests(4), &answers).unwrap();
    let timed_work = [Stepped, Asked(true), BeforeRest, Followed];
    let period = [&[Stepped, Asked(false)].repeat(255)[..], &timed_work].concat();
    let end = [Stepped, Asked(false), Stepped, Asked(true), BeforeRest, Slept, Woke];
    assert_eq!(trial.events(), [&timed_work[..], &period, &period, &end].concat());
    assert!(trial.rests()[..3].iter().all(|rest| rest.is_blocking && !rest.is_for_good()));
}

#[test]
fn a_shared_wait_proves_nothing_and_sleeps_briefly_only_with_an_embedder() {
    let (plain, embedded) = (Trial::new(&[]).shared(), Trial::new(&[]).shared());
    plain.run(rests(1), None).unwrap();
    embedded.run_answering(rests(1), &[Progress::Blocked]).unwrap();
    let rests = [plain.rests()[0], embedded.rests()[0]];
    assert_eq!(rests.map(|rest| rest.is_brief), [false, true]);
    assert!(rests.iter().all(|rest| !rest.is_alone && !rest.is_passive() && rest.is_blocking));
}

#[test]
fn a_wait_follows_while_another_leads() {
    let trial = Trial::new(&[]).shared();
    let while_leading = || trial.run(rests(1), None).unwrap();
    trial.turns.rest(|_, _| Ok::<_, Error>(Some(Sleep::Lead(while_leading))), |_| ()).unwrap();
    assert_eq!(trial.events(), [Stepped, BeforeRest, Followed]);
}

#[test]
fn a_wait_takes_one_short_sleep_if_another_thread_has_called_and_there_is_news() {
    for (has_company, news) in [(true, 5), (true, 0), (false, 5)] {
        let trial = Trial::new(&[1]).shared().engaged();
        let mut progress = |before_sleep: bool| {
            if before_sleep {
                trial.turns.with(|engine| engine.moved = news);
            } else if has_company {
                std::thread::scope(|threads| _ = threads.spawn(|| trial.turns.with(|_| ())));
            }
            Progress::Blocked
        };
        trial.run(rests(2), Some(&mut progress)).unwrap();
        let sleeps = trial.events().into_iter().filter(|event| matches!(event, Followed | Slept));
        let first = if has_company && news > 0 { Followed } else { Slept };
        assert_eq!(Vec::from_iter(sleeps), [first, Slept], "{has_company}, {news}");
        // News since the last step must prevent a leader's sleep, but not a follower's short one.
        assert_eq!(trial.rests()[0].news, if first == Followed { news } else { 1 });
    }
}

#[test]
fn a_sleep_is_bounded_by_its_deadline_and_by_the_time_already_waited() {
    let (micros, millis, caller) =
        (Duration::from_micros, Duration::from_millis, Location::caller());
    let longest = |is_alone, is_brief, waited, left| {
        Rest { news: 0, is_alone, is_brief, is_blocking: true, waited, left, caller }
            .longest_sleep()
    };
    let waits = [Duration::ZERO, millis(16), HOUR];
    assert_eq!(waits.map(|waited| longest(true, false, waited, None)), [Duration::MAX; 3]);
    let brief = [micros(50), millis(1), millis(4)];
    assert_eq!(waits.map(|waited| longest(true, true, waited, None)), brief);
    let shared = [millis(4), millis(16), HOUR];
    assert_eq!(waits.map(|waited| longest(false, false, waited, None)), shared);
    let timed = [millis(4), millis(9), millis(9)];
    assert_eq!(waits.map(|waited| longest(true, false, waited, Some(millis(9)))), timed);
}

#[test]
fn a_goals_record_describes_its_first_report_and_has_the_ranks_of_all() {
    let goal = Until(steps(0));
    let (record, len) =
        Trial::new(&[]).turns.with(|engine| (goal.record(engine), goal.len(engine)));
    let blocked = record.blocked(0).unwrap();
    assert_eq!((blocked.reason, blocked.tag, blocked.len), (Reason::Receive, Some(7), 16));
    assert_eq!((Vec::from_iter(record.awaited(8)), len), (vec![1, 3], 0));
}

/// Two ranks that are blocked on each other, and have both named their calls.
struct Deadlocked {
    ranks: [Endpoint; 2],
    /// What each rank has proved, and its inquiry.
    proofs: [(Vec<(usize, Record)>, Inquiry); 2],
}

impl Deadlocked {
    const NOW: u64 = 10_000;

    fn new() -> Self {
        let config = Config::new().free_list_limit(1);
        let segment = Segment::create_unnamed(2, &config).unwrap();
        let ranks = [0, 1].map(|rank| Endpoint::attach(&segment, rank, &config).unwrap());
        ranks.iter().for_each(Self::block);
        let proofs = ranks.each_ref().map(|rank| {
            let cycle = find_cycle(&rank.member).unwrap();
            let inquiry = Inquiry::ask(&rank.member, &cycle, None, Self::NOW, |_| panic!());
            assert!(inquiry.is_over(Self::NOW));
            (cycle, inquiry)
        });
        Self { ranks, proofs }
    }

    fn block(net: &Endpoint) {
        let record = Record::of(Reason::Receive, Key::new(0, 0, 1 - net.rank() as u32), 0);
        Board::of(&net.member, net.rank()).block(&record.0);
        CallRequest::of(&net.member, net.rank()).answer();
    }

    fn claim(&self, rank: usize, after_ms: u64) -> bool {
        let (cycle, inquiry) = &self.proofs[rank];
        inquiry.claim(&self.ranks[rank].member, cycle, Self::NOW + after_ms)
    }
}

#[test]
fn one_rank_of_a_cycle_wins_the_claim_and_the_other_takes_over_only_after_long() {
    for first in 0..2 {
        let job = Deadlocked::new();
        assert!(job.claim(first, 0));
        let later = [0, 2 * PATIENCE_MS - 1, 2 * PATIENCE_MS];
        assert_eq!(later.map(|after_ms| job.claim(1 - first, after_ms)), [false, false, true]);
    }
}

#[test]
fn a_rank_whose_proof_is_out_of_date_does_not_win_the_claim_or_keep_the_word() {
    for reporter in 0..2 {
        let (job, late) = (Deadlocked::new(), 1 - reporter);
        let net = &job.ranks[reporter];
        assert!(job.claim(reporter, 0));
        // The reporter leaves the cycle and frees the word, as `Detector::end_inquiry` does.
        Board::of(&net.member, reporter).unblock();
        CallRequest::of_first(&net.member, &job.proofs[reporter].0).close();
        assert!(!job.claim(late, 0));

        Deadlocked::block(net);
        assert!(job.claim(reporter, 0), "the next deadlock can be reported");
    }
}

#[test]
fn a_warning_covers_every_rank_that_had_named_its_call_by_then() {
    let job = Deadlocked::new();
    let claim =
        |rank: usize, since, now| CallRequest::claim_warning(&job.ranks[rank].member, since, now);
    assert_eq!([claim(0, 10, 20), claim(1, 15, 30), claim(1, 25, 40)], [true, false, true]);
}

//! A report has the caller's line, the likely cause and the embedder's words. So has a leak's warning.

use std::time::Duration;

use shmfifo::message::{Blocked, Call, Endpoint, Label, Labels, Pattern, Request, SharedEndpoint};
use shmfifo::{Config, Error, Result};

use crate::common::{Job, rank};
use crate::support::local;

/// The result of a call that is written on one line, and how a report names that line.
macro_rules! placed {
    ($call:expr) => {
        ($call.map(drop), format!("at {}:{}", file!(), line!()))
    };
}

#[track_caller]
fn deadlock(result: Result<()>) -> String {
    let Err(Error::Deadlock(deadlock)) = result else { panic!("{result:?}") };
    deadlock.to_string()
}

#[test]
fn every_call_that_blocks_is_reported_at_its_callers_line() {
    let [world] = &local(&Config::new());
    let (me, receive) = ((0, 7), || world.owned().irecv((0, 7), Vec::new()).unwrap());
    let mut noted = receive();
    noted.notify(1).unwrap();
    let blocked = |_| shmfifo::message::Progress::Blocked;
    let calls = [
        placed!(world.wait_completion()),
        placed!(world.wait_with(blocked)),
        placed!(world.recv(me, &mut [])),
        placed!(world.ssend((0, 8), &[])),
        placed!(world.send((0, 8), &[0; 100_000])),
        placed!(world.probe(me)),
        placed!(world.claim(me)),
        placed!(receive().wait()),
        placed!(receive().into_vec()),
        placed!(Request::wait_all(&mut [receive()])),
        placed!(Request::wait_any(&mut [receive()])),
        placed!(world.scope(|scope| scope.issend((0, 8), &b""[..]).map(drop))),
    ];
    for (result, place) in calls {
        let report = deadlock(result);
        assert!(report.lines().nth(1).unwrap().ends_with(&place), "{place}: {report}");
    }
}

#[test]
fn a_warning_has_the_line_of_each_thread_and_of_a_poll() {
    let config = Config::new().hang_timeout(Duration::from_millis(200));
    // Either rank may have the watchdog.
    let is_over = || {
        let is_posted = || rank::directory().join("over").is_symlink();
        let has_warned =
            || std::fs::read_to_string("/proc/self/fd/2").unwrap().contains("no progress");
        is_posted() || has_warned().then(|| rank::post("over", 0)).is_some()
    };
    let check = |stderr: &[String]| {
        let all = stderr.concat();
        let places = Vec::from_iter(all.lines().filter_map(|line| line.strip_prefix("expect ")));
        let rows = |place: &&str| all.lines().filter(|row| row.ends_with(*place)).count();
        assert_eq!(Vec::from_iter(places.iter().map(rows)), [2, 2, 2], "{all}");
    };
    Job::new(2, &config).check_stderr(check).run(|segment, rank| {
        let world = &SharedEndpoint::attach_shared(segment, rank, &config).unwrap();
        let expect = |(result, place): (Result<()>, String)| {
            result.unwrap();
            eprintln!("expect {place}");
        };
        if rank == 1 {
            let mut request = world.owned().irecv((0, 3), Vec::new()).unwrap();
            let mut poll = || placed!(request.test());
            while !is_over() {
                poll().0.unwrap();
            }
            expect(poll());
            return (1..3).for_each(|tag| world.send((0, tag), &[]).unwrap());
        }
        std::thread::scope(|threads| {
            threads.spawn(|| expect(placed!(world.recv((1, 1), &mut []))));
            threads.spawn(|| expect(placed!(world.probe((1, 2)))));
            while !is_over() {
                std::thread::sleep(Duration::from_millis(20));
            }
        });
    });
}

struct Channels;

impl Labels for Channels {
    fn label(&self, context: u32, _: Option<u32>, _: Option<usize>) -> Option<Label> {
        let mut label = Label::default();
        label.context = format!("channel {}", char::from(b'A' + context as u8));
        Some(label)
    }

    fn describe(&self, operations: &[Blocked], call: &mut Call) {
        call.text = format!("take({})", operations[0].tag.unwrap());
    }
}

#[test]
fn an_embedder_words_its_calls_and_contexts() {
    let [world] = &local(&Config::new());
    world.set_labels(Channels).unwrap();
    world.send(shmfifo::message::Address::new(0, 7).context(2), &[]).unwrap();
    let (result, place) = placed!(world.recv((0, 7), &mut []));
    let expected = format!(
        "deadlock among 1 rank\n  rank 0  take(7)  {place}\n\
         Rank 0 holds a message from rank 0 with tag 7, but on channel C."
    );
    assert_eq!(deadlock(result), expected);
}

#[test]
fn a_rank_that_is_stopped_in_a_cycle_does_not_hold_the_report_back() {
    Job::new(2, &Config::new()).run_world(|world| {
        if world.rank() == 1 {
            std::thread::spawn(|| {
                rank::fetch("asleep");
                rank::stop()
            });
            return drop(world.recv((0, 1), &mut []));
        }
        // A rank is stopped while it is blocked if its last notice says so, and it then sleeps for long.
        let job = shmfifo::inspect::Job::of_process(std::process::id()).unwrap().remove(0);
        let is_sleeping =
            |wait: &shmfifo::inspect::Waiting| wait.is_blocked && (50..150).contains(&wait.age_ms);
        while !job.snapshot().unwrap().ranks[1].wait.as_ref().is_some_and(is_sleeping) {
            std::thread::sleep(Duration::from_millis(5));
        }
        rank::post("asleep", 0);
        rank::wait_until_stopped(1);
        let report = deadlock(world.recv((1, 2), &mut []).map(drop));
        rank::resume(1);
        assert!(
            report.contains("rank 1 receives up to 0 bytes with tag 1 from rank 0"),
            "{report}"
        );
    });
}

#[test]
fn a_cycle_that_a_closed_rank_has_left_behind_starts_with_that_rank() {
    let told = |stderr: &[String]| {
        let all = stderr.concat();
        assert_eq!(
            all.matches("deadlock among 2 ranks, since rank 2 has closed\n").count(),
            1,
            "{all}"
        );
    };
    Job::new(3, &Config::new()).check_stderr(told).run_world(|world| {
        if world.rank() < 2 {
            eprintln!("{}", world.recv(Pattern::ANY, &mut []).unwrap_err());
        }
    });
}

#[test]
fn closing_warns_once_of_what_is_left_unless_told_not_to() {
    for warns in [true, false] {
        let config = Config::new().leak_warning(warns);
        let check = |stderr: &[String]| {
            let warning = "shmfifo: warning: rank 1 closes with 3 messages never received (from rank 0 \
                           with tag 23; from rank 0 with tag 24) and 1 request never finished (a receive \
                           from rank 0 with tag 29). Set SHMFIFO_LEAK_WARNING to off to hide this\n";
            assert_eq!(stderr, ["", if warns { warning } else { "" }]);
        };
        Job::new(2, &config).check_stderr(check).run(|segment, rank| {
            let world = Endpoint::attach(segment, rank, &config).unwrap();
            if rank == 0 {
                [23, 23, 24].into_iter().for_each(|tag| world.send((1, tag), &[]).unwrap());
                rank::post("sent", 0);
            } else {
                std::mem::forget(world.owned().irecv((0, 29), Vec::new()));
                rank::fetch("sent");
            }
            world.close().unwrap();
        });
    }
}
